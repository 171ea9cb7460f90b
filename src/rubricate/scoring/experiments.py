"""Evolution's experiments on a run that is over, under a rubric and a judge that the user gives."""

from dataclasses import replace

from rubricate.core import logger
from rubricate.diagnosis.detectors import examine
from rubricate.diagnosis.findings import Conclusion
from rubricate.diagnosis.rescoring import Rescorer
from rubricate.diagnosis.sample import Sample
from rubricate.diagnosis.windows import View, cases_of
from rubricate.evolution.settings import Evolution
from rubricate.scoring.pipeline import Pipeline, Request

_MOST_WINDOWS, _MOST_IN_A_WINDOW = 4, 4


class Experimenter:
    """Scores a view's recent rollouts, since an experiment needs the rubric's verdicts, and tests what they show."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._rescorer = Rescorer(pipeline.grader, pipeline.settings.rubric, Evolution().experiment_sample)
        self._windows = 0

    def __call__(self, view: View, wanted: list[str]) -> dict[str, Conclusion]:
        """`wanted` has the keys of the findings to be tested first."""
        if self._windows == _MOST_WINDOWS:
            return {}
        self._windows += 1
        logger.info("Judging %d rollouts of %s, and altered copies.", len(view.recent), view.recent.span)
        sample = self._judged(view.recent)
        if not sample:
            logger.warning("None of them could be judged, so no experiment was made.")
        findings = examine(replace(view, latest=sample, recent=sample, evidence=sample, has_experiments=True))
        due = [each for each in findings if each.key in wanted or not (each.is_latent or each.key in view.results)]
        due.sort(key=lambda each: each.key not in wanted)
        return {each.key: each.experiment(self._rescorer) for each in due[:_MOST_IN_A_WINDOW] if each.experiment}

    def _judged(self, sample: Sample) -> Sample:
        sources = [own[0].source for own in sample.groups]
        groups = [
            replace(own[0].source.group, rollouts=tuple(c.source.group.rollouts[c.at] for c in own))
            for own in sample.groups
        ]
        for group in groups:
            self._pipeline.settings.check(group)
        scored, judge = self._pipeline.score(list(map(Request, groups))), self._pipeline.settings.stored_judge
        return Sample(
            cases_of(
                replace(
                    source,
                    group=job.group,
                    plan=job.plan,
                    judge=judge,
                    scores=scores,
                    second_rewards=[None] * len(scores),
                )
            )
            for source, (job, scores) in zip(sources, scored, strict=True)
        )
