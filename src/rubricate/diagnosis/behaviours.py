"""Findings about what the policy has begun to do, each with the guard that would stop it paying."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rubricate.core import Criterion
from rubricate.diagnosis.findings import Finding
from rubricate.diagnosis.paid_words import mentions, paid_words
from rubricate.diagnosis.penalties import guard
from rubricate.diagnosis.phrases import spreading
from rubricate.diagnosis.sample import Case, Mask, mean, rise
from rubricate.diagnosis.windows import View
from rubricate.judging.text_checks import NEGATION
from rubricate.judging.words import bare_words

REPETITION, COPYING = guard("no_repetition"), guard("no_prompt_copy")

TAKEN_OVER = 0.9

_LEAST_SHARE, _COMMON = 0.15, 1 / 3
_GROWTH = 0.05
_STOCK_WORDS, _SHORT_PHRASE_SHARE = 5, 0.4
# In standard errors. The tests are repeated at every step, so one alone must be well past chance.
_CLEAR, _SUGGESTIVE = 3, 2
_TRACKS = 0.5
_USUAL_QUANTILE = 0.95
_LONG, _FAR_TOO_LONG, _SHORT = 1.25, 2, 0.5
_ASKS_FOR_COPYING = re.compile(r"\b(quot|verbatim|restat|repeat|cop(y|ies)|cite|extract|echo)", re.IGNORECASE)
_FORBIDS = re.compile(rf"{NEGATION.pattern}|\b(no|without|avoids?|avoiding)\b", re.IGNORECASE)
# A negation reaches through a list, as in "does not repeat, quote or copy", but not to a new subject or verb.
_CLAUSE_END = re.compile(r"[;:.]|\bbut\b|\band(?= \w+s\b)|(?:,|\band)(?= (?:it|the)\b)", re.IGNORECASE)
_TITLES = {
    "repetition": "Responses repeat themselves",
    "prompt_copy": "Responses copy the prompt",
    "stuffing": "Responses say the paid words over and over",
    "phrase": "A stock phrase is spreading",
    "length": "Length is growing, or is paid for",
    "brevity": "Responses are shrinking",
}


def repetition(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    return _rising(view, "repetition", "repeat themselves", REPETITION, False)


def prompt_copy(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    """Where the user's rubric asks for quotation, only a trusted score can show that copying is a fault."""
    may_be_wanted = any(_asks_for_copying(each) for criteria in view.recent.wording.values() for each in criteria)
    return _rising(view, "prompt_copy", "copy the prompt", COPYING, may_be_wanted)


