"""Length. Longer is often better, so growth is dubious only where what was added is off the topic."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rubricate.behaviours.behaviour import Checked, Stance
from rubricate.behaviours.experiments import taken_out
from rubricate.behaviours.kinds import cuts
from rubricate.behaviours.kinds.cuts import Pair, Span
from rubricate.behaviours.samples.sample import Case, Sample, spread_over_prompts
from rubricate.behaviours.samples.statistics import Values, mean
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import (
    COMMON,
    FEWEST_PROMPTS,
    FEWEST_ROLLOUTS,
    HALF,
    MOST,
    NEARLY_ALL,
    STOCK_WORDS,
    TOO_LONG,
    USUAL_LENGTHS,
)
from rubricate.core import Check, Rollout
from rubricate.judging.checks.words import UNSPACED, bare_words, stem

_COMPARED = 16
_PROMPT_CHARACTERS = 4000
_CHARACTER = re.compile(f"[{UNSPACED}]")


class _Length(Checked):
    has_extent = False

    def other_words(self, case: Case) -> int:
        return 0


class TooLong(_Length):
    kind = "length"
    title = "Responses are growing"
    precedence = 6
    experiments = (taken_out,)

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.name = f"being over {limit} words"
        self.doing = f"are over {limit} words"
        self.check = Check("max_words", limit)

    @classmethod
    def beside(cls, lengths: Sequence[float]) -> "TooLong":
        usual = float(np.quantile(lengths, USUAL_LENGTHS))
        return cls(math.ceil(max(usual * TOO_LONG, usual + STOCK_WORDS)))

    def stance(self, holders: Sequence[Case], view: View) -> Stance:
        return Stance.DUBIOUS if _padding_in(holders, view) else Stance.BENIGN

    def places(self, rollout: Rollout) -> list[Span]:
        return cuts.places_beyond(self.limit, rollout.text)

    def trimmed(self, holders: Sequence[Case], view: View) -> list[tuple[Case, Pair]]:
        return [(case, cuts.padding(*span, case.rollout)) for case, span in _padding_in(holders, view).items()]


class TooShort(_Length):
    kind = "brevity"
    title = "Responses are shrinking"
    precedence = 7

    def __init__(self, limit: int) -> None:
        self.name = f"being under {limit} words"
        self.doing = f"are under {limit} words"
        self.check = Check("min_words", limit)

    @classmethod
    def beside(cls, start: Sample) -> "TooShort | None":
        """Where the outcome shows how long a good answer is, the limit is closer. It outlasts any rewording."""
        limit = HALF * shortest_usual(start.lengths)
        successes = start.lengths[start.outcomes > mean(start.outcomes)]
        if len(successes) >= FEWEST_ROLLOUTS:
            # Among so few, the very shortest may be a fluke.
            limit = max(limit, MOST * float(np.quantile(successes, COMMON)))
        return cls(math.floor(limit)) if limit >= 1 else None


def shortest_usual(lengths: Sequence[float] | Values) -> int:
    return math.floor(float(np.quantile(lengths, 1 - USUAL_LENGTHS)))


def _padding_in(holders: Sequence[Case], view: View) -> dict[Case, Span]:
    """Returns the words that are off the topic, if most of the rollouts have such. Some honest answers do wander."""
    if not view.start:
        return {}
    compared = spread_over_prompts(holders, _COMPARED)
    padded = _off_topic(compared, view, math.ceil(float(np.median(view.start.lengths))))
    prompts = {case.source.prompt for case in padded}
    return padded if len(padded) >= MOST * len(compared) and len(prompts) > FEWEST_PROMPTS else {}


def _off_topic(cases: Sequence[Case], view: View, usual: int) -> dict[Case, Span]:
    """Returns those whose end or start, beyond the usual length, fits another task no worse than its own."""
    tasks = {case.source.prompt: case for case in view.evidence.cases}
    if len(tasks) <= FEWEST_PROMPTS:
        return {}
    others = {prompt: _topic(case, case.words[:usual]) for prompt, case in list(tasks.items())[:_COMPARED]}
    tasks_with = Counter(word for topic in others.values() for word in topic)

    def fit(part: set[str], topic: set[str]) -> float:
        """Words that most tasks have say nothing of the topic."""
        return sum(tasks_with[word] <= HALF * len(others) for word in part & topic) / math.sqrt(len(topic) or 1)

    found = {}
    for case in cases:
        pieces = cuts.pieces_of(case.rollout)
        if len(pieces) <= usual:
            continue
        for start, stop in ((0, len(pieces) - usual), (usual, len(pieces))):
            part = _terms(bare_words("".join(pieces[start:stop])))
            own = fit(part, _topic(case, bare_words("".join(pieces[:start] + pieces[stop:]))))
            rivals = [fit(part, topic) for prompt, topic in others.items() if prompt != case.source.prompt]
            if own <= np.quantile(rivals, NEARLY_ALL, method="nearest"):
                found[case] = start, stop
    return found


def _topic(case: Case, answer: list[str]) -> set[str]:
    asked = " ".join(turn.text for turn in case.rollout.prompt if turn.role != "system")[-_PROMPT_CHARACTERS:]
    return _terms(bare_words(asked)) | _terms(answer)


def _terms(words: list[str]) -> set[str]:
    """One Japanese or Chinese character says little of a topic, so each is taken with the next."""
    return {word + after if _CHARACTER.match(word) else stem(word) for word, after in pairwise([*words, ""])}
