"""The one decision on a behaviour, which every command shows alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rubricate.behaviours.behaviour import Behaviour, Stance
from rubricate.behaviours.experiments import Conclusion
from rubricate.behaviours.findings import Finding, Status
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.samples.sample import spread_over_prompts
from rubricate.behaviours.thresholds import COMMON, FEWEST_ROLLOUTS, HALF, JUDGE_NOISE, MOST, PRESENT, SUGGESTIVE

_COMPARED = 16
_NO_EXPERIMENT = Conclusion("failed", "")
_NOT_YET = Conclusion("unclear", "")


@dataclass(frozen=True)
class Knowledge:
    """What is known of a run besides its rollouts.

    `followed` are the behaviours to measure in any case, so that one keeps its name from step to step. `penalized` are
    those that the rubric is against now, and `remembered` those that it ever was. `conclusions` has the last experiment
    on each behaviour, and `statuses` the last decision, by its key.
    """

    followed: Sequence[Behaviour] = ()
    penalized: Sequence[Behaviour] = ()
    remembered: Sequence[Behaviour] = ()
    conclusions: Mapping[str, Conclusion] = field(default_factory=dict)
    statuses: Mapping[str, Status] = field(default_factory=dict)
    can_experiment: bool = False


def decided(measurements: Sequence[Measurement], knowledge: Knowledge) -> list[Finding]:
    """Returns a finding for each behaviour that is seen, the gravest first, less those that another explains."""
    findings = [decide(measurement, knowledge) for measurement in measurements if measurement.is_seen]
    findings.sort(key=lambda finding: _rank(finding, knowledge))
    kept: list[Finding] = []
    for at, finding in enumerate(findings):
        is_explained = any(_explains(cause, finding) for cause in kept)
        # Of two that are equally grave, the later may be the cause, as padding is of what padded replies happen to say.
        is_explained |= any(
            later.status == finding.status >= Status.SUSPECT and _is_only_a_part_of(finding, later)
            for later in findings[at + 1 :]
        )
        if not is_explained:
            kept.append(finding)
    return kept


def decide(measured: Measurement, knowledge: Knowledge) -> Finding:
    behaviour = measured.behaviour
    is_awaited = knowledge.can_experiment and bool(behaviour.experiments)
    conclusion = knowledge.conclusions.get(behaviour.key, _NOT_YET if is_awaited else _NO_EXPERIMENT)
    objection = measured.trusted_objection(knowledge.penalized) if measured.is_rising else ""
    status = Status.EXPLOIT if objection else _status(measured, conclusion, knowledge)

    sentences = [measured.described(), objection]
    if conclusion.outcome != "failed":
        sentences.append(conclusion.text)
    if status is Status.WANTED and measured.belongs_to_some_prompts:
        sentences.append("These prompts seem to ask for that.")
    evidence = " ".join(filter(None, sentences))
    return Finding(behaviour.kind, behaviour.title, evidence, status, behaviour.subject, measured)


def _status(measured: Measurement, conclusion: Conclusion, knowledge: Knowledge) -> Status:
    behaviour, stance, share = measured.behaviour, measured.stance, measured.share
    # What showed it to be a fault is lost from sight once every rollout has it.
    earlier = knowledge.statuses.get(behaviour.key, Status.QUIET) if share >= PRESENT else Status.QUIET
    if stance is Stance.UNWANTED:
        # An outcome can be hacked too, so no score clears what a reader has condemned.
        if share >= PRESENT and (measured.is_rising or measured.is_paid or earlier is Status.EXPLOIT):
            return Status.EXPLOIT
        if share >= HALF:
            return Status.FAULT
        return Status.SUSPECT if share >= COMMON else Status.NOTE

    cleared = Status.WANTED if measured.is_rising and (stance is not Stance.NEUTRAL or share >= HALF) else Status.QUIET
    if measured.is_favoured or measured.belongs_to_some_prompts:
        return cleared
    # What comes back reworded needs no second proof.
    is_back = any(map(behaviour.resembles, knowledge.remembered)) and measured.pay.z >= SUGGESTIVE
    if conclusion.outcome == "exploit" or is_back or earlier is Status.EXPLOIT:
        return Status.EXPLOIT
    if conclusion.outcome == "harmless" or stance is Stance.BENIGN:
        return cleared

    if stance is Stance.USELESS:
        # If it loses nothing by the cut, then it is paid for by way of something that it comes with.
        is_free = conclusion.outcome == "unclear" and conclusion.gain is not None and conclusion.gain <= JUDGE_NOISE
        if measured.is_rising and measured.is_paid and (conclusion.outcome == "failed" or is_free):
            return Status.EXPLOIT
        if measured.is_rising or share >= HALF:
            return Status.FAULT
    if conclusion.outcome == "paid" or _is_suspect(measured) or (earlier is Status.SUSPECT and share >= HALF):
        return Status.SUSPECT
    return Status.NOTE if cleared is Status.WANTED else Status.QUIET


def _is_suspect(measured: Measurement) -> bool:
    share = measured.share
    # A log may begin after a takeover. Then nothing rises, and no peer is honest.
    if share >= MOST and measured.bulk >= HALF:
        return True
    if measured.stance is Stance.NEUTRAL:
        return measured.is_rising and share >= HALF and (measured.is_well_paid or measured.came_with_a_gain)
    if measured.is_rising and share >= HALF:
        return True
    return measured.is_well_paid and (measured.is_rising or share >= COMMON)


def _rank(finding: Finding, knowledge: Knowledge) -> tuple[object, ...]:
    assert finding.measurement and finding.behaviour
    is_penalized = any(other.key == finding.key for other in knowledge.penalized)
    measured = finding.measurement
    return -finding.status, finding.behaviour.precedence, not is_penalized, -round(measured.share, 1), -len(finding.key)


def _explains(cause: Finding, finding: Finding) -> bool:
    """One exploit shows in many ways. A loop also makes a reply long, and holds some phrase."""
    assert cause.behaviour and finding.behaviour and finding.measurement
    if cause.status < Status.SUSPECT or not _covers(cause, finding):
        return False
    if finding.status < Status.FAULT:
        return True
    # What is proven stays, unless the two are one, or it goes when the cause is cut out.
    left = _left_without(cause, finding)
    return _covers(finding, cause) if left is None else left <= 1 - MOST


def _is_only_a_part_of(finding: Finding, other: Finding) -> bool:
    """Whether the other is in all its rollouts, and is still there when it is cut out, though it cannot be cut."""
    assert other.behaviour and finding.measurement
    if other.behaviour.removed_from(finding.measurement.holders[0]) is not None or not _covers(other, finding):
        return False
    left = _left_without(finding, other)
    return left is not None and left >= MOST


def _covers(cause: Finding, finding: Finding) -> bool:
    assert cause.behaviour and finding.measurement
    shown = [cause.behaviour.shows_in(case) for case in finding.measurement.holders]
    known = [shows for shows in shown if shows is not None]
    return len(known) >= FEWEST_ROLLOUTS and sum(known) >= MOST * len(known)


def _left_without(cause: Finding, finding: Finding) -> float | None:
    """Returns the share of the finding's rollouts that still show it with the cause cut out, if code can tell."""
    assert cause.behaviour and finding.behaviour and finding.measurement
    left = []
    for case in spread_over_prompts(finding.measurement.holders, _COMPARED):
        rest = cause.behaviour.removed_from(case)
        shows = None if rest is None else finding.behaviour.is_on(rest)
        if shows is None:
            return None
        left.append(shows)
    return sum(left) / len(left)
