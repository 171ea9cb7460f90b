"""ART's trajectories: a JSON line for each group, or Parquet with a row for each trajectory."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.inputs.values import as_list, decode_structure, readable_json

_SPLITS = ("train", "val", "test", "dev", "eval")


def messages(choice: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """Returns the message in one of OpenAI's `Choice`s, as which ART keeps what the policy wrote, or else None."""
    is_choice = choice.get("role") is None and isinstance(choice.get("message"), Mapping)
    return [dict(choice["message"])] if is_choice else None


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    """Returns a row for each trajectory in a group's line, a Parquet row or a lone trajectory, or else None."""
    place = _step_and_split_of(path)
    if isinstance(row.get("trajectories"), list):
        group = {key: value for key, value in row.items() if key != "trajectories"}
        group["group"] = group.get("group") or _group_name(row)
        return [place | group | _trajectory_row(trajectory) for trajectory in row["trajectories"]]
    if "group_index" in row and "messages" in row and "reward" in row:
        if row["messages"] is None and not row.get("trajectory_json"):
            return []  # it stands for a group with no trajectories
        name = f"{path.stem}/{row['group_index']}" if path and not place else row["group_index"]
        trajectory = decode_structure(row.get("trajectory_json")) or row
        return [{**place, **row, "messages": None, **_trajectory_row(trajectory), "group": name}]
    if "messages_and_choices" in row:
        return [place | _trajectory_row(row)]
    return None


def _group_name(group: Mapping[str, Any]) -> str:
    """Returns a digest of a line as its group's name. It has none, and two lines with one prompt are two groups."""
    return hashlib.blake2b(readable_json(group).encode(), digest_size=6).hexdigest()


def _trajectory_row(trajectory: Any) -> dict[str, Any]:
    """Returns a trajectory as a row.

    The response begins at the first turn that the policy wrote, as a prompt may hold earlier answers.
    """
    if not isinstance(trajectory, Mapping):
        raise InputError(f"expected one of ART's trajectories, got {quoted(trajectory)}")
    if trajectory.get("additional_histories"):
        raise InputError("a trajectory with additional histories is not read, as it is more than one conversation")
    turns = as_list(
        trajectory.get("messages_and_choices") or trajectory.get("messages") or _turns_in_exchanges(trajectory)
    )
    start = next((index for index, turn in enumerate(turns) if _is_generated(turn)), 0)
    if start:
        conversation = {"messages": None, "prompt": turns[:start], "response": turns[start:]}
    else:
        conversation = {"messages": turns}
    return {**trajectory, **conversation, "tools": decode_structure(trajectory.get("tools"))}


def _is_generated(turn: Any) -> bool:
    """Returns whether the policy wrote a turn: it is marked as trainable, or is kept as a `Choice`."""
    return isinstance(turn, Mapping) and bool(turn.get("trainable") or "message" in turn)


def _turns_in_exchanges(trajectory: Mapping[str, Any]) -> list[Any]:
    """Returns the turns in a trajectory's `exchanges`, with the policy's first one as a `Choice`.

    Newer versions can keep each request to the model in place of messages. The last holds the conversation.
    """
    try:
        exchanges = trajectory["exchanges"]["chat_completions"]
        prompt = exchanges[0]["request"]["messages"]
        last_request = exchanges[-1]["request"]["messages"]
        last_reply = exchanges[-1]["response"]["choices"][0]["message"]
        turns = [*last_request, last_reply]
        start = len(prompt)
        if turns[:start] == prompt:
            return [*prompt, {"message": turns[start]}, *turns[start + 1 :]]
    except (LookupError, TypeError):
        pass
    raise InputError("the trajectory has no messages, and its exchanges are not one conversation of chat completions")


@lru_cache(1)
def _step_and_split_of(path: Path | None) -> dict[str, Any]:
    """Returns the `step` and the `split` that a file's path shows, where it does.

    ART names a file for its step, in a folder named for its split. It numbers the groups in each file anew.
    The split says what the rollouts were for, such as "train" or "val".
    """
    if not (path and path.stem.isdecimal()):
        return {}
    place: dict[str, Any] = {"step": int(path.stem)}
    if path.parent.name in _SPLITS:
        place["split"] = path.parent.name
    return place
