"""NeMo Gym's rollouts and verify requests: the parameters of a Responses API request, beside its response."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.inputs.logs.agents.openai_responses import prompt_of
from rubricate.inputs.logs.left_out import LeftOut
from rubricate.inputs.rows.aliases import fields_among

_STAND_IN = "rubricate/unscored"


def rows(row: Mapping[str, Any], path: Path | None) -> list[Any] | None:
    """Returns a rollout as a row, a `LeftOut` if NeMo Gym gave up on it, or None for a row of another form."""
    conversation = conversation_in(row)
    if conversation is None:
        return None
    if failure := row.get("_ng_failure_class"):
        return [LeftOut(f"NeMo Gym gave up on it ({failure})", row.get("step"), row.get("split"))]
    return [{"group": row.get("_ng_task_index"), "unscored": row.get(_STAND_IN), **row, **conversation}]


def conversation_in(row: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the prompt, the response and the other scored fields of a NeMo Gym row, or None for any other row."""
    request = row.get("responses_create_params")
    response = row.get("response")
    if not (isinstance(request, Mapping) and isinstance(response, Mapping)):
        return None
    if not (isinstance(request.get("input"), str | list) and isinstance(response.get("output"), list)):
        return None
    agent = row.get("agent_ref")
    defaults = {
        "task": agent.get("name") if isinstance(agent, Mapping) else None,
        "reference": row.get("expected_answer"),
        "tools": request.get("tools") or None,
    }
    row_fields = fields_among([row, row.get("verifier_metadata")])
    return defaults | row_fields | {"prompt": prompt_of(request), "response": response["output"] or ""}
