"""Which stored rollouts a step is diagnosed from. Evaluation rollouts are never among them."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, count
from typing import Any, Protocol

from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import Values, clear_after
from rubricate.behaviours.thresholds import FEWEST_IN_A_WINDOW
from rubricate.core import Job, Score
from rubricate.store.encoding import prompt_digest
from rubricate.store.groups import GroupHeader, StoredGroup, StoredJudge

EVIDENCE_STEPS, EVIDENCE_ROLLOUTS = 16, 384

_MOST_IN_A_STEP, _MOST_IN_A_STEP_OF_A_TASK = 128, 64
_MOST_IN_A_GROUP = 64
_WINDOW_STEPS, _WINDOW_ROLLOUTS = 6, 96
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
    """Keeps what it has read, so that each rollout is parsed and checked once. It serves one thread."""

    def __init__(self, groups: GroupSource, scale: float = 1, task: str | None = None) -> None:
        self.task = task
        self._groups = groups
        self._most_in_a_step = _MOST_IN_A_STEP if task is None else _MOST_IN_A_STEP_OF_A_TASK
        self._scale = scale
        self.group_cases = lru_cache(EVIDENCE_ROLLOUTS)(self._cases)
        self._step_cases = lru_cache(EVIDENCE_STEPS + _WINDOW_STEPS + 2)(lambda ids: [*map(self._cases, ids)])

    def view(self, step: int, tasks: int = 1) -> View:
        """`tasks` is how many are looked at in this way. Each is another chance of a false alarm."""
        groups = self._groups
        backwards = groups.steps(0, step, EVIDENCE_STEPS, newest_first=True)
        # Early on, the steps are shared between the two that are compared.
        recent = self._gathered(backwards[: min(_WINDOW_STEPS, (len(backwards) + 1) // 2)], _WINDOW_ROLLOUTS)
        until = min((case.step for case in recent.cases), default=0) - 1
        start = self._gathered(groups.steps(0, until, _WINDOW_STEPS), _WINDOW_ROLLOUTS)
        if min(len(start), len(recent)) < FEWEST_IN_A_WINDOW:
            start = Sample([])
        evidence, looks = self._gathered(backwards, EVIDENCE_ROLLOUTS), len(groups.steps(0, step, _MOST_LOOKS))
        return View(step, self.at(step), recent, start, evidence, looks * tasks, self._scale, self.task)

    def at(self, step: int) -> Sample:
        return self._gathered([step], 1)

    def before(self, step: int) -> Sample:
        """Returns the rollouts that were recent when `step` began."""
        return self._gathered(self._groups.steps(0, step - 1, _WINDOW_STEPS, True), _WINDOW_ROLLOUTS)

    def of_groups(self, ids: Iterable[int]) -> Sample:
        return Sample(map(self.group_cases, ids))

    def whole_step(self, step: int) -> Sample:
        return Sample(self._cases(row.id, None) for row in self._groups.at_step(step))

    def forget(self) -> None:
        self._step_cases.cache_clear()
        self.group_cases.cache_clear()

    def _gathered(self, steps: Iterable[int], enough: int) -> Sample:
        groups: list[list[Case]] = []
        for step in steps:
            if sum(map(len, groups)) >= enough:
                break
            groups += self._step_cases(drawn(self._groups.at_step(step), self._most_in_a_step))
        return Sample(groups)

    def _cases(self, group_id: int, most: int | None = _MOST_IN_A_GROUP) -> list[Case]:
        return cases_of(self._groups.read(group_id), most)


def drawn(groups: Iterable[GroupHeader], rollouts: int) -> tuple[int, ...]:
    """Returns the ids of some groups. They go by content, and not by the order in which writers finished."""
    rows = sorted(groups, key=lambda row: row.content)
    counts = accumulate((min(row.size, _MOST_IN_A_GROUP) for row in rows), initial=0)
    return tuple(row.id for row in rows if next(counts) < rollouts)


def cases_of(stored: StoredGroup, most: int | None = None) -> list[Case]:
    # An empty response has the lowest reward under any rubric.
    places = [at for at, each in enumerate(stored.scores) if not each.error and not each.is_empty]
    if most and len(places) > most:
        places = sorted(random.Random(stored.prompt).sample(places, most))
    shows = stored.judge.show_thinking
    return [Case(stored, at, stored.group.rollouts[at].as_judged(shows), stored.known(at)) for at in places]


def unstored_cases(job: Job, scores: list[Score], judge: StoredJudge) -> list[Case]:
    """Returns the cases of a group that was scored on the side."""
    unknown: Any = [None] * len(scores)
    prompt = prompt_digest(job.group)
    return cases_of(StoredGroup(next(_unstored_ids), prompt, job.group, job.plan, judge, scores, unknown, unknown))
