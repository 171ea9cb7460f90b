"""Rewards for the environments of verifiers. docs/guides/trainers/verifiers.md describes them."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

from rubricate.core import UnscoredError
from rubricate.inputs.conversations.branches import BranchMessage, all_tools, conversation_of
from rubricate.inputs.rows.aliases import fields_among
from rubricate.integrations.adapter import adapter_of
from rubricate.integrations.common.flat_batches import group_of
from rubricate.scoring.scorer import BaseScorer

__all__ = ["reward", "score_episode"]


async def reward(scorer: BaseScorer[Any], trace: Any, **fields: Any) -> float:
    """Scores one trace alone, and returns its reward. It is for a `@vf.reward` method.

    Args:
        scorer: A `Scorer` or a `RemoteScorer`.
        trace: The trace of one rollout. The run's metrics are added to its `metrics`.
        **fields: Fields of a row, such as `rubric` or `step`, which take the place of those in the task's data.

    Raises:
        UnscoredError: The trace is unscored. verifiers then fails it.
    """
    [value] = await _rewards(scorer, [trace], fields)
    return value


async def score_episode(
    scorer: BaseScorer[Any], episode: Any, *, name: str = "rubricate", weight: float = 1.0, **fields: Any
) -> None:
    """Scores the finished traces of the agents in training as one group, and records the reward on each.

    Args:
        scorer: A `Scorer` or a `RemoteScorer`.
        episode: The episode whose `traces` are scored. If none is finished and trainable, nothing is done.
        name: The name under which the reward is recorded.
        weight: The weight with which the reward is recorded.
        **fields: Fields of a row, such as `rubric` or `step`, which take the place of those in the task's data.

    Raises:
        UnscoredError: A trace is unscored. No reward is then recorded on any.
    """
    traces = [trace for trace in episode.traces if trace.ok and trace.agent.trainable]
    if not traces:
        return
    rewards = await _rewards(scorer, traces, fields)
    for trace, value in zip(traces, rewards, strict=True):
        trace.record_reward(name, value, weight)


async def _rewards(scorer: BaseScorer[Any], traces: Sequence[Any], fields: dict[str, Any]) -> list[float]:
    """Scores the traces as one group, adds the run's metrics to each, and returns their rewards.

    A trace is verifiers' record of one rollout. `fields`, such as `rubric`, take the place of those in the task's data.
    """
    tools = all_tools(_tool_definitions(trace) for trace in traces)
    group = group_of([_sample_fields(trace) for trace in traces])
    [scores] = await scorer.ascore_groups([group | {"tools": tools} | fields])
    adapter = adapter_of(scorer)
    await asyncio.to_thread(adapter.report, [scores], [None])
    for trace in traces:
        trace.metrics.update(adapter.run_metrics)
    for score in scores:
        if score.reward is None:
            raise UnscoredError(f"a trace is unscored: {score.error}")
    return [score.reward for score in scores if score.reward is not None]


def _tool_definitions(trace: Any) -> list[dict[str, Any]]:
    return [tool.model_dump(exclude_none=True) for tool in trace.tools]


def _sample_fields(trace: Any) -> dict[str, Any]:
    """Returns a trace as a row's fields: those of its task, its outcome, and its `prompt` and `response`."""
    fields = fields_among([trace.task.data.model_dump()])
    if "outcome" in trace.metrics:
        fields["outcome"] = trace.metrics["outcome"]
    return fields | conversation_of(_paths(trace))


def _paths(trace: Any) -> Iterator[list[BranchMessage]]:
    """Yields the messages that lead to each trained turn and to each branch's end, the earliest end first.

    A trace is verifiers' record of one rollout, as a tree of messages. Each is yielded with whether the policy wrote
    it.
    """
    # An attempt at compaction that the harness rejected is a branch too, and is not trained.
    branches = [branch.nodes for branch in trace.branches if branch.trainable]
    ends = {}
    for nodes in branches:
        for length, node in enumerate(nodes, 1):
            if node.sampled or length == len(nodes):
                ends[id(node)] = (nodes, length)
    # A turn in which the policy said nothing has no content.
    entries = {
        id(node): BranchMessage({"content": ""} | node.message.model_dump(exclude_none=True), node.sampled)
        for node in trace.nodes
    }
    for end in trace.nodes:
        if id(end) in ends:
            nodes, length = ends[id(end)]
            yield [entries[id(node)] for node in nodes[:length]]
