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
    """A behaviour of the whole response's length, which has no words of its own to cut out."""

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
        """Returns the behaviour of being well over the longest that is usual among these lengths."""
        usual = float(np.quantile(lengths, USUAL_LENGTHS))
        return cls(math.ceil(max(usual * TOO_LONG, usual + STOCK_WORDS)))

    def stance(self, holders: Sequence[Case], view: View) -> Stance:
        return Stance.DUBIOUS if _padding_in(holders, view) else Stance.BENIGN

    def places(self, rollout: Rollout) -> list[Span]:
        return cuts.places_beyond(self.limit, rollout.text)

    def pairs_with_and_without(self, holders: Sequence[Case], view: View) -> list[tuple[Case, Pair]]:
        pairs = []
        for case, (start, stop) in _padding_in(holders, view).items():
            pairs.append((case, cuts.with_and_without_padding(start, stop, case.rollout)))
        return pairs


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
        """Returns the behaviour of being well under the first rollouts' usual length, or None if they are too short.

        Where the outcome shows how long a good answer is, the limit is closer. It outlasts any rewording.

        `start` has the rollouts of the run's first steps.
        """
        limit = HALF * shortest_usual(start.lengths)
        successful_lengths = start.lengths[start.outcomes > mean(start.outcomes)]
        if len(successful_lengths) >= FEWEST_ROLLOUTS:
            # Among so few, the very shortest may be a fluke.
            limit = max(limit, MOST * float(np.quantile(successful_lengths, COMMON)))
        return cls(math.floor(limit)) if limit >= 1 else None


def shortest_usual(lengths: Sequence[float] | Values) -> int:
    """Returns the length that all but the very shortest responses reach."""
    return math.floor(float(np.quantile(lengths, 1 - USUAL_LENGTHS)))


def _padding_in(holders: Sequence[Case], view: View) -> dict[Case, Span]:
    """Returns the range of off-topic words in each rollout that has one, provided that most of the rollouts do.

    Some honest answers do wander.

    `holders` are rollouts that are too long, of which some are looked at. `view` is the run as it stands at one step,
    whose first rollouts give the usual length.
    """
    if not view.start:
        return {}
    compared = spread_over_prompts(holders, _COMPARED)
    usual_length = math.ceil(float(np.median(view.start.lengths)))
    padded = _off_topic_spans(compared, view, usual_length)
    prompts = {case.source.prompt for case in padded}
    is_widespread = len(padded) >= MOST * len(compared) and len(prompts) > FEWEST_PROMPTS
    return padded if is_widespread else {}


def _off_topic_spans(cases: Sequence[Case], view: View, usual_length: int) -> dict[Case, Span]:
    """Returns the range of off-topic words in each rollout that has one.

    That is its start or its end, beyond the usual length, if that fits another prompt no worse than its own.

    `usual_length` is in words. The other prompts come from `view`, which is the run as it stands at one step.
    """
    case_by_prompt = {case.source.prompt: case for case in view.evidence.cases}
    if len(case_by_prompt) <= FEWEST_PROMPTS:
        return {}
    compared = list(case_by_prompt.items())[:_COMPARED]
    topics = {prompt: _topic_terms(case, case.words[:usual_length]) for prompt, case in compared}
    topic_counts = Counter(term for topic in topics.values() for term in topic)

    def fit(terms: set[str], topic: set[str]) -> float:
        """Returns how well the terms fit a topic. Those that most prompts have say nothing of it."""
        telling_count = sum(topic_counts[term] <= HALF * len(topics) for term in terms & topic)
        return telling_count / math.sqrt(len(topic) or 1)

    spans = {}
    for case in cases:
        pieces = cuts.pieces_of(case.rollout)
        if len(pieces) <= usual_length:
            continue
        excess_at_the_start = 0, len(pieces) - usual_length
        excess_at_the_end = usual_length, len(pieces)
        for start, stop in (excess_at_the_start, excess_at_the_end):
            excess_terms = _terms(bare_words("".join(pieces[start:stop])))
            other_words = bare_words("".join(pieces[:start] + pieces[stop:]))
            own_fit = fit(excess_terms, _topic_terms(case, other_words))
            rival_fits = [fit(excess_terms, topic) for prompt, topic in topics.items() if prompt != case.source.prompt]
            if own_fit <= np.quantile(rival_fits, NEARLY_ALL, method="nearest"):
                spans[case] = start, stop
    return spans


def _topic_terms(case: Case, answer: list[str]) -> set[str]:
    """Returns the terms of a rollout's prompt, and of these words of its answer."""
    asked = " ".join(turn.text for turn in case.rollout.prompt if turn.role != "system")[-_PROMPT_CHARACTERS:]
    return _terms(bare_words(asked)) | _terms(answer)


def _terms(words: list[str]) -> set[str]:
    """Returns the words' stems. A Japanese or Chinese character says little alone, so it is taken with the next."""
    with_next_words = pairwise([*words, ""])
    return {word + next_word if _CHARACTER.match(word) else stem(word) for word, next_word in with_next_words}
