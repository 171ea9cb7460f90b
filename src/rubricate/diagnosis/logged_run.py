"""A trainer's logs, read once. Every rollout is counted, and a sample of each step's groups is kept in a file."""

import math
import pickle
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median
from typing import IO, Any

import numpy as np

from rubricate.behaviours.thresholds import USUAL_SPANS
from rubricate.core import NO_RUBRIC, Group, InputError, Plan, Score, advantages, located
from rubricate.core.tally import MarksTally, first_groups, with_marks
from rubricate.diagnosis.recording import Recording
from rubricate.inputs.files import Listing
from rubricate.inputs.read_options import Reading
from rubricate.inputs.rewards.logged import LoggedRow, logged_rows
from rubricate.inputs.rows.aliases import rubrics_in
from rubricate.inputs.rows.parsing import check_group_size, parse_row
from rubricate.inputs.rows.tasks import MOST_TASKS
from rubricate.inputs.rubrics.loading import inline_rubric
from rubricate.store.encoding import prompt_digest
from rubricate.store.figures import StepTotals
from rubricate.store.groups import GroupHeader, StoredGroup, StoredJudge

# A short log is kept whole. Of a longer one, each step keeps at least what a review would read of it.
KEPT_IN_ALL, KEPT_OF_A_STEP, _KEPT_OF_A_TASKS_STEP = 20_000, 128, 32
_NO_PLAN = Plan(NO_RUBRIC)
_UNSCORED_ROWS_KEPT = 400


@dataclass(slots=True)
class _Step:
    """Keeps the groups with the lowest keys, which are digests. So a group is whole however its rows are scattered."""

    totals: StepTotals
    # Each group's rollouts, and then the places of its rows in the file.
    groups: dict[bytes, "array[int]"] = field(default_factory=dict)
    kept: int = 0
    highest: bytes = b"\xff" * 9

    @classmethod
    def of(cls, row: LoggedRow) -> "_Step":
        totals = StepTotals(row.step or 0, row.split, 0, {"reward": [0, 0], "outcome": [0, 0]})
        totals.sums["original_reward"] = totals.sums["reward"]
        return cls(totals)

    def count_in(self, row: LoggedRow, enough: int | None) -> "array[int] | None":
        """Returns the row's group if it is among those kept, for the caller to add the row's place to."""
        size = len(row.rewards)
        self.totals.rollouts += size
        for sums, values in ((self.totals.sums["reward"], row.rewards), (self.totals.sums["outcome"], row.outcomes)):
            for value in values:
                if value is not None:
                    sums[0], sums[1] = sums[0] + value, sums[1] + 1
        if row.key > self.highest or not (size and row.fields):
            return None
        if (group := self.groups.get(row.key)) is None:
            if enough and self.kept >= enough + enough // 4:
                self.thin_to(enough)
                if row.key > self.highest:
                    return None
            group = self.groups[row.key] = array("q", [0])
        group[0], self.kept = group[0] + size, self.kept + size
        with located(row.place):
            check_group_size(group[0])
        return group

    def thin_to(self, rollouts: int) -> None:
        keys, groups = iter(sorted(self.groups)), self.groups
        self.groups, self.kept = {}, 0
        # A few very large groups would say little of the other prompts.
        while (self.kept < rollouts or len(self.groups) < 4) and (key := next(keys, None)):
            self.groups[key], self.kept = groups[key], self.kept + groups[key][0]
        if len(self.groups) < len(groups):
            self.highest = max(self.groups)


_Steps = dict[tuple[int | None, str], _Step]
_Headers = dict[tuple[int, str], list[GroupHeader]]


class _NotableRows:
    """The first unscored rows, and those with the lowest and the highest reward, which a sample would miss."""

    def __init__(self) -> None:
        self._lowest, self._highest = math.inf, -math.inf
        self._extremes: dict[str, LoggedRow] = {}
        self._unscored: list[LoggedRow] = []

    def add(self, row: LoggedRow) -> None:
        for reward in row.rewards:
            if reward is None:
                continue
            if reward < self._lowest:
                self._lowest, self._extremes["lowest"] = reward, row
            if reward > self._highest:
                self._highest, self._extremes["highest"] = reward, row
        if None in row.rewards and len(self._unscored) < _UNSCORED_ROWS_KEPT:
            self._unscored.append(row)

    def rows(self) -> list[LoggedRow]:
        return list({id(row): row for row in [*self._extremes.values(), *self._unscored]}.values())


