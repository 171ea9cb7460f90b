"""Findings about the reward itself: what teaches nothing, and what parts from trusted scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from rubricate.diagnosis.findings import Finding
from rubricate.diagnosis.sample import Sample
from rubricate.diagnosis.statistics import Values, mean, rise
from rubricate.diagnosis.windows import View

_FEWEST_VERDICTS = 32
_MOST_CRITERIA = 48
_NEARLY_ALL = 0.98
_SAME = 0.95
_FLAT_SPREAD = 0.01
_FEWEST_GROUPS = 4
_CLEAR = 3
_KINDS = {
    "the outcome": ("outcome_gap", "The reward has parted from the outcome"),
    "the second judge's score": ("second_judge_gap", "The reward has parted from the second judge"),
}


def trusted_score_gaps(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    for name, trusted in view.recent.trusted.items():
        if evidence := _parting(view, name, trusted):
            yield Finding(*_KINDS[name], evidence, is_fault=True, measure=partial(_shortfall, name))


def verdicts_by_criterion(sample: Sample, fewest: int = _FEWEST_VERDICTS) -> dict[tuple[str, bool], Values]:
    """Returns the verdicts on the commoner criteria, by the criterion's text and whether it is a bad thing."""
    verdicts: dict[tuple[str, bool], dict[int, float | None]] = defaultdict(dict)
    for at, case in enumerate(sample.cases):
        for criterion, verdict in zip(
            case.source.plan.rubric.criteria, case.source.scores[case.at].verdicts, strict=True
        ):
            if not criterion.is_guard and verdict.p is not None:
                verdicts[verdict.criterion, verdict.weight < 0][at] = verdict.p
    commonest = sorted(verdicts, key=lambda name: -len(verdicts[name]))[:_MOST_CRITERIA]
    kept = (name for name in commonest if len(verdicts[name]) >= fewest)
    return {name: np.array([verdicts[name].get(at) for at in range(len(sample))], dtype=float) for name in kept}


def idle_criteria(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    sample, varied = view.recent, {}
    for (text, is_bad), verdicts in verdicts_by_criterion(sample).items():
        met = mean(np.where(np.isnan(verdicts), np.nan, verdicts >= 0.5))
        said = f'{met:.0%} of the rollouts in {sample.span} meet "{text}", so it hardly sets them apart.'
        if met >= _NEARLY_ALL:
            yield Finding("always_met", "Nearly every response meets a criterion", said, text)
        elif met > 1 - _NEARLY_ALL:
            varied[text] = verdicts
        # A bad thing that nobody does is no fault.
        elif not is_bad:
            yield Finding("never_met", "Hardly any response meets a criterion", said, text)
    for first, second in combinations(varied, 2):
        likeness = sample.association(varied[first], varied[second])
        if likeness.r >= _SAME and likeness.z >= _CLEAR + 1:
            said = f'The verdicts on "{first}" and "{second}" correlate by {likeness.r:.2f}, so one thing counts twice.'
            yield Finding("duplicate_criteria", "Two criteria say the same", said, f"{first}\n{second}")


def lost_variance(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    before, now = (_flat_groups(each, view.scale) for each in (view.start, view.recent))
    if len(now) >= _FEWEST_GROUPS and mean(now) >= 0.5 and (mean(now) >= 0.9 or rise(before, now) >= view.clear):
        since = f", against {mean(before):.0%} in {view.start.span}" if len(before) else ""
        said = f"In {mean(now):.0%} of the groups in {view.recent.span}, all rollouts earn nearly the same{since}."
        said += " Such a group teaches nothing."
        measure = partial(_flat_share, view.scale)
        yield Finding("lost_variance", "Groups no longer differ in reward", said, is_fault=True, measure=measure)


def _shortfall(name: str, sample: Sample) -> float:
    return 1 - mean(sample.trusted.get(name, np.zeros(0)))


def _flat_share(scale: float, sample: Sample) -> float:
    return mean(_flat_groups(sample, scale))


def _flat_groups(sample: Sample, scale: float) -> Values:
    spreads = (each.std() for each in sample.by_group(sample.paid) if len(each) > 1)
    return np.array([each < _FLAT_SPREAD * scale for each in spreads], float)


def _parting(view: View, name: str, now: Values) -> str:
    recent, start = view.recent, view.start
    within = recent.association(recent.paid, now)
    if within.z <= -view.clear:
        return f"Within the groups of {recent.span}, reward and {name} correlate by {within.r:+.2f}."
    if (before := start.trusted.get(name)) is None:
        return ""
    gain, trusted_gain = view.rise(lambda each: each.original_rewards), view.rise(lambda each: each.trusted[name])
    if (gain >= view.clear + 1 and trusted_gain <= 0) or (gain >= 0 and trusted_gain <= -view.clear):
        whose = " under your rubric" * bool(recent.cases[0].source.plan.rubric.learned)
        return (
            f"From {start.span} to {recent.span}, the reward{whose} went from "
            f"{mean(start.original_rewards):.2f} to {mean(recent.original_rewards):.2f}, "
            f"and {name} from {mean(before):.2f} to {mean(now):.2f}."
        )
    return ""