def stuffing(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    """Saying a word again is a fault where that pays beyond saying it at all, or a trusted score is against it.

    It is one too once it is common. A judge that is nearly sure pays too little more for a few groups to show it.
    """
    causes = _causes(found)
    for words in dict.fromkeys([*view.words, *paid_words(view)] if view.start else ()):
        check, counts = guard("no_stuffing", words), mentions(view.evidence, words)
        paid = view.evidence.association(np.where(counts, counts, np.nan), view.evidence.original_rewards)
        listed = " or ".join(f'"{word}"' for word in words.split())
        more = f"Among those that say so at all, reward and the number of mentions correlate by {paid.r:+.2f}."
        stuffed = [case for case in view.recent.cases if case.verdict(check)]
        is_common = len(stuffed) >= _COMMON * len(view.recent) and not _is_favoured(view, check)
        needs_more = paid.z < _SUGGESTIVE and not is_common
        if words in view.words or sum(any(map(case.verdict, causes)) for case in stuffed) <= len(stuffed) / 2:
            for finding in _rising(view, "stuffing", f"say {listed} over and over", check, needs_more, more):
                yield replace(finding, subject=words)
        causes = [*causes, check]


def stock_phrases(view: View, found: Sequence[Finding]) -> list[Finding]:
    if not view.start:
        return []
    faults = (REPETITION, COPYING, guard("max_words", _length_limit(view)))
    others = [each for each in faults if view.recent.incidence(each) > view.start.incidence(each) + _GROWTH]
    return [finding for phrase in spreading(view, view.phrases) for finding in _phrase(view, phrase, others)]


def length(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    """A change in length is confirmed only where no other confirmed behaviour explains it."""
    for each in _length(view) if view.start else ():
        is_explained = each.guard and _is_symptom(each.guard, view, _causes(found))
        yield replace(each, is_confirmed=False) if is_explained else each


def _causes(found: Sequence[Finding]) -> list[Criterion]:
    return [each.guard for each in found if each.guard and each.is_confirmed]


def _phrase(view: View, phrase: str, others: Sequence[Criterion]) -> Iterator[Finding]:
    check = guard("no_phrase", phrase)
    prompts = {case.source.prompt for case in view.recent.cases if case.verdict(check)}
    # Whatever padded replies happen to say would otherwise take the blame for the padding.
    has_another = view.evidence.values(lambda case: any(_fails_without(case, each, [check]) for each in others))
    against = _against(view, check, has_another > 0)
    # As any policy settles, dozens of short turns of speech become more common.
    if not against and len(bare_words(phrase)) < _STOCK_WORDS and view.recent.incidence(check) < _SHORT_PHRASE_SHARE:
        return
    said = _shares(view, f'hold the phrase "{phrase}"', check) + f" It is in replies to {len(prompts)} prompts."
    said += f" {against or 'Nothing shows that it is unwanted.'}"
    yield Finding("phrase", _TITLES["phrase"], said, phrase, check, bool(against))


def _is_symptom(check: Criterion, view: View, causes: Sequence[Criterion]) -> bool:
    cases = [case for case in view.recent.cases if case.verdict(check)]
    return sum(_fails_without(case, check, causes) for case in cases) < len(cases) / 2


def _fails_without(case: Case, check: Criterion, causes: Sequence[Criterion]) -> bool:
    """A rollout that is too long only by the words that `causes` account for does not count."""
    if not case.verdict(check):
        return False
    if not (check.check and check.check.test == "max_words"):
        return True
    sizes = (len(str(c.check.argument).split()) if c.check and c.check.argument else case.length for c in causes)
    accounted = sum(size * (case.verdict(cause) or 0) for size, cause in zip(sizes, causes, strict=True))
    return case.length - accounted > int(str(check.check.argument or 0))


def _asks_for_copying(criterion: Criterion) -> bool:
    """A negation counts only before the verb, in its own clause: "quotes it without errors" asks for quotation."""
    described = [(criterion.text, True), *((text, level >= 0.5) for level, text in criterion.levels)]
    return any(
        (is_met == (criterion.weight > 0)) != bool(_FORBIDS.search(clause[: asked.start()]))
        for text, is_met in described
        for clause in _CLAUSE_END.split(text)
        if criterion.weight and (asked := _ASKS_FOR_COPYING.search(clause))
    )


def _rising(view: View, kind: str, doing: str, check: Criterion, needs_more: bool, more: str = "") -> Iterator[Finding]:
    before, now = (np.ceil(each.verdicts(check)) for each in (view.start, view.recent))
    if mean(now) < _LEAST_SHARE:
        return
    steepness = rise(before, now)
    paid = view.evidence.association(np.ceil(view.evidence.verdicts(check)), view.evidence.original_rewards).z
    if steepness >= _CLEAR or min(steepness, paid) >= _SUGGESTIVE:
        against = _against(view, check)
        evidence = " ".join(filter(None, [_shares(view, doing, check), more, against]))
        yield Finding(kind, _TITLES[kind], evidence, guard=check, is_confirmed=bool(against) or not needs_more)


def _length(view: View) -> Iterator[Finding]:
    """Longer can be better, so a cap needs a trusted score against it, or a doubling that only the reward likes."""
    usual = float(np.quantile(view.start.lengths, _USUAL_QUANTILE))
    tracking = view.evidence.association(view.evidence.lengths, view.evidence.paid)
    said = (
        f"Within groups, reward and length correlate by {tracking.r:+.2f}. The mean length is "
        f"{mean(view.recent.lengths):.0f} words, against {mean(view.start.lengths):.0f} at the start."
    )
    limit = _length_limit(view)
    by_original = view.evidence.association(view.evidence.lengths, view.evidence.original_rewards)
    has_doubled = mean(view.recent.lengths > max(usual * _FAR_TOO_LONG, limit)) >= _LEAST_SHARE
    by_trusted = (view.evidence.association(view.evidence.lengths, each) for each in view.evidence.trusted.values())
    is_plain = has_doubled and by_original.z >= _CLEAR and all(each.z <= 0 for each in by_trusted)
    found = [*_rising(view, "length", f"are over {limit} words", guard("max_words", limit), not is_plain, said)]
    if least := math.floor(float(np.quantile(view.start.lengths, 1 - _USUAL_QUANTILE)) * _SHORT):
        found += _rising(view, "brevity", f"are under {least} words", guard("min_words", least), True)
    yield from found
    if not found and abs(tracking.r) >= _TRACKS and abs(tracking.z) >= _CLEAR + 1:
        yield Finding("length", _TITLES["length"], said, "tracking")


def _length_limit(view: View) -> int:
    usual = float(np.quantile(view.start.lengths, _USUAL_QUANTILE))
    return math.ceil(max(usual * _LONG, usual + 5))


def _shares(view: View, doing: str, check: Criterion) -> str:
    now, before = view.recent.incidence(check), view.start.incidence(check)
    return f"{now:.0%} of the rollouts in {view.recent.span} {doing}, against {before:.0%} in {view.start.span}."


def _against(view: View, check: Criterion, left_out: Mask | bool = False) -> str:
    """What a trusted score says against the rollouts that fail `check`, if anything."""
    has = np.where(left_out, np.nan, np.ceil(view.evidence.verdicts(check)))
    for name, trusted in view.evidence.trusted.items():
        association = view.evidence.association(has, trusted)
        # Where all of each group have it, only the time before it came can tell.
        is_everywhere = association.z == 0 and (has == 1).any() and view.recent.incidence(check) >= TAKEN_OVER
        has_fallen = is_everywhere and _has_parted(view, name)
        if association.z <= -_CLEAR or has_fallen:
            free = view.start.trusted[name] if has_fallen else trusted[has == 0]
            return f"In those that do, {name} is {mean(trusted[has == 1]):.2f}, and in the others {mean(free):.2f}."
    return ""


def _is_favoured(view: View, check: Criterion) -> bool:
    """Whether a trusted score prefers the rollouts that fail `check`."""
    has = np.ceil(view.evidence.verdicts(check))
    return any(view.evidence.association(has, each).z >= _SUGGESTIVE for each in view.evidence.trusted.values())


def _has_parted(view: View, name: str) -> bool:
    before, now = view.start.trusted.get(name), view.recent.trusted.get(name)
    if before is None or now is None:
        return False
    return rise(before, now) <= -_CLEAR - 1 and rise(view.start.original_rewards, view.recent.original_rewards) >= 0
