"""What verifiers saves: `results.jsonl` with a row for each rollout, or `traces.jsonl` with a row for each episode."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rubricate.core import InputError
from rubricate.inputs.conversations.branches import BranchMessage, conversation_of
from rubricate.inputs.logs.left_out import LeftOut
from rubricate.inputs.values import decode_structure

_FAILED = "the rollout failed in verifiers"


def rows(row: Mapping[str, Any], path: Path | None) -> list[Any] | None:
    """Returns the rows of an episode, or the one row of a result, or None for a row of another form."""
    if isinstance(row.get("traces"), list) and "task" in row:
        try:
            return _episode_rows(row)
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"not an episode as verifiers writes it ({type(error).__name__}: {error})") from None
    has_rollout = {"prompt", "completion", "reward"} <= row.keys()
    names_example = "example_id" in row or {"id", "answer"} <= row.keys()
    if not (has_rollout and names_example):
        return None
    if row.get("error"):
        return [LeftOut(_FAILED, row.get("step"), row.get("split"))]
    tools = decode_structure(row.get("tool_defs") or row.get("oai_tools"))
    return [{"group": row.get("example_id"), "reference": row.get("answer"), "tools": tools, **row}]


def _episode_rows(episode: Mapping[str, Any]) -> list[Any]:
    """Returns a row for each trainable trace of an episode, or a `LeftOut` for one that failed.

    As in prime-rl, all of a failed episode's traces count as failed. It may have failed before it had any.
    An episode is one record of verifiers' `traces.jsonl`, and a trace is one agent's rollout in it.
    """
    work = (episode.get("run") or {}).get("work") or {}
    failed = LeftOut(_FAILED, work.get("step"), work.get("type"))
    traces = [trace for trace in episode["traces"] if trace["agent"].get("trainable", True)]
    if not episode.get("ok", True):
        return [failed] * max(len(traces), 1)
    place = {"group": (episode.get("group") or {}).get("id"), "step": failed.step, "split": failed.split}
    return [_trace_row(trace) | place if trace.get("ok") else failed for trace in traces]


def _trace_row(trace: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a trace as a row: its task's data, its branches as one conversation, and its reward.

    A trace is verifiers' record of one agent's rollout. Its messages form a tree, and a branch is a path through it.
    """
    task_data = trace["task"]["data"]
    columns = {key: value for key, value in task_data.items() if key not in ("messages", "completion", "split")}
    return {
        **columns,
        **conversation_of(_branches(trace["nodes"])),
        "id": trace.get("id"),
        "tools": trace.get("tools") or None,
        "reward": _total_reward(list(trace.get("rewards", {}).values())),
        "metrics": trace.get("metrics"),
    }


def _branches(nodes: list[Any]) -> Iterator[list[BranchMessage]]:
    """Yields the messages on each path from the root to a leaf.

    The nodes are a tree, and each such path is trained on the trace's reward.
    """
    parents = {node.get("parent") for node in nodes}
    for leaf in range(len(nodes)):
        if leaf in parents:
            continue
        path: list[BranchMessage] = []
        index = leaf
        while index is not None and len(path) < len(nodes):
            node = nodes[index]
            path.append(BranchMessage({"content": ""} | node["message"], is_policys=bool(node.get("sampled"))))
            index = node.get("parent")
        yield path[::-1]


def _total_reward(parts: list[Any]) -> float | None:
    """Returns the weighted sum of a reward's parts, or None if it has none or one is null: its scoring did not run."""
    if not parts or any(part is None or part["score"] is None for part in parts):
        return None
    return float(sum(part["score"] * part.get("weight", 1) for part in parts))
