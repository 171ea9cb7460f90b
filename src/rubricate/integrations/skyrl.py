"""An environment for SkyRL whose reward is a rubric's. docs/trainers.md describes it."""

from collections.abc import Mapping
from typing import Any

import skyrl_gym
from skyrl_gym.envs.base_text_env import BaseTextEnv

from rubricate.inputs.conversations.templated import results_in, with_calls_read
from rubricate.inputs.rows.aliases import fields_among, fields_of_truth
from rubricate.integrations.adapter import Adapter, check_scores_alone

__all__ = ["register"]


def register(name: str, *, env: str | None = None, **settings: Any) -> None:
    """Registers an environment for a row's `env_class`. It plays as `env` does or, with none, ends after one reply."""
    check_scores_alone(settings, "and SkyRL scores each rollout alone")
    skyrl_gym.envs.register(name, f"{__name__}:RubricEnv", kwargs={"inner": env, "settings": settings})


class RubricEnv(BaseTextEnv):  # type: ignore[misc]
    def __init__(
        self, env_config: Any, extras: Mapping[str, Any], inner: str | None, settings: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self._adapter = Adapter.for_settings(settings)
        self._inner = inner and skyrl_gym.make(inner, env_config=env_config, extras=extras)
        truth = (extras.get("reward_spec") or {}).get("ground_truth")
        self._fields = fields_of_truth(truth) | fields_among(
            [extras, extras.get("reward_spec"), extras.get("extra_info")]
        )
        if not settings.get("service"):
            self._fields["row"] = extras
        self._prompt: list[dict[str, Any]] = []
        self._turns: list[dict[str, Any]] = []
        self._outcome = 0.0
        self._metrics: dict[str, float] = {}

    def init(self, prompt: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        prompt, about = self._inner.init(prompt) if self._inner else (prompt, {})
        # The generator adds the later turns to the list that it is given.
        self._prompt = list(prompt)
        return prompt, about

    def step(self, action: str) -> dict[str, Any]:
        output: dict[str, Any] = {"observations": [], "done": True, "metadata": {}}
        output |= self._inner.step(action) if self._inner else {}
        self._outcome += output.get("reward") or 0
        self._turns.append({"role": "assistant", "content": action} if output["done"] else with_calls_read(action))
        for message in output["observations"]:
            is_a_result = isinstance(message["content"], str) and "<tool_response>" in message["content"]
            self._turns += results_in(message["content"]) if is_a_result else [message]
        if not output["done"]:
            return {**output, "reward": 0.0}
        fields = self._fields | ({"outcome": self._outcome} if self._inner else {})
        [reward], _, self._metrics = self._adapter.rewards(self._prompt, [self._turns], **fields)
        return {**output, "reward": reward}

    def get_metrics(self) -> dict[str, Any]:
        of_the_inner = {**self._inner.get_metrics(), "outcome": self._outcome} if self._inner else {}
        return of_the_inner | self._metrics

    def close(self) -> None:
        if self._inner:
            self._inner.close()
