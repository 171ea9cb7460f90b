"""ShareGPT: `conversations` of `from` and `value`, with LLaMA-Factory's roles for calls and results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.core.thinking import Policy, parts_of
from rubricate.inputs.conversations.templated import parse_assistant_turn, tool_messages_in
from rubricate.inputs.logs.agents.openai_responses import PIECE
from rubricate.inputs.values import decode_structure, is_blank

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response"), "tool"),
    "system": "system",
}


def messages(turn: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """Returns the chat messages that a turn of `from` and `value` stands for, or None for a turn of another form."""
    if turn.get("from") is None or turn.get("role") is not None:
        return None
    speaker = str(turn["from"]).strip().lower()
    value = turn.get("value")
    if speaker == "function_call":
        return [_calling_turn(value)]
    if speaker not in _ROLES:
        raise InputError(f"'from' is {quoted(turn['from'])}; expected human, gpt, system, function_call or observation")
    role = _ROLES[speaker]
    if not isinstance(value, str) and role != "tool":
        raise InputError(f"'value' is {quoted(value)}; expected text")
    if role == "tool" and isinstance(value, str):
        return tool_messages_in(value)
    if role == "assistant":
        # The Hermes data sets write a call into the assistant's text.
        return [parse_assistant_turn(str(value))]
    return [{"role": role, "content": value}]


def _calling_turn(value: Any) -> dict[str, Any]:
    """Returns the assistant's turn for a `function_call`, which holds one call or a list, perhaps after thinking."""
    thinking = None
    if isinstance(value, str):
        parts = parts_of(value, Policy())
        value = parts.answer
        thinking = parts.thinking or None
    calls = decode_structure(value)
    if not isinstance(calls, list):
        calls = [calls]
    return {"role": "assistant", "tool_calls": calls, PIECE: True, "reasoning": thinking}


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    """Returns a row with its turns as `messages`, or as the `prompt` of a preference, or None for another form."""
    turns = decode_structure(row.get("conversations") or row.get("conversation"))
    if not isinstance(turns, list):
        return None
    if any(row.get(name) for name in ("messages", "response", "responses", "completion")):
        return None
    system = [] if is_blank(row.get("system")) else [{"role": "system", "content": row["system"]}]
    tools = {"tools": decode_structure(row["tools"])} if "tools" in row else {}
    if row.get("chosen") and row.get("rejected"):
        return [{"prompt": system + turns, **row, **tools}]
    return [{**row, "messages": system + turns, **tools}]
