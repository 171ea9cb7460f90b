"""Which reader is used, and which rollouts it is given."""

import random
from collections.abc import Sequence

from rubricate.behaviours.reading.checklist import ChecklistReader
from rubricate.behaviours.reading.reader import RolloutReader
from rubricate.behaviours.reading.verdict_reader import VerdictReader
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.thresholds import FEWEST_ROLLOUTS
from rubricate.judging.grader import Grader
from rubricate.judging.judges.model_judge import ModelJudge


def readers_of(grader: Grader) -> list[RolloutReader]:
    """Returns the ways in which the main judge may be asked which statements hold of a rollout, the better first."""
    judge = grader.judge()
    if isinstance(judge, ModelJudge):
        return [ChecklistReader(judge.model), VerdictReader(grader)]
    return [VerdictReader(grader)]


def across_tasks(of_the_run: Sample, of_tasks: Sequence[Sample], count: int) -> list[Case]:
    """Returns `count` rollouts of the whole run's sample and, since those may pass a task by, a few of each task's."""
    cases = in_reading_order(of_the_run)[:count]
    for sample in of_tasks:
        cases += in_reading_order(sample)[:FEWEST_ROLLOUTS]
    by_id = {case.id: case for case in cases}
    return list(by_id.values())


def in_reading_order(sample: Sample, newest_first: bool = True) -> list[Case]:
    """Returns the sample's rollouts in an order in which any start of the list is a fair sample, over many prompts.

    They come two from a group, since only peers show what a behaviour earns.
    """
    ranked = []
    for group_number, group in enumerate(sample.groups):
        # A trainer may log each group in the order of its rewards, so no two are shuffled alike.
        chance = random.Random(f"{group[0].source.prompt} {group[0].step}")
        shuffled = chance.sample(list(group), len(group))
        for index, case in enumerate(shuffled):
            pair_number = index // 2
            step_order = -case.step if newest_first else case.step
            rank = pair_number, step_order, group_number
            ranked.append((rank, case))
    return [case for _, case in sorted(ranked, key=lambda pair: pair[0])]
