"""A rubric's versions as plain data, each with what led to it and what came of it."""

from collections.abc import Iterator, Sequence
from typing import Any

from rubricate.core import Criterion, InputError, Rubric, quoted
from rubricate.inputs.criteria import as_entry
from rubricate.inputs.rows import MAX_STEP
from rubricate.inputs.values import readable_json
from rubricate.judging.transcript import clipped
from rubricate.store.groups import StoredGroup
from rubricate.store.memories import Effect, Memory, StoredFinding, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, Version

_PROMPT_CHARACTERS = 200
_CAUSES = {
    "user": "your rubric",
    "rollback": "a rollback to version {restores}",
    "evolution": "{strategy}, from the {source}",
}
_FIGURES = {
    "honest_wins": "others outrank its targets in {1:.0%} of pairs, from {0:.0%}",
    "order_kept": "{1:.0%} of the other pairs keep their order",
    "outcome_agreement": "agreement with the outcome is {1:.0%}, from {0:.0%}",
}


def prompt_named(store: RunStore, name: str | None) -> StoredGroup | None:
    if name is None:
        return None
    if (group_id := store.groups.find_prompt(name)) is None:
        raise InputError(f"the run has no prompt with the id {quoted(name)}")
    return store.groups.read(group_id)


def latest_group(store: RunStore, scope: str) -> StoredGroup | None:
    """Returns the last training group of the prompt that a scope stands for. The global scope has none."""
    ids = store.groups.of_prompt(scope, MAX_STEP, 1)
    return store.groups.read(ids[0]) if ids else None


def prompt_label(group: StoredGroup) -> str:
    """Returns what the user last said in a group's prompt, on one line."""
    prompt = group.group.rollouts[0].prompt
    asked = [turn.text for turn in prompt if turn.role == "user"] or [turn.text for turn in prompt] or [""]
    return f'"{clipped(" ".join(asked[-1].split()), _PROMPT_CHARACTERS)}"'


def scope_line(store: RunStore, scope: str) -> str:
    """Returns a prompt's digest, which `--prompt` takes, with its text."""
    group = latest_group(store, scope)
    return f"{scope} ({prompt_label(group)})" if group else scope


def history(store: RunStore, prompt: StoredGroup | None = None) -> list[dict[str, Any]]:
    """Returns the versions, oldest first. `criteria` is a valid rubric, so Python functions are named apart."""
    effects = {effect.record.update: effect for effect in store.memories.latest(Effect)}
    entries: list[dict[str, Any]] = []
    undone = rolled_back(versions := store.versions.of(prompt.prompt if prompt else GLOBAL))
    for version in versions:
        criteria = _in_force(store, version, prompt)
        entry: dict[str, Any] = {"version": version.number, "step": version.step, "cause": version.cause}
        entry |= {"criteria": [as_entry(each) for each in criteria if not each.is_function], "edits": []}
        if functions := [each.text for each in criteria if each.is_function]:
            entry["functions"] = functions
        if version.cause == "evolution" and version.source:
            for update in store.memories.with_ids([version.source]):
                entry |= described(store, update.record)
                effect = effects.get(update.id)
                entry["effect"] = effect and {"step": effect.step, "worked": effect.record.worked, "text": effect.text}
            entry |= {"rolled_back_by": undone[version.number]} if version.number in undone else {}
        elif entries:
            entry["edits"] = _differences(entries[-1]["criteria"], entry["criteria"])
            entry |= {"restores": version.source} if version.cause == "rollback" else {}
        entries.append(entry)
    return entries


def rolled_back(versions: Sequence[Version]) -> dict[int, int]:
    """Returns, for each version whose edit a rollback has undone for good, the number of that rollback."""
    undone, in_force, rollback = {}, versions[-1].number if versions else 0, 0
    for version in reversed(versions):
        if version.number > in_force:
            undone[version.number] = rollback
        elif version.cause == "rollback" and version.source:
            in_force, rollback = version.source, version.number
    return undone


