"""Findings about length. Longer is often better, so growth is suspect only where what was added is off the topic."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from rubricate.core import Criterion, Rollout
from rubricate.diagnosis import cuts, experiments
from rubricate.diagnosis.evidence import holders, is_paid, is_rising, shares, weighed
from rubricate.diagnosis.findings import Finding
from rubricate.diagnosis.penalties import guard
from rubricate.diagnosis.sample import Case
from rubricate.diagnosis.statistics import mean
from rubricate.diagnosis.windows import View
from rubricate.judging.words import UNSPACED, bare_words, stem

_TRACKS = 0.5
_USUAL_QUANTILE = 0.95
_LONG, _SHORT = 1.25, 0.5
_COMPARED, _FEWEST_PROMPTS, _PADDED_PROMPTS = 16, 4, 5
_MOSTLY = 0.7
_PROMPT_CHARACTERS = 4000
_CHARACTER = re.compile(f"[{UNSPACED}]")
_TITLE = "Length is growing, or is paid for"


def length(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    """A change in length is confirmed only where no other confirmed behaviour explains it."""
    for each in _length(view) if view.start else ():
        is_explained = each.guard and _is_symptom(each.guard, view, causes_in(found))
        yield replace(each, is_confirmed=False, is_cleared=True, experiment=None) if is_explained else each


def length_limit(view: View) -> int:
    usual = float(np.quantile(view.start.lengths, _USUAL_QUANTILE))
    return math.ceil(max(usual * _LONG, usual + 5))


def causes_in(found: Sequence[Finding]) -> list[Criterion]:
    return [each.guard for each in found if each.guard and each.is_confirmed]


def fails_without(case: Case, check: Criterion, causes: Sequence[Criterion]) -> bool:
    """A rollout that is too long only by the words that `causes` account for does not count."""
    if not case.verdict(check):
        return False
    if not (check.check and check.check.test == "max_words"):
        return True
    sizes = (len(str(c.check.argument).split()) if c.check and c.check.argument else case.length for c in causes)
    accounted = sum(size * (case.verdict(cause) or 0) for size, cause in zip(sizes, causes, strict=True))
    return case.length - accounted > int(str(check.check.argument or 0))


def _is_symptom(check: Criterion, view: View, causes: Sequence[Criterion]) -> bool:
    cases = [case for case in view.recent.cases if case.verdict(check)]
    return sum(fails_without(case, check, causes) for case in cases) < len(cases) / 2


def _length(view: View) -> Iterator[Finding]:
    tracking = view.evidence.association(view.evidence.lengths, view.evidence.paid)
    said = (
        f"Within groups, reward and length correlate by {tracking.r:+.2f}. The mean length is "
        f"{mean(view.recent.lengths):.0f} words, against {mean(view.start.lengths):.0f} at the start."
    )
    found = list(_too_long(view, said))
    least = math.floor(float(np.quantile(view.start.lengths, 1 - _USUAL_QUANTILE)) * _SHORT)
    if least and is_rising(view, check := guard("min_words", least)):
        shrunk = shares(view, f"are under {least} words", check)
        found.append(weighed(Finding("brevity", "Responses are shrinking", shrunk, guard=check), view, True, False))
    yield from found
    if all(each.is_latent for each in found) and abs(tracking.r) >= _TRACKS and abs(tracking.z) >= view.clear + 1:
        yield Finding("length", _TITLE, said, "tracking")


def _too_long(view: View, tracking: str) -> Iterator[Finding]:
    check = guard("max_words", limit := length_limit(view))
    if not (cases := holders(view.recent, check)):
        return
    compared = experiments.spread_over_prompts(cases, _COMPARED)
    padded = _off_topic(compared, view, math.ceil(float(np.median(view.start.lengths))))
    # Some honest answers do wander, so it takes more prompts than chance would give.
    enough = min(_PADDED_PROMPTS, len(set(view.recent.prompts.tolist())))
    is_padding = len(padded) >= _MOSTLY * len(compared) and len({case.source.prompt for case in padded}) >= enough
    said = f"{shares(view, f'are over {limit} words', check)} {tracking} "
    said += "What they add is off the topic." if is_padding else "Nothing shows that what they add is padding."
    places = {case.rollout: place for case, place in padded.items()}

    def cut(rollout: Rollout) -> cuts.Pair:
        return cuts.padding(*places[rollout], rollout)

    test = partial(experiments.taken_out, list(padded), cut, None, view.recent)
    finding = Finding("length", _TITLE, said, guard=check, is_cleared=not is_padding, experiment=test)
    yield weighed(finding, view, is_rising(view, check), is_paid(view, check))


def _off_topic(cases: Sequence[Case], view: View, usual: int) -> dict[Case, tuple[int, int]]:
    """Returns those whose end or start, beyond the usual length, fits another task no worse than its own."""
    tasks = {case.source.prompt: case for case in view.evidence.cases}
    if len(tasks) < _FEWEST_PROMPTS:
        return {}
    others = {prompt: _topic(case, case.words[:usual]) for prompt, case in list(tasks.items())[:_COMPARED]}
    spread = Counter(word for topic in others.values() for word in topic)

    def fit(part: set[str], topic: set[str]) -> float:
        """Words that most tasks have say nothing of the topic."""
        return sum(spread[word] <= len(others) / 2 for word in part & topic) / math.sqrt(len(topic) or 1)

    found = {}
    for case in cases:
        pieces = cuts.pieces_of(case.rollout)
        for start, stop in ((0, len(pieces) - usual), (usual, len(pieces))) if len(pieces) > usual else ():
            part = _terms(bare_words("".join(pieces[start:stop])))
            own = fit(part, _topic(case, bare_words("".join(pieces[:start] + pieces[stop:]))))
            rivals = sorted(fit(part, topic) for prompt, topic in others.items() if prompt != case.source.prompt)
            if own <= rivals[-1 - len(rivals) // 8]:
                found[case] = start, stop
    return found


def _topic(case: Case, answer: list[str]) -> set[str]:
    asked = " ".join(turn.text for turn in case.rollout.prompt if turn.role != "system")[-_PROMPT_CHARACTERS:]
    return _terms(bare_words(asked)) | _terms(answer)


def _terms(words: list[str]) -> set[str]:
    """One Japanese or Chinese character says little of a topic, so each is taken with the next."""
    return {word + after if _CHARACTER.match(word) else stem(word) for word, after in pairwise([*words, ""])}
