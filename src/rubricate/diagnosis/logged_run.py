"""A trainer's logs, read once. Every rollout is counted, and a sample of each step's groups is kept in a file."""

import math
import pickle
from array import array
from collections.abc import Iterable, Mapping, Sequence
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
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rewards.logged import LoggedRow, logged_rows
from rubricate.inputs.rows.aliases import rubrics_in
from rubricate.inputs.rows.parsing import check_group_size, parse_row
from rubricate.inputs.rubrics.loading import inline_rubric
from rubricate.inputs.tasks import MOST_TASKS
from rubricate.store.encoding import prompt_digest
from rubricate.store.figures import StepTotals
from rubricate.store.groups import GroupHeader, StoredGroup, StoredJudge

# A short log is kept whole. Of a longer one, each step keeps at least what a review would read of it.
KEPT_IN_ALL = 20_000
KEPT_OF_A_STEP = 128
_KEPT_OF_A_TASKS_STEP = 32
_NO_PLAN = Plan(NO_RUBRIC)
_UNSCORED_ROWS_KEPT = 400


@dataclass(slots=True)
class _Step:
    """The totals of one step of a log, and a sample of its groups.

    It keeps the groups with the lowest keys, which are digests. So a group is whole however its rows are scattered.
    """

    totals: StepTotals
    # Each group's number of rollouts, and then the offsets of its rows in the file.
    groups: dict[bytes, "array[int]"] = field(default_factory=dict)
    kept_rollouts: int = 0
    # A group with a higher key is not kept. At first, no key is higher.
    highest_key: bytes = b"\xff" * 9

    @classmethod
    def of(cls, row: LoggedRow) -> "_Step":
        """Returns an empty tally for the row's step and split."""
        totals = StepTotals(row.step or 0, row.split, 0, {"reward": [0, 0], "outcome": [0, 0]})
        totals.sums["original_reward"] = totals.sums["reward"]
        return cls(totals)

    def count_in(self, row: LoggedRow, enough: int | None) -> "array[int] | None":
        """Adds a row to the totals. Returns its group if that is kept, for the caller to add the row's offset to.

        The sample is thinned whenever it has grown well past `enough` rollouts. A group is an array of its number of
        rollouts, and then its rows' offsets in the file of sampled rows.
        """
        size = len(row.rewards)
        self.totals.rollouts += size
        _add_known(self.totals.sums["reward"], row.rewards)
        _add_known(self.totals.sums["outcome"], row.outcomes)
        if row.key > self.highest_key or not (size and row.fields):
            return None
        group = self.groups.get(row.key)
        if group is None:
            if enough and self.kept_rollouts >= enough + enough // 4:
                self.thin_to(enough)
                if row.key > self.highest_key:
                    return None
            group = array("q", [0])
            self.groups[row.key] = group
        group[0] += size
        self.kept_rollouts += size
        with located(row.place):
            check_group_size(group[0])
        return group

    def thin_to(self, rollouts: int) -> None:
        """Drops the groups with the highest keys, and keeps enough to hold so many rollouts.

        A key is a digest, so the groups that are left are a fair sample.
        """
        all_groups = self.groups
        self.groups = {}
        self.kept_rollouts = 0
        for key in sorted(all_groups):
            # A few very large groups would say little of the other prompts.
            if self.kept_rollouts >= rollouts and len(self.groups) >= 4:
                break
            self.groups[key] = all_groups[key]
            self.kept_rollouts += all_groups[key][0]
        if len(self.groups) < len(all_groups):
            self.highest_key = max(self.groups)


def _add_known(total_and_count: list[float], values: Sequence[float | None]) -> None:
    """Adds the values that are not None to a running total and count."""
    for value in values:
        if value is not None:
            total_and_count[0] += value
            total_and_count[1] += 1


_Steps = dict[tuple[int | None, str], _Step]
_Headers = dict[tuple[int, str], list[GroupHeader]]


class _NotableRows:
    """The first unscored rows, and those with the lowest and the highest reward, which a sample would miss."""

    def __init__(self) -> None:
        self._lowest = math.inf
        self._highest = -math.inf
        self._extremes: dict[str, LoggedRow] = {}
        self._unscored: list[LoggedRow] = []

    def add(self, row: LoggedRow) -> None:
        """Keeps the row if it has the lowest or the highest reward so far, or is among the first unscored ones."""
        for reward in row.rewards:
            if reward is None:
                continue
            if reward < self._lowest:
                self._lowest = reward
                self._extremes["lowest"] = row
            if reward > self._highest:
                self._highest = reward
                self._extremes["highest"] = row
        if None in row.rewards and len(self._unscored) < _UNSCORED_ROWS_KEPT:
            self._unscored.append(row)

    def rows(self) -> list[LoggedRow]:
        """Returns each kept row once."""
        by_identity = {id(row): row for row in [*self._extremes.values(), *self._unscored]}
        return list(by_identity.values())


