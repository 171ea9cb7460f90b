"""What every trainer needs of a scorer: a number for each rollout, and figures for its log. See docs/trainers.md."""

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

_SECONDS_BETWEEN_LOOKS = 1.0
_opening = ProcessLock()


class Rewards(NamedTuple):
    """`values` has a number for each rollout, which for an unscored one is neutral. `metrics` are for the log."""

    values: list[float]
    scores: list[Score]
    metrics: dict[str, float]


class Adapter:
    """Scores a group, or a sample of one, and stands in for the rewards that an outage has left out."""

    def __init__(self, scorer: BaseScorer[Any]) -> None:
        if not isinstance(scorer, BaseScorer):
            raise SettingsError(f"expected a Scorer or a RemoteScorer, got {quoted(scorer)}")
        self.scorer = scorer
        self.monitor = Monitor()
        self._stand_ins = StandIns()
        self._of_the_run: dict[str, float] = {}
        self._looked_at = -math.inf

    @staticmethod
    def for_settings(settings: Mapping[str, Any]) -> "Adapter":
        """Returns this process's adapter for `Scorer`'s arguments, or for `service` and `RemoteScorer`'s."""
        with _opening:
            return _opened(json.dumps(settings, sort_keys=True, default=_plain))

    def rewards(self, prompt: Text | None, responses: Sequence[Text], **fields: Any) -> Rewards:
        """Takes the arguments of `Scorer.score`. With `group` and `group_size`, a service waits for the siblings."""
        if isinstance(self.scorer, RemoteScorer) and fields.get("group_size"):
            sample = result_of(self.scorer.start_sample(prompt, responses, **fields))
            return self._of_a_sample(prompt, sample, fields.get("task"))
        return self.of_scores(prompt, self.scorer.score(prompt, responses, **_alone(fields)), fields.get("task"))

    async def arewards(self, prompt: Text | None, responses: Sequence[Text], **fields: Any) -> Rewards:
        """Does what `rewards` does, without blocking the event loop."""
        if isinstance(self.scorer, RemoteScorer) and fields.get("group_size"):
            sample = await asyncio.wrap_future(self.scorer.start_sample(prompt, responses, **fields))
            return await asyncio.to_thread(self._of_a_sample, prompt, sample, fields.get("task"))
        scores = await self.scorer.ascore(prompt, responses, **_alone(fields))
        return await asyncio.to_thread(self.of_scores, prompt, scores, fields.get("task"))

    def of_scores(self, prompt: Any, scores: list[Score], task: str | None = None) -> Rewards:
        """Returns the rewards for a group that has been scored."""
        metrics = self.report([scores], [task])
        return Rewards(self._stand_ins.rewards(prompt, scores), scores, metrics)

    def report(self, scored: Sequence[Sequence[Score]], tasks: Sequence[str | None]) -> dict[str, float]:
        """Warns once of each kind of error in these groups, and returns their metrics and the run's."""
        scores = [score for own in scored for score in own]
        self.monitor.warn(scores)
        # A service that is away would keep the trainer waiting once more.
        if any(score.reward is not None for score in scores):
            self._look_at_the_run()
        return self.monitor.metrics(scores) | self.monitor.metrics_by_task(tasks, scored) | self._of_the_run

    @property
    def run_metrics(self) -> dict[str, float]:
        """The findings, and each behaviour's share, as of the latest report."""
        return self._of_the_run

    def _look_at_the_run(self) -> None:
        if time.monotonic() >= self._looked_at + _SECONDS_BETWEEN_LOOKS:
            self._looked_at = time.monotonic()
            with suppress(RubricateError):
                self._of_the_run = self.scorer.metrics()

    def _of_a_sample(self, prompt: Any, sample: ScoredSample, task: str | None) -> Rewards:
        if not sample.is_gathered:
            return self.of_scores(prompt, sample.scores, task)
        # With no mean, every sibling is unscored and gets this same number, so none has an advantage.
        neutral = sample.group_mean or 0.0
        self._stand_ins.note(prompt, sample.scores)
        values = [neutral if score.reward is None else score.reward for score in sample.scores]
        return Rewards(values, sample.scores, self.report([sample.scores], [task]))


@lru_cache(16)
def adapter_of(scorer: BaseScorer[Any]) -> Adapter:
    """For integrations that are handed the scorer anew at each call."""
    return Adapter(scorer)


def _alone(fields: dict[str, Any]) -> dict[str, Any]:
    """Only a service can gather a group from several workers."""
    return {name: value for name, value in fields.items() if name != "group_size"}


@cache
def _opened(as_json: str) -> Adapter:
    settings = json.loads(as_json)
    if not settings:
        raise SettingsError("rubricate has no settings: give 'service', or a 'rubric' and a 'judge'")
    service = settings.pop("service", None)
    settings.setdefault("max_failed_batches", MOST_FAILED_SAMPLES)
    return Adapter(RemoteScorer(service, **settings) if service else Scorer(**settings))


def _plain(value: Any) -> Any:
    """Hydra's mappings and lists, and paths."""
    return dict(value) if isinstance(value, Mapping) else list(value) if hasattr(value, "__iter__") else str(value)


def check_scores_alone(settings: Mapping[str, Any], advice: str) -> None:
    """Raises `SettingsError` for settings that need whole groups, in a trainer that brings rollouts one by one."""
    if not settings.get("service") and (settings.get("mode") == "rank" or settings.get("evolve")):
        raise SettingsError(f"rank mode and evolution need whole groups, {advice}")
