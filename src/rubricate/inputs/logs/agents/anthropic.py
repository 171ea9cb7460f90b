"""Anthropic's Messages API: calls and results are blocks of a message's content, and `system` stands apart."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.inputs.values import decode_structure, is_blank

BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use")


def messages(message: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """Returns a message with blocks of calls, results or redacted thinking as chat messages, or else None.

    Each result becomes a tool's message, and redacted thinking is dropped.
    """
    content = message.get("content")
    if not isinstance(content, list) or message.get("role") == "tool" or not any(map(_block_kind, content)):
        return None
    turns: list[dict[str, Any]] = []
    for block in content:
        kind = _block_kind(block)
        if kind == "result":
            turns.append(_tool_message(block.get("tool_use_id"), block.get("content"), block.get("is_error")))
            continue
        if not turns or turns[-1]["role"] == "tool":
            turns.append({"role": message.get("role"), "content": [], "tool_calls": []})
        if kind == "call":
            arguments = block.get("input") or block.get("arguments")
            turns[-1]["tool_calls"].append({"id": block.get("id"), "name": block.get("name"), "arguments": arguments})
            # inspect_ai keeps the result of a server's tool in the block that calls it.
            if block.get("result"):
                turns.append(_tool_message(block.get("id"), block["result"], block.get("error")))
        elif kind is None:
            turns[-1]["content"].append(block)
    return turns


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    """Returns a logged request with its `system` as its first message, or None if the row needs no change.

    A request may be logged with its `response`, and its messages are then the prompt. Beside plain text, `system` is
    more often a model's name.
    """
    converted = dict(row)
    response = row.get("response")
    if isinstance(response, Mapping) and response.get("type") == "message" and row.get("messages"):
        converted["prompt"] = converted.pop("messages")
    column = "prompt" if converted.get("prompt") else "messages"
    system = row.get("system")
    if isinstance(system, str | list) and system and not is_blank(system):
        turns = decode_structure(converted.get(column))
        if _are_messages_without_system(turns):
            return [converted | {column: [{"role": "system", "content": system}, *turns]}]
    return None if converted.keys() == row.keys() else [converted]


def _are_messages_without_system(turns: Any) -> bool:
    return isinstance(turns, list) and all(isinstance(turn, Mapping) and turn.get("role") != "system" for turn in turns)


def _block_kind(block: Any) -> str | None:
    """Returns "call", "result" or "unreadable" for a block that chat messages have no part for, and else None.

    A block is one item of a message's content in Anthropic's API. Redacted thinking is what is unreadable.
    """
    block_type = str(block.get("type")) if isinstance(block, Mapping) else ""
    if block_type.endswith("tool_use"):
        return "call"
    if block_type.endswith("tool_result"):
        return "result"
    if block_type.endswith("redacted_thinking"):
        return "unreadable"
    return None


def _tool_message(call_id: Any, content: Any, is_error: Any) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call_id, "content": content or "", "is_error": bool(is_error)}
