"""Whether the policy has mastered the rubric, so that the standard may rise."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import FEWEST_VERDICTS, NEARLY_ALL, STEPS_TO_TAKE_EFFECT


class _Pass(NamedTuple):
    """Whether one rollout did as one criterion wants, and that criterion's signed share of the rubric's weight."""

    is_passed: bool
    weight: float


def is_mastered(view: View) -> bool:
    """Returns whether nearly all rollouts of the last few steps pass every criterion that applies.

    `view` holds a run's rollouts as of one step. Criteria that are too rare to judge alone, as a row's own are, count
    together.
    """
    steps = sorted({case.step for case in view.evidence.cases})[-STEPS_TO_TAKE_EFFECT:]
    lately = Sample.of(case for case in view.evidence.cases if case.step in steps)
    has_lasted = len(steps) == STEPS_TO_TAKE_EFFECT
    pools: dict[object, list[_Pass]] = defaultdict(list)
    for key, passes in _passes_by_criterion(lately).items():
        if len(passes) >= FEWEST_VERDICTS:
            pools[key] += passes
        else:
            # Penalties are pooled apart. That nobody incurs ten of them makes up for no criterion that is missed.
            is_reward = passes[0].weight > 0
            pools[is_reward] += passes
    return has_lasted and bool(pools) and all(_share_passed(pool) >= NEARLY_ALL for pool in pools.values())


def _passes_by_criterion(sample: Sample) -> dict[str, list[_Pass]]:
    """Returns, by each criterion's key, whether each rollout passed it. A penalty is passed by not incurring it."""
    passes = defaultdict(list)
    for case in sample.cases:
        rubric = case.source.plan.rubric
        for criterion, verdict in zip(rubric.criteria, case.score.verdicts, strict=True):
            if verdict.p is not None and criterion.weight and not criterion.is_guard:
                is_passed = criterion.is_met(verdict.p) == (criterion.weight > 0)
                passes[criterion.key].append(_Pass(is_passed, criterion.weight / rubric.unit))
    return passes


def _share_passed(passes: list[_Pass]) -> float:
    """Returns the share of the results that are passes, each counted by its criterion's weight."""
    passed = [result.is_passed for result in passes]
    weights = [abs(result.weight) for result in passes]
    return float(np.average(passed, weights=weights))
