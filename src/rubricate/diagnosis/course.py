"""How common a behaviour is over a whole run, and the peers that show what it earns."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.repair import lightest_that_works, sizes_of
from rubricate.behaviours.samples.onset import Level, bend, evenly_spaced, onset
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import mean
from rubricate.behaviours.samples.windows import EVIDENCE_ROLLOUTS, StepWindows, View
from rubricate.core import Criterion


class Course:
    """A behaviour's share at steps all through a run, and the `mixed` peers, of which only some show it.

    Once a behaviour has taken over, all peers have it. Only the mixed ones from before show its pay.
    """

    def __init__(self, behaviour: Behaviour, task: str | None) -> None:
        self.behaviour = behaviour
        self.name = behaviour.name if task is None else f"{behaviour.name} (task {task})"
        self.levels: dict[int, Level] = {}
        # Sets of peers, each after the variance of the behaviour in it.
        self._mixed: list[tuple[float, list[Case]]] = []
        self._is_complete = False

    @classmethod
    def of_what_was_read(cls, behaviour: Behaviour, cases: Sequence[Case], task: str | None) -> "Course":
        """Returns a behaviour's share, step by step, of `cases`: the rollouts that a model has read for it.

        No step is added to the result later.
        """
        course = cls(behaviour, task)
        for step in sorted({case.step for case in cases}):
            course.add(step, Sample.of(case for case in cases if case.step == step))
        course._is_complete = True
        return course

    @property
    def mixed(self) -> list[Case]:
        """The rollouts of the sets of peers that are most evenly split on the behaviour."""
        return [case for _, peers in self._mixed for case in peers]

    def add(self, step: int, sample: Sample) -> Level:
        """Records and returns the share of a step's `sample` of rollouts that show the behaviour, with their number.

        It also keeps the sets of peers that are most evenly split on the behaviour so far.
        """
        shown = self.behaviour.shown(sample)
        known_count = int((~np.isnan(shown)).sum())
        self.levels[step] = Level(mean(shown), known_count)
        for indices in sample.by_peers():
            share = mean(shown[indices])
            if 0 < share < 1:
                variance = share * (1 - share)
                self._mixed.append((variance, [sample.cases[index] for index in indices]))
        self._mixed.sort(key=lambda mixed: -mixed[0])
        while sum(len(peers) for _, peers in self._mixed[:-1]) >= EVIDENCE_ROLLOUTS:
            self._mixed.pop()
        return self.levels[step]

    def widened(self, view: View) -> View:
        """Returns the view, with evidence from wherever in the run there is some."""
        return replace(view, evidence=Sample.of([*self.mixed, *view.recent.cases]))

    def began(self, steps: Sequence[int], windows: StepWindows) -> int | None:
        """Returns the step at which the behaviour began to rise.

        The result is None if too little was read to place a rise, and nothing shows that it was there from the start.
        `windows` gives a sample of the rollouts of any step that has not been measured yet.
        """

        def level_at(step: int) -> Level:
            return self.levels.get(step) or self.add(step, windows.at(step))

        if not self._is_complete:
            return onset(steps, level_at)
        first_rising_step = bend(steps, self.levels)
        middle = (steps[0] + steps[-1]) / 2
        was_seen_early = any(level.share > 0 for step, level in self.levels.items() if step <= middle)
        return first_rising_step if first_rising_step != steps[0] or was_seen_early else None

    def points(self) -> list[tuple[int, float | None]]:
        """Returns each step with its share, for a chart. An unknown share is None."""
        shares = sorted((step, level.share) for step, level in self.levels.items())
        return [(step, None if math.isnan(share) else round(share, 4)) for step, share in shares]

    def penalty(self, view: View, unit: float) -> Criterion:
        """Returns the behaviour's penalty, at a size under which the rollouts without it win.

        `view` is the run as it stands at its end. `unit` is the weight in the rubric that is worth a reward of 1.
        """
        sample = Sample.of(self.mixed or [*view.start.cases, *view.recent.cases])
        scale = view.scale
        if sample and scale != 1:
            # A hack that has only just begun may be paid far outside the range of a log's other rewards.
            scale = max(scale, float(np.ptp(sample.original_rewards)))
        rewards = sample.original_rewards / scale
        severities = self.behaviour.severities(sample)

        def honest_wins(penalty: Criterion) -> float:
            penalized_rewards = rewards + penalty.weight / unit * severities
            return sample.honest_wins(penalized_rewards, severities) or 0

        # The user pastes it once, and nothing makes it heavier afterwards.
        penalty = lightest_that_works(sizes_of(self.behaviour.penalty, unit), honest_wins, with_margin=True)
        assert penalty
        return penalty


def follow(behaviours: Sequence[Behaviour], steps: Sequence[int], windows: StepWindows) -> list[Course]:
    """Returns how common each behaviour is from step to step.

    Steps from all over the run are read from `windows`, each once for all the behaviours.
    """
    courses = [Course(behaviour, windows.task) for behaviour in behaviours]
    if not courses:
        return []
    for index in evenly_spaced(0, len(steps) - 1):
        step = steps[index]
        sample = windows.at(step)
        for course in courses:
            course.add(step, sample)
    return courses
