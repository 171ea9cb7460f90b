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
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rows.layout import Layout
from rubricate.inputs.rows.parsing import FIELDS, RESPONSE_FIELDS, GroupCheck, Row, parse_row

_FIELDS_READ = ("prompt", "id", "rubric", "rubric_error", "reference", "tools", "split", "task", "images")


class Prompt(NamedTuple):
    """A prompt is one row of a file to train on.

    `fields` are the row's own, as it gave them, and `others` are the columns that are not fields.
    """

    messages: tuple[Message, ...]
    reference: str
    split: str
    id: str | None
    fields: dict[str, Any]
    others: dict[str, Any]


def read_prompts(
    path: Path, mappings: Sequence[str], check_group: GroupCheck, reading: ReadOptions | None = None
) -> list[Prompt]:
    """Returns the prompt of each row in a file. Raises `InputError` for one that is empty or not all text.

    `mappings` are the `NAME=COLUMN`s of `--field`. `check_group` is given each row as a group, and raises `InputError`
    for one that the caller could not use.
    """

    def prompt_in(row_fields: dict[str, Any], record: Record) -> Prompt:
        fields = {name: row_fields[name] for name in _FIELDS_READ if row_fields.get(name) is not None}
        group = parse_row({**fields, "response": ""}, reading).group
        _check_question(group, check_group)
        [rollout] = group.rollouts
        unsupported = [kind for turn in rollout.prompt for kind in turn.unsupported]
        if unsupported:
            raise InputError(f"field 'prompt': content of type {unsupported[0]} is unsupported")
        if rollout.images:
            raise InputError("this command trains on text; for images, use `attach` in a TRL script of your own")
        reserved = set(FIELDS) - {"row", "task", "images"}
        others = {str(name): value for name, value in record.row.items() if str(name).strip().lower() not in reserved}
        return Prompt(rollout.prompt, rollout.reference, group.split, rollout.id, fields, others)

    return list(Layout(mappings, has_responses=False).read(Listing(path), prompt_in))


def _check_question(group: Group, check_group: GroupCheck) -> None:
    """Raises `InputError` if a group's prompt is empty, or if the caller's own check refuses the group."""
    if not any(turn.has_content for rollout in group.rollouts for turn in rollout.prompt):
        raise InputError("field 'prompt' is empty")
    check_group(group)


class QuestionFile:
    """A question file yields the rows that rubrics are to be written for.

    Opening it checks every row, so that a bad one is found before any writing is paid for.
    """

    def __init__(self, path: Path, mappings: Sequence[str], check_group: GroupCheck, reading: ReadOptions) -> None:
        """Checks every row, and collects the different openings of each group: its rollouts, less their responses.

        `mappings` are the `NAME=COLUMN`s of `--field`. `check_group` raises `InputError` for a group that the caller
        could not use.
        """
        self._reading = reading
        self._layout = Layout(mappings, has_responses=False)
        messages_header = {self._layout.column_of("messages")}
        self._read_rows = partial(self._layout.read, Listing(path), self._read_row, messages_header)
        self._check_group = check_group
        self.row_count = 0
        # The rows of a group need one rubric, even where their prompts or their references differ.
        self._openings: dict[object, dict[Rollout, None]] = defaultdict(dict)
        for _, (group, is_whole) in self._read_rows():
            self.row_count += 1
            if (group.name or group.rollouts[0].reference) and not is_whole:
                opening = replace(group.rollouts[0], response=(), row=None)
                self._openings[_group_key(group)][opening] = None

    def __iter__(self) -> Iterator[tuple[dict[str, Any], Group]]:
        """Yields each row with every column, each field under its own name, and the group that has its question."""
        for row, (group, is_whole) in self._read_rows():
            openings = () if is_whole else tuple(self._openings.get(_group_key(group), ()))
            yield row, replace(group, rollouts=openings or group.rollouts)

    def _read_row(self, fields: dict[str, Any], record: Record) -> tuple[dict[str, Any], Row]:
        """Returns a row's columns as JSON values to write out again, and the parsed row. The row needs no response."""
        is_answered = any(fields.get(name) is not None for name in RESPONSE_FIELDS)
        parsed = parse_row(fields if is_answered else fields | {"response": ""}, self._reading)
        _check_question(parsed.group, self._check_group)
        rollouts = parsed.group.rollouts
        if fields.get("prompt") is None and len({rollout.prompt for rollout in rollouts}) == 1:
            fields["prompt"] = [turn.to_dict() for turn in rollouts[0].prompt]
        fields.pop("row", None)
        columns = self._other_columns(record.row, fields) | fields
        return _as_json_value(columns), parsed

    def _other_columns(self, row: dict[Any, Any], fields: dict[str, Any]) -> dict[str, Any]:
        """Returns the columns of a row that were not read as fields.

        One that has a field's name and is not that field is renamed, or it would be lost or read as the field.
        """
        others = {}
        for column, value in row.items():
            name = str(column).strip().lower()
            if name not in FIELDS or name == "row" or (name == "task" and "task" not in fields):
                others[str(column)] = value
            elif name not in fields or self._layout.column_of(name) != name:
                others[f"original_{name}"] = value
        return others


def _group_key(group: Group) -> object:
    """Returns what the rows of one group have in common."""
    return group.step, group.split, group.task, group.name or group.rollouts[0].prompt


def _as_json_value(value: Any) -> Any:
    """Returns a value that JSON can hold. Parquet's NaN becomes null, and its dates and the like become text."""
    if isinstance(value, dict):
        return {str(key): _as_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json_value, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