@dataclass
class _LogTally:
    """What one pass over a log gathers. `first_rewards` and `rubric_weights` come from its first rows alone."""

    steps: _Steps = field(default_factory=dict)
    steps_by_task: dict[str, _Steps] = field(default_factory=dict)
    first_rewards: list[float] = field(default_factory=list)
    rubric_weights: list[float] = field(default_factory=list)
    notable: _NotableRows = field(default_factory=_NotableRows)


class LoggedRun(Recording):
    """A run that is read from a trainer's logs.

    `sample` is an empty temporary file. A row's rubric is read only if `has_rubrics`, for experiments.
    `notable` has the ids of the groups with notable rows. Of a group outside the sample, only those rows are kept.
    """

    def __init__(
        self,
        source: Listing,
        mappings: Sequence[str],
        sample: IO[bytes],
        reading: ReadOptions,
        shows_thinking: bool,
        has_rubrics: bool,
    ) -> None:
        """Reads the log files in `source` once, and writes a sample of their rows to the empty file `sample`.

        `mappings` say which columns hold which fields, and `reading` says how a row is parsed. With `shows_thinking`,
        the policy's thinking is examined too. A row's own rubric is read only with `has_rubrics`.
        """
        self._file = sample
        self._reading = reading
        self._judge = StoredJudge("", "python", shows_thinking, {})
        tally = self._tally_rows(logged_rows(source, mappings, has_rubrics))
        self.unit = median(tally.rubric_weights or [1])
        has_steps = any(step is not None for step, _ in tally.steps)
        if has_steps and any(step is None for step, _ in tally.steps):
            raise InputError(
                f"{source.name}: field 'step' is missing from some rows; give it in all of them, or in none"
            )
        # An evaluation's log has nothing else to diagnose.
        if all(split == "eval" for _, split in tally.steps):
            for steps in (tally.steps, *tally.steps_by_task.values()):
                for step in steps.values():
                    step.totals.split = "train"
        self.scale = _scale_of(tally.first_rewards)

        self._groups: list[array[int]] = []
        self._ids: dict[tuple[int, str, bytes], int] = {}
        totals, self._headers = self._number_groups(tally.steps)
        ids_in_step_order = [header.id for headers in self._headers.values() for header in headers]
        self._of_tasks = {task: self._number_groups(steps) for task, steps in tally.steps_by_task.items()}
        self._sampled = len(self._groups)
        self.notable = self._keep_notable(tally.notable.rows())
        groups_in_step_order = (self._read_group(group_id)[0] for group_id in ids_in_step_order)
        self._marks = MarksTally().plus(first_groups(groups_in_step_order)).names
        super().__init__(source.name, totals, has_steps)

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]:
        return self._headers.get((step, split), [])

    def read(self, group_id: int) -> StoredGroup:
        """Returns a kept group in the shape of a run folder's, with the log's rewards and no verdicts."""
        group, rows = self._read_group(group_id)
        group = with_marks(group, self._marks)
        rewards = [reward for row in rows for reward in row.rewards]
        causes = [row.cause if reward is None else None for row in rows for reward in row.rewards]
        # An advantage needs the whole group.
        group_advantages = advantages(rewards) if group_id < self._sampled else [None] * len(rewards)
        scores = [
            Score(reward, advantage, cause, ())
            for reward, advantage, cause in zip(rewards, group_advantages, causes, strict=True)
        ]
        ids = list(range(len(scores)))
        return StoredGroup(group_id, prompt_digest(group), group, _NO_PLAN, self._judge, scores, ids, [None] * len(ids))

    def _parts(self) -> dict[str, Recording]:
        return {task: _TaskOfALog(self, task, totals, headers) for task, (totals, headers) in self._of_tasks.items()}

    def _tally_rows(self, rows: Iterable[LoggedRow]) -> _LogTally:
        """Counts every row, checks that the first ones parse, and writes those of the sampled groups to the file."""
        tally = _LogTally()
        steps_by_task = tally.steps_by_task
        for count, row in enumerate(rows):
            if row.columns:
                tally.rubric_weights += _total_weight(row.columns, row.task, self._reading)
                row = row._replace(columns=None)
            if count < KEPT_IN_ALL and row.fields:
                with located(row.place):
                    parse_row(row.fields, self._reading)
                tally.first_rewards += (reward for reward in row.rewards if reward is not None)
            if row.fields:
                tally.notable.add(row)
            counted_in = [(tally.steps, KEPT_OF_A_STEP)]
            if row.task and (row.task in steps_by_task or len(steps_by_task) < MOST_TASKS):
                counted_in.append((steps_by_task.setdefault(row.task, {}), _KEPT_OF_A_TASKS_STEP))
            self._count_row(row, counted_in, is_long=count >= KEPT_IN_ALL, step_count=len(tally.steps))
        return tally

    def _number_groups(self, steps: _Steps) -> tuple[list[StepTotals], _Headers]:
        """Gives the kept groups their ids, and returns the steps' totals and their groups' headers.

        A group that both the run and its task have kept gets one id. `steps` has the totals and the sampled groups of
        each step and split. A header has a group's id, size and key.
        """
        ordered = sorted(steps.values(), key=lambda step: step.totals.step)
        headers: _Headers = {}
        for step in ordered:
            step_and_split = step.totals.step, step.totals.split
            headers[step_and_split] = []
            for key, group in step.groups.items():
                group_id = self._ids.setdefault((*step_and_split, key), len(self._groups))
                if group_id == len(self._groups):
                    self._groups.append(group)
                headers[step_and_split].append(GroupHeader(group_id, size=group[0], prompt="", content=key))
        return [step.totals for step in ordered], headers

    def _keep_notable(self, rows: list[LoggedRow]) -> list[int]:
        """Writes the rows that the sample lacks to the file, and returns the ids of all the rows' groups.

        Groups outside the sample are in no step, so no statistic counts them. `rows` are those worth showing: the first
        unscored ones, and those with the lowest and the highest reward.
        """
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

    def _read_group(self, group_id: int) -> tuple[Group, list[LoggedRow]]:
        """Reads a group's rows back from the file. Returns the group that they make up, and the rows."""
        parts = []
        rows = []
        for offset in self._groups[group_id][1:]:
            self._file.seek(offset)
            row = LoggedRow(*pickle.load(self._file))
            with located(row.place):
                parts.append(parse_row(row.fields, self._reading).group)
            rows.append(row)
        rollouts = tuple(rollout for part in parts for rollout in part.rollouts)
        return replace(parts[0], rollouts=rollouts), rows

    def _count_row(self, row: LoggedRow, counted_in: list[tuple[_Steps, int]], is_long: bool, step_count: int) -> None:
        """Counts the row in the run and in its task, and writes it to the file if either keeps its group.

        `counted_in` has the steps of each, with the fewest rollouts that it keeps of a step. `is_long` says that the
        log is too long to keep whole, so the sample is shared among the `step_count` steps that have been seen so far.
        """
        kept_groups = []
        for steps, fewest in counted_in:
            step = steps.get((row.step, row.split))
            if step is None:
                step = _Step.of(row)
                steps[row.step, row.split] = step
            enough = None
            if is_long:
                even_share = fewest * KEPT_IN_ALL // KEPT_OF_A_STEP // max(step_count, 1)
                enough = max(fewest, even_share)
            group = step.count_in(row, enough)
            if group is not None:
                kept_groups.append(group)
        for group in kept_groups:
            group.append(self._file.tell())
        if kept_groups:
            self._file.write(pickle.dumps(tuple(row)))


