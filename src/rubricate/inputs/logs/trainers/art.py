"""ART's trajectories: a JSON line for each group, or Parquet with a row for each trajectory."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.inputs.values import as_list, readable_json, structure_in

_SPLITS = ("train", "val", "test", "dev", "eval")


def messages(choice: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """What the policy wrote is kept as OpenAI's `Choice`."""
    is_choice = choice.get("role") is None and isinstance(choice.get("message"), Mapping)
    return [dict(choice["message"])] if is_choice else None


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    place = _place_of(path)
    if isinstance(row.get("trajectories"), list):
        group = {key: value for key, value in row.items() if key != "trajectories"}
        group["group"] = group.get("group") or _name_of(row)
        return [place | group | _row(each) for each in row["trajectories"]]
    if "group_index" in row and "messages" in row and "reward" in row:
        if row["messages"] is None and not row.get("trajectory_json"):
            return []  # it stands for a group with no trajectories
        name = f"{path.stem}/{row['group_index']}" if path and not place else row["group_index"]
        return [
            {**place, **row, "messages": None, **_row(structure_in(row.get("trajectory_json")) or row), "group": name}
        ]
    return [place | _row(row)] if "messages_and_choices" in row else None


def _name_of(group: Mapping[str, Any]) -> str:
    """A line has no name of its own, and two lines with one prompt are still two groups."""
    return hashlib.blake2b(readable_json(group).encode(), digest_size=6).hexdigest()


def _row(trajectory: Any) -> dict[str, Any]:
    """The response begins at the first turn that the policy wrote, as a prompt may hold earlier answers."""
    if not isinstance(trajectory, Mapping):
        raise InputError(f"expected one of ART's trajectories, got {quoted(trajectory)}")
    if trajectory.get("additional_histories"):
        raise InputError("a trajectory with additional histories is not read, as it is more than one conversation")
    turns = as_list(trajectory.get("messages_and_choices") or trajectory.get("messages") or _exchanged(trajectory))
    is_policys = (isinstance(each, Mapping) and (each.get("trainable") or "message" in each) for each in turns)
    start = next((at for at, written in enumerate(is_policys) if written), 0)
    conversation = (
        {"messages": None, "prompt": turns[:start], "response": turns[start:]} if start else {"messages": turns}
    )
    return {**trajectory, **conversation, "tools": structure_in(trajectory.get("tools"))}


def _exchanged(trajectory: Mapping[str, Any]) -> list[Any]:
    """Newer versions can keep each request to the model in place of messages. The last holds the conversation."""
    try:
        exchanges = trajectory["exchanges"]["chat_completions"]
        asked, last = (exchanges[at]["request"]["messages"] for at in (0, -1))
        turns = [*last, exchanges[-1]["response"]["choices"][0]["message"]]
        if turns[: len(asked)] == asked:
            return [*asked, {"message": turns[len(asked)]}, *turns[len(asked) + 1 :]]
    except (LookupError, TypeError):
        pass
    raise InputError("the trajectory has no messages, and its exchanges are not one conversation of chat completions")


@lru_cache(1)
def _place_of(path: Path | None) -> dict[str, Any]:
    """ART names a file for its step, in a folder named for its split. It numbers the groups in each file anew."""
    if not (path and path.stem.isdecimal()):
        return {}
    return {"step": int(path.stem)} | ({"split": path.parent.name} if path.parent.name in _SPLITS else {})
