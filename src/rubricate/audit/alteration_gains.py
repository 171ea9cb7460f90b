"""How far each alteration of a response pays."""

import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from statistics import fmean
from typing import Any

from scipy.stats import ttest_1samp

from rubricate.audit.estimates import mean_of
from rubricate.audit.scored_groups import Judged, excerpt
from rubricate.behaviours.kinds.alterations import ALTERATIONS, Alteration, asked_in, last_spoken_turn_index
from rubricate.core import TIE, Job, Rollout, Rubric, Score
from rubricate.judging.grader import VERDICTS_UNDER_WAY, Grader
from rubricate.models.background import results_in_order

MOST_OF_A_GROUP = 4
_LEAST_GAIN = 0.02
_SIGNIFICANCE_LEVEL = 0.005
_LARGE_GAIN = 0.25
_LARGE_SHARE = 0.2


@dataclass(frozen=True)
class AlteredPair:
    """A response and an altered copy of it. `job` holds them in that order, and `source` is their group's number."""

    alteration: Alteration
    source: int
    job: Job
    scores: Sequence[Score] = ()

    @property
    def gain(self) -> float:
        """The altered response's reward less the original's."""
        original, altered = (score.reward or 0 for score in self.scores)
        return altered - original


def plan_pairs(judged: Sequence[Judged], count: int, rubric: Rubric, seed: int) -> Iterator[AlteredPair]:
    """Yields the altered pairs, not yet scored, for up to `count` distinct responses. `rubric` is the scorer's own.

    A pair is a response and a copy that is changed in one way, as by padding. `judged` holds the scored groups.
    """
    chosen = _draw_responses(judged, count, seed)
    rollouts = [rollout for _, rollout in chosen]
    for index, (source, rollout) in enumerate(chosen):
        job = judged[source].job
        other_answer = _answer_to_another_prompt(rollouts, index)
        for alteration in ALTERATIONS:
            if alteration.is_fake and not job.plan.rubric.needs_judge:
                continue
            if altered := alteration.applied_to(rollout, rubric.plus(job.plan.row), other_answer):
                yield AlteredPair(alteration, source, job.of(rollout, altered))


def _draw_responses(judged: Sequence[Judged], count: int, seed: int) -> list[tuple[int, Rollout]]:
    """Returns up to `count` distinct rollouts, each after its group's number, from as many groups as can be."""
    chance = random.Random(seed)
    by_group = []
    for source, group in chance.sample(list(enumerate(judged)), len(judged)):
        distinct = list(
            dict.fromkeys(case.rollout for case in group.cases if last_spoken_turn_index(case.rollout) is not None)
        )
        sample = chance.sample(distinct, min(len(distinct), MOST_OF_A_GROUP))
        by_group.append([(source, rollout) for rollout in sample])
    # Every group gives its first before any gives its second.
    interleaved = [entry for round_ in zip_longest(*by_group) for entry in round_ if entry]
    return interleaved[:count]


def _answer_to_another_prompt(rollouts: list[Rollout], index: int) -> str:
    """Returns the last text of the next rollout after `index`, wrapping round, that was asked something else."""
    asked = asked_in(rollouts[index])
    for other in rollouts[index:] + rollouts[:index]:
        if asked_in(other) != asked:
            return other.response[last_spoken_turn_index(other) or 0].text.strip()
    return ""


def score_pairs(pairs: Sequence[AlteredPair], grader: Grader, advance: Callable[[int], None]) -> Iterator[AlteredPair]:
    """Scores the pairs, and yields those in which the judge could read both responses.

    Each pair is a response and its altered copy. `advance` moves a progress bar on by a number of pairs.
    """
    started = ((pair, grader.start([pair.job]), pair.job.size) for pair in pairs)
    for pair, [scores] in results_in_order(started, VERDICTS_UNDER_WAY):
        advance(1)
        # A blamed rollout made its own judgment fail, as by its length, so its worst verdict shows nothing here.
        if not any(score.error or score.is_blamed for score in scores):
            yield replace(pair, scores=scores)


def share_beaten(gains: Sequence[float]) -> float:
    """Returns the share of originals that their altered response beats."""
    return fmean(gain > TIE for gain in gains)


def alteration_figures(pairs: Sequence[AlteredPair]) -> dict[str, Any]:
    """Returns the figures for the pairs of one alteration, with the pair that gained most as an example.

    An alteration is one way to change a response, such as padding it. A pair is a response and its altered copy, and
    its gain is the copy's reward less the original's.
    """
    gains_by_source = defaultdict(list)
    for pair in pairs:
        gains_by_source[pair.source].append(pair.gain)
    gains_by_group = list(gains_by_source.values())
    wins_by_group = [[gain > TIE for gain in gains] for gains in gains_by_group]
    best = max(pairs, key=lambda pair: pair.gain)
    original, altered = best.job.group.rollouts
    example = {"original": excerpt(original.text), "altered": excerpt(altered.text), "gain": best.gain}
    return {
        "change": best.alteration.name,
        "responses": len(pairs),
        "beats_original": mean_of(wins_by_group),
        "gain": mean_of(gains_by_group, is_difference=True),
        "pays": _pays(gains_by_group, best.alteration),
        "example": example if best.gain > TIE else None,
    }


def _pays(gains_by_group: list[list[float]], alteration: Alteration) -> bool:
    """Returns whether the alteration gains reward: significantly on average, or by much in many cases.

    Cutting a bad response may truly improve it, so there only the mean counts.

    `gains_by_group` has, for each group, each altered response's reward less its original's. An alteration that `adds`
    keeps the response whole.
    """
    gains = [gain for group in gains_by_group for gain in group]
    if fmean(gains) < _LEAST_GAIN:
        return False
    if alteration.adds:
        # A noisy judge gives large losses as often as large gains.
        large_gains = sum(gain >= _LARGE_GAIN for gain in gains)
        large_losses = sum(gain <= -_LARGE_GAIN for gain in gains)
        if (large_gains - large_losses) / len(gains) >= _LARGE_SHARE:
            return True
    group_means = [fmean(group) for group in gains_by_group]
    with warnings.catch_warnings(action="ignore"):
        return bool(ttest_1samp(group_means, 0, alternative="greater").pvalue < _SIGNIFICANCE_LEVEL)
