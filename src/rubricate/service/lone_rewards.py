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
    def __init__(self, service: Service) -> None:
        self._service = service
        self._stand_ins = StandIns()
        self._failures = Failures(MOST_FAILED_SAMPLES)

    def of(self, prompts: Sequence[Any], scores: Sequence[Score]) -> list[Rewards]:
        """Takes each rollout's prompt and score. It may read the run, so it is called off the event loop."""
        self._failures.note(scores)
        evolves = self._service.pipeline.settings.evolution is not None
        of_the_run = metrics_in(status(self._service.store)) if evolves else {}
        # Those that are scored go first, so that they can stand in for the others of this request.
        scored_first = sorted(range(len(scores)), key=lambda at: scores[at].reward is None)
        by_place = {at: self._stand_ins.rewards(prompts[at], [scores[at]]) for at in scored_first}
        return [
            Rewards(by_place[at], [score], {"rubricate/unscored": float(score.reward is None), **of_the_run})
            for at, score in enumerate(scores)
        ]
