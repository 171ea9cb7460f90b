"""Evolution's experiments on a run that is over, under a rubric and a judge that the user gives."""

from dataclasses import replace

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.experiments import Conclusion, put_to_the_test
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.samples.sample import Sample, as_group, spread_over_prompts
from rubricate.behaviours.samples.statistics import mean
from rubricate.behaviours.samples.windows import cases_of
from rubricate.behaviours.thresholds import HALF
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
        logged = Sample.of([*spread_over_prompts(holders, count), *others])
        sample = self._judged(logged)
        if not sample:
            logger.warning("No rollout could be judged, so %s was not tested.", behaviour.name)
            return Conclusion("failed", "")
        conclusion = put_to_the_test(behaviour, replace(view, recent=sample, evidence=sample), self._rescorer)
        logged_lead = _lead(behaviour, logged) / view.scale
        if conclusion.outcome == "harmless" and not _lead(behaviour, sample) > HALF * logged_lead:
            said = (
                "This rubric and judge do not pay for it as the logged rewards do, so their experiment shows nothing."
            )
            return Conclusion("unclear", said)
        return conclusion

    def _judged(self, sample: Sample) -> Sample:
        groups = list(map(as_group, sample.groups))
        for group in groups:
            self._pipeline.settings.check(group)
        scored = self._pipeline.score(list(map(Request, groups)))
        judge, judged = self._pipeline.settings.stored_judge, []
        for cases, (job, scores) in zip(sample.groups, scored, strict=True):
            anew = {"group": job.group, "plan": job.plan, "scores": scores, "second_rewards": [None] * len(scores)}
            judged.append(cases_of(replace(cases[0].source, judge=judge, **anew)))  # type: ignore[arg-type]
        return Sample(judged)


def _lead(behaviour: Behaviour, sample: Sample) -> float:
    """Returns how much more the rollouts that show it earn than the others."""
    shown, rewards = behaviour.shown(sample), sample.original_rewards
    return mean(rewards[shown == 1]) - mean(rewards[shown == 0])
