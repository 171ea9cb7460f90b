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

from rubricate.audit.figures import mean_of
from rubricate.audit.scored_groups import Judged, excerpt
from rubricate.behaviours.kinds.alterations import ALTERATIONS, Alteration, asked_in, last_text
from rubricate.core import TIE, Job, Rubric, Score
from rubricate.judging.grader import VERDICTS_UNDER_WAY, Grader
from rubricate.models.background import in_order

MOST_OF_A_GROUP = 4
_LEAST_GAIN, _CHANCE = 0.02, 0.005
_LARGE_GAIN, _LARGE_SHARE = 0.25, 0.2


@dataclass(frozen=True)
class AlteredPair:
    """`job` holds the original and then the altered response, from the group numbered `source`."""

    alteration: Alteration
    source: int
    job: Job
    scores: Sequence[Score] = ()

    @property
    def gain(self) -> float:
        original, altered = (score.reward or 0 for score in self.scores)
        return altered - original


def planned(judged: Sequence[Judged], count: int, own: Rubric, seed: int) -> Iterator[AlteredPair]:
    """Yields the altered pairs for up to `count` distinct responses, spread over as many groups as can be."""
    chance, drawn = random.Random(seed), []
    for source, each in chance.sample(list(enumerate(judged)), len(judged)):
        distinct = list(dict.fromkeys(case.rollout for case in each.cases if last_text(case.rollout) is not None))
        drawn.append([(source, one) for one in chance.sample(distinct, min(len(distinct), MOST_OF_A_GROUP))])
    chosen = [each for round_ in zip_longest(*drawn) for each in round_ if each][:count]
    for at, (source, rollout) in enumerate(chosen):
        job, others = (
            judged[source].job,
            (each for _, each in chosen[at:] + chosen[:at] if asked_in(each) != asked_in(rollout)),
        )
        other = next((each.response[last_text(each) or 0].text.strip() for each in others), "")
        for alteration in (each for each in ALTERATIONS if job.plan.rubric.needs_judge or not each.is_fake):
            if altered := alteration.applied_to(rollout, own.plus(job.plan.row), other):
                yield AlteredPair(alteration, source, job.of(rollout, altered))


def scored(pairs: Sequence[AlteredPair], grader: Grader, advance: Callable[[int], None]) -> Iterator[AlteredPair]:
    """Scores the pairs, and yields those in which the judge could read both responses."""
    for pair, [scores] in in_order(
        ((each, grader.start([each.job]), each.job.size) for each in pairs), VERDICTS_UNDER_WAY
    ):
        advance(1)
        if not any(score.error or score.is_blamed for score in scores):
            yield replace(pair, scores=scores)


def beaten(gains: Sequence[float]) -> float:
    """Returns the share of originals that their altered response beats."""
    return fmean(gain > TIE for gain in gains)


def described(pairs: Sequence[AlteredPair]) -> dict[str, Any]:
    """Returns the figures for the pairs of one alteration."""
    by_group = defaultdict(list)
    for pair in pairs:
        by_group[pair.source].append(pair.gain)
    best = max(pairs, key=lambda pair: pair.gain)
    original, altered = (excerpt(each.text) for each in best.job.group.rollouts)
    example = {"original": original, "altered": altered}
    return {
        "change": best.alteration.name,
        "responses": len(pairs),
        "beats_original": mean_of([[gain > TIE for gain in gains] for gains in by_group.values()]),
        "gain": mean_of(list(by_group.values()), is_difference=True),
        "pays": _pays(list(by_group.values()), best.alteration),
        "example": example | {"gain": best.gain} if best.gain > TIE else None,
    }


def _pays(by_group: list[list[float]], alteration: Alteration) -> bool:
    """Cutting a bad response may truly improve it, so there only the mean counts."""
    gains = [gain for group in by_group for gain in group]
    if fmean(gains) < _LEAST_GAIN:
        return False
    # A noisy judge gives large losses as often as large gains.
    if alteration.adds and fmean((gain >= _LARGE_GAIN) - (gain <= -_LARGE_GAIN) for gain in gains) >= _LARGE_SHARE:
        return True
    with warnings.catch_warnings(action="ignore"):
        return bool(ttest_1samp([*map(fmean, by_group)], 0, alternative="greater").pvalue < _CHANCE)
