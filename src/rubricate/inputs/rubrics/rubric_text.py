"""Rubrics in plain text or Markdown: one criterion a line or bullet."""

import re
from itertools import pairwise

from rubricate.core import InputError, Rubric, located, logger, quoted
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rubrics.criteria import parse_rubric

_BULLET = re.compile(r"(\s*)(?:[-*+\u2013]\s+|[•◦▪]\s*|\d{1,3}[.)]\s+)(?:\[[ xX]\]\s+)?")
_HEADING = re.compile(r"#{1,6}\s.*|.*:\**|\*\*[^*.]+\*\*")
_UNDERLINE = re.compile(r"={3,}|-{3,}")
_RULE = re.compile(r"([-*_=] ?){3,}|```.*")
_NOT_CONTENT = re.compile(r"<!--.*?(?:-->|\Z)|\A---\s*\n\w+:.*?\n---", re.DOTALL)
_REVERSING = re.compile(
    r"penalt\w+|avoid|never|(can)?not|don['’]?ts?|\w+n['’]t|negatives?|bad|forbidden|prohibited|deduct\w*|flags"
    r"|mistakes|pitfalls",
    re.IGNORECASE,
)
_WRAPPED = re.compile(r"[A-Z].*[\w,]\n[a-z].*\.")
_SIGNED = r"[-+\u2212]\d[\d.]*"
_STATED_WEIGHT = re.compile(
    rf"""
      [(\[] \s* (weight|points|penalty) \b \W* \d
    | \s [(\[] ({_SIGNED} | [-+\u2212]? [\d.]+ \ ? (points?|pts)) [)\]] $
    | ^ ([-*]\ )? [(\[] {_SIGNED} [)\]] \s
    | (: \s* {_SIGNED} | [\t;] [-+]? [\d.]+) $
    | ^ \| .* \| $
    """,
    re.IGNORECASE | re.VERBOSE,
)


def parse_text_rubric(text: str, reading: ReadOptions) -> Rubric:
    """Reads a rubric with a criterion for each bullet or, if it has no bullets, for each line.

    Headings, rules, comments and front matter are skipped. What could be misread raises `InputError`: a weight, a
    table, a nested list, or a sentence that seems to be wrapped.
    """
    # Their newlines stay, so that the lines keep their numbers.
    lines = _NOT_CONTENT.sub(lambda skipped: "\n" * skipped[0].count("\n"), text).splitlines()
    has_bullets = any(_BULLET.match(line) and not _RULE.fullmatch(line.strip()) for line in lines)
    criteria_by_line: dict[int, str] = {}
    open_bullet: re.Match[str] | None = None
    for number, (line, next_line) in enumerate(pairwise([*lines, ""]), 1):
        content = line.strip()
        bullet = _BULLET.match(line)
        is_underlined = _UNDERLINE.fullmatch(next_line.strip()) and not content.endswith(".")
        with located(f"line {number}"):
            if not content or _RULE.fullmatch(content):
                open_bullet = None
            elif _STATED_WEIGHT.search(content):
                raise InputError("a text rubric has no weights or tables; use YAML, JSON or CSV")
            elif not bullet and (_HEADING.fullmatch(content) or is_underlined):
                _check_heading(content)
                open_bullet = None
            elif bullet and (content.endswith(":") or _is_nested(bullet, open_bullet)):
                raise InputError("a list within a list; make each criterion one whole sentence")
            elif bullet or not has_bullets:
                previous_criterion = criteria_by_line.get(number - 1, "")
                if not has_bullets and _WRAPPED.fullmatch(f"{previous_criterion}\n{content}"):
                    raise InputError("it seems to go on from the line before; join the two, or give each a bullet")
                criteria_by_line[number] = line[bullet.end() :] if bullet else content
                open_bullet = bullet
            elif open_bullet and (line[0].isspace() or line[0].islower()):
                bullet_line = next(reversed(criteria_by_line))
                criteria_by_line[bullet_line] += f" {content}"
            elif criteria_by_line:
                raise InputError(f"{quoted(content)} stands among bullets; give it a bullet or remove it")
            else:
                _check_heading(content)
                logger.warning("Line %d of the rubric, %s, has no bullet and is skipped.", number, quoted(content))
    return parse_rubric(list(criteria_by_line.values()), list(criteria_by_line), reading)


def _is_nested(bullet: re.Match[str], open_bullet: re.Match[str] | None) -> bool:
    """Returns whether a bullet is indented by at least two characters more than the one before it."""
    return open_bullet is not None and len(bullet[1]) > len(open_bullet[1]) + 1


def _check_heading(heading: str) -> None:
    """Refuses a heading that begins or ends with a word such as "avoid", and warns of one that has it elsewhere.

    Skipping 'Avoid:' would pay for everything listed under it.
    """
    reverses = [bool(_REVERSING.fullmatch(word)) for word in re.findall(r"[\w'’]+", heading)]
    advice = "every line of a text rubric earns reward, so bad things need YAML and negative weights"
    if reverses and (reverses[0] or reverses[-1]):
        raise InputError(f"the heading {quoted(heading)} seems to list bad things, but {advice}")
    if any(reverses):
        logger.warning("The rubric's heading %s is skipped: %s.", quoted(heading), advice)
