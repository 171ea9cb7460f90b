"""Answers NeMo Gym's `/verify`, in a resources server of your own or in the service. docs/trainers.md describes it."""

from collections.abc import Mapping
from typing import Any

from rubricate.core import field_error
from rubricate.inputs.logs.trainers.nemo_gym import conversation_in
from rubricate.integrations.adapter import Rewards, adapter_of
from rubricate.scoring.scorer import BaseScorer

__all__ = ["verify"]


async def verify(scorer: BaseScorer[Any], body: Any, **fields: Any) -> dict[str, Any]:
    """Takes a verify request, and returns the fields of its response."""
    request = body if isinstance(body, Mapping) else body.model_dump()
    row = row_in(request) | fields
    return answer_to(request, await adapter_of(scorer).arewards(responses=[row.pop("response")], **row))


def row_in(request: Mapping[str, Any]) -> dict[str, Any]:
    if (row := conversation_in(request)) is None:
        raise field_error("response", " must hold 'output', beside 'responses_create_params' with its 'input'")
    return row


def answer_to(request: Mapping[str, Any], rewards: Rewards) -> dict[str, Any]:
    """Gym logs the mean of every number in it."""
    return {**request, **rewards.metrics, "reward": rewards.values[0]}
