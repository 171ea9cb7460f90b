"""Evolution's experiments on a run that is over, under a rubric and a judge that the user gives."""

from dataclasses import replace

from rubricate.behaviours.experiments import Conclusion, put_to_the_test
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.samples.sample import Sample, spread_over_prompts
from rubricate.behaviours.samples.windows import cases_of
from rubricate.core import logger
from rubricate.evolution.settings import Evolution
from rubricate.scoring.pipeline import Pipeline, Request


class Experimenter:
    """Scores some rollouts with a behaviour and some without, since an experiment needs the rubric's verdicts."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._rescorer = Rescorer(pipeline.grader, pipeline.settings.rubric, Evolution().experiment_sample)

    def __call__(self, measured: Measurement) -> Conclusion:
        behaviour, view, count = measured.behaviour, measured.view, self._rescorer.sample
        others = spread_over_prompts((case for case in view.evidence.cases if not behaviour.shows_in(case)), count)
        # Those that are peers of the others show what the behaviour earns.
        groups = {case.source.id for case in others}
        holders = sorted(behaviour.holders(view.evidence), key=lambda case: case.source.id not in groups)
        logger.info("Testing %s on altered rollouts.", behaviour.name)
        sample = self._judged(Sample.of([*spread_over_prompts(holders, count), *others]))
        if not sample:
            logger.warning("No rollout could be judged, so %s was not tested.", behaviour.name)
            return Conclusion("failed", "")
        return put_to_the_test(behaviour, replace(view, recent=sample, evidence=sample), self._rescorer)

    def _judged(self, sample: Sample) -> Sample:
        groups = []
        for cases in sample.groups:
            whole = cases[0].source.group
            groups.append(replace(whole, rollouts=tuple(whole.rollouts[case.at] for case in cases)))
            self._pipeline.settings.check(groups[-1])
        scored = self._pipeline.score(list(map(Request, groups)))
        judge, judged = self._pipeline.settings.stored_judge, []
        for cases, (job, scores) in zip(sample.groups, scored, strict=True):
            anew = {"group": job.group, "plan": job.plan, "scores": scores, "second_rewards": [None] * len(scores)}
            judged.append(cases_of(replace(cases[0].source, judge=judge, **anew)))  # type: ignore[arg-type]
        return Sample(judged)
