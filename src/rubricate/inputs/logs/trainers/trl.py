"""TRL's `completions/` tables, which do not say what a row's group is, or whether it is of an evaluation.

Both show only in a run's tables taken together. So they are scanned for their numbers before their rows are read.
"""

import json
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any

from rubricate.core import InputError, located, logger, quoted
from rubricate.inputs.formats.protocol import Record
from rubricate.inputs.rows.parsing import FIELDS, parse_step
from rubricate.inputs.values import as_number, is_blank

COLUMNS = frozenset(("step", "prompt", "completion", "advantage"))

# What an export's rounding may leave of a group's advantages, as a share of their size.
_ROUNDING = 0.005
_TABLES_TRIED = 16
_STEPS_NAMED = 5


@dataclass
class StepTable:
    """A table holds the numbers of one step's rows.

    `prompts` has the rows' hashes, and `columns` their numbers, with NaN where one is missing.
    An evaluation's rows come last, from `trained` on. `sizes` has the size of a group, by split, where it shows.
    `unread` has the cells here by which a column turned out not to hold numbers, each with its place.
    """

    step: int
    prompts: "array[int]" = field(default_factory=lambda: array("q"))
    columns: "dict[str, array[float]]" = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    trained: int = 0
    sizes: dict[str, int] = field(default_factory=dict)

    def rows_of(self, split: str) -> slice:
        return slice(0, self.trained) if split == "train" else slice(self.trained, len(self.prompts))

    def split_of(self, row: int) -> str:
        return "train" if row < self.trained else "eval"

    def group_of(self, row: int) -> tuple[str, int]:
        """Returns a row's split, and its group's number or, where no size of a group shows, its prompt's hash.

        A table keeps only its latest rows, so its first group may be cut short. Groups are counted from the end.
        `row` is the row's index in the table. Its split is "train" or "eval".
        """
        split = self.split_of(row)
        if split not in self.sizes:
            return split, self.prompts[row]
        last_row = self.rows_of(split).stop - 1
        return split, (last_row - row) // self.sizes[split]


class Placer:
    """A placer gives the rows of one reading their split and their group. The groups are numbered as they come."""

    def __init__(self) -> None:
        self._rows_seen: Counter[tuple[Path, int]] = Counter()
        # For each folder and step: the latest row's group as its table has it, and the number that it was given.
        self._open_groups: dict[tuple[Path, int], tuple[tuple[str, int], int]] = {}
        self._group_count = 0

    def with_split_and_group(
        self, row: dict[str, Any], tables: Mapping[int, StepTable], folder: Path
    ) -> dict[str, Any]:
        """Returns the next row of its step, with the `split` and the `group` that the scan showed, if it did.

        `tables` is what the scan, an earlier pass over the run in `folder`, found of each step. Rows must come in the
        log's order, as they are matched by counting.
        """
        step = step_of(row)
        key = (folder, step)
        table = tables.get(step)
        index = self._rows_seen[key]
        self._rows_seen[key] = index + 1
        # The trainer may have written more since the scan.
        if table is None or index >= len(table.prompts):
            return row
        group = table.group_of(index)
        split, _ = group
        added: dict[str, Any] = {"split": split} if split == "eval" else {}
        if split in table.sizes:
            if key not in self._open_groups or self._open_groups[key][0] != group:
                self._open_groups[key] = (group, self._group_count)
                self._group_count += 1
            added["group"] = self._open_groups[key][1]
        return added | row


def is_row(row: Any) -> bool:
    """Returns whether a row has the columns of TRL's tables."""
    return isinstance(row, dict) and row.keys() >= COLUMNS


def number_in(cell: Any) -> float | None:
    """Returns a cell's number: NaN for a missing one, and None for a cell that holds something else."""
    if isinstance(cell, float):
        return cell
    if is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() == "nan"):
        return math.nan
    try:
        return None if isinstance(cell, bool) else as_number(cell)
    except InputError:
        return None


def is_ever_given(tables: Iterable[StepTable], name: str) -> bool:
    """Returns whether any row of the tables has a number in the column `name`."""
    return any(not math.isnan(number) for table in tables for number in table.columns[name])


def step_of(row: Mapping[str, Any]) -> int:
    """Returns a row's step, which is 0 if its cell is blank."""
    step = row["step"]
    if type(step) is int:
        return step
    with located(field="step"):
        return 0 if is_blank(step) else parse_step(step)