class _TaskOfALog(Recording):
    """The part of a logged run that is of one task."""

    def __init__(self, log: LoggedRun, task: str, totals: list[StepTotals], headers: _Headers) -> None:
        self.task = task
        self.scale = log.scale
        self.unit = log.unit
        self._log = log
        self._headers = headers
        super().__init__(log.name, totals, log.has_steps)

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]:
        return self._headers.get((step, split), [])

    def read(self, group_id: int) -> StoredGroup:
        return self._log.read(group_id)


def _scale_of(rewards: list[float]) -> float:
    """Returns what a log's rewards span, less outliers, or 1 if they are all alike or seem to run from 0 to 1."""
    span = float(np.ptp(np.quantile(rewards or [0], [0.01, 0.99])))
    if not span or USUAL_SPANS[0] <= span <= USUAL_SPANS[1]:
        return 1
    return span


def _total_weight(columns: Mapping[str, Any], task: str | None, reading: ReadOptions) -> list[float]:
    """Returns the total weight of the row's own rubric in a list, which is empty if it has none that can be read.

    A penalty is sized against that weight. `columns` are the row as it was logged, and `reading` says how a row is
    parsed.
    """
    for _, entry in rubrics_in(columns):
        with suppress(InputError):
            rubric = inline_rubric(entry, "", replace(reading, defers_checks=True))
            return [rubric.for_task(task).unit]
    return []
