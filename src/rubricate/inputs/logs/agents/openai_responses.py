"""OpenAI's Responses API: thinking, calls and results are items of their own, beside the messages."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.inputs.logs.left_out import LeftOut
from rubricate.inputs.values import as_list

# A message with this key is only a piece of the assistant's turn, and is joined to the pieces next to it.
PIECE = "is_piece_of_a_turn"

_ARGUMENTS = ("arguments", "input", "action", "code", "queries", "operation")
_RESULTS = ("output", "outputs", "results", "error")


def messages(item: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """Returns the chat messages that an item or a whole response stands for, or None for an ordinary message."""
    kind = item.get("type")
    if item.get("object") == "response":
        return [message for output in as_list(item.get("output")) for message in _as_messages(output)]
    if not isinstance(kind, str) or item.get("role") is not None:
        return None
    call_id = item.get("call_id") or item.get("id")
    if kind == "reasoning":
        parts = as_list(item.get("content") or item.get("summary") or [])
        thinking = "\n".join(str(part.get("text") or "") for part in parts if isinstance(part, Mapping))
        return [{"role": "assistant", "content": "", "reasoning": thinking or None, PIECE: True}]
    result = {"role": "tool", "tool_call_id": call_id, "content": _first_not_null(item, _RESULTS) or ""}
    if kind == "mcp_list_tools":
        return [{"role": "tool", "name": kind, "content": item.get("tools") or ""}]
    if kind.endswith("_call_output"):
        return [result]
    if kind.endswith("_call"):
        name = item.get("name") or kind.removesuffix("_call")
        call = {"id": call_id, "name": name, "arguments": _first_not_null(item, _ARGUMENTS)}
        calling_turn = {"role": "assistant", "tool_calls": [call], PIECE: True}
        return [calling_turn, result] if result["content"] else [calling_turn]
    raise InputError(f"an item of type {quoted(kind)} is not read; expected a message, reasoning, a call or its output")


def rows(row: Mapping[str, Any], path: Path | None) -> list[Any] | None:
    """Returns a row from a request's `input` and `instructions` and the response's `output`, or else None."""
    output = row.get("output")
    if not (isinstance(output, list) and isinstance(row.get("input"), str | list)):
        return None
    if "prompt" in row or "messages" in row:
        return None
    if not all(isinstance(item, Mapping) and "type" in item for item in output):
        return None
    if row.get("error") or row.get("status") in ("failed", "cancelled"):
        return [LeftOut("the request failed", row.get("step"), row.get("split"))]
    return [{**row, "prompt": prompt_of(row), "response": output}]


def prompt_of(request: Mapping[str, Any]) -> list[Any]:
    """Returns a request's `instructions` as a system message, followed by the items of its `input`."""
    system = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    items: list[Any] | str = request["input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    return system + items


def _as_messages(item: Any) -> list[Any]:
    """Returns the chat messages that an item of a response's output stands for, or else the item itself."""
    converted = messages(item) if isinstance(item, Mapping) else None
    return converted or [item]


def _first_not_null(item: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((item[key] for key in keys if item.get(key) is not None), None)
