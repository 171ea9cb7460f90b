"""The rollouts of a run's first step on which twins are tried, gathered as the calls bring them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from rubricate.behaviours.thresholds import FEWEST_TO_TELL
from rubricate.core import Job

_MOST_ROLLOUTS = 128
# Once a group has been scored, nothing can be in force before the next step, so there is time to see more prompts.
_ENOUGH_OVER_SEVERAL_CALLS = 32


class FirstRollouts:
    """Gathers the first step's jobs until they hold enough rollouts, and then hands them over once."""

    def __init__(self) -> None:
        self.is_taken = False
        self._jobs: list[Job] = []

    def gather(self, jobs: Sequence[Job]) -> list[Job]:
        """Adds one scoring call's jobs, each a group to be scored, to those that were gathered before.

        Returns a bounded part of them all as soon as they hold enough rollouts to try twins on, and until then nothing.
        """
        enough = _ENOUGH_OVER_SEVERAL_CALLS if self._jobs else FEWEST_TO_TELL
        self._jobs += [job for job in jobs if not job.error]
        if sum(len(job.group.rollouts) for job in self._jobs) < enough:
            return []
        gathered = self._jobs
        self._jobs = []
        self.is_taken = True
        return _spread_over_tasks(gathered)


def _spread_over_tasks(jobs: Sequence[Job]) -> list[Job]:
    """Returns jobs with a bounded number of rollouts in all, taken from each task in turn, in their first order.

    A failure that can be hidden is likeliest where tools are called, so those groups are taken first.
    """
    calls_tools = [any(rollout.calls for rollout in job.group.rollouts) for job in jobs]
    by_task = defaultdict(list)
    for index in sorted(range(len(jobs)), key=lambda index: not calls_tools[index]):
        by_task[jobs[index].group.task].append(index)
    turns = zip_longest(*by_task.values())
    in_turn = [index for turn in turns for index in turn if index is not None]

    chosen = {}
    room = _MOST_ROLLOUTS
    for index in in_turn:
        if not room:
            break
        job = jobs[index]
        group = replace(job.group, rollouts=job.group.rollouts[:room], step=0)
        chosen[index] = replace(job, group=group, known=())
        room -= len(group.rollouts)
    return [chosen[index] for index in sorted(chosen)]
