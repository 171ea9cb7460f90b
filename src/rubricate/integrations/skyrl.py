"""An environment for SkyRL whose reward is a rubric's. docs/guides/trainers/others.md describes it."""

from collections.abc import Mapping
from typing import Any

import skyrl_gym
from skyrl_gym.envs.base_text_env import BaseTextEnv

from rubricate.inputs.conversations.templated import parse_assistant_turn, tool_messages_in
from rubricate.inputs.rows.aliases import fields_among, fields_of_truth
from rubricate.integrations.adapter import Adapter, check_scores_alone

__all__ = ["register"]


def register(name: str, *, env: str | None = None, **settings: Any) -> None:
    """Registers a SkyRL environment whose reward is the rubric's score of the whole episode.

    Args:
        name: The environment's id, which a row names in its `env_class`.
        env: The id of an environment that plays the episode, and whose total reward becomes the `outcome`. With none,
            an episode ends after one reply.
        **settings: The arguments of `Scorer`, or a `service` URL and the arguments of `RemoteScorer`.

    Raises:
        SettingsError: The settings ask a local `Scorer` for rank mode or evolution, which need whole groups.
    """
    check_scores_alone(settings, "and SkyRL scores each rollout alone")
    skyrl_gym.envs.register(name, f"{__name__}:RubricEnv", kwargs={"inner": env, "settings": settings})


class RubricEnv(BaseTextEnv):  # type: ignore[misc]
    """The environment that `register` adds. It records an episode's turns, and scores them when the episode ends.

    Args:
        env_config: SkyRL's config for the inner environment.
        extras: The row's other columns, which may hold its rubric and reference.
        inner: The id of the environment that plays the episode, or None for an episode of one reply.
        settings: The settings for `Adapter.for_settings`.
    """

    def __init__(
        self, env_config: Any, extras: Mapping[str, Any], inner: str | None, settings: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self._adapter = Adapter.for_settings(settings)
        self._inner = inner and skyrl_gym.make(inner, env_config=env_config, extras=extras)
        truth = (extras.get("reward_spec") or {}).get("ground_truth")
        sources = [extras, extras.get("reward_spec"), extras.get("extra_info")]
        self._fields = fields_of_truth(truth) | fields_among(sources)
        if not settings.get("service"):
            self._fields["row"] = extras
        self._prompt: list[dict[str, Any]] = []
        self._turns: list[dict[str, Any]] = []
        self._outcome = 0.0
        self._metrics: dict[str, float] = {}

    def init(self, prompt: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """Begins an episode, and returns its prompt and metadata, which come from any inner environment."""
        metadata: dict[str, Any] = {}
        if self._inner:
            prompt, metadata = self._inner.init(prompt)
        # The generator adds the later turns to the list that it is given.
        self._prompt = list(prompt)
        return prompt, metadata

    def step(self, action: str) -> dict[str, Any]:
        """Takes the policy's reply, and returns SkyRL's `observations`, `done`, `metadata` and `reward`.

        The reward is 0 until the last step, which has the reward of the whole episode.
        """
        output: dict[str, Any] = {"observations": [], "done": True, "metadata": {}}
        if self._inner:
            output |= self._inner.step(action)
        self._outcome += output.get("reward") or 0
        self._record_turns(action, output)
        if not output["done"]:
            return {**output, "reward": 0.0}
        fields = dict(self._fields)
        if self._inner:
            fields["outcome"] = self._outcome
        rewards = self._adapter.rewards(self._prompt, [self._turns], **fields)
        [reward] = rewards.values
        self._metrics = rewards.metrics
        return {**output, "reward": reward}

    def _record_turns(self, action: str, output: Mapping[str, Any]) -> None:
        """Adds the policy's reply, and what the environment answered, to the episode's turns.

        `action` is the reply, and `output` the result of the environment's step.
        """
        if output["done"]:
            self._turns.append({"role": "assistant", "content": action})
        else:
            self._turns.append(parse_assistant_turn(action))
        for message in output["observations"]:
            content = message["content"]
            if isinstance(content, str) and "<tool_response>" in content:
                self._turns += tool_messages_in(content)
            else:
                self._turns.append(message)

    def get_metrics(self) -> dict[str, Any]:
        """Returns rubricate's metrics for the episode, with any inner environment's metrics and `outcome`."""
        inner_metrics = {**self._inner.get_metrics(), "outcome": self._outcome} if self._inner else {}
        return inner_metrics | self._metrics

    def close(self) -> None:
        """Closes the inner environment, if there is one."""
        if self._inner:
            self._inner.close()
