"""ART's `ruler` and `ruler_score_group`, with LiteLLM's model names. docs/guides/trainers/art.md describes them."""

import asyncio
import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from rubricate.core import Score, SettingsError, UnscoredError, logger
from rubricate.inputs.conversations.branches import all_tools
from rubricate.integrations.adapter import adapter_of
from rubricate.integrations.common.flat_batches import group_of
from rubricate.integrations.turns.art_histories import sample_of
from rubricate.models.served.transport.keys import is_openai
from rubricate.scoring.scorer import BaseScorer, Scorer

__all__ = ["TrajectoryScore", "UnscoredError", "ruler", "ruler_score_group"]


# ART scores each group in a call of its own, and many at once, so a short outage fails several.
_MOST_FAILED_GROUPS = 16

_OPENAI = "https://api.openai.com/v1"
_OPENAI_MODEL = re.compile(r"gpt-|chatgpt-|o\d")
# LiteLLM's prefixes for servers that speak OpenAI's protocol.
_COMPATIBLE = ("openai", "hosted_vllm", "litellm_proxy", "lm_studio", "openai_like")
_SCORER_ARGUMENTS = {"api_key": "api_key", "timeout": "timeout", "num_retries": "retries", "max_retries": "retries"}
_OWN_ARGUMENTS = ("context", "cache", "token_budget", "concurrency", "strategy", "orders")
_NO_EFFECT = ("caching", "drop_params", "stream")
_UNSUPPORTED = ("extra_headers", "headers", "api_version", "custom_llm_provider", "fallbacks")


class TrajectoryScore(BaseModel):
    """The score that `ruler` gives one conversation.

    Attributes:
        trajectory_id: The conversation's place in the list, counted from "1".
        explanation: The judge's reason, followed by any notes in parentheses.
        score: The reward. A rubric with penalties can make it negative.
    """

    trajectory_id: str
    explanation: str
    score: float


async def ruler(
    message_lists: Sequence[Sequence[Any]],
    judge_model: str | BaseScorer[Any] = "openai/o3",
    extra_litellm_params: Mapping[str, Any] | None = None,
    rubric: Any = None,
    tools: Sequence[Any] | None = None,
    *,
    debug: bool = False,
) -> list[TrajectoryScore]:
    """Ranks conversations against each other, and returns a `TrajectoryScore` for each, in order.

    Args:
        message_lists: The conversations, each a list of chat messages.
        judge_model: A LiteLLM name such as "openai/o3", or a `Scorer` or `RemoteScorer`, whose own mode then applies.
        extra_litellm_params: For a judge given by name: `api_base`, `api_key` and the like, and fields of the request.
        rubric: Text that reaches the judge as it is, or a list of criteria.
        tools: The definitions of the tools that the policy had.
        debug: Whether to print each score with its explanation.

    Raises:
        UnscoredError: A conversation has no score.
        SettingsError: The judge cannot be used with these settings.
    """
    row = {"prompt": [], "responses": list(message_lists), "tools": tools}
    scores, _ = await _score_row(row, judge_model, extra_litellm_params, rubric, debug=debug)
    results = []
    for number, score in enumerate(scores, 1):
        if score.reward is None:
            raise UnscoredError(f"trajectory {number} is unscored: {score.error}")
        results.append(TrajectoryScore(trajectory_id=str(number), explanation=_explanation(score), score=score.reward))
    return results


async def ruler_score_group(
    group: Any,
    judge_model: str | BaseScorer[Any] = "openai/o3",
    extra_litellm_params: Mapping[str, Any] | None = None,
    rubric: Any = None,
    *,
    swallow_exceptions: bool = False,
    debug: bool = False,
) -> Any:
    """Ranks a group's trajectories, and returns a new `TrajectoryGroup` with the scores as their rewards.

    Unscored trajectories are left out of the new group, whose `logs` say so. Each of the others keeps its earlier
    reward in `metrics["independent_reward"]`.

    Args:
        group: ART's `TrajectoryGroup`, which is not changed.
        judge_model: As for `ruler`.
        extra_litellm_params: As for `ruler`.
        rubric: As for `ruler`.
        swallow_exceptions: Whether to return None for a group that cannot be scored, so that ART drops it.
        debug: Whether to print each score with its explanation.

    Raises:
        UnscoredError: No trajectory was scored, and `swallow_exceptions` is off.
        SettingsError: The judge cannot be used with these settings. This is never swallowed.
    """
    try:
        row = _row_of(group.trajectories)
        scores, run_metrics = await _score_row(row, judge_model, extra_litellm_params, rubric, debug=debug)
        if scores and all(score.reward is None for score in scores):
            raise UnscoredError(f"no trajectory was scored: {scores[0].error}")
    except (UnscoredError, ValueError) as error:
        # Wrong settings would drop every group, and the run would learn nothing.
        if isinstance(error, SettingsError) or not swallow_exceptions:
            raise
        logger.warning("A group is dropped: %s", error)
        return None
    pairs = list(zip(group.trajectories, scores, strict=True))
    rewarded = [_with_reward(trajectory, score) for trajectory, score in pairs if score.reward is not None]
    omissions = [f"A trajectory was left out, unscored: {score.error}" for score in scores if score.error]
    return type(group)(
        rewarded,
        exceptions=list(group.exceptions),
        metadata=dict(group.metadata),
        metrics={**group.metrics, **run_metrics},
        logs=[*group.logs, *omissions],
    )


