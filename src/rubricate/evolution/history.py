"""A rubric's versions as plain data, each with what led to it and what came of it."""

from collections.abc import Iterator, Sequence
from typing import Any

from rubricate.core import NO_RUBRIC, Criterion, InputError, Rubric, quoted
from rubricate.core.rubric import heaviest_by_key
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
    """Returns the key under which the versions of the prompt, of the task, or else of the whole run are stored.

    `prompt` and `task` are the values of `--prompt` and `--task`. One that the run lacks raises `InputError`.
    """
    if prompt is not None and task is not None:
        raise InputError("give --prompt or --task, not both")
    if task is not None and not store.groups.of_task(task).steps(0, MAX_STEP, 1):
        raise InputError(f"the run has trained on no task called {quoted(task)}")
    if prompt is None:
        return task_scope(task)
    group_id = store.groups.find_prompt(prompt)
    if group_id is None:
        raise InputError(f"the run has no prompt with the id {quoted(prompt)}")
    return store.groups.read(group_id).prompt


def latest_group(store: RunStore, scope: str) -> StoredGroup | None:
    """Returns the last training group of the prompt whose digest is `scope`, or None for a task or the whole run."""
    if not is_of_a_prompt(scope):
        return None
    trained_on = store.groups.of_prompt(scope, MAX_STEP, 1)
    group_id = trained_on[0] if trained_on else store.groups.find_prompt(scope)
    return store.groups.read(group_id) if group_id else None


def prompt_label(group: StoredGroup) -> str:
    """Returns what the user last said in a group's prompt, on one line."""
    prompt = group.group.rollouts[0].prompt
    asked = [turn.text for turn in prompt if turn.role == "user"] or [turn.text for turn in prompt] or [""]
    one_line = " ".join(asked[-1].split())
    return f'"{clipped(one_line, _PROMPT_CHARACTERS)}"'


def scope_line(store: RunStore, scope: str) -> str:
    """Returns the name that `--task` takes, or the digest that `--prompt` takes with the prompt's text."""
    group = latest_group(store, scope)
    return f"prompt {scope} ({prompt_label(group)})" if group else scope


def history(store: RunStore, scope: str = GLOBAL) -> list[dict[str, Any]]:
    """Returns a scope's versions, oldest first. `criteria` is a valid rubric, so Python functions are named apart.

    `scope` names whose versions they are: the whole run's, one task's or one prompt's.
    """
    effects = {effect.record.update: effect for effect in store.memories.latest(Effect)}
    versions = store.versions.of(scope)
    undone = rolled_back(versions)
    entries: list[dict[str, Any]] = []
    for version in versions:
        entry = _version_entry(store, version, is_newest=version is versions[-1])
        if version.cause == "evolution" and version.source:
            for update in store.memories.with_ids([version.source]):
                entry |= update_details(store, update.record)
                entry["effect"] = _effect_entry(effects.get(update.id))
            if version.number in undone:
                entry["rolled_back_by"] = undone[version.number]
        elif entries:
            entry["edits"] = _differences(entries[-1]["criteria"], entry["criteria"])
            if version.cause == "rollback":
                entry["restores"] = version.source
        entries.append(entry)
    return entries


def _version_entry(store: RunStore, version: Version, is_newest: bool) -> dict[str, Any]:
    """Returns a version's number, step, cause and criteria as data, with no edits yet."""
    criteria = _criteria_in_force(store, version, is_newest=is_newest)
    entry: dict[str, Any] = {
        "version": version.number,
        "step": version.step,
        "cause": version.cause,
        "criteria": [as_entry(criterion) for criterion in criteria if not criterion.is_function],
        "edits": [],
    }
    functions = [criterion.text for criterion in criteria if criterion.is_function]
    if functions:
        entry["functions"] = functions
    return entry


def _effect_entry(effect: Memory[Effect] | None) -> dict[str, Any] | None:
    if effect is None:
        return None
    return {"step": effect.step, "worked": effect.record.worked, "text": effect.text}


def rolled_back(versions: Sequence[Version]) -> dict[int, int]:
    """Returns, for each version whose edit a rollback has undone for good, the number of that rollback."""
    undone = {}
    in_force = versions[-1].number if versions else 0
    rollback = 0
    for version in reversed(versions):
        if version.number > in_force:
            undone[version.number] = rollback
        elif version.cause == "rollback" and version.source:
            in_force = version.source
            rollback = version.number
    return undone


def findings(store: RunStore, scope: str) -> list[tuple[int, str]]:
    """Returns the step and a line of text for each of a scope's findings.

    `scope` names the whole run, one task or one prompt. The run has those of every task too, and a prompt has none.
    """
    lines = []
    for memory in store.memories.latest(StoredFinding):
        its_scope = task_scope(memory.record.details.get("task"))
        if scope in (GLOBAL, its_scope):
            lines.append((memory.step, f"Step {memory.step}, {memory.record.kind}: {memory.text}"))
    return lines


