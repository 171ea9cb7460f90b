"""What a user may decide about a run, while it goes on or between its starts."""

from collections.abc import Collection
from dataclasses import replace

from rubricate.core import Criterion, Edit, InputError, Rubric, quoted
from rubricate.core.rubric import scaled
from rubricate.evolution.history import pending
from rubricate.store.facts import TASKS_SET
from rubricate.store.memories import Memory, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, Version

_ANY_NUMBER = 2**31


def approve(store: RunStore, proposal: int) -> Version:
    """Adopts a proposal, whatever has been learned since, and returns the version that holds it."""
    with store.transaction():
        update = _waiting(store, proposal).record
        version = store.versions.current(update.scope)
        learned, unit = version.learned, Rubric(version.anchors).unit
        # The user may have changed the total weight since, which rescales all that is learned.
        assert update.unit
        factor, present = unit / update.unit, {each.key: each for each in learned}
        edits = [
            Edit(e.operation, tuple(present.get(each.key, each) for each in e.removed), scaled(e.added, factor))
            for e in update.edits
        ]
        update = replace(update, edits=edits, unit=unit)
        for edit in edits:
            if fault := edit.fault(version.applying_anchors, learned, _ANY_NUMBER):
                raise InputError(f"proposal {proposal} can no longer be adopted: {fault}")
            learned = edit.applied_to(learned)
        approved = replace(update, status="adopted", settles=proposal, reason=f"{update.reason} You approved it.")
        source = _remember(store, approved).id
        return store.versions.publish(replace(version, cause="evolution", learned=learned, source=source, dropped=()))


def veto(store: RunStore, proposal: int) -> None:
    """Rejects a proposal, and with it any later edit that is like it."""
    with store.transaction():
        fault = f"you vetoed proposal {proposal}"
        update = _waiting(store, proposal).record
        _remember(store, replace(update, status="rejected", settles=proposal, fault=fault, fault_kind=fault))


def set_rubric(store: RunStore, rubric: Rubric, own_tasks: Collection[str] | None = None) -> Version:
    """Starts a version with these criteria, unless the newest has them. The learned ones stay.

    A scorer gives its `own_tasks`, and leaves those of other scorers alone.
    """
    if not rubric.has_weight:
        raise InputError("the new rubric has no criterion with a weight", field="rubric")
    with store.transaction():
        # The store holds no code, so a job can only go on with the functions that it was started with.
        held = {_code_of(each) for version in store.versions.of(GLOBAL) for each in version.anchors}
        for each in (each for each in rubric.criteria if each.is_function and _code_of(each) not in held):
            raise InputError(f"{quoted(each.name)} is a Python function that the run lacks, so it needs a restart")
        in_the_run = Rubric(store.versions.at(GLOBAL).anchors).tasks
        version = store.versions.anchor(rubric, in_the_run if own_tasks is None else own_tasks)
        named = dict.fromkeys(rubric.tasks, store.db.state("version_of_job"))
        store.facts.replace(TASKS_SET, (store.facts.get(TASKS_SET) or {}) | named)
        return version


def _code_of(criterion: Criterion) -> tuple[str, ...]:
    return (criterion.key, criterion.check.code, criterion.check.state) if criterion.check else ()


def _waiting(store: RunStore, proposal: int) -> Memory[Update]:
    waiting = {each.id: each for each in pending(store)}
    if isinstance(proposal, bool) or not isinstance(proposal, int) or proposal not in waiting:
        others = ", ".join(str(each) for each in waiting)
        said = f"those that wait are {others}" if others else "none is waiting"
        raise InputError(
            f"there is no open proposal {quoted(proposal)}; {said}. To undo an edit, use rollback", field="proposal"
        )
    return waiting[proposal]


def _remember(store: RunStore, update: Update) -> Memory[Update]:
    step = max(store.reached, 0)
    return store.memories.add(step, f"{update.headline(step)} {update.reason}", update)
