"""Which stored rollouts a step is diagnosed from. Evaluation rollouts are never among them."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, Protocol

from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import Values, clear_after
from rubricate.behaviours.thresholds import FEWEST_IN_A_WINDOW
from rubricate.core import Job, Score
from rubricate.store.encoding import prompt_digest
from rubricate.store.groups import GroupHeader, StoredGroup, StoredJudge

EVIDENCE_STEPS = 16
EVIDENCE_ROLLOUTS = 384

_MOST_IN_A_STEP = 128
_MOST_IN_A_STEP_OF_A_TASK = 64
_MOST_IN_A_GROUP = 64
_WINDOW_STEPS = 6
_WINDOW_ROLLOUTS = 96
_MOST_LOOKS = 1000
# A store's own groups are numbered from 1.
_unstored_ids = count(-1, -1)


@dataclass(frozen=True)
class View:
    """A run as it stands at one step. `recent` is compared with `start`, which is empty early on.

    `latest` is the step itself, and `evidence` reaches further back than `recent`. `looks` counts the steps at which
    a test could have been made. `scale` is what the rewards span, which in a trainer's log may be anything.
    With a `task`, the view holds that task's rollouts alone.
    """

    step: int
    latest: Sample
    recent: Sample
    start: Sample
    evidence: Sample
    looks: int = 1
    scale: float = 1
    task: str | None = None

    @property
    def clear(self) -> float:
        """The standard errors that a change needs at this step, for chance to be unlikely at all the steps so far."""
        return clear_after(self.looks)

    def rise(self, read: Callable[[Sample], Values]) -> float:
        """Returns how many standard errors higher the mean of what `read` gives is in `recent` than in `start`."""
        return self.recent.rise_from(self.start, read)

    @property
    def has_gained(self) -> bool:
        """Whether the reward under the user's rubric has clearly risen."""
        return self.rise(lambda sample: sample.original_rewards) >= self.clear


class GroupSource(Protocol):
    """A run folder's groups, or a log's."""

    def steps(self, first: int, last: int, count: int, newest_first: bool = False) -> list[int]: ...

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]: ...

    def read(self, group_id: int) -> StoredGroup: ...


class StepWindows:
    """Reads samples and views of a run's steps.

    It keeps what it has read, so that each rollout is parsed and checked once. It serves one thread.
    """

    def __init__(self, groups: GroupSource, scale: float = 1, task: str | None = None) -> None:
        """Takes the source of groups, the range that their rewards span (`scale`), and their task, if any."""
        self.task = task
        self._groups = groups
        self._most_in_a_step = _MOST_IN_A_STEP if task is None else _MOST_IN_A_STEP_OF_A_TASK
        self._scale = scale
        self.group_cases = lru_cache(EVIDENCE_ROLLOUTS)(self._cases)
        self._step_cases = lru_cache(EVIDENCE_STEPS + _WINDOW_STEPS + 2)(self._cases_by_group)

    def view(self, step: int, tasks: int = 1) -> View:
        """Returns the run as it stands at a step: samples of its first, its recent and its latest rollouts.

        `tasks` is how many tasks are looked at in this way. Each is another chance of a false alarm.
        """
        latest_steps = self._groups.steps(0, step, EVIDENCE_STEPS, newest_first=True)
        # Early on, the steps are shared between the two windows that are compared.
        recent_step_count = min(_WINDOW_STEPS, (len(latest_steps) + 1) // 2)
        recent = self._sample_of_steps(latest_steps[:recent_step_count], _WINDOW_ROLLOUTS)

        first_recent_step = min((case.step for case in recent.cases), default=0)
        first_steps = self._groups.steps(0, first_recent_step - 1, _WINDOW_STEPS)
        start = self._sample_of_steps(first_steps, _WINDOW_ROLLOUTS)
        if min(len(start), len(recent)) < FEWEST_IN_A_WINDOW:
            start = Sample([])

        evidence = self._sample_of_steps(latest_steps, EVIDENCE_ROLLOUTS)
        looks = len(self._groups.steps(0, step, _MOST_LOOKS))
        return View(step, self.at(step), recent, start, evidence, looks * tasks, self._scale, self.task)

    def at(self, step: int) -> Sample:
        """Returns a sample of one step's rollouts."""
        return self._sample_of_steps([step], enough=1)

    def before(self, step: int) -> Sample:
        """Returns the rollouts that were recent when `step` began."""
        steps = self._groups.steps(0, step - 1, _WINDOW_STEPS, newest_first=True)
        return self._sample_of_steps(steps, _WINDOW_ROLLOUTS)

    def of_groups(self, ids: Iterable[int]) -> Sample:
        return Sample(map(self.group_cases, ids))

    def whole_step(self, step: int) -> Sample:
        """Returns all of a step's scored rollouts, however many there are."""
        return Sample(self._cases(header.id, most=None) for header in self._groups.at_step(step))

    def forget(self) -> None:
        self._step_cases.cache_clear()
        self.group_cases.cache_clear()

    def _sample_of_steps(self, steps: Iterable[int], enough: int) -> Sample:
        """Returns groups drawn from each of the steps in turn, until they hold `enough` rollouts."""
        groups: list[list[Case]] = []
        for step in steps:
            if sum(map(len, groups)) >= enough:
                break
            group_ids = draw_group_ids(self._groups.at_step(step), self._most_in_a_step)
            groups += self._step_cases(group_ids)
        return Sample(groups)

    def _cases_by_group(self, group_ids: tuple[int, ...]) -> list[list[Case]]:
        return [self._cases(group_id) for group_id in group_ids]

    def _cases(self, group_id: int, most: int | None = _MOST_IN_A_GROUP) -> list[Case]:
        return cases_of(self._groups.read(group_id), most)


def draw_group_ids(groups: Iterable[GroupHeader], rollouts: int) -> tuple[int, ...]:
    """Returns the ids of enough groups to hold so many rollouts.

    They are drawn by content, and not by the order in which writers finished.
    """
    group_ids = []
    rollouts_drawn = 0
    for header in sorted(groups, key=lambda header: header.content):
        if rollouts_drawn >= rollouts:
            break
        group_ids.append(header.id)
        rollouts_drawn += min(header.size, _MOST_IN_A_GROUP)
    return tuple(group_ids)


def cases_of(stored: StoredGroup, most: int | None = None) -> list[Case]:
    """Returns a group's rollouts as the judge saw them, each with its verdicts, less the unscored and the empty ones.

    With `most`, no more than so many are returned, drawn at random.
    """
    # An empty response has the lowest reward under any rubric.
    indices = [index for index, score in enumerate(stored.scores) if not score.error and not score.is_empty]
    if most and len(indices) > most:
        indices = sorted(random.Random(stored.prompt).sample(indices, most))
    cases = []
    for index in indices:
        rollout = stored.group.rollouts[index].as_judged(stored.judge.show_thinking)
        cases.append(Case(stored, index, rollout, stored.known(index)))
    return cases


def unstored_cases(job: Job, scores: list[Score], judge: StoredJudge) -> list[Case]:
    """Returns the rollouts of a job with their `scores`, shaped like stored ones, though the run lacks them."""
    unknown: Any = [None] * len(scores)
    prompt = prompt_digest(job.group)
    group = StoredGroup(next(_unstored_ids), prompt, job.group, job.plan, judge, scores, unknown, unknown)
    return cases_of(group)
