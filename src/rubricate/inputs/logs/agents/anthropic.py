"""Anthropic's Messages API: calls and results are blocks of a message's content, and `system` stands apart."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.inputs.values import is_blank, structure_in

BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use")


def messages(message: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    content = message.get("content")
    if not isinstance(content, list) or message.get("role") == "tool" or not any(map(_kind, content)):
        return None
    turns: list[dict[str, Any]] = []
    for block in content:
        if _kind(block) == "result":
            turns.append(_result(block.get("tool_use_id"), block.get("content"), block.get("is_error")))
            continue
        if not turns or turns[-1]["role"] == "tool":
            turns.append({"role": message.get("role"), "content": [], "tool_calls": []})
        if _kind(block) == "call":
            arguments = block.get("input") or block.get("arguments")
            turns[-1]["tool_calls"].append({"id": block.get("id"), "name": block.get("name"), "arguments": arguments})
            # inspect_ai keeps the result of a server's tool in the block that calls it.
            turns += [_result(block.get("id"), block["result"], block.get("error"))] if block.get("result") else []
        elif not _kind(block):
            turns[-1]["content"].append(block)
    return turns


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    """A request may be logged with its `response`. Beside plain text, `system` is more often a model's name."""
    response, plain = row.get("response"), dict(row)
    if isinstance(response, Mapping) and response.get("type") == "message" and row.get("messages"):
        plain["prompt"] = plain.pop("messages")
    column = "prompt" if plain.get("prompt") else "messages"
    if isinstance(system := row.get("system"), str | list) and system and not is_blank(system):
        turns = structure_in(plain.get(column))
        if isinstance(turns, list) and all(
            isinstance(each, Mapping) and each.get("role") != "system" for each in turns
        ):
            return [plain | {column: [{"role": "system", "content": system}, *turns]}]
    return None if plain.keys() == row.keys() else [plain]


def _kind(block: Any) -> str | None:
    kind = str(block.get("type")) if isinstance(block, Mapping) else ""
    kinds = (("tool_use", "call"), ("tool_result", "result"), ("redacted_thinking", "unreadable"))
    return next((name for ending, name in kinds if kind.endswith(ending)), None)


def _result(call_id: Any, content: Any, is_error: Any) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call_id, "content": content or "", "is_error": bool(is_error)}
