"""The lines that `score` or `rescore` wrote, as each group's means."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rubricate.core import InputError, field_error, located
from rubricate.inputs.formats import read_records
from rubricate.inputs.values import as_label, as_list, as_number, decode_structure, is_blank, with_plain_keys

# The key of the reward, beside the texts of criteria, which are never empty.
REWARD = ""
_KEY_COLUMNS = ("group", "step", "split", "prompt_digest")


class GroupKey(NamedTuple):
    """A key identifies a group across files. `prompt` is a digest, which only a group that goes by its number has."""

    name: str
    step: str = ""
    split: str = ""
    prompt: str = ""


@dataclass(slots=True)
class GroupResult:
    """A result adds up one group. `sums` has a total and a count for the reward, and for each criterion's verdict."""

    unscored: int = 0
    sums: dict[str, tuple[float, int]] = field(default_factory=dict)

    def add(self, name: str, total: float, count: int = 1) -> None:
        total_so_far, count_so_far = self.sums.get(name, (0, 0))
        self.sums[name] = (total_so_far + total, count_so_far + count)

    def mean(self, name: str) -> float:
        total, count = self.sums[name]
        return total / count


def read_results(path: Path) -> dict[GroupKey, GroupResult]:
    """Returns the results of each group in a file that `score` or `rescore` wrote.

    A group with no name, as in a run that a trainer recorded, goes by its number from 0.
    """
    groups: dict[GroupKey, GroupResult] = defaultdict(GroupResult)
    groups_begun = 0
    # All groups share one copy of each criterion's text.
    shared_texts: dict[str, str] = {}
    for record in read_records(path, [{"group", "reward"}]):
        with located(f"{path}: {record.place}"):
            row = _present_cells(record.row)
            if str(row.get("index", 0)) == "0":
                groups_begun += 1
            name, step, split, prompt = (as_label(row.get(key, "")) for key in _KEY_COLUMNS)
            group_key = GroupKey(name or str(groups_begun - 1), step, "" if split == "train" else split, prompt)
            group = groups[group_key]
            if "reward" not in row:
                group.unscored += 1
            for text, value in _reward_and_verdicts(row):
                group.add(shared_texts.setdefault(text, text), value)
    if not groups:
        raise InputError(f"{path}: there are no rows in it")
    return groups


def _present_cells(line: Any) -> dict[str, Any]:
    """Returns the cells of a line that have a value. Raises `InputError` if it is not a line of results."""
    if not isinstance(line, Mapping):
        raise InputError("expected a line that `rubricate score` wrote")
    columns = {str(key).strip().lower() for key in line}
    for name in {"group", "reward"} - columns:
        raise field_error(name, " is missing; expected a line that `rubricate score` wrote")
    return {key: value for key, value in with_plain_keys(line).items() if not _is_missing(value)}


def _reward_and_verdicts(row: dict[str, Any]) -> list[tuple[str, float]]:
    """Returns a row's reward under `REWARD` and each verdict under its criterion's text, less any that is null."""
    with located(field="reward"):
        values = [(REWARD, as_number(row["reward"]))] if "reward" in row else []
    with located(field="verdicts"):
        for verdict in as_list(decode_structure(row.get("verdicts", []))):
            if not isinstance(verdict, Mapping) or not verdict.get("criterion"):
                raise InputError("expected a 'criterion' and a 'p' in each")
            if verdict.get("p") is not None:
                values.append((str(verdict["criterion"]), as_number(verdict["p"])))
    return values


def _is_missing(value: object) -> bool:
    """Returns whether a cell is blank or NaN. A table that has passed through a data frame has NaN for null."""
    return is_blank(value) or (isinstance(value, float) and math.isnan(value))
