"""Files in which a line or an item is not a row: it is a single turn, or a whole table."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from rubricate.core import InputError, located
from rubricate.inputs.formats.protocol import Record
from rubricate.inputs.logs.agents import openhands
from rubricate.inputs.logs.trainers import ms_swift
from rubricate.inputs.nesting import characters_in
from rubricate.inputs.text import MAX_ROW_CHARACTERS, ROW_TOO_LARGE

_ROW_COLUMNS = ("prompt", "response", "responses", "completion", "messages")


def as_rows(records: Iterator[Record]) -> Iterator[Record]:
    """Yields a file's records as rows: single turns are joined into a conversation, and a whole table is split."""
    first = next(records, None)
    if first is None:
        return
    if not first.in_table and _is_a_turn(first.row):
        yield Record(first.place, _conversation_row(_all_turns(chain([first], records))))
        return
    for record in chain([first], records):
        if isinstance(record.row, list) and record.row and _is_a_turn(record.row[0]):
            yield record._replace(row=_conversation_row(record.row))
        elif isinstance(record.row, dict) and "advantages" in record.row:
            yield from _split_table(record)
        else:
            yield record


def _is_a_turn(value: Any) -> bool:
    """Returns whether a value is one chat message or one OpenHands event, rather than a row."""
    if not isinstance(value, Mapping) or any(name in value for name in _ROW_COLUMNS):
        return False
    return ("role" in value and "content" in value) or openhands.is_event(value)


def _all_turns(records: Iterator[Record]) -> list[Any]:
    """Returns the turn in every record. Raises `InputError` if together they are too large for one row."""
    turns = []
    size = 0
    for record in records:
        turns.append(record.row)
        size += characters_in(record.row)
        if size > MAX_ROW_CHARACTERS:
            raise InputError(f"{record.place}: the file's turns are one conversation, and {ROW_TOO_LARGE}")
    return turns


def _conversation_row(turns: list[Any]) -> dict[str, Any]:
    column = "events" if openhands.is_event(turns[0]) else "messages"
    return {column: turns}


def _split_table(record: Record) -> list[Record]:
    """Returns a record for each rollout of a line that is one of ms-swift's tables, or else the record itself."""
    with located(record.place):
        rows = ms_swift.table_rows(record.row)
    if rows is None:
        return [record]
    return [Record(f"{record.place}, rollout {number}", row) for number, row in enumerate(rows, 1)]
