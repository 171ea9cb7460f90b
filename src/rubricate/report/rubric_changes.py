"""What happened to the rubric: each version, each edit that was not adopted, and each finding."""

from typing import Any

from rubricate.evolution.history import described, history, latest_group, prompt_label, rolled_back
from rubricate.store.memories import Effect, Handover, Memory, StoredFinding, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, task_of

MOST_OF_A_KIND = 100


def changes(store: RunStore) -> dict[str, Any]:
    """Returns the latest of each kind, in the order of their steps, and how many earlier ones are left out."""
    effects = {effect.record.update: effect for effect in store.memories.latest(Effect)}
    updates = [each for each in store.memories.latest(Update) if each.record.status != "unchanged"]
    # The global rubric's adopted edits are among its versions.
    others = [each for each in updates if each.record.status != "adopted" or each.record.scope != GLOBAL]
    versions, findings = history(store), store.memories.latest(StoredFinding)
    handovers = store.memories.latest(Handover, MOST_OF_A_KIND)
    latest = findings[-MOST_OF_A_KIND:]
    latest_others = [_update(store, update, effects.get(update.id)) for update in others[-MOST_OF_A_KIND:]]
    # A version comes before what was seen in its first step.
    events = [
        *(each | {"kind": "version", "is_first": each is versions[0]} for each in versions[-MOST_OF_A_KIND:]),
        *({"kind": "finding", "step": f.step, "name": f.record.kind, "text": f.text} for f in latest),
        *({"kind": "finding", "step": own.step, "name": "student", "text": own.text} for own in handovers),
        *latest_others,
    ]
    return {
        "events": sorted(events, key=lambda event: event["step"]),
        "linked": [update["prompt"]["group"] for update in latest_others if update["prompt"]],
        "left_out": sum(max(0, len(each) - MOST_OF_A_KIND) for each in (versions, findings, others)),
        "marks": [[v["step"], f"v{v['version']}", f"version-{v['version']}"] for v in versions[1:][-MOST_OF_A_KIND:]],
        "corrected": [v for v in versions if (v.get("effect") or {}).get("worked") and "rolled_back_by" not in v][-3:],
    }


def _update(store: RunStore, update: Memory[Update], effect: Memory[Effect] | None) -> dict[str, Any]:
    own: dict[str, Any] = {"status": update.record.status, "fault": update.record.fault, "scope": update.record.scope}
    group = latest_group(store, update.record.scope)
    own["prompt"] = group and {"label": prompt_label(group), "group": group.id}
    own["task"] = task_of(update.record.scope)
    own_effect = effect and {"text": effect.text}
    made = (
        each
        for each in store.versions.of(update.record.scope)
        if each.cause == "evolution" and each.source == update.id
    )
    if (version := next(made, None)) and (later := rolled_back(store.versions.of(version.scope)).get(version.number)):
        own["rolled_back_by"] = later
    return {"kind": "update", "step": update.step, "effect": own_effect, **own, **described(store, update.record)}
