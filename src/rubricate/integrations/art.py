"""ART's `ruler` and `ruler_score_group`, with LiteLLM's model names. docs/art.md describes them."""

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
    """Ranks the conversations, and returns a score for each, in order. Raises `UnscoredError` if any has none."""
    row = {"prompt": [], "responses": list(message_lists), "tools": tools}
    scores, _ = await _scores(row, judge_model, extra_litellm_params, rubric, debug)
    results = []
    for number, score in enumerate(scores, 1):
        if score.reward is None:
            raise UnscoredError(f"trajectory {number} is unscored: {score.error}")
        results.append(TrajectoryScore(trajectory_id=str(number), explanation=_why(score), score=score.reward))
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
    """Returns a new `TrajectoryGroup` with the scores as rewards. Unscored trajectories are left out of it."""
    try:
        scores, of_the_run = await _scores(_row(group.trajectories), judge_model, extra_litellm_params, rubric, debug)
        if scores and all(score.reward is None for score in scores):
            raise UnscoredError(f"no trajectory was scored: {scores[0].error}")
    except (UnscoredError, ValueError) as error:
        # Wrong settings would drop every group, and the run would learn nothing.
        if isinstance(error, SettingsError) or not swallow_exceptions:
            raise
        logger.warning("A group is dropped: %s", error)
        return None
    pairs = list(zip(group.trajectories, scores, strict=True))
    return type(group)(
        [_rewarded(trajectory, score) for trajectory, score in pairs if score.reward is not None],
        exceptions=list(group.exceptions),
        metadata=dict(group.metadata),
        metrics={**group.metrics, **of_the_run},
        logs=[*group.logs, *(f"A trajectory was left out, unscored: {each.error}" for each in scores if each.error)],
    )


def _row(trajectories: Sequence[Any]) -> dict[str, Any]:
    samples = [sample_of(trajectory) for trajectory in trajectories]
    if not samples:
        return {"responses": []}
    tools = all_tools(sample["tools"] for sample in samples)
    group = group_of([sample | {"tools": tools} for sample in samples])
    return {name: group[name] for name in ("prompt", "responses", "tools", "outcome")}


def _rewarded(trajectory: Any, score: Score) -> Any:
    metrics = {**trajectory.metrics, "independent_reward": trajectory.reward, "ruler_score": score.reward}
    logs = [*trajectory.logs, f"RULER explanation: {_why(score)}"]
    copies = {"metadata": dict(trajectory.metadata), "messages_and_choices": list(trajectory.messages_and_choices)}
    return trajectory.model_copy(update={"reward": score.reward, "metrics": metrics, "logs": logs, **copies})


def _why(score: Score) -> str:
    return " ".join([score.explanation or "", *(f"({note})" for note in score.notes)]).strip()


async def _scores(
    row: Mapping[str, Any],
    model: str | BaseScorer[Any],
    params: Mapping[str, Any] | None,
    rubric: Any,
    debug: bool,
) -> tuple[list[Score], dict[str, float]]:
    """Returns the scores, and the metrics of the run. ART can leave a trajectory out, so none needs a stand-in."""
    if not row["responses"]:
        return [], {}
    if isinstance(rubric, str):
        # ART's rubric is free text, so it reaches the judge whole, and is never taken for a path or a list.
        rubric = [{"criterion": rubric}] if rubric.strip() else None
    if not isinstance(model, BaseScorer):
        model = _scorer(json.dumps(scorer_arguments(model, params or {}), sort_keys=True, default=str))
    scores = await model.ascore(**row, rubric=rubric)
    adapter = adapter_of(model)
    await asyncio.to_thread(adapter.report, [scores], [None])
    if debug:
        for number, score in enumerate(scores, 1):
            print(f"Trajectory {number}: {score.reward} {score.error or _why(score)}")
    return scores, adapter.run_metrics


@lru_cache(16)
def _scorer(settings: str) -> Scorer:
    """Calls with the same settings share their connections, and what was learned of the server."""
    return Scorer(mode="rank", max_failed_batches=_MOST_FAILED_GROUPS, **json.loads(settings))


def scorer_arguments(model: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters that are not about the connection become fields of the request."""
    rest = {name: value for name, value in params.items() if value is not None and name not in _NO_EFFECT}
    judge, base_url = _judge_and_url(model, rest.pop("api_base", None) or rest.pop("base_url", None))
    for name in rest.keys() & set(_UNSUPPORTED):
        raise SettingsError(f"extra_litellm_params: '{name}' is not supported; a LiteLLM proxy can add it")
    names = _SCORER_ARGUMENTS | {name: name for name in _OWN_ARGUMENTS}
    arguments = {names[name]: rest.pop(name) for name in rest.keys() & names.keys()}
    if "api_key" not in arguments and (key := _providers_key(model, base_url)):
        arguments["api_key"] = key
    if base_url == _OPENAI and "max_tokens" in rest:
        rest["max_completion_tokens"] = rest.pop("max_tokens")
    if "max_completion_tokens" in rest:
        rest["max_tokens"] = None
    own_body = rest.pop("extra_body", {})
    return {**arguments, "judge": judge, "base_url": base_url, "extra_body": {**rest, **own_body}}


def _providers_key(model: str, url: str) -> str | None:
    """LiteLLM has a variable for each prefix. OpenAI's is not for another server that only speaks its protocol."""
    provider = model.partition("/")[0]
    if provider != "openai" and provider in _COMPATIBLE:
        return os.environ.get(f"{provider.upper()}_API_KEY")
    return os.environ.get("OPENAI_API_KEY") if is_openai(url, os.environ) else None


def _judge_and_url(model: str, api_base: str | None) -> tuple[str, str]:
    provider, slash, name = model.partition("/")
    if not slash and (api_base or _OPENAI_MODEL.match(model)):
        provider, name = "openai", model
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
