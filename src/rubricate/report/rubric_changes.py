"""What happened to the rubric: each version, each edit that was not adopted, and each finding."""

from typing import Any

from rubricate.evolution.history import history, latest_group, prompt_label, rolled_back, update_details
from rubricate.store.memories import Effect, Handover, Memory, StoredFinding, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, task_of

MOST_OF_A_KIND = 100


def rubric_history(store: RunStore) -> dict[str, Any]:
    """Returns the latest events of each kind, in the order of their steps, and how many earlier ones are left out.

    The events are the rubric's versions, findings, other edits, and a student's taking or giving up a criterion.
    "linked" has the ids of the groups that they point to, "marks" the versions' labels for the charts, and "corrected"
    the last few versions whose edits worked and still stand.
    """
    effects = {effect.record.update: effect for effect in store.memories.latest(Effect)}
    updates = [update for update in store.memories.latest(Update) if _is_listed_apart(update.record)]
    versions = history(store)
    findings = store.memories.latest(StoredFinding)
    handovers = store.memories.latest(Handover, MOST_OF_A_KIND)

    version_events = [
        version | {"kind": "version", "is_first": version is versions[0]} for version in versions[-MOST_OF_A_KIND:]
    ]
    finding_events = [
        {"kind": "finding", "step": finding.step, "name": finding.record.kind, "text": finding.text}
        for finding in findings[-MOST_OF_A_KIND:]
    ]
    handover_events = [
        {"kind": "finding", "step": handover.step, "name": "student", "text": handover.text} for handover in handovers
    ]
    update_events = [_update_event(store, update, effects.get(update.id)) for update in updates[-MOST_OF_A_KIND:]]
    # A version comes before what was seen in its first step.
    events: list[dict[str, Any]] = [*version_events, *finding_events, *handover_events, *update_events]
    return {
        "events": sorted(events, key=lambda event: event["step"]),
        "linked": [event["prompt"]["group"] for event in update_events if event["prompt"]],
        "left_out": sum(max(0, len(records) - MOST_OF_A_KIND) for records in (versions, findings, updates)),
        "marks": [_chart_mark(version) for version in versions[1:][-MOST_OF_A_KIND:]],
        "corrected": [version for version in versions if _worked_and_stands(version)][-3:],
    }


def _is_listed_apart(update: Update) -> bool:
    """Returns whether an update is an event of its own. The global rubric's adopted edits are among its versions."""
    is_a_version = update.status == "adopted" and update.scope == GLOBAL
    return update.status != "unchanged" and not is_a_version


def _chart_mark(version: dict[str, Any]) -> list[Any]:
    """Returns the step at which the charts mark a version, the mark's label, and the id of what it links to."""
    number = version["version"]
    return [version["step"], f"v{number}", f"version-{number}"]


def _worked_and_stands(version: dict[str, Any]) -> bool:
    """Returns whether a version's edit was found to work, and has not been rolled back."""
    effect = version.get("effect") or {}
    return bool(effect.get("worked")) and "rolled_back_by" not in version


def _update_event(store: RunStore, update: Memory[Update], effect: Memory[Effect] | None) -> dict[str, Any]:
    """Returns an update as the page lists it, with the prompt or the task that it was for.

    An update is a proposed edit and its fate, and `effect` is what was later measured of it. Its scope says whose
    rubric it edits: the whole run's, a task's or a prompt's.
    """
    scope = update.record.scope
    group = latest_group(store, scope)
    event: dict[str, Any] = {
        "kind": "update",
        "step": update.step,
        "effect": {"text": effect.text} if effect else None,
        "status": update.record.status,
        "fault": update.record.fault,
        "scope": scope,
        "prompt": {"label": prompt_label(group), "group": group.id} if group else None,
        "task": task_of(scope),
    }
    if rollback := _rollback_of(store, update):
        event["rolled_back_by"] = rollback
    return event | update_details(store, update.record)


def _rollback_of(store: RunStore, update: Memory[Update]) -> int | None:
    """Returns the number of the rollback that undid the version which this proposed edit made, if there is one."""
    for version in store.versions.of(update.record.scope):
        if version.cause == "evolution" and version.source == update.id:
            return rolled_back(store.versions.of(version.scope)).get(version.number)
    return None
