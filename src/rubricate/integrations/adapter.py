"""What every trainer needs of a scorer: a number for each rollout, and figures for its log.

See docs/guides/trainers/others.md.
"""

import asyncio
import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

from rubricate.core import ProcessLock, RubricateError, Score, SettingsError, quoted
from rubricate.integrations.common.monitor import Monitor
from rubricate.integrations.common.neutral_rewards import MOST_FAILED_SAMPLES, StandIns
from rubricate.models.background import result_of
from rubricate.scoring.remote import RemoteScorer, ScoredSample
from rubricate.scoring.scorer import BaseScorer, Scorer, Text

__all__ = ["Adapter", "Rewards"]

_SECONDS_BETWEEN_REFRESHES = 1.0
_cache_lock = ProcessLock()


class Rewards(NamedTuple):
    """What a trainer is given for a group, or for a part of one.

    Attributes:
        values: A reward for each rollout, in order. An unscored rollout has a neutral one.
        scores: Each rollout's `Score`, in which an unscored rollout has an error and no reward.
        metrics: Figures for the trainer's log, by name.
    """

    values: list[float]
    scores: list[Score]
    metrics: dict[str, float]


class Adapter:
    """Wraps a scorer for a trainer that needs a number for every rollout.

    An unscored rollout gets a neutral reward: its group's mean or, with no scored sibling, the mean of recent rewards.
    Each kind of error is logged once as a warning.

    Args:
        scorer: A `Scorer` or a `RemoteScorer`. Anything else raises `SettingsError`.
    """

    def __init__(self, scorer: BaseScorer[Any]) -> None:
        if not isinstance(scorer, BaseScorer):
            raise SettingsError(f"expected a Scorer or a RemoteScorer, got {quoted(scorer)}")
        self.scorer = scorer
        self.monitor = Monitor()
        self._stand_ins = StandIns()
        self._run_metrics: dict[str, float] = {}
        self._refreshed_at = -math.inf

    @staticmethod
    def for_settings(settings: Mapping[str, Any]) -> "Adapter":
        """Returns this process's adapter for these settings, which is made at the first call and then reused.

        Args:
            settings: The arguments of `Scorer`, or a `service` URL and the arguments of `RemoteScorer`.

        Raises:
            SettingsError: The settings are empty, or the scorer refuses them.
        """
        with _cache_lock:
            return _cached_adapter(json.dumps(settings, sort_keys=True, default=_as_json_value))

    def rewards(self, prompt: Text | None, responses: Sequence[Text], **fields: Any) -> Rewards:
        """Scores the responses to one prompt, and returns their `Rewards`.

        Args:
            prompt: The prompt, as text or chat messages.
            responses: A whole group, or the part of it that this worker has. Each is text or chat messages.
            **fields: The other arguments of `Scorer.score`. With `group` and `group_size`, a service waits for the
                rest of the group. A local `Scorer` ignores `group_size`.

        Raises:
            UnscoredError: A lone rollout is unscored, and there is no earlier reward to stand in for it.
        """
        task = fields.get("task")
        if isinstance(self.scorer, RemoteScorer) and fields.get("group_size"):
            sample = result_of(self.scorer.start_sample(prompt, responses, **fields))
            return self._rewards_of_sample(prompt, sample, task)
        scores = self.scorer.score(prompt, responses, **_without_group_size(fields))
        return self.of_scores(prompt, scores, task)

    async def arewards(self, prompt: Text | None, responses: Sequence[Text], **fields: Any) -> Rewards:
        """Takes and returns what `rewards` does, without blocking the event loop."""
        task = fields.get("task")
        if isinstance(self.scorer, RemoteScorer) and fields.get("group_size"):
            sample = await asyncio.wrap_future(self.scorer.start_sample(prompt, responses, **fields))
            return await asyncio.to_thread(self._rewards_of_sample, prompt, sample, task)
        scores = await self.scorer.ascore(prompt, responses, **_without_group_size(fields))
        return await asyncio.to_thread(self.of_scores, prompt, scores, task)

    def of_scores(self, prompt: Any, scores: list[Score], task: str | None = None) -> Rewards:
        """Returns the `Rewards` of a group that has already been scored.

        Args:
            prompt: The group's prompt, whose recent rewards stand in if the whole group is unscored.
            scores: A `Score` for each rollout.
            task: The task under which the metrics are also reported, if there is one.
        """
        metrics = self.report([scores], [task])
        return Rewards(self._stand_ins.rewards(prompt, scores), scores, metrics)

    def report(self, scored: Sequence[Sequence[Score]], tasks: Sequence[str | None]) -> dict[str, float]:
        """Warns once of each kind of error in these groups, and returns their metrics and the run's, by name.

        Args:
            scored: The scores of each group.
            tasks: The task of each group, or None for a group that has none.
        """
        scores = [score for group_scores in scored for score in group_scores]
        self.monitor.warn(scores)
        # A service that is away would keep the trainer waiting once more.
        if any(score.reward is not None for score in scores):
            self._refresh_run_metrics()
        return self.monitor.metrics(scores) | self.monitor.metrics_by_task(tasks, scored) | self._run_metrics

    @property
    def run_metrics(self) -> dict[str, float]:
        """The run's findings and each behaviour's share, by metric name, as of the latest `report`."""
        return self._run_metrics

    def _refresh_run_metrics(self) -> None:
        """Fetches the run's metrics, unless that was just done. If the fetch fails, the old ones stay."""
        if time.monotonic() >= self._refreshed_at + _SECONDS_BETWEEN_REFRESHES:
            self._refreshed_at = time.monotonic()
            with suppress(RubricateError):
                self._run_metrics = self.scorer.metrics()

    def _rewards_of_sample(self, prompt: Any, sample: ScoredSample, task: str | None) -> Rewards:
        """Returns the rewards for a part of a group. An unscored rollout gets the mean of the whole group.

        `sample` is the service's answer for that part. It `is_gathered` if the service joined it to the rest of its
        group.
        """
        if not sample.is_gathered:
            return self.of_scores(prompt, sample.scores, task)
        # With no mean, every sibling is unscored and gets this same number, so none has an advantage.
        neutral = sample.group_mean or 0.0
        self._stand_ins.note(prompt, sample.scores)
        values = [neutral if score.reward is None else score.reward for score in sample.scores]
        return Rewards(values, sample.scores, self.report([sample.scores], [task]))