def scan(records: Iterable[tuple[Path, Record]], folder: Path) -> dict[int, StepTable]:
    """Returns the tables of one run, by step. Each has the columns that hold numbers all through the run.

    `records` are the rows of TRL's log in `folder`, each with its file. A table holds one step's numbers, and says
    which of its rows are an evaluation's and how large its groups are.
    """
    by_step = _tables_by_step(records)
    tables = sorted(by_step.values(), key=lambda table: table.step)
    _mark_evaluations(tables, _evaluated_steps(folder))
    for split in ("train", "eval"):
        size = _group_size(tables, split)
        if size:
            for table in tables:
                table.sizes[split] = size
    steps = [str(table.step) for table in tables if table.trained < len(table.prompts)]
    if steps:
        named = ", ".join(steps[:_STEPS_NAMED])
        if len(steps) > _STEPS_NAMED:
            named += " and more"
        logger.info(
            "%s: TRL wrote an evaluation into the tables of steps %s. Those rows are not training.", folder, named
        )
    return by_step


def _tables_by_step(records: Iterable[tuple[Path, Record]]) -> dict[int, StepTable]:
    """Returns a table for each step, with the columns that hold only numbers. All its rows count as training's."""
    tables: dict[int, StepTable] = {}
    # A reward function may be called `task`.
    not_numbers = set(FIELDS) - {"task"}
    prompt: Any = None
    prompt_hash = 0
    for file, record in records:
        row = record.row
        with located(f"{file}: {record.place}"):
            step = step_of(row)
        if step not in tables:
            tables[step] = StepTable(step)
        table = tables[step]
        if row["prompt"] != prompt:
            prompt = row["prompt"]
            prompt_hash = hash(repr(prompt))
        for name, cell in row.items():
            if name in not_numbers:
                continue
            number = number_in(cell)
            if number is None and name != "advantage":
                not_numbers.add(name)
                table.unread[name] = f"{quoted(cell)} in {record.place} of {file.name}"
                continue
            column = table.columns.get(name)
            if column is None or len(column) < len(table.prompts):
                column = _padded_column(table, name)
            column.append(math.nan if number is None else number)
        table.prompts.append(prompt_hash)
    names = dict.fromkeys(name for table in tables.values() for name in table.columns if name not in not_numbers)
    for table in tables.values():
        table.columns = {name: _padded_column(table, name) for name in names}
        table.trained = len(table.prompts)
    return tables


def _padded_column(table: StepTable, name: str) -> "array[float]":
    """Returns a column, with NaN for the rows that lacked it."""
    column = table.columns.setdefault(name, array("d"))
    column.extend([math.nan] * (len(table.prompts) - len(column)))
    return column


def _evaluated_steps(folder: Path) -> set[int]:
    """Returns the steps of the evaluations that the trainer's state lists, if a checkpoint beside the tables has it."""
    output = folder.resolve().parent
    if folder.resolve().name != "completions":
        return set()
    states = [*output.glob("trainer_state.json"), *output.glob("checkpoint-*/trainer_state.json")]
    try:
        latest = max(states, key=lambda state: state.stat().st_mtime)
        history = json.loads(latest.read_bytes())["log_history"]
        return {entry["step"] for entry in history if any(key.startswith("eval_") for key in entry)}
    except (OSError, ValueError, LookupError, TypeError):
        return set()


def _mark_evaluations(tables: Sequence[StepTable], listed: set[int]) -> None:
    """Sets `trained` in each table that ends in an evaluation: those of the `listed` steps, and those that recur.

    An evaluation pushes its rows into its step's table, and pushes out as many of training's.
    `trained` is how many of a table's first rows are training's. `listed` has the steps at which the trainer's state
    records an evaluation.
    """
    # A step that trains on the batch before it logs that table again.
    repeats = {later.step: earlier for earlier, later in pairwise(tables) if _is_repeat(earlier, later)}
    fresh = [table for table in tables if table.step not in repeats]
    steps = listed | {table.step for table in _tables_with_recurring_ending(fresh)}
    # Step 0 is before any training.
    evaluated = [table for table in fresh if table.step in steps or (steps and table.step == 0)]
    evaluation_rows = _length_of_shared_ending(evaluated)
    for table in evaluated:
        table.trained = (len(table.prompts) - evaluation_rows) if evaluation_rows else 0
    for table in tables:
        if table.step in repeats:
            table.trained = repeats[table.step].trained


