"""A file of preference pairs: `prompt`, `chosen` and `rejected`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.errors import InputError, located, quoted
from rubricate.files.layout import Layout
from rubricate.files.records import read_records
from rubricate.files.rows import parse_row
from rubricate.files.values import is_blank, with_plain_keys
from rubricate.rollout import Group, Rollout

_SIDES = ("chosen", "rejected")


def read_pairs(path: Path) -> list[Group]:
    """Each as a group of two rollouts, the chosen one first."""
    pairs = []
    for record in read_records(path, [{"prompt", *_SIDES}]):
        with located(f"{path}: {record.place}"):
            if not isinstance(record.row, Mapping):
                raise InputError(f"expected a row with named fields, got {quoted(record.row)}")
            chosen, rejected = (_side(with_plain_keys(record.row), name, record.in_table) for name in _SIDES)
            if chosen.prompt != rejected.prompt:
                raise InputError("'chosen' and 'rejected' begin with different prompts")
            if not any(turn.text.strip() for turn in chosen.prompt):
                raise InputError("field 'prompt' is empty")
            pairs.append(Group((chosen, rejected)))
    if not pairs:
        raise InputError(f"{path}: there are no rows in it")
    return pairs


def _side(row: Mapping[str, Any], name: str, in_table: bool) -> Rollout:
    if is_blank(row.get(name)):
        raise InputError(f"field '{name}' is missing or empty; a pair needs 'prompt', 'chosen' and 'rejected'")
    with located(f"the {name} answer"):
        fields = Layout().fields_of({"prompt": row.get("prompt"), "response": row[name]}, in_table)
        return parse_row(fields).group.rollouts[0]