@lru_cache(16)
def adapter_of(scorer: BaseScorer[Any]) -> Adapter:
    """Returns the cached `Adapter` of a scorer, for integrations that are handed the scorer anew at each call."""
    return Adapter(scorer)


def _without_group_size(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields less `group_size`, since only a service can gather a group from several workers."""
    return {name: value for name, value in fields.items() if name != "group_size"}


@cache
def _cached_adapter(settings_json: str) -> Adapter:
    """Returns an adapter around the scorer that these settings describe, which is remote if they name a `service`."""
    settings = json.loads(settings_json)
    if not settings:
        raise SettingsError("rubricate has no settings: give 'service', or a 'rubric' and a 'judge'")
    service = settings.pop("service", None)
    settings.setdefault("max_failed_batches", MOST_FAILED_SAMPLES)
    return Adapter(RemoteScorer(service, **settings) if service else Scorer(**settings))


def _as_json_value(value: Any) -> Any:
    """Converts what `json` cannot encode: Hydra's mappings and lists, and paths."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__iter__"):
        return list(value)
    return str(value)


def check_scores_alone(settings: Mapping[str, Any], advice: str) -> None:
    """Raises `SettingsError` if the settings need whole groups, for a trainer that brings rollouts one by one.

    Args:
        settings: The settings for `Adapter.for_settings`. Any that name a `service` pass.
        advice: The end of the error's message, which says what applies to this trainer.
    """
    if settings.get("service"):
        return
    if settings.get("mode") == "rank" or settings.get("evolve"):
        raise SettingsError(f"rank mode and evolution need whole groups, {advice}")
