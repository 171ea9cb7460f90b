"""What verifiers saves: `results.jsonl` with a row for each rollout, or `traces.jsonl` with a row for each episode."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rubricate.core import InputError
from rubricate.inputs.conversations.branches import Entry, conversation_of
from rubricate.inputs.logs.left_out import LeftOut
from rubricate.inputs.values import structure_in

_FAILED = "the rollout failed in verifiers"


def rows(row: Mapping[str, Any], path: Path | None) -> list[Any] | None:
    if isinstance(row.get("traces"), list) and "task" in row:
        try:
            return _episode(row)
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"not an episode as verifiers writes it ({type(error).__name__}: {error})") from None
    if not (
        {"prompt", "completion", "reward"} <= row.keys() and ("example_id" in row or {"id", "answer"} <= row.keys())
    ):
        return None
    if row.get("error"):
        return [LeftOut(_FAILED, row.get("step"), row.get("split"))]
    tools = structure_in(row.get("tool_defs") or row.get("oai_tools"))
    return [{"group": row.get("example_id"), "reference": row.get("answer"), "tools": tools, **row}]


def _episode(episode: Mapping[str, Any]) -> list[Any]:
    """As in prime-rl, all of a failed episode's traces count as failed. It may have failed before it had any."""
    work = (episode.get("run") or {}).get("work") or {}
    failed = LeftOut(_FAILED, work.get("step"), work.get("type"))
    traces = [trace for trace in episode["traces"] if trace["agent"].get("trainable", True)]
    if not episode.get("ok", True):
        return [failed] * max(len(traces), 1)
    place = {"group": (episode.get("group") or {}).get("id"), "step": failed.step, "split": failed.split}
    return [_trace(trace) | place if trace.get("ok") else failed for trace in traces]


def _trace(trace: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **{
            key: value for key, value in trace["task"]["data"].items() if key not in ("messages", "completion", "split")
        },
        **conversation_of(_branches(trace["nodes"])),
        "id": trace.get("id"),
        "tools": trace.get("tools") or None,
        "reward": _reward(list(trace.get("rewards", {}).values())),
        "metrics": trace.get("metrics"),
    }


def _branches(nodes: list[Any]) -> Iterator[list[Entry]]:
    """The nodes are a tree, and each path from its root to a leaf is trained on the trace's reward."""
    parents = {node.get("parent") for node in nodes}
    for leaf in range(len(nodes)):
        if leaf in parents:
            continue
        path: list[Entry] = []
        at = leaf
        while at is not None and len(path) < len(nodes):
            path.append(Entry({"content": ""} | nodes[at]["message"], bool(nodes[at].get("sampled"))))
            at = nodes[at].get("parent")
        yield path[::-1]


def _reward(parts: list[Any]) -> float | None:
    """A null part is one whose scoring did not run."""
    if not parts or any(part is None or part["score"] is None for part in parts):
        return None
    return float(sum(part["score"] * part.get("weight", 1) for part in parts))
