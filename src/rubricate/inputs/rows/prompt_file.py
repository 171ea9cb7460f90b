"""A file read for its prompts: to train on them, or to write a rubric for each."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rubricate.core import Group, InputError, Message, Rollout
from rubricate.inputs.files import Listing
from rubricate.inputs.formats.protocol import Record
from rubricate.inputs.read_options import Reading
from rubricate.inputs.rows.layout import Layout
from rubricate.inputs.rows.parsing import FIELDS, RESPONSE_FIELDS, GroupCheck, Row, parse_row

_FIELDS_READ = ("prompt", "id", "rubric", "rubric_error", "reference", "tools", "split", "task", "images")


class Prompt(NamedTuple):
    """`fields` are the row's own, as it gave them, and `others` are the columns that are not fields."""

    messages: tuple[Message, ...]
    reference: str
    split: str
    id: str | None
    fields: dict[str, Any]
    others: dict[str, Any]


def read_prompts(
    path: Path, mappings: Sequence[str], check_group: GroupCheck, reading: Reading | None = None
) -> list[Prompt]:
    def prompt_in(found: dict[str, Any], record: Record) -> Prompt:
        fields = {name: found[name] for name in _FIELDS_READ if found.get(name) is not None}
        group = _checked(parse_row({**fields, "response": ""}, reading), check_group).group
        [rollout] = group.rollouts
        if unsupported := [kind for turn in rollout.prompt for kind in turn.unsupported]:
            raise InputError(f"field 'prompt': content of type {unsupported[0]} is unsupported")
        if rollout.images:
            raise InputError("this command trains on text; for images, use `attach` in a TRL script of your own")
        taken = set(FIELDS) - {"row", "task", "images"}
        others = {str(name): value for name, value in record.row.items() if str(name).strip().lower() not in taken}
        return Prompt(rollout.prompt, rollout.reference, group.split, rollout.id, fields, others)

    return list(Layout(mappings, has_responses=False).read(Listing(path), prompt_in))


def _checked(row: Row, check_group: GroupCheck) -> Row:
    if not any(turn.has_content for rollout in row.group.rollouts for turn in rollout.prompt):
        raise InputError("field 'prompt' is empty")
    check_group(row.group)
    return row


class QuestionFile:
    """Opening checks every row, so that a bad one is found before any writing is paid for."""

    def __init__(self, path: Path, mappings: Sequence[str], check_group: GroupCheck, reading: Reading) -> None:
        self._reading = reading
        self._layout = Layout(mappings, has_responses=False)
        self._rows = partial(self._layout.read, Listing(path), self._row, {self._layout.column_of("messages")})
        self._check_group = check_group
        self.row_count = 0
        # The rows of a group need one rubric, even where their prompts or their references differ.
        self._openings: dict[object, dict[Rollout, None]] = defaultdict(dict)
        for _, (group, is_whole) in self._rows():
            self.row_count += 1
            if (group.name or group.rollouts[0].reference) and not is_whole:
                self._openings[_key(group)][replace(group.rollouts[0], response=(), row=None)] = None

    def __iter__(self) -> Iterator[tuple[dict[str, Any], Group]]:
        """Yields each row with every column, each field under its own name, and the group that has its question."""
        for row, (group, is_whole) in self._rows():
            openings = () if is_whole else tuple(self._openings.get(_key(group), ()))
            yield row, replace(group, rollouts=openings or group.rollouts)

    def _row(self, fields: dict[str, Any], record: Record) -> tuple[dict[str, Any], Row]:
        is_answered = any(fields.get(name) is not None for name in RESPONSE_FIELDS)
        parsed = _checked(
            parse_row(fields if is_answered else fields | {"response": ""}, self._reading), self._check_group
        )
        if fields.get("prompt") is None and len({rollout.prompt for rollout in parsed.group.rollouts}) == 1:
            fields["prompt"] = [turn.to_dict() for turn in parsed.group.rollouts[0].prompt]
        fields.pop("row", None)
        return _plain(self._other_columns(record.row, fields) | fields), parsed

    def _other_columns(self, row: dict[Any, Any], fields: dict[str, Any]) -> dict[str, Any]:
        """One that has a field's name and is not that field is renamed, or it would be lost or read as the field."""
        others = {}
        for column, value in row.items():
            name = str(column).strip().lower()
            if name not in FIELDS or name == "row" or (name == "task" and "task" not in fields):
                others[str(column)] = value
            elif name not in fields or self._layout.column_of(name) != name:
                others[f"original_{name}"] = value
        return others


def _key(group: Group) -> object:
    return group.step, group.split, group.task, group.name or group.rollouts[0].prompt


def _plain(value: Any) -> Any:
    """Parquet has values that JSON lacks."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
