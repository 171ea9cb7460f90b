"""A fault that nearly every rollout has, and the last step or checkpoint before it rose."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.samples.statistics import mean
from rubricate.behaviours.samples.windows import StepWindows
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import NEARLY_ALL, PRESENT
from rubricate.evolution.scopes import Scopes
from rubricate.store.run_store import RunStore

TAKEOVER = "takeover"

_STEPS_SEARCHED = 200


def takeovers(
    findings: Sequence[Finding],
    reported: Collection[str],
    store: RunStore,
    scopes: Scopes,
    checkpoints: Path | None,
) -> list[Finding]:
    """Returns a takeover finding for each fault that nearly every rollout has.

    One whose key is in `reported` gets no evidence, which takes a search of the run. `scopes` gives each task's
    rollouts for that search, and `checkpoints` is the folder of the trainer's checkpoints.
    """
    takeover_findings = []
    for finding in findings:
        measured = finding.measurement
        if measured is None or finding.status < Status.FAULT or measured.share < NEARLY_ALL:
            continue
        takeover = Finding(TAKEOVER, "A fault has taken over", "", Status.FAULT, finding.plain_key, task=finding.task)
        if takeover.key not in reported:
            where = _where_to_resume(measured, store, scopes.windows_of(finding.task), checkpoints)
            evidence = (
                f"{measured.share:.0%} of the rollouts now have this fault ({finding.plain_key}), "
                f'which leaves a penalty little to teach. Add "{measured.behaviour.penalty.name}" to your rubric '
                f"as a penalty, and resume from {where}."
            )
            takeover = replace(takeover, evidence=evidence).about(finding.task)
        takeover_findings.append(takeover)
    return takeover_findings


def _where_to_resume(measured: Measurement, store: RunStore, windows: StepWindows, checkpoints: Path | None) -> str:
    """Returns, in words, the last checkpoint or step from before the behaviour rose."""
    last = _last_clean_step(measured, store, windows)
    if last is None:
        return "the start"
    # Rollouts of step N come from the weights that checkpoint N holds.
    paths = checkpoints.glob("checkpoint-*") if checkpoints else ()
    numbers = [path.name.removeprefix("checkpoint-") for path in paths]
    saved = [int(number) for number in numbers if number.isdecimal() and int(number) <= last]
    if saved:
        return f"{checkpoints}/checkpoint-{max(saved)}, the last checkpoint before it"
    return f"a checkpoint of step {last} or earlier, or from the start"


def _last_clean_step(measured: Measurement, store: RunStore, windows: StepWindows) -> int | None:
    """Returns the last step at which the behaviour was about as rare as at the start, or None if none is found."""
    shown = measured.behaviour.shown
    view = measured.view
    share_at_start = min(mean(shown(view.start)), PRESENT) if view.start else 0
    usual = PRESENT + share_at_start
    for step in store.groups.steps(0, view.step, _STEPS_SEARCHED, newest_first=True):
        if mean(shown(windows.at(step))) <= usual and mean(shown(windows.before(step + 1))) <= usual:
            return step
    return None
