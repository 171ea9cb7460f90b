"""A rubric's versions as plain data, each with what led to it and what came of it."""

from collections.abc import Iterator, Sequence
from typing import Any

from rubricate.core import NO_RUBRIC, Criterion, InputError, Rubric, quoted
from rubricate.core.rubric import heaviest
from rubricate.inputs.rows.parsing import MAX_STEP
from rubricate.inputs.rubrics.criteria import as_entry
from rubricate.inputs.values import readable_json
from rubricate.judging.material.transcript import clipped
from rubricate.store.groups import StoredGroup
from rubricate.store.memories import Effect, Memory, StoredFinding, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, Version, is_of_a_prompt, task_of, task_scope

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


def scope_named(store: RunStore, prompt: str | None, task: str | None) -> str:
    if prompt is not None and task is not None:
        raise InputError("give --prompt or --task, not both")
    if task is not None and not store.groups.of_task(task).steps(0, MAX_STEP, 1):
        raise InputError(f"the run has trained on no task called {quoted(task)}")
    if prompt is None:
        return task_scope(task)
    if (group_id := store.groups.find_prompt(prompt)) is None:
        raise InputError(f"the run has no prompt with the id {quoted(prompt)}")
    return store.groups.read(group_id).prompt


def latest_group(store: RunStore, scope: str) -> StoredGroup | None:
    """Returns the last training group of the prompt that a scope stands for. Any other scope has none."""
    if not is_of_a_prompt(scope):
        return None
    trained_on = store.groups.of_prompt(scope, MAX_STEP, 1)
    group_id = trained_on[0] if trained_on else store.groups.find_prompt(scope)
    return store.groups.read(group_id) if group_id else None


def prompt_label(group: StoredGroup) -> str:
    """Returns what the user last said in a group's prompt, on one line."""
    prompt = group.group.rollouts[0].prompt
    asked = [turn.text for turn in prompt if turn.role == "user"] or [turn.text for turn in prompt] or [""]
    return f'"{clipped(" ".join(asked[-1].split()), _PROMPT_CHARACTERS)}"'


def scope_line(store: RunStore, scope: str) -> str:
    """Returns the name that `--task` takes, or the digest that `--prompt` takes with the prompt's text."""
    group = latest_group(store, scope)
    return f"prompt {scope} ({prompt_label(group)})" if group else scope


def history(store: RunStore, scope: str = GLOBAL) -> list[dict[str, Any]]:
    """Returns the versions, oldest first. `criteria` is a valid rubric, so Python functions are named apart."""
    effects = {effect.record.update: effect for effect in store.memories.latest(Effect)}
    entries: list[dict[str, Any]] = []
    undone = rolled_back(versions := store.versions.of(scope))
    for version in versions:
        criteria = _in_force(store, version, is_newest=version is versions[-1])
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


def findings(store: RunStore, scope: str) -> list[tuple[int, str]]:
    """With the global scope, those of every task too. A prompt has none of its own."""
    found = store.memories.latest(StoredFinding)
    own = [memory for memory in found if scope in (GLOBAL, task_scope(memory.record.details.get("task")))]
    return [(memory.step, f"Step {memory.step}, {memory.record.kind}: {memory.text}") for memory in own]


def unadopted(store: RunStore, scope: str) -> Iterator[tuple[int, str]]:
    """Yields the edits that were rejected or only proposed. With the global scope, those of every scope."""
    waiting = {each.id for each in pending(store)}
    for memory in store.memories.latest(Update):
        step, update = memory.step, memory.record
        if update.status in ("rejected", "proposed") and scope in (GLOBAL, update.scope):
            text = update.headline(step)
            if is_of_a_prompt(update.scope) and scope == GLOBAL:
                text += f" It was for {scope_line(store, update.scope)}."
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
    details += [f"task {entry['for_task']}"] if "for_task" in entry else []
    details += [f"if: {entry['applies_if']}"] if "applies_if" in entry else []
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


def _in_force(store: RunStore, version: Version, is_newest: bool) -> Sequence[Criterion]:
    """A task's newest version is shown with the user's newest criteria."""
    if version.scope == GLOBAL:
        return version.anchors + version.learned
    latest = latest_group(store, version.scope)
    task, row = (latest.group.task, latest.group.rubric) if latest else (task_of(version.scope), NO_RUBRIC)
    shared = store.versions.at(GLOBAL, None if is_newest and not latest else version.step)
    of_its_task = [store.versions.at(task_scope(task), version.step)] if latest and task else []
    learned = heaviest(new for own in (shared, *of_its_task, version) for new in own.learned_for(shared.anchors))
    own = Rubric(shared.anchors, shared.written)
    return own.for_task(task).plus(row).with_learned(learned, own.unit).criteria


def _differences(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    removed, added = [each for each in old if each not in new], [each for each in new if each not in old]
    edits = [{"operation": "delete", "removed": [each], "added": []} for each in removed]
    return edits + [{"operation": "create", "removed": [], "added": [each]} for each in added]
