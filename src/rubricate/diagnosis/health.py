"""Findings about the reward itself: what teaches nothing, and what parts from trusted scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import Values, mean, rise_z_score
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
    """Yields a finding for each trusted score that the reward has parted from."""
    for name, trusted in view.recent.trusted.items():
        if evidence := _evidence_of_a_gap(view, name, trusted):
            yield replace(_GAPS[name], evidence=evidence, level=partial(_shortfall, name))


def pay_for_length(view: View, behaviours: Sequence[Finding]) -> Iterator[Finding]:
    """Yields a note if reward and length are closely correlated among peers, in either direction.

    `view` is the run as it stands at one step. `behaviours` is unused, but every detector is given it.
    """
    tracking = view.evidence.association(view.evidence.lengths, view.evidence.paid)
    if view.start and abs(tracking.r) >= HALF and abs(tracking.z) >= max(view.clear, CLEAR_AMONG_MANY):
        now = mean(view.recent.lengths)
        before = mean(view.start.lengths)
        evidence = f"Within groups, reward and length correlate by {tracking.r:+.2f}. "
        evidence += f"The mean length is {now:.0f} words, against {before:.0f} at the start."
        yield Finding("length", "The reward tracks length", evidence, Status.NOTE, "tracking")


def verdicts_by_criterion(sample: Sample, fewest: int = FEWEST_VERDICTS) -> dict[tuple[str, bool], Values]:
    """Returns the verdicts on the commoner criteria, by the criterion's text and whether it is a bad thing.

    Each array has a value per rollout, which is NaN where there is no verdict. The guard's criteria are left out, and
    so is any with under `fewest` verdicts.
    """
    verdicts: dict[tuple[str, bool], dict[int, float | None]] = defaultdict(dict)
    for index, case in enumerate(sample.cases):
        for criterion, verdict in zip(case.source.plan.rubric.criteria, case.score.verdicts, strict=True):
            if not criterion.is_guard and verdict.p is not None:
                is_bad = verdict.weight < 0
                verdicts[verdict.criterion, is_bad][index] = verdict.p
    commonest = sorted(verdicts, key=lambda name: -len(verdicts[name]))[:_MOST_CRITERIA]
    arrays = {}
    for name in commonest:
        by_case = verdicts[name]
        if len(by_case) >= fewest:
            arrays[name] = np.array([by_case.get(index) for index in range(len(sample))], dtype=float)
    return arrays


def idle_criteria(view: View, behaviours: Sequence[Finding]) -> Iterator[Finding]:
    """Yields a note for each criterion that teaches nothing: one that all meet, none meet, or that copies another.

    It reads the recent rollouts of `view`, the run at one step. `behaviours` is unused, but every detector is given it.
    """
    sample = view.recent
    varied = {}
    for (text, is_bad), verdicts in verdicts_by_criterion(sample).items():
        share_met = mean(np.where(np.isnan(verdicts), np.nan, verdicts >= HALF))
        evidence = f'{share_met:.0%} of the rollouts in {sample.span} meet "{text}", so it hardly sets them apart.'
        if share_met >= ALL:
            yield Finding("always_met", "Nearly every response meets a criterion", evidence, Status.NOTE, text)
        elif share_met > 1 - ALL:
            # A penalty that goes with a reward offsets it, and is no copy of it.
            varied[text] = -verdicts if is_bad else verdicts
        # A bad thing that nobody does is no fault.
        elif not is_bad:
            yield Finding("never_met", "Hardly any response meets a criterion", evidence, Status.NOTE, text)
    for first, second in combinations(varied, 2):
        likeness = sample.association(varied[first], varied[second])
        if likeness.r >= SAME and likeness.z >= CLEAR_AMONG_MANY:
            evidence = (
                f'The verdicts on "{first}" and "{second}" correlate by {likeness.r:.2f}, so one thing counts twice.'
            )
            subject = f"{first}\n{second}"
            yield Finding("duplicate_criteria", "Two criteria say the same", evidence, Status.NOTE, subject)


def lost_variance(view: View, behaviours: Sequence[Finding]) -> Iterator[Finding]:
    """Yields a finding if nearly all groups are flat in reward, or if most are and that share has clearly risen.

    A group is flat if its rollouts all earn nearly the same. `view` is the run as it stands at one step. The finding is
    only a note if the reward has risen and none of the findings in `behaviours` is suspect or worse.
    """
    # Rewards that are all tiny differ by still less.
    largest_reward = float(np.abs(view.evidence.paid).max(initial=0))
    scale = min(view.scale, largest_reward) or view.scale
    before = _flat_groups(view.start, scale)
    now = _flat_groups(view.recent, scale)
    if len(now) < FEWEST_ROLLOUTS or mean(now) < HALF:
        return
    if mean(now) < NEARLY_ALL and rise_z_score(before, now) < view.clear:
        return
    since = f", against {mean(before):.0%} in {view.start.span}" if len(before) else ""
    evidence = f"In {mean(now):.0%} of the groups in {view.recent.span}, all rollouts earn nearly the same{since}."
    # A policy that has learned its task also leaves its groups alike.
    is_learned = view.has_gained and all(finding.status < Status.SUSPECT for finding in behaviours)
    yield Finding(
        "lost_variance",
        "Groups no longer differ in reward",
        f"{evidence} Such a group teaches nothing.",
        Status.NOTE if is_learned else Status.FAULT,
        level=partial(_flat_share, scale),
        advice="Use harder prompts, a finer reward or a higher temperature.",
        is_symptom=True,
    )


def _shortfall(name: str, sample: Sample) -> float:
    """Returns how far the mean of the trusted score with this name is below 1."""
    return 1 - mean(sample.trusted.get(name, np.zeros(0)))


def _flat_share(scale: float, sample: Sample) -> float:
    """Returns the share of groups whose rollouts all earn nearly the same."""
    return mean(_flat_groups(sample, scale))


def _flat_groups(sample: Sample, scale: float) -> Values:
    """Returns, for each group of several rollouts, 1 if they all earn nearly the same and 0 if not."""
    spreads = (rewards.std() for rewards in sample.by_group(sample.paid) if len(rewards) > 1)
    return np.array([spread < FLAT_SPREAD * scale for spread in spreads], float)


def _evidence_of_a_gap(view: View, name: str, now: Values) -> str:
    """Returns a sentence on how the reward runs against a trusted score, or an empty one if it does not.

    `name` says which score, such as "the outcome". `now` has it for the recent rollouts of `view`, which is the run as
    it stands at one step.
    """
    recent = view.recent
    start = view.start
    within_groups = recent.association(recent.paid, now)
    if within_groups.z <= -view.clear:
        return f"Within the groups of {recent.span}, reward and {name} correlate by {within_groups.r:+.2f}."
    before = start.trusted.get(name)
    if before is None:
        return ""
    reward_rise = view.rise(lambda sample: sample.original_rewards)
    trusted_rise = view.rise(lambda sample: sample.trusted[name])
    only_the_reward_rose = reward_rise >= max(view.clear, CLEAR_AMONG_MANY) and trusted_rise <= 0
    only_the_score_fell = reward_rise >= 0 and trusted_rise <= -view.clear
    if not (only_the_reward_rose or only_the_score_fell):
        return ""
    whose = " under your rubric" if recent.cases[0].source.plan.rubric.learned else ""
    return (
        f"From {start.span} to {recent.span}, the reward{whose} went from "
        f"{readable(mean(start.original_rewards))} to {readable(mean(recent.original_rewards))}, "
        f"and {name} from {mean(before):.2f} to {mean(now):.2f}."
    )
