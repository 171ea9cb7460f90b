"""A whole run as diagnosis and the report read it, whether it is a run folder or a trainer's logs."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import replace

from rubricate.core import Criterion, Rubric
from rubricate.store.figures import SCORE_COLUMNS, StepTotals
from rubricate.store.groups import GroupHeader, StoredGroup
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL


class Recording(ABC):
    """`totals` count every rollout, though only a sample may be there to read. With no steps, all are at step 0."""

    learned: tuple[Criterion, ...] = ()
    # The user's own, and then the learned ones.
    criteria: tuple[Criterion, ...] = ()
    unit: float = 1
    store: RunStore | None = None
    # What the rewards span, by which a change in them is large or small.
    scale: float = 1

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


class StoredRun(Recording):
    store: RunStore

    def __init__(self, store: RunStore) -> None:
        self.store, self._own_steps = store, (totals := store.figures.by_step())
        newest, name = store.versions.at(GLOBAL), store.db.folder.resolve().name
        self.learned, self.unit = newest.learned, Rubric(newest.anchors).unit
        self.criteria = newest.anchors + newest.learned
        super().__init__(name, totals if store.is_in_order else _as_one_step(totals), store.is_in_order)

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]:
        steps = [step] if self.has_steps else [each.step for each in self._own_steps if each.split == split]
        return [header for each in steps for header in self.store.groups.at_step(each, split)]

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
