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
    kind = item.get("type")
    if item.get("object") == "response":
        return [plain for each in as_list(item.get("output")) for plain in _as_messages(each)]
    if not isinstance(kind, str) or item.get("role") is not None:
        return None
    call_id = item.get("call_id") or item.get("id")
    if kind == "reasoning":
        parts = as_list(item.get("content") or item.get("summary") or [])
        thinking = "\n".join(str(part.get("text") or "") for part in parts if isinstance(part, Mapping))
        return [{"role": "assistant", "content": "", "reasoning": thinking or None, PIECE: True}]
    result = {"role": "tool", "tool_call_id": call_id, "content": _first(item, _RESULTS) or ""}
    if kind == "mcp_list_tools":
        return [{"role": "tool", "name": kind, "content": item.get("tools") or ""}]
    if kind.endswith("_call_output"):
        return [result]
    if kind.endswith("_call"):
        name = item.get("name") or kind.removesuffix("_call")
        call = {"id": call_id, "name": name, "arguments": _first(item, _ARGUMENTS)}
        return [{"role": "assistant", "tool_calls": [call], PIECE: True}, *([result] if result["content"] else ())]
    raise InputError(f"an item of type {quoted(kind)} is not read; expected a message, reasoning, a call or its output")


def rows(row: Mapping[str, Any], path: Path | None) -> list[Any] | None:
    """A request's `input` and `instructions`, with the response's `output`."""
    output, given = row.get("output"), row.get("input")
    if not (isinstance(output, list) and isinstance(given, str | list)) or "prompt" in row or "messages" in row:
        return None
    if not all(isinstance(item, Mapping) and "type" in item for item in output):
        return None
    if row.get("error") or row.get("status") in ("failed", "cancelled"):
        return [LeftOut("the request failed", row.get("step"), row.get("split"))]
    return [{**row, "prompt": prompt_of(row), "response": output}]


def prompt_of(request: Mapping[str, Any]) -> list[Any]:
    system = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    given = request["input"]
    return system + ([{"role": "user", "content": given}] if isinstance(given, str) else given)


def _as_messages(item: Any) -> list[Any]:
    return (messages(item) if isinstance(item, Mapping) else None) or [item]


def _first(item: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((item[key] for key in keys if item.get(key) is not None), None)
