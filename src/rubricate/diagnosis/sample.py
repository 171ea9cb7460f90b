"""Stored rollouts as arrays, and the measures that compare rollouts within their groups."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rubricate.core import Criterion, JudgmentError, Rollout, Rubric, cached_property
from rubricate.diagnosis.statistics import Labels, Values, mean, rise
from rubricate.judging.checks import run_built_in
from rubricate.judging.text_checks import length_in_words
from rubricate.judging.words import bare_words, stem
from rubricate.store.groups import StoredGroup

_FEWEST_PAIRS = 4
_GRADED_GAP = 0.1
_TIE = 1e-9


def shows(check: Criterion, verdict: float) -> bool:
    """Whether a rollout shows what a check penalizes. Half of a phrase is penalized, but is not the phrase."""
    return verdict >= 1 if check.check and check.check.test == "no_phrase" else verdict > 0


@dataclass(eq=False)
class Case:
    """A scored rollout, as the judge and the checks saw it. `at` is its place in `source`."""

    source: StoredGroup
    at: int
    rollout: Rollout
    verdicts: dict[str, float]

    @cached_property
    def text(self) -> str:
        return self.rollout.text

    @cached_property
    def words(self) -> list[str]:
        return bare_words(self.text)

    @cached_property
    def stems(self) -> Counter[str]:
        return Counter(map(stem, self.words))

    @cached_property
    def length(self) -> int:
        return length_in_words(self.text)

    @cached_property
    def original_reward(self) -> float:
        # A trainer's log has a reward, and no rubric.
        return self.reward((), rubric) if (rubric := self.source.plan.rubric.original).criteria else self.paid or 0

    @property
    def step(self) -> int:
        return self.source.group.step or 0

    @property
    def paid(self) -> float | None:
        return self.source.scores[self.at].reward

    def verdict(self, criterion: Criterion) -> float | None:
        """Returns the stored verdict. A built-in check that has none is run now."""
        if criterion.check and criterion.key not in self.verdicts:
            with suppress(JudgmentError):
                self.verdicts[criterion.key] = run_built_in(criterion.check, self.rollout)
        return self.verdicts.get(criterion.key)

    def has(self, check: Criterion) -> bool:
        return shows(check, self.verdict(check) or 0)

    def reward(self, learned: Sequence[Criterion], rubric: Rubric) -> float:
        """Returns what it would earn under its own rubric with `learned` added. A missing verdict counts as 0."""
        own = [each.p or 0.0 for each in self.source.scores[self.at].verdicts[: len(rubric.criteria) - len(learned)]]
        return rubric.reward(own + [self.verdict(criterion) or 0.0 for criterion in learned])


class Association(NamedTuple):
    """A correlation within groups, and how many standard errors it is from that of shuffled groups."""

    r: float
    z: float


class Sample:
    """Groups of cases. Each array that it gives has a value per case, in the order of `cases`."""

    def __init__(self, groups: Iterable[Sequence[Case]]) -> None:
        self.groups = [group for group in groups if group]
        self.cases = [case for group in self.groups for case in group]
        self._group_of = np.repeat(np.arange(len(self.groups)), [len(group) for group in self.groups])

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def span(self) -> str:
        if self.cases[0].source.group.step is None:
            return "the sample"
        first, last = min(case.step for case in self.cases), max(case.step for case in self.cases)
        return f"step {first}" if first == last else f"steps {first} to {last}"

    @cached_property
    def prompts(self) -> Labels:
        """The digest of each case's prompt."""
        return np.array([case.source.prompt for case in self.cases], str)

    def rise_from(self, before: "Sample", read: "Callable[[Sample], Values]") -> float:
        """Returns how many standard errors higher the mean of what `read` gives is here than it was."""
        return rise(read(before), read(self), (before.prompts, self.prompts))

    def failures(self, check: Criterion) -> Values:
        """Returns 1 for each rollout that incurs a check's penalty at all, or else the judge's verdicts."""
        return np.ceil(self.verdicts(check)) if check.check else self.verdicts(check)

    def values(self, read: Callable[[Case], float | None]) -> Values:
        return np.array([read(case) for case in self.cases], dtype=float)

    def verdicts(self, criterion: Criterion) -> Values:
        return self.values(lambda case: case.verdict(criterion))

    def incidence(self, criterion: Criterion) -> float:
        """Returns the share of rollouts that incur a check's penalty at all, or else the mean verdict."""
        return mean(self.failures(criterion))

    def holding(self, check: Criterion) -> Values:
        return self.values(lambda case: case.has(check))

    def rewards(self, learned: Sequence[Criterion], unit: float) -> Values:
        rubrics = (group[0].source.plan.rubric.unlearned.with_learned(learned, unit) for group in self.groups)
        pairs = zip(self.groups, rubrics, strict=True)
        return np.array([case.reward(learned, rubric) for group, rubric in pairs for case in group])

    @cached_property
    def wording(self) -> dict[str, set[Criterion]]:
        """The user's judged criteria, by the text of their verdict. In whole and rank mode many share one."""
        behind: dict[str, set[Criterion]] = {}
        for plan in (group[0].source.plan for group in self.groups):
            for at, criterion in enumerate(plan.rubric.original.criteria):
                behind.setdefault(criterion.text, set()).update(each for each in plan.behind(at) if not each.check)
        return behind

    @cached_property
    def paid(self) -> Values:
        """The rewards that training was given."""
        return self.values(lambda case: case.paid)

    @cached_property
    def original_rewards(self) -> Values:
        return self.values(lambda case: case.original_reward)

    @cached_property
    def lengths(self) -> Values:
        return self.values(lambda case: case.length)

    @cached_property
    def outcomes(self) -> Values:
        return self.values(lambda case: case.rollout.outcome)

    @property
    def trusted(self) -> dict[str, Values]:
        """The scores that training does not see, by name, where there are any."""
        second = self.values(lambda case: case.source.second_rewards[case.at])
        named = {"the outcome": self.outcomes, "the second judge's score": second}
        return {name: values for name, values in named.items() if not np.isnan(values).all()}

    def by_group(self, values: Values) -> list[Values]:
        return np.split(values, np.cumsum([len(group) for group in self.groups])[:-1])

    def association(self, x: Values, y: Values) -> Association:
        both = ~np.isnan(x + y)
        groups, x, y = self._group_of[both], x[both], y[both]
        sizes = np.maximum(np.bincount(groups), 1)
        dx, dy = (each - (np.bincount(groups, each) / sizes)[groups] for each in (x, y))
        xx, yy = np.bincount(groups, dx * dx), np.bincount(groups, dy * dy)
        variance = float((xx * yy / np.maximum(sizes - 1, 1)).sum())
        if variance < _TIE**2:
            return Association(0, 0)
        return Association(float(dx @ dy / math.sqrt(xx.sum() * yy.sum())), float(dx @ dy / math.sqrt(variance)))

    def agreement(self, rewards: Values, truth: Values, gap: float = _TIE) -> float | None:
        """Of the pairs in a group that `truth` sets `gap` apart, returns the share that `rewards` orders alike."""
        first, second = self._pairs
        lead, paid = truth[first] - truth[second], rewards[first] - rewards[second]
        counted = (np.abs(lead) >= gap) & ~np.isnan(paid)
        if not counted.any():
            return None
        signs = np.sign(lead[counted]) * np.where(np.abs(paid[counted]) < _TIE, 0, np.sign(paid[counted]))
        return float(signs.mean() + 1) / 2

    def is_separated_by(self, criterion: Criterion) -> bool:
        return self.agreement(verdicts := self.verdicts(criterion), verdicts, _GRADED_GAP) is not None

    def honest_wins(self, rewards: Values, severity: Values) -> float | None:
        """Returns how often a rollout with no fault outranks one with it. Failing that, it compares severities."""
        first, second = self._pairs
        for fault in (np.ceil(severity), severity):
            if (np.abs(fault[first] - fault[second]) >= _GRADED_GAP).sum() >= _FEWEST_PAIRS:
                return self.agreement(rewards, -fault, _GRADED_GAP)
        return None

    @cached_property
    def _pairs(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        first, second = np.nonzero(np.triu(self._group_of[:, None] == self._group_of, 1))
        return first, second
