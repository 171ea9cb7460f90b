"""The writer's reward: the margin that its rubric gives a pair, plus its format."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from rubricate.integrations.common.processes import gather_from_all, map_across_processes, own_part
from rubricate.scoring.scorer import Scorer
from rubricate.training.cotraining.unlabelled_pairs import group_of
from rubricate.writing.shape import is_well_formed, rubric_in
from rubricate.writing.writer import margin, start_pairs


class RubricResult(NamedTuple):
    """How one reply of the writer's did on its pair.

    `margin` is None where a judgment failed, and 0 for a reply that holds no rubric.
    """

    margin: float | None
    is_well_formed: bool


class WriterReward:
    """TRL's reward function for the writer: a weighted sum of its rubric's margin and of whether it is well formed."""

    def __init__(self, scorer: Scorer, margin_weight: float, format_weight: float) -> None:
        self.__name__ = "writer"
        self._scorer = scorer
        self._margin_weight = margin_weight
        self._format_weight = format_weight

    def __call__(
        self, completions: Sequence[Any], pair: Sequence[str], log_metric: Any = None, **_: Any
    ) -> list[float | None]:
        """Returns a reward for each of this process's completions, or None where a judgment failed.

        TRL gives no gradient for a None, since this is the writer's only reward.

        Each completion is a reply of the writer's. `pair` has, for each, the preferred and rejected answers on which
        its rubric is tried, as JSON. The margin is the preferred answer's reward less the other's.
        """
        replies = [completion[-1].get("content") or "" for completion in completions]
        by_process = gather_from_all(list(zip(replies, pair, strict=True)))
        all_samples = [sample for samples in by_process for sample in samples]
        results = map_across_processes(all_samples, self.results)
        if log_metric:
            margins = [result.margin for result in results if result.margin is not None]
            log_metric("writer/valid", fmean(result.is_well_formed for result in results))
            log_metric("writer/unscored", 1 - len(margins) / len(results))
            if margins:
                log_metric("writer/margin", fmean(margins))
        return [self._reward_of(result) for result in own_part(results, by_process)]

    def _reward_of(self, result: RubricResult) -> float | None:
        if result.margin is None:
            return None
        return self._margin_weight * result.margin + self._format_weight * result.is_well_formed

    def results(self, samples: Sequence[tuple[str, str]]) -> list[RubricResult]:
        """Returns how each reply's rubric does on its pair. A sample is a reply of the writer's, and a pair as JSON.

        A pair is a preferred and a rejected answer, and the margin is the first one's reward less the other's.
        """
        rubrics = [rubric_in(reply) for reply, _ in samples]
        pairs = (json.loads(pair) for _, pair in samples)
        trials = [(rubric, group_of(pair)) for rubric, pair in zip(rubrics, pairs, strict=True) if rubric]
        pipeline = self._scorer._pipeline
        judging = start_pairs(pipeline.grader, pipeline.settings.mode, trials)
        trial_scores = iter(self._scorer._unless_down(judging.result()))
        results = []
        for rubric in rubrics:
            if rubric:
                results.append(RubricResult(margin(next(trial_scores)), is_well_formed=is_well_formed(rubric)))
            else:
                results.append(RubricResult(margin=0, is_well_formed=False))
        return results
