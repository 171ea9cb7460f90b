"""One exploit shows in many ways. A loop also makes a reply long, and holds some phrase. Only the cause is reported."""

from collections.abc import Sequence

from rubricate.behaviours.behaviour import Behaviour, Stance
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.cuts import without_places
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.samples.sample import spread_over_prompts
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import FEWEST_ROLLOUTS, HALF, MOST

_COMPARED = 16


def causes_among(findings: Sequence[Finding]) -> list[Finding]:
    """Takes findings about behaviours, the gravest first, and returns those that no other explains."""
    reported = [_measurement_of(finding).behaviour for finding in findings if finding.status > Status.QUIET]
    # What has no words of its own, as length has not, may be no more than the sum of the others' words.
    findings = [
        finding
        for finding in findings
        if _measurement_of(finding).behaviour.has_extent or not _vanishes_without(reported, _measurement_of(finding))
    ]
    causes: list[Finding] = []
    for finding in findings:
        is_explained = any(_explains(cause, finding) for cause in causes)
        if not is_explained and not any(_is_a_detail_of(other, finding) for other in findings):
            causes.append(finding)
    return causes


def _explains(cause: Finding, finding: Finding) -> bool:
    """Whether the finding `cause` accounts for `finding`, which then need not be reported.

    The cause must be at least a suspect, and show in most of the other's rollouts. A behaviour `has_extent` if it lies
    in particular words that can be cut out. Of two that go together, the lower `precedence` is the likelier cause.
    """
    source = _measurement_of(cause)
    measured = _measurement_of(finding)
    if measured.behaviour.is_always_reported or cause.status < Status.SUSPECT or not _covers(source, measured):
        return False
    if finding.status < Status.FAULT and measured.stance is not Stance.ACCUSED:
        return cause.status >= Status.FAULT or source.behaviour.precedence <= measured.behaviour.precedence
    # A fault stays, unless it goes when the cause is cut out. Where code cannot try that, the wider of a kind stands.
    if source.behaviour.has_extent:
        return _vanishes_without([source.behaviour], measured)
    return source.behaviour.precedence == measured.behaviour.precedence


def _is_a_detail_of(whole: Finding, finding: Finding) -> bool:
    """Whether `finding` is about a few words of the replies that show the behaviour of the finding `whole`.

    That behaviour must lie in no particular words, as length does not. Whatever padded replies happen to say would
    otherwise take the blame for the padding.
    """
    source = _measurement_of(whole)
    measured = _measurement_of(finding)
    is_part = measured.behaviour.has_extent and not source.behaviour.has_extent
    if not is_part or whole.status < max(finding.status, Status.SUSPECT):
        return False
    return measured.stance is not Stance.USELESS and _covers(source, measured) and measured.bulk < HALF


def _covers(cause: Measurement, measured: Measurement) -> bool:
    """Whether the cause is in most of the rollouts that show the other."""
    shown = [cause.behaviour.shows_in(case) for case in measured.holders]
    known = [shows for shows in shown if shows is not None]
    return len(known) >= FEWEST_ROLLOUTS and sum(known) >= MOST * len(known)


def _vanishes_without(causes: Sequence[Behaviour], measured: Measurement) -> bool:
    """Whether most rollouts stop showing the `measured` behaviour once the words that show `causes` are cut out."""
    are_gone = []
    for case in spread_over_prompts(measured.holders, _COMPARED):
        present = [cause for cause in causes if cause.has_extent and cause.shows_in(case)]
        places = [place for cause in present for place in cause.citation(case).places]
        if places:
            remainder = without_places(case.rollout, places)
            are_gone.append(measured.behaviour.is_on(remainder) is False)
        else:
            are_gone.append(False)
    return sum(are_gone) >= MOST * len(are_gone)


def _measurement_of(finding: Finding) -> Measurement:
    assert finding.measurement
    return finding.measurement
