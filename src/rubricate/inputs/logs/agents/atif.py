"""Harbor's ATIF: a trajectory of `steps`, in which an agent's step holds its calls and their results."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.core import InputError, located, quoted
from rubricate.inputs.values import as_mappings

_ROLES = {"system": "system", "user": "user", "agent": "assistant"}


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    """Returns a row for an ATIF trajectory and one for each of its subagents, or None for a row of another form."""
    if not str(row.get("schema_version")).startswith("ATIF"):
        return None
    # A subagent had a task of its own, so each is a rollout of its own, with no part in the trial's reward.
    subagents = as_mappings(row.get("subagent_trajectories"), "subagent_trajectories")
    return [_trial_beside(path) | _trajectory_row(row), *map(_trajectory_row, subagents)]


def _trajectory_row(trajectory: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a trajectory as a row, whose response begins at the agent's first step that is not a copy."""
    steps = as_mappings(trajectory.get("steps"), "steps")
    prompt: list[dict[str, Any]] = []
    response: list[dict[str, Any]] = []
    for number, step in enumerate(steps, 1):
        with located(f"step {number}"):
            turns = _step_messages(step)
        # After a summary, a trajectory goes on in a new file, which begins with a copy of earlier steps.
        is_agents_own = step.get("source") == "agent" and not step.get("is_copied_context")
        if response or is_agents_own:
            response += turns
        else:
            prompt += turns
    agent = trajectory.get("agent")
    others = {name: value for name, value in trajectory.items() if name not in ("steps", "subagent_trajectories")}
    return others | {
        "id": trajectory.get("trajectory_id") or trajectory.get("session_id"),
        "prompt": prompt,
        "response": response or "",
        "tools": agent.get("tool_definitions") if isinstance(agent, Mapping) else None,
    }


def _step_messages(step: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns a step's own message, followed by a tool's message for each result in its observation.

    A step is here one entry of a trajectory in Harbor's ATIF format, and not a step of training.
    """
    role = _ROLES.get(str(step.get("source")))
    if role is None:
        raise InputError(f"'source' is {quoted(step.get('source'))}; expected system, user or agent")
    calls = [
        {"id": call.get("tool_call_id"), "name": call.get("function_name"), "arguments": call.get("arguments")}
        for call in as_mappings(step.get("tool_calls"), "tool_calls")
    ]
    turn = {"role": role, "content": step.get("message") or "", "tool_calls": calls}
    observation = step.get("observation")
    observed = observation.get("results") if isinstance(observation, Mapping) else None
    results = [
        {"role": "tool", "tool_call_id": result.get("source_call_id"), "content": result.get("content") or ""}
        for result in as_mappings(observed, "results")
    ]
    return [turn | {"reasoning": step.get("reasoning_content")}, *results]


def _trial_beside(path: Path | None) -> dict[str, Any]:
    """Returns the `group` and the `reward` of the Harbor trial that a trajectory's file belongs to, or else nothing.

    Harbor keeps a trial's reward in `result.json`, and its trajectory in `agent/`.
    A trial is here Harbor's word for one attempt at a task.
    """
    if path is None or (path.parent.name, path.name) != ("agent", "trajectory.json"):
        return {}
    try:
        trial = json.loads((path.parents[1] / "result.json").read_bytes())
        rewards = (trial.get("verifier_result") or {}).get("rewards") or {}
        return {"group": trial["task_name"], "reward": rewards.get("reward")}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