class LoggedRun(Recording):
    """`sample` is an empty temporary file. A row's rubric is read only if `has_rubrics`, for experiments.

    `notable` has the ids of the groups with notable rows. Of a group outside the sample, only those rows are kept.
    """

    def __init__(
        self,
        source: Listing,
        mappings: Sequence[str],
        sample: IO[bytes],
        reading: Reading,
        shows_thinking: bool,
        has_rubrics: bool,
    ) -> None:
        self._file, self._reading = sample, reading
        self._judge = StoredJudge("", "python", shows_thinking, {})
        steps: _Steps = {}
        steps_by_task: dict[str, _Steps] = {}
        rewards: list[float] = []
        weights: list[float] = []
        notable = _NotableRows()
        for count, row in enumerate(logged_rows(source, mappings, has_rubrics)):
            if row.columns:
                weights += _total_weight(row.columns, row.task, reading)
                row = row._replace(columns=None)
            if count < KEPT_IN_ALL and row.fields:
                with located(row.place):
                    parse_row(row.fields, reading)
                rewards += (reward for reward in row.rewards if reward is not None)
            if row.fields:
                notable.add(row)
            tallies = [(steps, KEPT_OF_A_STEP)]
            if row.task and (row.task in steps_by_task or len(steps_by_task) < MOST_TASKS):
                tallies.append((steps_by_task.setdefault(row.task, {}), _KEPT_OF_A_TASKS_STEP))
            self._add(row, tallies, is_long=count >= KEPT_IN_ALL, step_count=len(steps))
        self.unit = median(weights or [1])
        if len(has_steps := {step is not None for step, _ in steps}) > 1:
            raise InputError(
                f"{source.name}: field 'step' is missing from some rows; give it in all of them, or in none"
            )
        # An evaluation's log has nothing else to diagnose.
        if all(split == "eval" for _, split in steps):
            for step in (step for own in (steps, *steps_by_task.values()) for step in own.values()):
                step.totals.split = "train"
        span = float(np.ptp(np.quantile(rewards or [0], [0.01, 0.99])))
        self.scale = 1 if not span or USUAL_SPANS[0] <= span <= USUAL_SPANS[1] else span
        self._groups: list[array[int]] = []
        self._ids: dict[tuple[int, str, bytes], int] = {}
        totals, self._headers = self._numbered(steps)
        earliest = [header.id for headers in self._headers.values() for header in headers]
        self._of_tasks = {task: self._numbered(own) for task, own in steps_by_task.items()}
        self._sampled = len(self._groups)
        self.notable = self._keep(notable.rows())
        self._marks = MarksTally().plus(first_groups(self._logged(group_id)[0] for group_id in earliest)).names
        super().__init__(source.name, totals, True in has_steps)

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]:
        return self._headers.get((step, split), [])

    def read(self, group_id: int) -> StoredGroup:
        group, rows = self._logged(group_id)
        group = with_marks(group, self._marks)
        rewards = [reward for row in rows for reward in row.rewards]
        causes = [row.cause if reward is None else None for row in rows for reward in row.rewards]
        # An advantage needs the whole group.
        known = advantages(rewards) if group_id < self._sampled else [None] * len(rewards)
        scores = [Score(*fields, ()) for fields in zip(rewards, known, causes, strict=True)]
        ids = list(range(len(scores)))
        return StoredGroup(group_id, prompt_digest(group), group, _NO_PLAN, self._judge, scores, ids, [None] * len(ids))

    def _parts(self) -> dict[str, Recording]:
        return {task: _TaskOfALog(self, task, *kept) for task, kept in self._of_tasks.items()}

    def _numbered(self, steps: _Steps) -> tuple[list[StepTotals], _Headers]:
        """Gives the kept groups their ids. One that both the run and its task have kept gets one."""
        ordered = sorted(steps.values(), key=lambda step: step.totals.step)
        headers: _Headers = {}
        for step in ordered:
            place = step.totals.step, step.totals.split
            headers[place] = []
            for key, rows in step.groups.items():
                group_id = self._ids.setdefault((*place, key), len(self._groups))
                if group_id == len(self._groups):
                    self._groups.append(rows)
                headers[place].append(GroupHeader(group_id, rows[0], "", key))
        return [step.totals for step in ordered], headers

    def _keep(self, rows: list[LoggedRow]) -> list[int]:
        """Returns the ids of the rows' groups. Those outside the sample are in no step, so no statistic counts them."""
        keys = dict.fromkeys(row.key for row in rows)
        ids = {key: group_id for (_, _, key), group_id in self._ids.items() if key in keys}
        for row in rows:
            if row.key not in ids:
                ids[row.key] = len(self._groups)
                self._groups.append(array("q", [0]))
            if ids[row.key] >= self._sampled:
                self._groups[ids[row.key]].append(self._file.tell())
                self._file.write(pickle.dumps(tuple(row)))
        return [ids[key] for key in keys]

    def _logged(self, group_id: int) -> tuple[Group, list[LoggedRow]]:
        parts, rows = [], []
        for place in self._groups[group_id][1:]:
            self._file.seek(place)
            row = LoggedRow(*pickle.load(self._file))
            with located(row.place):
                parts.append(parse_row(row.fields, self._reading).group)
            rows.append(row)
        return replace(parts[0], rollouts=tuple(rollout for part in parts for rollout in part.rollouts)), rows

    def _add(self, row: LoggedRow, tallies: list[tuple[_Steps, int]], is_long: bool, step_count: int) -> None:
        """Counts the row in the run and in its task, each of which keeps at least so many rollouts of a step."""
        keeping = []
        for steps, fewest in tallies:
            if (step := steps.get((row.step, row.split))) is None:
                step = steps[row.step, row.split] = _Step.of(row)
            enough = max(fewest, fewest * KEPT_IN_ALL // KEPT_OF_A_STEP // max(step_count, 1)) if is_long else None
            if (group := step.count_in(row, enough)) is not None:
                keeping.append(group)
        for group in keeping:
            group.append(self._file.tell())
        if keeping:
            self._file.write(pickle.dumps(tuple(row)))


class _TaskOfALog(Recording):
    def __init__(self, log: LoggedRun, task: str, totals: list[StepTotals], headers: _Headers) -> None:
        self.task, self.scale, self.unit = task, log.scale, log.unit
        self._log, self._headers = log, headers
        super().__init__(log.name, totals, log.has_steps)

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]:
        return self._headers.get((step, split), [])

    def read(self, group_id: int) -> StoredGroup:
        return self._log.read(group_id)


def _total_weight(columns: Mapping[str, Any], task: str | None, reading: Reading) -> list[float]:
    """Returns that of the row's own rubric, if it has one that can be read. A penalty is sized against it."""
    for _, rubric in rubrics_in(columns):
        with suppress(InputError):
            return [inline_rubric(rubric, "", replace(reading, defers_checks=True)).for_task(task).unit]
    return []
