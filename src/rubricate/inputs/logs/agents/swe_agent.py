"""The trajectories of SWE-agent, which has a `history`, and of mini-swe-agent, which has plain `messages`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def messages(message: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """mini-swe-agent ends with a record of what was submitted, which nobody said."""
    return [] if message.get("role") == "exit" else None


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    if str(row.get("trajectory_format")).startswith("mini-swe-agent"):
        return [{"group": row.get("instance_id"), **row}]
    history = row.get("history")
    if not (isinstance(history, list) and history and all(map(_is_an_entry, history))):
        return None
    if any(name in row for name in ("prompt", "response", "responses", "completion", "messages")):
        return None
    # A demonstration is another run's history, shown as an example.
    own = (at for at, entry in enumerate(history) if entry["role"] == "assistant" and not entry.get("is_demo"))
    start = next(own, len(history))
    turns = [{**entry, "tool_call_id": next(iter(entry.get("tool_call_ids") or ()), None)} for entry in history]
    return [{**row, "prompt": turns[:start], "response": turns[start:] or ""}]


def _is_an_entry(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "role" in entry and "agent" in entry
