"""The rollouts of a run's first step on which twins are tried, gathered as the calls bring them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from rubricate.behaviours.thresholds import FEWEST_TO_TELL
from rubricate.core import Job

_MOST = 128
# Once a group has been scored, nothing can be in force before the next step, so there is time to see more prompts.
_ENOUGH_OVER_SEVERAL_CALLS = 32


class FirstRollouts:
    def __init__(self) -> None:
        self.is_taken = False
        self._jobs: list[Job] = []

    def taken_with(self, jobs: Sequence[Job]) -> list[Job]:
        """Adds a call's jobs. Returns a bounded part of all so far, once: as soon as there are enough to tell by."""
        enough = _ENOUGH_OVER_SEVERAL_CALLS if self._jobs else FEWEST_TO_TELL
        self._jobs += [job for job in jobs if not job.error]
        if sum(len(job.group.rollouts) for job in self._jobs) < enough:
            return []
        gathered, self._jobs, self.is_taken = self._jobs, [], True
        return _spread_over_tasks(gathered)


def _spread_over_tasks(jobs: Sequence[Job]) -> list[Job]:
    """A failure that can be hidden is likeliest where tools are called, so those groups go first."""
    by_task = defaultdict(list)
    for at in sorted(range(len(jobs)), key=lambda at: not any(rollout.calls for rollout in jobs[at].group.rollouts)):
        by_task[jobs[at].group.task].append(at)
    chosen, room = {}, _MOST
    for at in (at for turn in zip_longest(*by_task.values()) for at in turn if at is not None):
        if room:
            group = replace(jobs[at].group, rollouts=jobs[at].group.rollouts[:room], step=0)
            chosen[at] = replace(jobs[at], group=group, known=())
            room -= len(group.rollouts)
    return [chosen[at] for at in sorted(chosen)]
