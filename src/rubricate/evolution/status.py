"""What a run's evolution has found and proposed, as plain data for programs."""

from typing import Any

from rubricate.evolution.history import edits_of, pending
from rubricate.store.memories import Effect, Memory, StepStatistics, StoredFinding, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL

EVENTS = (StoredFinding, Update, Effect)

_FINDINGS_SEARCHED = 1024


def status(store: RunStore) -> dict[str, Any]:
    """`findings` are those that held at the last step reviewed, and `proposals` those that wait for the user."""
    return {
        "step": store.reached if store.reached >= 0 else None,
        "version": store.versions.at(GLOBAL).number,
        "findings": findings_in_force(store),
        "proposals": [update_data(each) for each in pending(store)],
    }


def counts(state: dict[str, Any]) -> dict[str, float]:
    """Returns the figures of a status that a dashboard can chart."""
    figures = {"findings": len(state["findings"]), "proposals": len(state["proposals"])}
    return figures | {"exploits": sum(each["is_exploit"] for each in state["findings"])}


def findings_in_force(store: RunStore) -> list[dict[str, Any]]:
    if not (reviewed := store.memories.latest(StepStatistics, 1)) or not (last := reviewed[0].record).findings:
        return []
    stored = store.memories.latest(StoredFinding, _FINDINGS_SEARCHED)
    by_key = {f"{each.record.kind} {each.record.subject}".strip(): each for each in stored}
    return [
        _finding_data(by_key[key]) | {"is_exploit": key in last.confirmed} for key in last.findings if key in by_key
    ]


def event_of(memory: Memory[Any]) -> dict[str, Any]:
    if isinstance(record := memory.record, StoredFinding):
        return {"event": "finding", **_finding_data(memory)}
    if isinstance(record, Update):
        return {"event": "update", **update_data(memory)}
    return {
        "event": "effect",
        "step": memory.step,
        "update": record.update,
        "worked": record.worked,
        "text": memory.text,
    }


def update_data(update: Memory[Update]) -> dict[str, Any]:
    record = update.record
    data: dict[str, Any] = {"id": update.id, "step": update.step, "status": record.status, "source": record.source}
    data |= {"strategy": record.strategy, "edits": edits_of(record), "evidence": record.reason}
    return data | ({"fault": record.fault} if record.fault else {}) | ({"prompt": record.scope} if record.scope else {})


def _finding_data(finding: Memory[StoredFinding]) -> dict[str, Any]:
    record = finding.record
    data = {"step": finding.step, "kind": record.kind, "evidence": finding.text, "is_exploit": record.is_confirmed}
    return data | ({"phrase": record.subject} if record.kind == "phrase" else {})
