"""A whole run as diagnosis and the report read it, whether it is a run folder or a trainer's logs."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import replace

from rubricate.core import Criterion, Rubric, cached_property
from rubricate.inputs.rows.tasks import MOST_TASKS
from rubricate.store.figures import SCORE_COLUMNS, StepTotals
from rubricate.store.groups import GroupHeader, StoredGroup
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, task_scope


class Recording(ABC):
    """`totals` count every rollout, though only a sample may be there to read. With no steps, all are at step 0."""

    learned: tuple[Criterion, ...] = ()
    # The user's own, and then the learned ones.
    criteria: tuple[Criterion, ...] = ()
    # The total weight that is usual in a log's rubrics. A stored group has its own.
    unit: float = 1
    store: RunStore | None = None
    # What the rewards span, by which a change in them is large or small.
    scale: float = 1
    # Set where this is the part of a run that is of one task.
    task: str | None = None

    def __init__(self, name: str, totals: list[StepTotals], has_steps: bool) -> None:
        self.name, self.totals, self.has_steps = name, totals, has_steps
        self.rollouts, self.unscored = sum(each.rollouts for each in totals), sum(each.unscored for each in totals)
        self.by_split: dict[str, dict[int, StepTotals]] = defaultdict(dict)
        for each in totals:
            self.by_split[each.split][each.step] = each
        # An outage must not hide what the policy was doing before it.
        self._steps = {
            split: [step for step, totals in self.by_split[split].items() if totals.unscored < totals.rollouts]
            for split in ("train", "eval")
        }
        self.scored_steps = self._steps["train"]

    def steps(self, first: int, last: int, count: int, newest_first: bool = False, split: str = "train") -> list[int]:
        known = self._steps[split]
        start, stop = bisect_left(known, first), bisect_right(known, last)
        return known[max(start, stop - count) : stop][::-1] if newest_first else known[start : min(stop, start + count)]

    @abstractmethod
    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]: ...

    @abstractmethod
    def read(self, group_id: int) -> StoredGroup: ...

    @cached_property
    def tasks(self) -> "dict[str, Recording]":
        """The part of each task. A run that is all one task has no parts."""
        return {task: part for task, part in sorted(self._parts().items()) if part.rollouts < self.rollouts}

    def _parts(self) -> "dict[str, Recording]":
        return {}


class StoredRun(Recording):
    store: RunStore

    def __init__(self, store: RunStore, task: str | None = None) -> None:
        self.store, self.task = store, task
        self._groups = store.groups if task is None else store.groups.of_task(task)
        self._own_steps = totals = store.figures.by_step(task)
        anchors, scope = Rubric(store.versions.at(GLOBAL).anchors), task_scope(task)
        self.learned = store.versions.learned_around(scope, task) + store.versions.current(scope).learned
        self.criteria = anchors.for_task(task).criteria + self.learned
        name = store.db.folder.resolve().name
        super().__init__(name, totals if store.is_in_order else _as_one_step(totals), store.is_in_order)

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]:
        steps = [step] if self.has_steps else [totals.step for totals in self._own_steps if totals.split == split]
        return [header for own_step in steps for header in self._groups.at_step(own_step, split)]

    def _parts(self) -> dict[str, Recording]:
        names = self._groups.tasks(0, self.store.reached, MOST_TASKS) if self.task is None else []
        return {task: StoredRun(self.store, task) for task in names}

    def read(self, group_id: int) -> StoredGroup:
        stored = self.store.groups.read(group_id)
        return stored if self.has_steps else replace(stored, group=replace(stored.group, step=None))


def _as_one_step(totals: list[StepTotals]) -> list[StepTotals]:
    pooled = []
    for split in sorted({each.split for each in totals}):
        own = [each for each in totals if each.split == split]
        sums = {name: [sum(each.sums[name][at] for each in own) for at in (0, 1)] for name in SCORE_COLUMNS}
        pooled.append(StepTotals(0, split, sum(each.rollouts for each in own), sums))
    return pooled
