"""Answers NeMo Gym's `/verify`, in a resources server of your own or in the service.

docs/guides/trainers/others.md describes it.
"""

from collections.abc import Mapping
from typing import Any

from rubricate.core import field_error
from rubricate.inputs.logs.trainers.nemo_gym import conversation_in
from rubricate.integrations.adapter import Rewards, adapter_of
from rubricate.scoring.scorer import BaseScorer

__all__ = ["verify"]


async def verify(scorer: BaseScorer[Any], body: Any, **fields: Any) -> dict[str, Any]:
    """Scores the rollout in one of NeMo Gym's verify requests, and returns the fields of the response.

    Args:
        scorer: A `Scorer` or a `RemoteScorer`.
        body: The request, as a mapping or a pydantic model.
        **fields: Other arguments of `Scorer.score`, such as `rubric`, which take the place of the request's.

    Returns:
        The request's own fields, with `reward` and the metrics added. An unscored rollout gets a neutral reward.

    Raises:
        InputError: The request holds no conversation.
    """
    request = body if isinstance(body, Mapping) else body.model_dump()
    row = row_in(request) | fields
    response = row.pop("response")
    rewards = await adapter_of(scorer).arewards(responses=[response], **row)
    return answer_to(request, rewards)


def row_in(request: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a verify request as a row with `prompt` and `response`, or raises `InputError` if it holds none."""
    row = conversation_in(request)
    if row is None:
        raise field_error("response", " must hold 'output', beside 'responses_create_params' with its 'input'")
    return row


def answer_to(request: Mapping[str, Any], rewards: Rewards) -> dict[str, Any]:
    """Returns the request's fields with `reward` and the metrics added. Gym logs the mean of every number in them."""
    return {**request, **rewards.metrics, "reward": rewards.values[0]}
