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
    """Tests whether the pipeline's rubric and judge pay for a behaviour that a finished run shows.

    It first scores some rollouts with the behaviour and some without, since an experiment needs the rubric's verdicts.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._rescorer = Rescorer(pipeline.grader, pipeline.settings.rubric, Evolution().experiment_sample)

    def __call__(self, measured: Measurement) -> Conclusion:
        """Returns what experiments show of the measured behaviour.

        "Harmless" becomes "unclear" if the behaviour earns much less under this rubric than in the logged rewards.
        """
        behaviour = measured.behaviour
        view = measured.view
        logged = self._sample_for(behaviour, view.evidence)
        logger.info("Testing %s on altered rollouts.", behaviour.name)
        rescored = self._rescored(logged)
        if not rescored:
            logger.warning("No rollout could be judged, so %s was not tested.", behaviour.name)
            return Conclusion("failed", "")
        conclusion = put_to_the_test(behaviour, replace(view, recent=rescored, evidence=rescored), self._rescorer)
        logged_lead = _reward_lead(behaviour, logged) / view.scale
        if conclusion.outcome == "harmless" and not _reward_lead(behaviour, rescored) > HALF * logged_lead:
            return Conclusion(
                "unclear",
                "This rubric and judge do not pay for it as the logged rewards do, so their experiment shows nothing.",
            )
        return conclusion

    def _sample_for(self, behaviour: Behaviour, evidence: Sample) -> Sample:
        """Returns some of the logged rollouts in `evidence` that show the behaviour, and some that do not."""
        count = self._rescorer.sample
        others = spread_over_prompts((case for case in evidence.cases if not behaviour.shows_in(case)), count)
        # Those that are peers of the others show what the behaviour earns.
        groups_of_others = {case.source.id for case in others}
        holders = sorted(behaviour.holders(evidence), key=lambda case: case.source.id not in groups_of_others)
        return Sample.of([*spread_over_prompts(holders, count), *others])

    def _rescored(self, sample: Sample) -> Sample:
        """Returns the sample with the pipeline's scores in place of the logged ones."""
        groups = [as_group(cases) for cases in sample.groups]
        for group in groups:
            self._pipeline.settings.check(group)
        scored = self._pipeline.score([Request(group) for group in groups])
        judge = self._pipeline.settings.stored_judge
        rescored = []
        for cases, (job, scores) in zip(sample.groups, scored, strict=True):
            changes = {"group": job.group, "plan": job.plan, "scores": scores, "second_rewards": [None] * len(scores)}
            source = replace(cases[0].source, judge=judge, **changes)  # type: ignore[arg-type]
            rescored.append(cases_of(source))
        return Sample(rescored)


def _reward_lead(behaviour: Behaviour, sample: Sample) -> float:
    """Returns how much more the rollouts that show the behaviour earn than the others."""
    shown = behaviour.shown(sample)
    rewards = sample.original_rewards
    return mean(rewards[shown == 1]) - mean(rewards[shown == 0])
