"""The writer's reward: the margin that its rubric gives a pair, plus its format."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from rubricate.integrations.common.processes import gathered, own_place, shared_out
from rubricate.scoring.scorer import Scorer
from rubricate.training.cotraining.unlabelled_pairs import group_of
from rubricate.writing.shape import is_well_formed, rubric_in
from rubricate.writing.writer import margin, start_pairs


class RubricResult(NamedTuple):
    """`margin` is None where a judgment failed, and 0 for a reply that holds no rubric."""

    margin: float | None
    is_well_formed: bool


class WriterReward:
    def __init__(self, scorer: Scorer, margin_weight: float, format_weight: float) -> None:
        self.__name__ = "writer"
        self._scorer = scorer
        self._weights = (margin_weight, format_weight)

    def __call__(
        self, completions: Sequence[Any], pair: Sequence[str], log_metric: Any = None, **_: Any
    ) -> list[float | None]:
        """TRL gives no gradient for a None, since this is the writer's only reward."""
        own = [(each[-1].get("content") or "", pair_json) for each, pair_json in zip(completions, pair, strict=True)]
        by_process = gathered(own)
        results = shared_out([sample for samples in by_process for sample in samples], self.results)
        if log_metric:
            margins = [each.margin for each in results if each.margin is not None]
            log_metric("writer/valid", fmean(each.is_well_formed for each in results))
            log_metric("writer/unscored", 1 - len(margins) / len(results))
            if margins:
                log_metric("writer/margin", fmean(margins))
        start, (for_margin, for_format) = sum(map(len, by_process[: own_place()[0]])), self._weights
        return [
            None if each.margin is None else for_margin * each.margin + for_format * each.is_well_formed
            for each in results[start : start + len(own)]
        ]

    def results(self, samples: Sequence[tuple[str, str]]) -> list[RubricResult]:
        """Each sample is a reply of the writer's, and a pair as JSON."""
        rubrics = [rubric_in(reply) for reply, _ in samples]
        pairs = (json.loads(pair) for _, pair in samples)
        trials = [(rubric, group_of(pair)) for rubric, pair in zip(rubrics, pairs, strict=True) if rubric]
        pipeline = self._scorer._pipeline
        scored = iter(self._scorer._unless_down(start_pairs(pipeline.grader, pipeline.settings.mode, trials).result()))
        none = RubricResult(0, False)
        return [RubricResult(margin(next(scored)), is_well_formed(each)) if each else none for each in rubrics]
