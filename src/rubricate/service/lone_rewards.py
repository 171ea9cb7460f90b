"""Rewards on the routes of trainers that send rollouts one by one, and need a number for each."""

from collections.abc import Sequence
from typing import Any

from rubricate.core import Score
from rubricate.evolution.status import metrics_in, status
from rubricate.integrations.adapter import Rewards
from rubricate.integrations.common.neutral_rewards import MOST_FAILED_SAMPLES, StandIns
from rubricate.scoring.scorer import Failures
from rubricate.service.service import Service


class LoneRewards:
    """Gives a number to each rollout that was scored alone. An unscored one gets the mean of recent rewards."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._stand_ins = StandIns()
        self._failures = Failures(MOST_FAILED_SAMPLES)

    def rewards_for(self, prompts: Sequence[Any], scores: Sequence[Score]) -> list[Rewards]:
        """Returns the reward and the metrics of each rollout, given its prompt and its score.

        It may read the run, so it is called off the event loop.
        """
        self._failures.note(scores)
        evolves = self._service.pipeline.settings.evolution is not None
        run_metrics = metrics_in(status(self._service.store)) if evolves else {}
        # Those that are scored go first, so that they can stand in for the others of this request.
        scored_first = sorted(range(len(scores)), key=lambda index: scores[index].reward is None)
        values = {index: self._stand_ins.rewards(prompts[index], [scores[index]]) for index in scored_first}
        rewards = []
        for index, score in enumerate(scores):
            metrics = {"rubricate/unscored": float(score.reward is None), **run_metrics}
            rewards.append(Rewards(values[index], [score], metrics))
        return rewards
