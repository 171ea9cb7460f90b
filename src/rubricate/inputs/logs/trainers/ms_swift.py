"""ms-swift: its roles for calls and results, and its `completions.jsonl`, in which a line is a step's whole table."""

from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError
from rubricate.core.padding import without_end_tokens
from rubricate.inputs.conversations.templated import prompt_messages
from rubricate.inputs.logs.agents.openai_responses import PIECE
from rubricate.inputs.values import decode_structure

_COLUMNS = ("step", "prompt", "completion", "advantages")


def messages(message: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """Returns a `tool_call` or a `tool_response` as a chat message, or None for a message of any other role."""
    if message.get("role") == "tool_call":
        return [{"role": "assistant", "tool_calls": [decode_structure(message.get("content"))], PIECE: True}]
    if message.get("role") == "tool_response":
        return [{**message, "role": "tool"}]
    return None


def table_rows(line: Any) -> list[dict[str, Any]] | None:
    """Returns a row for each rollout in a line of ms-swift's log, or None if the line is no such thing.

    Such a line is a step's whole table, with a list for each column. The rows are as TRL's tables have them, from which
    ms-swift's are descended.
    """
    if not (isinstance(line, dict) and all(isinstance(line.get(name), list) for name in _COLUMNS)):
        return None
    count = len(line["prompt"])
    for name in _COLUMNS:
        if len(line[name]) != count:
            raise InputError(f"{len(line[name])} values of '{name}' for {count} prompts")
    columns = {name: cells for name, cells in line.items() if isinstance(cells, list) and len(cells) == count}
    columns["advantage"] = columns.pop("advantages")
    cells_by_row = zip(*columns.values(), strict=True)
    return [_undo_template(dict(zip(columns, cells, strict=True))) for cells in cells_by_row]


def _undo_template(row: dict[str, Any]) -> dict[str, Any]:
    """Turns a row's templated prompt into messages, takes the end tokens off its completion, and returns the row."""
    if isinstance(row["prompt"], str):
        row["prompt"], row["thinking_marks"] = prompt_messages(row["prompt"])
    if isinstance(row["completion"], str):
        row["completion"] = without_end_tokens(row["completion"])
    return row
