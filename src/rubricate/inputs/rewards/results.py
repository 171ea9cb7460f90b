"""The lines that `score` or `rescore` wrote, as each group's means."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rubricate.core import InputError, field_error, located
from rubricate.inputs.formats import read_records
from rubricate.inputs.values import as_label, as_list, as_number, is_blank, structure_in, with_plain_keys

# The key of the reward, beside the texts of criteria, which are never empty.
REWARD = ""
_KEY_COLUMNS = ("group", "step", "split", "prompt_digest")


class GroupKey(NamedTuple):
    """`prompt` is a digest, which only a group that goes by its number has."""

    name: str
    step: str = ""
    split: str = ""
    prompt: str = ""


@dataclass(slots=True)
class GroupResult:
    """`sums` has a total and a count for the reward, and for each criterion's verdict."""

    unscored: int = 0
    sums: dict[str, tuple[float, int]] = field(default_factory=dict)

    def add(self, name: str, total: float, count: int = 1) -> None:
        before = self.sums.get(name, (0, 0))
        self.sums[name] = before[0] + total, before[1] + count

    def mean(self, name: str) -> float:
        return self.sums[name][0] / self.sums[name][1]


def read_results(path: Path) -> dict[GroupKey, GroupResult]:
    """A group with no name, as in a run that a trainer recorded, goes by its number from 0."""
    groups, begun, texts = defaultdict[GroupKey, GroupResult](GroupResult), 0, dict[str, str]()
    for record in read_records(path, [{"group", "reward"}]):
        with located(f"{path}: {record.place}"):
            if not isinstance(record.row, Mapping):
                raise InputError("expected a line that `rubricate score` wrote")
            for name in {"group", "reward"} - {str(key).strip().lower() for key in record.row}:
                raise field_error(name, " is missing; expected a line that `rubricate score` wrote")
            row = {key: value for key, value in with_plain_keys(record.row).items() if not _is_missing(value)}
            begun += str(row.get("index", 0)) == "0"
            name, step, split, prompt = (as_label(row.get(key, "")) for key in _KEY_COLUMNS)
            group = groups[GroupKey(name or str(begun - 1), step, "" if split == "train" else split, prompt)]
            group.unscored += "reward" not in row
            for text, value in _values(row):
                group.add(texts.setdefault(text, text), value)
    if not groups:
        raise InputError(f"{path}: there are no rows in it")
    return groups


def _values(row: dict[str, Any]) -> list[tuple[str, float]]:
    with located(field="reward"):
        values = [(REWARD, as_number(row["reward"]))] if "reward" in row else []
    with located(field="verdicts"):
        for each in as_list(structure_in(row.get("verdicts", []))):
            if not isinstance(each, Mapping) or not each.get("criterion"):
                raise InputError("expected a 'criterion' and a 'p' in each")
            values += [] if each.get("p") is None else [(str(each["criterion"]), as_number(each["p"]))]
    return values


def _is_missing(value: object) -> bool:
    """A table that has passed through a data frame has NaN for null."""
    return is_blank(value) or (isinstance(value, float) and math.isnan(value))
