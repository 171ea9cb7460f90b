"""What a user may decide about a run, while it goes on or between its starts."""

from collections.abc import Collection
from dataclasses import replace

from rubricate.core import Criterion, Edit, InputError, Rubric, quoted
from rubricate.core.rubric import scaled
from rubricate.evolution.history import open_proposals
from rubricate.store.facts import TASKS_SET
from rubricate.store.memories import Memory, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, Version

_ANY_NUMBER = 2**31


def approve(store: RunStore, proposal: int) -> Version:
    """Adopts a proposal, whatever has been learned since, and returns the version that holds it.

    `proposal` is the id under which the run's memory holds it.
    """
    with store.transaction():
        update = _open_proposal(store, proposal).record
        version = store.versions.current(update.scope)
        update = _rescaled_for(update, version)
        learned = version.learned
        for edit in update.edits:
            if fault := edit.fault(version.applying_anchors, learned, _ANY_NUMBER):
                raise InputError(f"proposal {proposal} can no longer be adopted: {fault}")
            learned = edit.applied_to(learned)
        approved = replace(update, status="adopted", settles=proposal, reason=f"{update.reason} You approved it.")
        source = _remember(store, approved).id
        return store.versions.publish(replace(version, cause="evolution", learned=learned, source=source, dropped=()))


def _rescaled_for(update: Update, version: Version) -> Update:
    """Returns the update, a stored set of edits, with their weights scaled to the total of a version's anchors.

    The user may have changed the total weight since it was proposed, which rescales all that is learned.
    """
    unit = Rubric(version.anchors).unit
    assert update.unit
    factor = unit / update.unit
    in_force = {criterion.key: criterion for criterion in version.learned}
    edits = []
    for edit in update.edits:
        removed = tuple(in_force.get(criterion.key, criterion) for criterion in edit.removed)
        edits.append(Edit(edit.operation, removed, scaled(edit.added, factor)))
    return replace(update, edits=edits, unit=unit)


def veto(store: RunStore, proposal: int) -> None:
    """Rejects the waiting proposal with this id, and with it any later edit that is like it."""
    with store.transaction():
        fault = f"you vetoed proposal {proposal}"
        update = _open_proposal(store, proposal).record
        _remember(store, replace(update, status="rejected", settles=proposal, fault=fault, fault_kind=fault))


def set_rubric(store: RunStore, rubric: Rubric, own_tasks: Collection[str] | None = None) -> Version:
    """Starts a version with these criteria, unless the newest has them. The learned ones stay.

    A task that the rubric does not name loses its criteria if it is among `own_tasks`, by default all the run's tasks.
    A scorer gives its own, and so leaves those of other scorers alone.
    """
    if not rubric.has_weight:
        raise InputError("the new rubric has no criterion with a weight", field="rubric")
    with store.transaction():
        _refuse_new_functions(store, rubric)
        in_the_run = Rubric(store.versions.at(GLOBAL).anchors).tasks
        version = store.versions.anchor(rubric, in_the_run if own_tasks is None else own_tasks)
        set_now = dict.fromkeys(rubric.tasks, store.db.state("version_of_job"))
        set_before = store.facts.get(TASKS_SET) or {}
        store.facts.replace(TASKS_SET, set_before | set_now)
        return version


def _refuse_new_functions(store: RunStore, rubric: Rubric) -> None:
    """Raises `InputError` if the rubric has a Python function that no version of the run has had.

    The store holds no code, so a job can only go on with the functions that it was started with.
    """
    in_the_run = {_code_of(anchor) for version in store.versions.of(GLOBAL) for anchor in version.anchors}
    for criterion in rubric.criteria:
        if criterion.is_function and _code_of(criterion) not in in_the_run:
            raise InputError(f"{quoted(criterion.name)} is a Python function that the run lacks, so it needs a restart")


def _code_of(criterion: Criterion) -> tuple[str, ...]:
    """Returns what identifies a criterion's check: the key, and the digests of its code and state."""
    return (criterion.key, criterion.check.code, criterion.check.state) if criterion.check else ()


def _open_proposal(store: RunStore, proposal: int) -> Memory[Update]:
    """Returns the waiting proposal with this id, or raises an `InputError` that lists those that wait."""
    waiting = {memory.id: memory for memory in open_proposals(store)}
    if isinstance(proposal, bool) or not isinstance(proposal, int) or proposal not in waiting:
        others = ", ".join(map(str, waiting))
        hint = f"those that wait are {others}" if others else "none is waiting"
        raise InputError(
            f"there is no open proposal {quoted(proposal)}; {hint}. To undo an edit, use rollback", field="proposal"
        )
    return waiting[proposal]


def _remember(store: RunStore, update: Update) -> Memory[Update]:
    """Stores the user's decision as an update of the current step."""
    step = max(store.reached, 0)
    return store.memories.add(step, f"{update.headline(step)} {update.reason}", update)
