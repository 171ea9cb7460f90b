"""A whole run as diagnosis and the report read it, whether it is a run folder or a trainer's logs."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import replace

from rubricate.core import Criterion, Rubric, cached_property
from rubricate.inputs.tasks import MOST_TASKS
from rubricate.store.figures import SCORE_COLUMNS, StepTotals
from rubricate.store.groups import GroupHeader, StoredGroup
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, task_scope


class Recording(ABC):
    """A whole run: the totals of its steps, and the groups that can be read.

    `totals` count every rollout, though only a sample may be there to read. With no steps, all are at step 0.
    """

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
        """Indexes `totals`, the summed scores of each step and split. Without `has_steps`, all are at step 0."""
        self.name = name
        self.totals = totals
        self.has_steps = has_steps
        self.rollouts = sum(step_totals.rollouts for step_totals in totals)
        self.unscored = sum(step_totals.unscored for step_totals in totals)
        self.by_split: dict[str, dict[int, StepTotals]] = defaultdict(dict)
        for step_totals in totals:
            self.by_split[step_totals.split][step_totals.step] = step_totals
        # An outage must not hide what the policy was doing before it.
        self._steps = {split: _steps_with_a_reward(self.by_split[split]) for split in ("train", "eval")}
        self.scored_steps = self._steps["train"]

    def steps(self, first: int, last: int, count: int, newest_first: bool = False, split: str = "train") -> list[int]:
        """Returns up to `count` scored steps from `first` to `last`: the earliest, or the latest in reverse order."""
        scored = self._steps[split]
        start = bisect_left(scored, first)
        stop = bisect_right(scored, last)
        if newest_first:
            return scored[max(start, stop - count) : stop][::-1]
        return scored[start : min(stop, start + count)]

    @abstractmethod
    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]: ...

    @abstractmethod
    def read(self, group_id: int) -> StoredGroup: ...

    @cached_property
    def tasks(self) -> "dict[str, Recording]":
        """The part of each task. A run that is all one task has no parts."""
        return {task: part for task, part in sorted(self._parts().items()) if part.rollouts < self.rollouts}

    def _parts(self) -> "dict[str, Recording]":
        """Returns a recording of each task, by its name."""
        return {}


class StoredRun(Recording):
    """A run that is read from a run folder, or one task of it. If its steps are out of order, they count as one."""

    store: RunStore

    def __init__(self, store: RunStore, task: str | None = None) -> None:
        """Loads the totals of each step, and the user's and the learned criteria, for the run or for one `task`."""
        self.store = store
        self.task = task
        self._groups = store.groups if task is None else store.groups.of_task(task)
        self._stored_totals = store.figures.by_step(task)
        anchors = Rubric(store.versions.at(GLOBAL).anchors)
        scope = task_scope(task)
        self.learned = store.versions.learned_around(scope, task) + store.versions.current(scope).learned
        self.criteria = anchors.for_task(task).criteria + self.learned
        name = store.db.folder.resolve().name
        totals = self._stored_totals if store.is_in_order else _as_one_step(self._stored_totals)
        super().__init__(name, totals, has_steps=store.is_in_order)

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]:
        steps = [step] if self.has_steps else [totals.step for totals in self._stored_totals if totals.split == split]
        return [header for stored_step in steps for header in self._groups.at_step(stored_step, split)]

    def _parts(self) -> dict[str, Recording]:
        names = self._groups.tasks(0, self.store.reached, MOST_TASKS) if self.task is None else []
        return {task: StoredRun(self.store, task) for task in names}

    def read(self, group_id: int) -> StoredGroup:
        stored = self.store.groups.read(group_id)
        return stored if self.has_steps else replace(stored, group=replace(stored.group, step=None))


def _steps_with_a_reward(totals_by_step: dict[int, StepTotals]) -> list[int]:
    return [step for step, totals in totals_by_step.items() if totals.unscored < totals.rollouts]


def _as_one_step(totals: list[StepTotals]) -> list[StepTotals]:
    """Returns the totals of each split, added up over all its steps and put at step 0."""
    pooled = []
    for split in sorted({step.split for step in totals}):
        steps = [step for step in totals if step.split == split]
        sums = {}
        for column in SCORE_COLUMNS:
            total = sum(step.sums[column][0] for step in steps)
            count = sum(step.sums[column][1] for step in steps)
            sums[column] = [total, count]
        pooled.append(StepTotals(0, split, sum(step.rollouts for step in steps), sums))
    return pooled
