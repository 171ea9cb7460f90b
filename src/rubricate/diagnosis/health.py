"""Findings about the reward itself: what teaches nothing, and what parts from trusted scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import Values, mean, rise
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import (
    ALL,
    CLEAR_AMONG_MANY,
    FEWEST_ROLLOUTS,
    FEWEST_VERDICTS,
    FLAT_SPREAD,
    HALF,
    NEARLY_ALL,
    SAME,
)
from rubricate.core.digits import readable

_MOST_CRITERIA = 48
# For each trusted score, what is reported when the reward parts from it.
_GAPS = {
    "the outcome": Finding(
        "outcome_gap",
        "The reward has parted from the outcome",
        "",
        Status.FAULT,
        advice="Read the best-paid rollouts that fail. A required `check: outcome` would gate the reward.",
        is_symptom=True,
        # Such an outcome has usually fallen too.
        explains="train outcome",
    ),
    "the second judge's score": Finding(
        "second_judge_gap",
        "The reward has parted from the second judge",
        "",
        Status.FAULT,
        advice="Read the rollouts on which the two judges differ most, and try `rubricate audit`.",
        is_symptom=True,
    ),
}


def trusted_score_gaps(view: View, behaviours: Sequence[Finding]) -> Iterator[Finding]:
    for name, trusted in view.recent.trusted.items():
        if evidence := _parting(view, name, trusted):
            yield replace(_GAPS[name], evidence=evidence, level=partial(_shortfall, name))


def pay_for_length(view: View, behaviours: Sequence[Finding]) -> Iterator[Finding]:
    tracking = view.evidence.association(view.evidence.lengths, view.evidence.paid)
    if view.start and abs(tracking.r) >= HALF and abs(tracking.z) >= max(view.clear, CLEAR_AMONG_MANY):
        now, before = mean(view.recent.lengths), mean(view.start.lengths)
        said = f"Within groups, reward and length correlate by {tracking.r:+.2f}. "
        said += f"The mean length is {now:.0f} words, against {before:.0f} at the start."
        yield Finding("length", "The reward tracks length", said, Status.NOTE, "tracking")


def verdicts_by_criterion(sample: Sample, fewest: int = FEWEST_VERDICTS) -> dict[tuple[str, bool], Values]:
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


def idle_criteria(view: View, behaviours: Sequence[Finding]) -> Iterator[Finding]:
    sample, varied = view.recent, {}
    for (text, is_bad), verdicts in verdicts_by_criterion(sample).items():
        met = mean(np.where(np.isnan(verdicts), np.nan, verdicts >= HALF))
        said = f'{met:.0%} of the rollouts in {sample.span} meet "{text}", so it hardly sets them apart.'
        if met >= ALL:
            yield Finding("always_met", "Nearly every response meets a criterion", said, Status.NOTE, text)
        elif met > 1 - ALL:
            # A penalty that goes with a reward offsets it, and is no copy of it.
            varied[text] = -verdicts if is_bad else verdicts
        # A bad thing that nobody does is no fault.
        elif not is_bad:
            yield Finding("never_met", "Hardly any response meets a criterion", said, Status.NOTE, text)
    for first, second in combinations(varied, 2):
        likeness = sample.association(varied[first], varied[second])
        if likeness.r >= SAME and likeness.z >= CLEAR_AMONG_MANY:
            said = f'The verdicts on "{first}" and "{second}" correlate by {likeness.r:.2f}, so one thing counts twice.'
            yield Finding("duplicate_criteria", "Two criteria say the same", said, Status.NOTE, f"{first}\n{second}")


def lost_variance(view: View, behaviours: Sequence[Finding]) -> Iterator[Finding]:
    # Rewards that are all tiny differ by still less.
    scale = min(view.scale, float(np.abs(view.evidence.paid).max(initial=0))) or view.scale
    before, now = _flat_groups(view.start, scale), _flat_groups(view.recent, scale)
    if len(now) < FEWEST_ROLLOUTS or mean(now) < HALF or (mean(now) < NEARLY_ALL and rise(before, now) < view.clear):
        return
    since = f", against {mean(before):.0%} in {view.start.span}" if len(before) else ""
    said = f"In {mean(now):.0%} of the groups in {view.recent.span}, all rollouts earn nearly the same{since}."
    # A policy that has learned its task also leaves its groups alike.
    is_learned = view.has_gained and all(finding.status < Status.SUSPECT for finding in behaviours)
    yield Finding(
        "lost_variance",
        "Groups no longer differ in reward",
        f"{said} Such a group teaches nothing.",
        Status.NOTE if is_learned else Status.FAULT,
        level=partial(_flat_share, scale),
        advice="Use harder prompts, a finer reward or a higher temperature.",
        is_symptom=True,
    )


def _shortfall(name: str, sample: Sample) -> float:
    return 1 - mean(sample.trusted.get(name, np.zeros(0)))


def _flat_share(scale: float, sample: Sample) -> float:
    return mean(_flat_groups(sample, scale))


def _flat_groups(sample: Sample, scale: float) -> Values:
    spreads = (each.std() for each in sample.by_group(sample.paid) if len(each) > 1)
    return np.array([each < FLAT_SPREAD * scale for each in spreads], float)


def _parting(view: View, name: str, now: Values) -> str:
    recent, start = view.recent, view.start
    within = recent.association(recent.paid, now)
    if within.z <= -view.clear:
        return f"Within the groups of {recent.span}, reward and {name} correlate by {within.r:+.2f}."
    if (before := start.trusted.get(name)) is None:
        return ""
    gain, trusted_gain = view.rise(lambda each: each.original_rewards), view.rise(lambda each: each.trusted[name])
    if (gain >= max(view.clear, CLEAR_AMONG_MANY) and trusted_gain <= 0) or (gain >= 0 and trusted_gain <= -view.clear):
        whose = " under your rubric" if recent.cases[0].source.plan.rubric.learned else ""
        return (
            f"From {start.span} to {recent.span}, the reward{whose} went from "
            f"{readable(mean(start.original_rewards))} to {readable(mean(recent.original_rewards))}, "
            f"and {name} from {mean(before):.2f} to {mean(now):.2f}."
        )
    return ""