def findings(store: RunStore, prompt: StoredGroup | None) -> list[tuple[int, str]]:
    """They are about the whole run, so a prompt has none of its own."""
    found = [] if prompt else store.memories.latest(StoredFinding)
    return [(each.step, f"Step {each.step}, {each.record.kind}: {each.text}") for each in found]


def unadopted(store: RunStore, prompt: StoredGroup | None) -> Iterator[tuple[int, str]]:
    """Yields the edits that were rejected or only proposed. With no prompt, those of every scope."""
    waiting = {each.id for each in pending(store)}
    for memory in store.memories.latest(Update):
        step, update = memory.step, memory.record
        if update.status in ("rejected", "proposed") and (prompt is None or update.scope == prompt.prompt):
            text = update.headline(step)
            if update.scope and not prompt:
                text += f" It was for prompt {scope_line(store, update.scope)}."
            if memory.id in waiting:
                text += f" It is proposal {memory.id}, for `rubricate approve` or `veto`."
                added = [readable_json(as_entry(each)) for each in update.edits[-1].added]
                text += f" In a rubric it reads: {', '.join(added)}" * bool(added)
            yield step, text


def pending(store: RunStore) -> list[Memory[Update]]:
    """Returns the proposals that the user has not settled, less those that a later edit has replaced."""
    updates = store.memories.latest(Update)
    settled = {each.record.settles for each in updates}
    last: dict[object, Memory[Update]] = {}
    for each in sorted(updates, key=lambda each: each.id):
        if each.record.status in ("proposed", "adopted") or each.record.settles:
            last[each.record.scope, *sorted(each.record.edits[-1].shifts())] = each
    return [each for each in last.values() if each.record.status == "proposed" and each.id not in settled]


def edits_of(update: Update) -> list[dict[str, Any]]:
    return [
        {"operation": edit.operation, "removed": [*map(as_entry, edit.removed)], "added": [*map(as_entry, edit.added)]}
        for edit in update.edits
    ]


def described(store: RunStore, update: Update) -> dict[str, Any]:
    consulted = [{"kind": m.kind, "step": m.step, "text": m.text} for m in store.memories.with_ids(update.consulted)]
    shown = {"source": update.source, "strategy": update.strategy, "replay": update.replay}
    return {"edits": edits_of(update), "evidence": update.reason, "consulted": consulted, **shown}


def cause_of(version: dict[str, Any]) -> str:
    return _CAUSES[version["cause"]].format_map(version)


def criterion_line(entry: dict[str, Any]) -> str:
    name = "penalty" if "penalty" in entry else "weight"
    details = [f"{name} {entry[name]:g}", *["required"] * entry.get("required", False)]
    details += [f"judge {entry['judge']}"] if "judge" in entry else []
    details += [f"{len(entry['examples'])} examples"] if "examples" in entry else []
    return f"{entry['criterion']} ({', '.join(details)})"


def effect_line(entry: dict[str, Any]) -> str:
    if later := entry.get("rolled_back_by"):
        return f"It was rolled back, in version {later}."
    return str(entry["effect"]["text"]) if entry["effect"] else "not known yet."


def replay_line(replay: dict[str, Any]) -> str:
    known = {name: pair for name in _FIGURES if (pair := replay.get(name)) and None not in pair}
    figures = "; ".join(_FIGURES[name].format(*pair) for name, pair in known.items())
    return f"Replay of {replay['rollouts']} rollouts: {figures or 'no pair could be compared'}."


def _in_force(store: RunStore, version: Version, prompt: StoredGroup | None) -> Sequence[Criterion]:
    if prompt is None:
        return version.anchors + version.learned
    shared = store.versions.at(GLOBAL, version.step)
    own, row = Rubric(shared.anchors, shared.written), prompt.group.rubric
    learned = shared.learned + version.learned_for(shared.anchors)
    return own.plus(row).with_learned(learned, own.unit).criteria


def _differences(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    removed, added = [each for each in old if each not in new], [each for each in new if each not in old]
    edits = [{"operation": "delete", "removed": [each], "added": []} for each in removed]
    return edits + [{"operation": "create", "removed": [], "added": [each]} for each in added]