def unadopted_lines(store: RunStore, scope: str) -> Iterator[tuple[int, str]]:
    """Yields the step and a line for each edit that was rejected or only proposed.

    `scope` names the task or the prompt whose edits are wanted. The whole run's scope has them all.
    """
    waiting = {proposal.id for proposal in open_proposals(store)}
    for memory in store.memories.latest(Update):
        update = memory.record
        if update.status not in ("rejected", "proposed") or scope not in (GLOBAL, update.scope):
            continue
        text = update.headline(memory.step)
        if is_of_a_prompt(update.scope) and scope == GLOBAL:
            text += f" It was for {scope_line(store, update.scope)}."
        if memory.id in waiting:
            text += f" It is proposal {memory.id}, for `rubricate approve` or `veto`."
            added = [readable_json(as_entry(criterion)) for criterion in update.edits[-1].added]
            if added:
                text += f" In a rubric it reads: {', '.join(added)}"
        yield memory.step, text


def open_proposals(store: RunStore) -> list[Memory[Update]]:
    """Returns the proposals that the user has not settled, less those that a later edit has replaced."""
    updates = store.memories.latest(Update)
    settled = {memory.record.settles for memory in updates}
    # An update replaces any earlier one that touches the same criteria in the same scope.
    newest: dict[object, Memory[Update]] = {}
    for memory in sorted(updates, key=lambda memory: memory.id):
        update = memory.record
        if update.status in ("proposed", "adopted") or update.settles:
            touched_keys = sorted(update.edits[-1].shifts())
            newest[update.scope, *touched_keys] = memory
    return [memory for memory in newest.values() if memory.record.status == "proposed" and memory.id not in settled]


def edits_of(update: Update) -> list[dict[str, Any]]:
    """Returns an update's edits as data, with each criterion as a rubric file would give it."""
    return [
        {"operation": edit.operation, "removed": [*map(as_entry, edit.removed)], "added": [*map(as_entry, edit.added)]}
        for edit in update.edits
    ]


def update_details(store: RunStore, update: Update) -> dict[str, Any]:
    """Returns an update, which is a stored set of edits, as data: the edits, their evidence and their trial.

    `consulted` has the memories that were read in making it, and `replay` has the trial's figures.
    """
    consulted = store.memories.with_ids(update.consulted)
    return {
        "edits": edits_of(update),
        "evidence": update.reason,
        "consulted": [{"kind": memory.kind, "step": memory.step, "text": memory.text} for memory in consulted],
        "source": update.source,
        "strategy": update.strategy,
        "replay": update.replay,
    }


def cause_of(version: dict[str, Any]) -> str:
    """Returns what led to an entry of `history`, in a few words."""
    return _CAUSES[version["cause"]].format_map(version)


def criterion_line(entry: dict[str, Any]) -> str:
    """Returns a rubric entry on one line, with its weight and its options in brackets."""
    name = "penalty" if "penalty" in entry else "weight"
    details = [f"{name} {entry[name]:g}"]
    if entry.get("required"):
        details.append("required")
    if "for_task" in entry:
        details.append(f"task {entry['for_task']}")
    if "applies_if" in entry:
        details.append(f"if: {entry['applies_if']}")
    if "judge" in entry:
        details.append(f"judge {entry['judge']}")
    if "examples" in entry:
        details.append(f"{len(entry['examples'])} examples")
    return f"{entry['criterion']} ({', '.join(details)})"


def effect_line(entry: dict[str, Any]) -> str:
    """Returns what came of the edit that made an entry of `history`."""
    if later := entry.get("rolled_back_by"):
        return f"It was rolled back, in version {later}."
    return str(entry["effect"]["text"]) if entry["effect"] else "not known yet."


def replay_line(replay: dict[str, Any]) -> str:
    """Returns a sentence with those figures of an edit's trial that are known both before and after the edit.

    `replay` holds the number of rollouts, and each figure by name as a pair: before and after.
    """
    clauses = []
    for name, wording in _FIGURES.items():
        pair = replay.get(name)
        if pair and None not in pair:
            clauses.append(wording.format(*pair))
    figures = "; ".join(clauses) or "no pair could be compared"
    return f"Replay of {replay['rollouts']} rollouts: {figures}."


def _criteria_in_force(store: RunStore, version: Version, is_newest: bool) -> Sequence[Criterion]:
    """Returns all the criteria that score rows under a version of the run's, a task's or a prompt's rubric.

    A task also has the run's criteria, and a prompt has its task's too. `is_newest` says that no later version follows
    this one. A task's newest version is shown with the user's newest criteria.
    """
    if version.scope == GLOBAL:
        return version.anchors + version.learned
    prompt_group = latest_group(store, version.scope)
    if prompt_group:
        task = prompt_group.group.task
        row_rubric = prompt_group.group.rubric
    else:
        task = task_of(version.scope)
        row_rubric = NO_RUBRIC

    is_newest_of_task = is_newest and not prompt_group
    shared = store.versions.at(GLOBAL, None if is_newest_of_task else version.step)
    widest_first = [shared]
    if prompt_group and task:
        widest_first.append(store.versions.at(task_scope(task), version.step))
    widest_first.append(version)

    learned: list[Criterion] = []
    for applying in widest_first:
        learned += applying.learned_for(shared.anchors)
    user_rubric = Rubric(shared.anchors, shared.written)
    return user_rubric.for_task(task).plus(row_rubric).with_learned(heaviest_by_key(learned), user_rubric.unit).criteria


def _differences(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the deletions and creations that turn one list of rubric entries into another."""
    deletions = [{"operation": "delete", "removed": [entry], "added": []} for entry in old if entry not in new]
    creations = [{"operation": "create", "removed": [], "added": [entry]} for entry in new if entry not in old]
    return deletions + creations