def _is_repeat(earlier: StepTable, later: StepTable) -> bool:
    """Returns whether two tables have the same prompts and the same numbers."""
    if earlier.prompts != later.prompts:
        return False
    return all(column.tobytes() == later.columns[name].tobytes() for name, column in earlier.columns.items())


def _tables_with_recurring_ending(tables: Sequence[StepTable]) -> list[StepTable]:
    """Returns the tables that end as evaluations do: at even intervals, in prompts that training never has.

    Each table holds the rows that TRL logged for one step, with any evaluation's rows last.
    """
    by_ending = defaultdict(list)
    for table in tables:
        by_ending[table.prompts[-1]].append(table)
    for alike in by_ending.values():
        if len(alike) < 2 or not _are_evenly_spaced(alike, tables):
            continue
        ending_length = _length_of_shared_ending(alike)
        held_out = set(alike[0].prompts[-ending_length:])
        # Two epochs may end in one prompt by chance.
        if len(alike) == 2 and len(held_out) == 1:
            continue
        steps = {table.step for table in alike}
        training_prompts = [
            table.prompts[:-ending_length] if table.step in steps else table.prompts for table in tables
        ]
        if not any(training_prompts) or not all(held_out.isdisjoint(prompts) for prompts in training_prompts):
            continue
        # Data that is not shuffled recurs too, and then so does the step before.
        endings_before = [earlier.prompts[-1] for earlier, later in pairwise(tables) if later.step in steps]
        step_before_recurs = len(endings_before) >= 2 and len(set(endings_before)) == 1
        if len(alike) == len(tables) or not step_before_recurs:
            return alike
    return []


def _are_evenly_spaced(alike: Sequence[StepTable], tables: Sequence[StepTable]) -> bool:
    """Returns whether the tables that end `alike` are those of every n-th step, for some n.

    The last step is left aside, as it may have an evaluation of its own.
    `tables` has a table for each step of the run, and `alike` has those of them that end in the same prompt.
    """
    last = tables[-1].step
    steps = {table.step for table in alike} - {last}
    interval = math.gcd(*steps) or last
    return steps == {table.step for table in tables if table.step % interval == 0} - {last}


def _length_of_shared_ending(tables: Sequence[StepTable]) -> int:
    """Returns how many rows at the end of these tables have the same prompts in all."""
    count = 0
    for prompts in zip(*(reversed(table.prompts) for table in tables), strict=False):
        if len(set(prompts)) > 1:
            break
        count += 1
    return count


def _group_size(tables: Sequence[StepTable], split: str) -> int:
    """Returns the number of rows in a group of this split, or 0 if the tables do not show it.

    A group's rows are together, and its advantages add up to 0. Prompts alone do not show the groups: two may differ
    only in an image, and an environment may vary one's text.
    `split` is "train" or "eval", and each table holds the rows that TRL logged for one step.
    """
    with_advantages = (table for table in tables if any(table.columns["advantage"][table.rows_of(split)]))
    advantages_by_table = []
    run_lengths: Counter[int] = Counter()
    for table in islice(with_advantages, _TABLES_TRIED):
        rows = table.rows_of(split)
        # They are reversed, since groups are counted from the end.
        advantages_by_table.append(table.columns["advantage"][rows][::-1])
        run_lengths.update(len(list(run)) for _, run in groupby(table.prompts[rows]))
    longest = max(map(len, advantages_by_table), default=0)
    # The commonest run of one prompt is tried first.
    likely_sizes = [length for length, _ in run_lengths.most_common(1) if 1 < length < longest]
    for size in (*likely_sizes, *range(2, longest // 2 + 1)):
        long_enough = [advantages for advantages in advantages_by_table if len(advantages) >= size]
        fitting_count = sum(all(map(is_balanced, _chunks(advantages, size))) for advantages in long_enough)
        if 2 * fitting_count > len(long_enough):
            return size
    return 0


def _chunks(values: Sequence[float], size: int) -> Iterator[Sequence[float]]:
    """Returns the values in runs of `size`, less a shorter run at the end."""
    return (values[start : start + size] for start in range(0, len(values) - size + 1, size))


def is_balanced(advantages: Sequence[float]) -> bool:
    """Returns whether advantages add up to 0, as those of a whole group do, but for rounding.

    Where a group's rewards are all alike, TRL's arithmetic leaves each the same tiny advantage.
    """
    if abs(sum(advantages)) <= _ROUNDING * sum(map(abs, advantages)):
        return True
    return len(set(advantages)) == 1 and abs(advantages[0]) < _ROUNDING
