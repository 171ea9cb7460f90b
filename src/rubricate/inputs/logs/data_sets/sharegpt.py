"""ShareGPT: `conversations` of `from` and `value`, with LLaMA-Factory's roles for calls and results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.core.thinking import Policy, parts_of
from rubricate.inputs.conversations.templated import results_in, with_calls_read
from rubricate.inputs.logs.agents.openai_responses import PIECE
from rubricate.inputs.values import is_blank, structure_in

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response"), "tool"),
    "system": "system",
}


def messages(turn: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    if turn.get("from") is None or turn.get("role") is not None:
        return None
    speaker, value = str(turn["from"]).strip().lower(), turn.get("value")
    if speaker == "function_call":
        parts = parts_of(value, Policy()) if isinstance(value, str) else None
        calls = structure_in(parts.answer if parts else value)
        calling = {"role": "assistant", "tool_calls": calls if isinstance(calls, list) else [calls], PIECE: True}
        return [calling | {"reasoning": (parts and parts.thinking) or None}]
    if speaker not in _ROLES:
        raise InputError(f"'from' is {quoted(turn['from'])}; expected human, gpt, system, function_call or observation")
    if not isinstance(value, str) and _ROLES[speaker] != "tool":
        raise InputError(f"'value' is {quoted(value)}; expected text")
    if _ROLES[speaker] == "tool" and isinstance(value, str):
        return results_in(value)
    # The Hermes data sets write a call into the assistant's text.
    return [
        with_calls_read(str(value)) if _ROLES[speaker] == "assistant" else {"role": _ROLES[speaker], "content": value}
    ]


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    turns = structure_in(row.get("conversations") or row.get("conversation"))
    if not isinstance(turns, list) or any(
        row.get(name) for name in ("messages", "response", "responses", "completion")
    ):
        return None
    system = [] if is_blank(row.get("system")) else [{"role": "system", "content": row["system"]}]
    tools = {"tools": structure_in(row["tools"])} if "tools" in row else {}
    if row.get("chosen") and row.get("rejected"):
        return [{"prompt": system + turns, **row, **tools}]
    return [{**row, "messages": system + turns, **tools}]