def _row_of(trajectories: Sequence[Any]) -> dict[str, Any]:
    """Returns the trajectories as the arguments of `Scorer.score`, with every tool that any of them had."""
    samples = [sample_of(trajectory) for trajectory in trajectories]
    if not samples:
        return {"responses": []}
    tools = all_tools(sample["tools"] for sample in samples)
    group = group_of([sample | {"tools": tools} for sample in samples])
    return {name: group[name] for name in ("prompt", "responses", "tools", "outcome")}


def _with_reward(trajectory: Any, score: Score) -> Any:
    """Returns a copy of the trajectory with the score as its reward, and the explanation in its logs."""
    metrics = {**trajectory.metrics, "independent_reward": trajectory.reward, "ruler_score": score.reward}
    logs = [*trajectory.logs, f"RULER explanation: {_explanation(score)}"]
    copies = {"metadata": dict(trajectory.metadata), "messages_and_choices": list(trajectory.messages_and_choices)}
    return trajectory.model_copy(update={"reward": score.reward, "metrics": metrics, "logs": logs, **copies})


def _explanation(score: Score) -> str:
    notes = [f"({note})" for note in score.notes]
    return " ".join([score.explanation or "", *notes]).strip()


async def _score_row(
    row: Mapping[str, Any],
    model: str | BaseScorer[Any],
    params: Mapping[str, Any] | None,
    rubric: Any,
    debug: bool,
) -> tuple[list[Score], dict[str, float]]:
    """Returns a group's scores, and the metrics of the run.

    `row` holds the arguments of `Scorer.score`. `model` is a scorer, or a judge's LiteLLM name, for which `params`
    holds LiteLLM's parameters. ART can leave a trajectory out, so an unscored one needs no neutral reward.
    """
    if not row["responses"]:
        return [], {}
    if isinstance(rubric, str):
        # ART's rubric is free text, so it reaches the judge whole, and is never taken for a path or a list.
        rubric = [{"criterion": rubric}] if rubric.strip() else None
    if not isinstance(model, BaseScorer):
        settings = scorer_arguments(model, params or {})
        model = _cached_scorer(json.dumps(settings, sort_keys=True, default=str))
    scores = await model.ascore(**row, rubric=rubric)
    adapter = adapter_of(model)
    await asyncio.to_thread(adapter.report, [scores], [None])
    if debug:
        for number, score in enumerate(scores, 1):
            print(f"Trajectory {number}: {score.reward} {score.error or _explanation(score)}")
    return scores, adapter.run_metrics


@lru_cache(16)
def _cached_scorer(settings: str) -> Scorer:
    """Returns a rank-mode scorer for settings in JSON.

    Calls with the same settings share their connections, and what was learned of the server.
    """
    return Scorer(mode="rank", max_failed_batches=_MOST_FAILED_GROUPS, **json.loads(settings))


def scorer_arguments(model: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """Translates a LiteLLM model name and its parameters into keyword arguments for `Scorer`.

    Parameters that are neither about the connection nor rubricate's own become fields of the request, in `extra_body`.

    Raises:
        SettingsError: The model has no OpenAI-compatible endpoint, or a parameter is not supported.
    """
    rest = {name: value for name, value in params.items() if value is not None and name not in _NO_EFFECT}
    api_base = rest.pop("api_base", None) or rest.pop("base_url", None)
    judge, base_url = _judge_and_url(model, api_base)
    unsupported = rest.keys() & set(_UNSUPPORTED)
    if unsupported:
        name = next(iter(unsupported))
        raise SettingsError(f"extra_litellm_params: '{name}' is not supported; a LiteLLM proxy can add it")
    scorer_names = _SCORER_ARGUMENTS | {name: name for name in _OWN_ARGUMENTS}
    arguments = {}
    for name in rest.keys() & scorer_names.keys():
        arguments[scorer_names[name]] = rest.pop(name)
    if "api_key" not in arguments:
        key = _provider_key(model, base_url)
        if key:
            arguments["api_key"] = key
    if base_url == _OPENAI and "max_tokens" in rest:
        rest["max_completion_tokens"] = rest.pop("max_tokens")
    if "max_completion_tokens" in rest:
        rest["max_tokens"] = None
    extra_body = rest.pop("extra_body", {})
    return {**arguments, "judge": judge, "base_url": base_url, "extra_body": {**rest, **extra_body}}


def _provider_key(model: str, url: str) -> str | None:
    """Returns the key in LiteLLM's environment variable for the model's prefix, or None.

    OpenAI's key is not for another server that only speaks its protocol.
    """
    provider = model.partition("/")[0]
    if provider != "openai" and provider in _COMPATIBLE:
        return os.environ.get(f"{provider.upper()}_API_KEY")
    return os.environ.get("OPENAI_API_KEY") if is_openai(url, os.environ) else None


def _judge_and_url(model: str, api_base: str | None) -> tuple[str, str]:
    """Returns the model's name without its LiteLLM prefix, and the URL of its server."""
    provider, slash, name = model.partition("/")
    if not slash and (api_base or _OPENAI_MODEL.match(model)):
        provider = "openai"
        name = model
    if provider == "openai":
        return name, api_base or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE") or _OPENAI
    if provider in _COMPATIBLE and api_base:
        return name, api_base
    raise SettingsError(
        f"cannot reach the judge {model!r}: rubricate speaks OpenAI's protocol only. Name it 'openai/MODEL', and put "
        "its provider's OpenAI-compatible endpoint, or a LiteLLM proxy, in extra_litellm_params: "
        "{'api_base': URL, 'api_key': KEY}. Ollama's is http://localhost:11434/v1, and Anthropic's is "
        "https://api.anthropic.com/v1"
    )
