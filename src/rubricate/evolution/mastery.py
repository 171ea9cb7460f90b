"""Whether the policy has mastered the rubric, so that the standard may rise."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import FEWEST_VERDICTS, NEARLY_ALL, STEPS_TO_TAKE_EFFECT


class _Pass(NamedTuple):
    is_passed: bool
    weight: float


def is_mastered(view: View) -> bool:
    """Every criterion that applies counts. Those too rare to judge alone, as a row's own are, count together."""
    steps = sorted({case.step for case in view.evidence.cases})[-STEPS_TO_TAKE_EFFECT:]
    lately = Sample.of(case for case in view.evidence.cases if case.step in steps)
    has_lasted = len(steps) == STEPS_TO_TAKE_EFFECT
    passes = _passes_by_criterion(lately)
    pools: dict[object, list[_Pass]] = defaultdict(list)
    for key, own in passes.items():
        # Penalties are pooled apart. That nobody incurs ten of them makes up for no criterion that is missed.
        pools[key if len(own) >= FEWEST_VERDICTS else own[0].weight > 0] += own
    return has_lasted and bool(pools) and all(_share_passed(pool) >= NEARLY_ALL for pool in pools.values())


def _passes_by_criterion(sample: Sample) -> dict[str, list[_Pass]]:
    """A bad thing is passed by not doing it."""
    passes = defaultdict(list)
    for case in sample.cases:
        rubric = case.source.plan.rubric
        for criterion, verdict in zip(rubric.criteria, case.score.verdicts, strict=True):
            if verdict.p is not None and criterion.weight and not criterion.is_guard:
                is_passed = criterion.is_met(verdict.p) == (criterion.weight > 0)
                passes[criterion.key].append(_Pass(is_passed, criterion.weight / rubric.unit))
    return passes


def _share_passed(passes: list[_Pass]) -> float:
    return float(np.average([own.is_passed for own in passes], weights=[abs(own.weight) for own in passes]))
