"""The trajectories of SWE-agent, which has a `history`, and of mini-swe-agent, which has plain `messages`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def messages(message: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """Returns no turn for mini-swe-agent's record of what was submitted, which nobody said, and else None."""
    return [] if message.get("role") == "exit" else None


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    """Returns a trajectory of either agent as a row, or None for a row of another form."""
    if str(row.get("trajectory_format")).startswith("mini-swe-agent"):
        return [{"group": row.get("instance_id"), **row}]
    history = row.get("history")
    if not (isinstance(history, list) and history and all(map(_is_history_entry, history))):
        return None
    if any(name in row for name in ("prompt", "response", "responses", "completion", "messages")):
        return None
    start = next((index for index, entry in enumerate(history) if _is_generated(entry)), len(history))
    turns = []
    for entry in history:
        call_ids = entry.get("tool_call_ids") or ()
        turns.append({**entry, "tool_call_id": next(iter(call_ids), None)})
    return [{**row, "prompt": turns[:start], "response": turns[start:] or ""}]


def _is_generated(entry: Mapping[str, Any]) -> bool:
    """Returns whether the agent wrote an entry in this run. A demonstration is another run's, shown as an example."""
    return entry["role"] == "assistant" and not entry.get("is_demo")


def _is_history_entry(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "role" in entry and "agent" in entry
