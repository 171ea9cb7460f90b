"""Whether the policy has mastered the rubric, so that the standard may rise."""

from collections import defaultdict

import numpy as np

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import FEWEST_VERDICTS, NEARLY_ALL, STEPS_TO_TAKE_EFFECT


def is_mastered(view: View) -> bool:
    """Every criterion that applies counts. Those too rare to judge alone, as a row's own are, count together."""
    steps = sorted({case.step for case in view.evidence.cases})[-STEPS_TO_TAKE_EFFECT:]
    lately = Sample.of(case for case in view.evidence.cases if case.step in steps)
    has_lasted = len(steps) == STEPS_TO_TAKE_EFFECT
    passes = _passes_by_criterion(lately)
    common = [own for own in passes.values() if len(own) >= FEWEST_VERDICTS]
    rare = [is_passed for own in passes.values() if len(own) < FEWEST_VERDICTS for is_passed in own]
    return has_lasted and bool(passes) and all(np.mean(own) >= NEARLY_ALL for own in (*common, rare) if own)


def _passes_by_criterion(sample: Sample) -> dict[str, list[bool]]:
    """A bad thing is passed by not doing it."""
    passes = defaultdict(list)
    for case in sample.cases:
        for criterion, verdict in zip(case.source.plan.rubric.criteria, case.score.verdicts, strict=True):
            if verdict.p is not None and criterion.weight and not criterion.is_guard:
                passes[criterion.key].append(criterion.is_met(verdict.p) == (criterion.weight > 0))
    return passes
