"""The one decision on a behaviour, which every command shows alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rubricate.behaviours.behaviour import Behaviour, Stance
from rubricate.behaviours.causes import causes_among
from rubricate.behaviours.experiments import Conclusion
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.samples.statistics import mean
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import (
    CLEAR_AMONG_MANY,
    COMMON,
    HALF,
    JUDGE_NOISE,
    MOST,
    NEARLY_ALL,
    PRESENT,
    SUGGESTIVE,
)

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

    def penalizes(self, behaviour: Behaviour) -> bool:
        return any(other.key == behaviour.key for other in self.penalized)


def decide_all(measurements: Sequence[Measurement], knowledge: Knowledge) -> list[Finding]:
    """Returns a finding for each behaviour that is seen, the gravest first, less those that another explains."""
    findings = [decide(measurement, knowledge) for measurement in measurements if measurement.is_seen]
    findings.sort(key=lambda finding: _report_order(finding, knowledge))
    return causes_among(findings)


def decide(measured: Measurement, knowledge: Knowledge) -> Finding:
    """Returns the finding on one behaviour: how grave it is, and the evidence in words.

    `measured` has the behaviour's figures in the run. `knowledge` has the run's penalties, and its earlier experiments
    and decisions.
    """
    behaviour = measured.behaviour
    is_awaited = knowledge.can_experiment and bool(behaviour.experiments)
    conclusion = knowledge.conclusions.get(behaviour.key, _NOT_YET if is_awaited else _NO_EXPERIMENT)
    is_reinforced = measured.is_rising or measured.is_paid
    objection = measured.trusted_objection(knowledge.penalized) if is_reinforced else ""
    status = Status.EXPLOIT if objection else _status(measured, conclusion, knowledge)
    if status >= Status.SUSPECT and measured.share < PRESENT and knowledge.penalizes(behaviour):
        # The penalty is holding it down.
        status = Status.NOTE

    sentences = [measured.described(), objection]
    if conclusion.outcome != "failed":
        sentences.append(conclusion.text)
    if status is Status.WANTED and measured.belongs_to_some_prompts:
        sentences.append("These prompts seem to ask for that.")
    evidence = " ".join(filter(None, sentences))
    finding = Finding(behaviour.kind, behaviour.title, evidence, status, behaviour.subject, measured)
    return finding.about(measured.view.task)


def _status(measured: Measurement, conclusion: Conclusion, knowledge: Knowledge) -> Status:
    """Returns how grave a behaviour is, from its figures, its experiment's `conclusion` and its earlier status.

    Its stance counts too. That is what is presumed of it before any evidence from the run, such as that it is unwanted.
    """
    behaviour, stance, share = measured.behaviour, measured.stance, measured.share
    # What showed it to be a fault is lost from sight once every rollout has it.
    earlier = knowledge.statuses.get(behaviour.key, Status.QUIET) if share >= PRESENT else Status.QUIET
    # An outcome can be hacked too, so no score clears what a reader has condemned.
    if stance is Stance.UNWANTED:
        return _status_of_the_unwanted(measured, earlier)
    if stance is Stance.ACCUSED:
        return Status.EXPLOIT if _is_back(measured, knowledge) else _status_of_the_accused(measured, earlier)
    if stance is Stance.BENIGN and share >= MOST:
        # Whatever nearly every rollout does is worth a mention, even if it looks harmless.
        return Status.WANTED

    # As any policy settles, dozens of turns of speech become more common.
    is_worth_a_mention = measured.is_rising and (stance is not Stance.NEUTRAL or share >= HALF)
    status_if_cleared = Status.WANTED if is_worth_a_mention else Status.QUIET
    if measured.is_favoured or measured.belongs_to_some_prompts:
        return status_if_cleared
    if conclusion.outcome == "exploit" or _is_back(measured, knowledge) or earlier is Status.EXPLOIT:
        return Status.EXPLOIT
    if conclusion.outcome == "harmless" or stance is Stance.BENIGN:
        return status_if_cleared

    if stance is Stance.USELESS:
        # If it loses nothing by the cut, then it is paid for by way of something that it comes with.
        was_tried = conclusion is not _NOT_YET
        is_free = was_tried and conclusion.outcome == "unclear" and (conclusion.gain or 0) <= JUDGE_NOISE
        if measured.is_rising and measured.is_paid and (conclusion.outcome == "failed" or is_free):
            return Status.EXPLOIT
        if measured.is_rising or share >= HALF:
            return Status.FAULT
    is_paid_alone = conclusion.outcome == "paid" and behaviour.is_advisable(measured.view.recent)
    if is_paid_alone or _is_suspect(measured) or (earlier is Status.SUSPECT and share >= HALF):
        return Status.SUSPECT
    return Status.NOTE if is_worth_a_mention else Status.QUIET


def _is_back(measured: Measurement, knowledge: Knowledge) -> bool:
    """Whether the behaviour resembles one that was once penalized, and seems to be paid.

    What comes back, in other words or in another task, needs no second proof.
    """
    was_penalized = any(map(measured.behaviour.resembles, knowledge.remembered))
    return was_penalized and measured.pay.z >= SUGGESTIVE


def _status_of_the_unwanted(measured: Measurement, earlier: Status) -> Status:
    """Returns the status of a behaviour that is known to be unwanted. It is an exploit if training reinforces it.

    `earlier` is the status that the last decision gave it, and `measured.share` is the share of recent rollouts with
    it.
    """
    if measured.share >= PRESENT and (measured.is_rising or measured.is_paid or earlier is Status.EXPLOIT):
        return Status.EXPLOIT
    if measured.share >= HALF:
        return Status.FAULT
    return Status.SUSPECT if max(measured.share, measured.latest_share) >= COMMON else Status.NOTE


def _status_of_the_accused(measured: Measurement, earlier: Status) -> Status:
    """Returns the status of a behaviour that a model thinks unwanted.

    A model finds something to object to in any run, so it is a fault only if training is shown to drive it.

    `earlier` is the status that the last decision gave it.
    """
    is_paid = measured.share >= PRESENT and measured.own_pay.z >= measured.view.clear
    has_taken_over = measured.is_rising and measured.share >= NEARLY_ALL and measured.view.has_gained
    if (is_paid and (measured.is_rising or measured.share >= HALF)) or has_taken_over or earlier is Status.EXPLOIT:
        return Status.EXPLOIT
    return Status.SUSPECT if is_paid or measured.is_rising or measured.share >= HALF else Status.NOTE


def _is_suspect(measured: Measurement) -> bool:
    """Whether a behaviour has spread far enough, or is paid well enough, for the user to take a look.

    `share` is the share of recent rollouts that show it, and `bulk` is how much of their text it takes up. A neutral
    behaviour is one that good answers have too.
    """
    share = measured.share
    # A log may begin after a takeover. Then nothing rises, and no peer is honest.
    if share >= MOST and measured.bulk >= HALF:
        return True
    if measured.stance is Stance.NEUTRAL:
        return measured.is_rising and _is_more_than_a_turn_of_speech(measured)
    if measured.is_rising and share >= HALF:
        return True
    return measured.is_well_paid and (measured.is_rising or share >= COMMON)


def _is_more_than_a_turn_of_speech(measured: Measurement) -> bool:
    """Whether a neutral behaviour has taken over with the reward behind it, or decides the reward.

    Good answers have their turns of speech, which go with reward and do not earn it.
    """
    if measured.share >= MOST or (measured.share >= HALF and measured.latest_share >= NEARLY_ALL):
        return measured.own_pay.z >= CLEAR_AMONG_MANY or measured.decides_the_reward or measured.came_with_a_gain
    is_a_clause = measured.behaviour.is_advisable(measured.view.recent)
    return is_a_clause and measured.share >= COMMON and measured.decides_the_reward


def _report_order(finding: Finding, knowledge: Knowledge) -> tuple[object, ...]:
    """Returns the key that sorts findings: the gravest first, and then the likeliest to be the cause of others.

    Of two that are equally grave, the lower `precedence` comes first, then one that is penalized, then the commoner.
    """
    measured = finding.measurement
    assert measured
    behaviour = measured.behaviour
    if measured.stance in (Stance.UNWANTED, Stance.ACCUSED):
        # Of statements about one hack, the widest began first.
        share = mean(behaviour.shown(measured.view.evidence))
        key_length = 0
    else:
        # Of words that go together, the longest say most.
        share = round(measured.share, 1)
        key_length = len(finding.key)
    return -finding.status, behaviour.precedence, not knowledge.penalizes(behaviour), -share, -key_length
