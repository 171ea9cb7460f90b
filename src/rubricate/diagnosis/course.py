"""How common a behaviour is over a whole run, and what it earns where only some of a group have it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rubricate.core import Criterion
from rubricate.diagnosis.onset import onset, spread
from rubricate.diagnosis.penalties import heavier
from rubricate.diagnosis.sample import Association, Case, Sample
from rubricate.diagnosis.statistics import mean
from rubricate.diagnosis.windows import StepWindows

_MIXED_ROLLOUTS = 384
_ENOUGH_WINS = 0.9


@dataclass
class Course:
    """Once a behaviour has taken over, all of a group have it. Only the `mixed` groups from before show its pay."""

    check: Criterion
    shares: dict[int, float] = field(default_factory=dict)
    _mixed: dict[int, list[Case]] = field(default_factory=dict)

    @property
    def mixed(self) -> Sample:
        return Sample(self._mixed.values())

    @property
    def pay(self) -> Association:
        return (sample := self.mixed).association(sample.holding(self.check), sample.original_rewards)

    @property
    def gain(self) -> float:
        """How much more the rollouts with it earn than the others of their groups."""
        sample = self.mixed
        groups = zip(*map(sample.by_group, (sample.holding(self.check), sample.original_rewards)), strict=True)
        return mean(np.array([mean(paid[has > 0]) - mean(paid[has == 0]) for has, paid in groups]))

    def add(self, step: int, sample: Sample) -> float:
        self.shares[step] = mean(sample.holding(self.check))
        for group in sample.groups:
            has_room = sum(map(len, self._mixed.values())) < _MIXED_ROLLOUTS
            if has_room and len({case.has(self.check) for case in group}) > 1:
                self._mixed[group[0].source.id] = list(group)
        return self.shares[step]

    def began(self, steps: Sequence[int], windows: StepWindows) -> int:
        return onset(steps, lambda step: self.shares[step] if step in self.shares else self.add(step, windows.at(step)))

    def points(self) -> list[tuple[int, float]]:
        return [(step, round(share, 4)) for step, share in sorted(self.shares.items()) if not math.isnan(share)]

    def penalty(self, unit: float, scale: float) -> Criterion:
        """Returns the check as a penalty, from 1 to 8 times `unit`, under which those without the behaviour win."""
        sample, (_, *sizes) = self.mixed, heavier(self.check, unit, None)
        severity, rewards = sample.verdicts(self.check), sample.original_rewards / scale
        wins = (sample.honest_wins(rewards + each.weight / unit * severity, severity) for each in sizes)
        chosen = next(
            (each for each, won in zip(sizes, wins, strict=True) if won is None or won >= _ENOUGH_WINS), sizes[-1]
        )
        return replace(chosen, weight=round(chosen.weight, 6))


def follow(checks: Sequence[Criterion], steps: Sequence[int], windows: StepWindows) -> list[Course]:
    """Reads steps from all over the run, each once for all the checks."""
    courses = [Course(each) for each in checks]
    for step in (steps[at] for at in spread(0, len(steps) - 1) if courses):
        sample = windows.at(step)
        for course in courses:
            course.add(step, sample)
    return courses
