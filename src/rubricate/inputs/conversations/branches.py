"""A trajectory with several branches as one conversation. Trainers give its one reward to all of them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class BranchMessage(NamedTuple):
    """An entry is a message of a branch, which the policy either wrote there or was given."""

    message: Mapping[str, Any]
    is_policys: bool


def conversation_of(branches: Iterable[Sequence[BranchMessage]]) -> dict[str, list[Any]]:
    """Returns a `prompt`, and a `response` that holds each of the policy's turns once, after what was new to it.

    A branch begins with what the policy was given, such as a summary, a subagent's task or a copy of earlier turns.
    Each branch is one list of messages that the policy saw and wrote in a single rollout.
    """
    entries = _merge_branches(branches)
    start = next((index for index, entry in enumerate(entries) if entry.is_policys), len(entries))
    # Any other assistant's turn is a copy or the harness's own, and would be credited to the policy.
    response = [entry for entry in entries[start:] if entry.is_policys or entry.message.get("role") != "assistant"]
    return {
        "prompt": [entry.message for entry in entries[:start]],
        "response": [entry.message for entry in response],
    }


def all_tools(tool_lists: Iterable[Sequence[Any] | None]) -> list[Any] | None:
    """Returns each definition once. What a policy does can decide which tools it is offered."""
    distinct = {_canonical_json(tool): tool for tools in tool_lists for tool in tools or ()}
    return list(distinct.values()) or None


def _merge_branches(branches: Iterable[Sequence[BranchMessage]]) -> list[BranchMessage]:
    """Returns the entries of all the branches in order, less those that an earlier branch has shown.

    A beginning that branches share is kept once. After it, a message is left out if it comes before the policy's first
    new turn and is a copy of one that has been shown.
    A branch is one list of messages that the policy saw and wrote in a rollout, and an entry is one such message.
    """
    merged: list[BranchMessage] = []
    times_shown: Counter[str] = Counter()
    # Branches that begin alike go down the same path of this tree.
    tree: dict[tuple[str, bool], Any] = {}
    for branch in branches:
        node = tree
        times_in_branch: Counter[str] = Counter()
        has_policy_spoken = False
        for entry in branch:
            text = _canonical_json(entry.message)
            times_in_branch[text] += 1
            is_shared = (text, entry.is_policys) in node
            node = node.setdefault((text, entry.is_policys), {})
            if is_shared:
                continue
            has_policy_spoken = has_policy_spoken or entry.is_policys
            if has_policy_spoken or times_in_branch[text] > times_shown[text]:
                merged.append(entry)
                times_shown[text] += 1
    return merged


def _canonical_json(value: Any) -> str:
    """Returns a value as JSON with sorted keys, so that equal values have equal text."""
    return json.dumps(value, sort_keys=True, default=repr)
