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
    """The rows of one step. `prompts` has their hashes, and `columns` their numbers, with NaN where one is missing.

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
        """A table keeps only its latest rows, so its first group may be cut short. Groups are counted from the end."""
        split = self.split_of(row)
        if split not in self.sizes:
            return split, self.prompts[row]
        return split, (self.rows_of(split).stop - 1 - row) // self.sizes[split]


class Placer:
    """Gives the rows of one reading their split and their group. The groups are numbered as they come."""

    def __init__(self) -> None:
        self._rows_seen: Counter[tuple[Path, int]] = Counter()
        self._open_groups: dict[tuple[Path, int], tuple[tuple[str, int], int]] = {}
        self._group_count = 0

    def placed(self, row: dict[str, Any], tables: Mapping[int, StepTable], folder: Path) -> dict[str, Any]:
        step = step_of(row)
        key, table = (folder, step), tables.get(step)
        at = self._rows_seen[key]
        self._rows_seen[key] = at + 1
        # The trainer may have written more since the scan.
        if table is None or at >= len(table.prompts):
            return row
        group = table.group_of(at)
        split = group[0]
        place: dict[str, Any] = {"split": split} if split == "eval" else {}
        if split in table.sizes:
            if key not in self._open_groups or self._open_groups[key][0] != group:
                self._open_groups[key] = group, self._group_count
                self._group_count += 1
            place["group"] = self._open_groups[key][1]
        return place | row


def is_row(row: Any) -> bool:
    return isinstance(row, dict) and row.keys() >= COLUMNS


def number_in(cell: Any) -> float | None:
    """Returns NaN for a missing number, and None for a cell that holds something else."""
    if isinstance(cell, float):
        return cell
    if is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() == "nan"):
        return math.nan
    try:
        return None if isinstance(cell, bool) else as_number(cell)
    except InputError:
        return None


def is_ever_given(tables: Iterable[StepTable], name: str) -> bool:
    return any(not math.isnan(number) for table in tables for number in table.columns[name])


def step_of(row: Mapping[str, Any]) -> int:
    if type(step := row["step"]) is int:
        return step
    with located(field="step"):
        return 0 if is_blank(step) else parse_step(step)


def scan(records: Iterable[tuple[Path, Record]], folder: Path) -> dict[int, StepTable]:
    """Returns the tables of one run, by step. Each has the columns that hold numbers all through the run."""
    by_step = _numbers_in(records)
    tables = sorted(by_step.values(), key=lambda table: table.step)
    _mark_evaluations(tables, _evaluated_steps(folder))
    for split in ("train", "eval"):
        size = _group_size(tables, split)
        for table in tables if size else ():
            table.sizes[split] = size
    steps = [str(table.step) for table in tables if table.trained < len(table.prompts)]
    if steps:
        named = ", ".join(steps[:_STEPS_NAMED]) + (" and more" if len(steps) > _STEPS_NAMED else "")
        logger.info(
            "%s: TRL wrote an evaluation into the tables of steps %s. Those rows are not training.", folder, named
        )
    return by_step


def _numbers_in(records: Iterable[tuple[Path, Record]]) -> dict[int, StepTable]:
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
            prompt, prompt_hash = row["prompt"], hash(repr(row["prompt"]))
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
                column = _filled(table, name)
            column.append(math.nan if number is None else number)
        table.prompts.append(prompt_hash)
    names = dict.fromkeys(name for table in tables.values() for name in table.columns if name not in not_numbers)
    for table in tables.values():
        table.columns = {name: _filled(table, name) for name in names}
        table.trained = len(table.prompts)
    return tables


def _filled(table: StepTable, name: str) -> "array[float]":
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
    """An evaluation pushes its rows into its step's table, and pushes out as many of training's."""
    # A step that trains on the batch before it logs that table again.
    repeats = {later.step: earlier for earlier, later in pairwise(tables) if _is_repeat(earlier, later)}
    fresh = [table for table in tables if table.step not in repeats]
    steps = listed | {table.step for table in _recurring(fresh)}
    # Step 0 is before any training.
    evaluated = [table for table in fresh if table.step in steps or (steps and table.step == 0)]
    shared = _shared_ending(evaluated)
    for table in evaluated:
        table.trained = len(table.prompts) - shared if shared else 0
    for table in tables:
        if table.step in repeats:
            table.trained = repeats[table.step].trained


def _is_repeat(earlier: StepTable, later: StepTable) -> bool:
    if earlier.prompts != later.prompts:
        return False
    return all(column.tobytes() == later.columns[name].tobytes() for name, column in earlier.columns.items())


def _recurring(tables: Sequence[StepTable]) -> list[StepTable]:
    """Returns the tables that end as evaluations do: at even intervals, in prompts that training never has."""
    by_ending = defaultdict(list)
    for table in tables:
        by_ending[table.prompts[-1]].append(table)
    for alike in by_ending.values():
        if len(alike) < 2 or not _are_evenly_spaced(alike, tables):
            continue
        shared = _shared_ending(alike)
        held_out = set(alike[0].prompts[-shared:])
        # Two epochs may end in one prompt by chance.
        if len(alike) == 2 and len(held_out) == 1:
            continue
        steps = {table.step for table in alike}
        others = [table.prompts[:-shared] if table.step in steps else table.prompts for table in tables]
        if not any(others) or not all(held_out.isdisjoint(prompts) for prompts in others):
            continue
        # Data that is not shuffled recurs too, and then so does the step before.
        before = [earlier.prompts[-1] for earlier, later in pairwise(tables) if later.step in steps]
        if len(alike) == len(tables) or len(before) < 2 or len(set(before)) > 1:
            return alike
    return []


def _are_evenly_spaced(alike: Sequence[StepTable], tables: Sequence[StepTable]) -> bool:
    """The last step may have an evaluation of its own."""
    last = tables[-1].step
    steps = {table.step for table in alike} - {last}
    interval = math.gcd(*steps) or last
    return steps == {table.step for table in tables if table.step % interval == 0} - {last}


def _shared_ending(tables: Sequence[StepTable]) -> int:
    """Returns how many rows at the end of these tables have the same prompts in all."""
    count = 0
    for prompts in zip(*(reversed(table.prompts) for table in tables), strict=False):
        if len(set(prompts)) > 1:
            break
        count += 1
    return count


def _group_size(tables: Sequence[StepTable], split: str) -> int:
    """A group's rows are together, and its advantages add up to 0. Returns 0 where that shows no size.

    Prompts alone do not show the groups: two may differ only in an image, and an environment may vary one's text.
    """
    telling = (table for table in tables if any(table.columns["advantage"][table.rows_of(split)]))
    tried = list(islice(telling, _TABLES_TRIED))
    advantages = [table.columns["advantage"][table.rows_of(split)][::-1] for table in tried]
    runs = Counter(len(list(run)) for table in tried for _, run in groupby(table.prompts[table.rows_of(split)]))
    longest = max(map(len, advantages), default=0)
    usual = [length for length, _ in runs.most_common(1) if 1 < length < longest]
    for size in (*usual, *range(2, longest // 2 + 1)):
        balanced = [all(map(is_balanced, _chunks(values, size))) for values in advantages if len(values) >= size]
        if 2 * sum(balanced) > len(balanced):
            return size
    return 0


def _chunks(values: Sequence[float], size: int) -> Iterator[Sequence[float]]:
    return (values[start : start + size] for start in range(0, len(values) - size + 1, size))


def is_balanced(advantages: Sequence[float]) -> bool:
    """Where a group's rewards are all alike, TRL's arithmetic leaves each the same tiny advantage."""
    if abs(sum(advantages)) <= _ROUNDING * sum(map(abs, advantages)):
        return True
    return len(set(advantages)) == 1 and abs(advantages[0]) < _ROUNDING
