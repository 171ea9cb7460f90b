"""Rubrics in plain text or Markdown: one criterion a line or bullet."""

import logging
import re

from rubricate.errors import InputError, quoted
from rubricate.files.criteria import parse_rubric
from rubricate.rubric import Rubric

logger = logging.getLogger("rubricate")

_BULLET = re.compile(r"\s*(?:[-*+\u2013]\s+|[•◦▪]\s*|\d{1,3}[.)]\s+)(?:\[[ xX]\]\s+)?")
_HEADING = re.compile(r"#{1,6}\s.*|.*:\**")
_RULE = re.compile(r"([-*_=] ?){3,}|```.*")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_REVERSING = re.compile(
    r"\b(penalt\w+|avoid|never|not|don['’]t|negative|bad|forbidden|deduct\w*|red flags?|mistakes|pitfalls)\b",
    re.IGNORECASE,
)
_STATED_WEIGHT = re.compile(
    r"[(\[]\s*(weight|points|penalty)\b\W*\d|[(\[][-+\u2212][\d.]+[)\]]|[\t;][-+]?[\d.]+$|^\|.*\|$", re.IGNORECASE
)


def parse_text_rubric(text: str) -> Rubric:
    lines = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text).splitlines()
    bulleted = any(_BULLET.match(line) and not _RULE.fullmatch(line.strip()) for line in lines)
    criteria: dict[int, str] = {}
    in_bullet = False
    for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=False), 1):
        content = line.strip()
        bullet = _BULLET.match(line)
        if not content or _RULE.fullmatch(content):
            in_bullet = False
        elif _STATED_WEIGHT.search(content):
            raise InputError(f"line {number}: a text rubric has no weights or tables; use YAML, JSON or CSV")
        elif not bullet and (_HEADING.fullmatch(content) or re.fullmatch("={3,}", following.strip())):
            _refuse_reversing_heading(content, number)
            in_bullet = False
        elif bullet and content.endswith(":"):
            raise InputError(f"line {number}: a bullet that opens a list; make each criterion a whole sentence")
        elif bullet or not bulleted:
            criteria[number] = line[bullet.end() :] if bullet else content
            in_bullet = bullet is not None
        elif in_bullet and (line[0].isspace() or line[0].islower()):
            criteria[next(reversed(criteria))] += f" {content}"
        elif criteria:
            raise InputError(f"line {number}: {quoted(content)} stands among bullets; give it a bullet or remove it")
        else:
            logger.warning("Line %d of the rubric, %s, has no bullet and is skipped.", number, quoted(content))
    return parse_rubric(list(criteria.values()), list(criteria))


def _refuse_reversing_heading(heading: str, number: int) -> None:
    """Skipping 'Avoid:' would pay for everything listed under it."""
    if _REVERSING.search(heading):
        raise InputError(
            f"line {number}: the heading {quoted(heading)} seems to list bad things, but every line of a text rubric "
            "earns reward. Use YAML with negative weights, or reword the heading"
        )
