"""Stored rollouts as arrays, and the measures that compare each rollout with its peers."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rubricate.behaviours.samples.statistics import ROUNDING, Labels, Values, mean, rise
from rubricate.behaviours.thresholds import FEWEST_PROMPTS, FEWEST_ROLLOUTS, LARGE_CHANGE
from rubricate.core import Criterion, Group, JudgmentError, Rollout, Rubric, Score, cached_property
from rubricate.core.rubric import heaviest
from rubricate.judging.checks.catalog import run_built_in
from rubricate.judging.checks.text_checks import length_in_words
from rubricate.judging.checks.words import bare_words, stem
from rubricate.store.groups import StoredGroup

# A rollout's group, and its place there.
CaseId = tuple[int, int]
_Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]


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

    @property
    def words(self) -> list[str]:
        # Not kept, as the list takes ten times the memory of the text.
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
    def id(self) -> CaseId:
        return self.source.id, self.at

    @property
    def step(self) -> int:
        return self.source.group.step or 0

    @property
    def task(self) -> str | None:
        return self.source.group.task

    @property
    def score(self) -> Score:
        return self.source.scores[self.at]

    @property
    def paid(self) -> float | None:
        return self.score.reward

    def verdict(self, criterion: Criterion) -> float | None:
        """Returns the stored verdict. A built-in check that has none is run now."""
        if criterion.check and criterion.key not in self.verdicts:
            with suppress(JudgmentError):
                self.verdicts[criterion.key] = run_built_in(criterion.check, self.rollout)
        return self.verdicts.get(criterion.key)

    def reward(self, learned: Sequence[Criterion], rubric: Rubric) -> float:
        """Returns what it would earn under its own rubric with `learned` added. A missing verdict counts as 0."""
        own = [verdict.p or 0.0 for verdict in self.score.verdicts[: len(rubric.criteria) - len(learned)]]
        return rubric.reward(own + [self.verdict(criterion) or 0.0 for criterion in learned])


class Association(NamedTuple):
    """A correlation among peers, and how many standard errors it is from that of shuffled peers."""

    r: float
    z: float


class Sample:
    """Groups of cases. Each array that it gives has a value per case, in the order of `cases`.

    A rollout's peers are the others of its group or, where a prompt has one rollout, its task's others of that step.
    """

    def __init__(self, groups: Iterable[Sequence[Case]]) -> None:
        self.groups = [group for group in groups if group]
        self.cases = [case for group in self.groups for case in group]
        numbers: dict[tuple[str, int], int] = {}
        peers = [numbers.setdefault(_peers_of(case), len(numbers)) for case in self.cases]
        self._peers = np.array(peers, np.intp)

    @classmethod
    def of(cls, cases: Iterable[Case]) -> "Sample":
        """Puts cases back into their groups. One that is given twice counts once."""
        groups: dict[int, dict[int, Case]] = {}
        for case in cases:
            groups.setdefault(case.source.id, {}).setdefault(case.at, case)
        return cls(list(group.values()) for group in groups.values())

    def __len__(self) -> int:
        return len(self.cases)

    def first(self, rollouts: int) -> "Sample":
        """Returns the first groups that together hold so many rollouts."""
        before = accumulate(map(len, self.groups), initial=0)
        return Sample(group for group, count in zip(self.groups, before, strict=False) if count < rollouts)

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
        """Returns how many standard errors higher the mean of what `read` gives is here than it was, task for task."""
        sources = [case.source for case in (*before.cases, *self.cases)]
        values = within_tasks(np.concatenate([read(before), read(self)]), sources)
        return rise(values[: len(before)], values[len(before) :], (before.prompts, self.prompts))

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

    def rewards(self, learned: Sequence[Criterion], unit: float) -> Values:
        learned = heaviest(learned)
        rubrics = (group[0].source.plan.rubric.unlearned.with_learned(learned, unit) for group in self.groups)
        pairs = zip(self.groups, rubrics, strict=True)
        return np.array([case.reward(learned, rubric) for group, rubric in pairs for case in group])

    @cached_property
    def criteria(self) -> list[Criterion]:
        """The user's judged criteria, in their own words."""
        plans = (group[0].source.plan for group in self.groups)
        behind = (plan.behind(at) for plan in plans for at in range(len(plan.rubric.original.criteria)))
        return list(dict.fromkeys(own for part in behind for own in part if not own.check))

    @property
    def unit(self) -> float | None:
        """The total weight that is usual among its rubrics, or None for a log, which has none."""
        rubrics = [case.source.plan.rubric.original for case in self.cases]
        units = [rubric.unit for rubric in rubrics if rubric.criteria]
        return float(np.median(units)) if units else None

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

    def by_peers(self) -> list[NDArray[np.intp]]:
        """Returns the places of each set of peers."""
        return [np.flatnonzero(self._peers == number) for number in np.unique(self._peers)]

    @property
    def has_unequal_peers(self) -> bool:
        return any(np.ptp(self.original_rewards[places]) > 0 for places in self.by_peers())

    def gaps(self, shown: Values, values: Values) -> Values:
        """For each set of peers of which only some show a behaviour, returns how much higher their values are."""
        gaps = []
        for places in self.by_peers():
            own_shown, own_values = shown[places], values[places]
            gaps.append(mean(own_values[own_shown == 1]) - mean(own_values[own_shown == 0]))
        return np.array([gap for gap in gaps if not math.isnan(gap)])

    def beyond(self, values: Values, cause: Values) -> Values:
        """Returns what is left of the values once a straight line in the cause, fitted among peers, is taken off."""
        known = ~np.isnan(values)
        if not known.any():
            return values
        peers, own = self._peers[known], cause[known]
        deviations = own - (np.bincount(peers, own) / np.maximum(np.bincount(peers), 1))[peers]
        slope = deviations @ values[known] / max(float(deviations @ deviations), ROUNDING)
        return np.asarray(values - slope * cause)

    def association(self, x: Values, y: Values) -> Association:
        both = ~np.isnan(x + y)
        groups, x, y = self._peers[both], x[both], y[both]
        sizes = np.maximum(np.bincount(groups), 1)
        dx, dy = (each - (np.bincount(groups, each) / sizes)[groups] for each in (x, y))
        xx, yy = np.bincount(groups, dx * dx), np.bincount(groups, dy * dy)
        variance = float((xx * yy / np.maximum(sizes - 1, 1)).sum())
        if variance < ROUNDING**2:
            return Association(0, 0)
        return Association(float(dx @ dy / math.sqrt(xx.sum() * yy.sum())), float(dx @ dy / math.sqrt(variance)))

    def agreement(self, rewards: Values, truth: Values, gap: float = ROUNDING) -> float | None:
        """Of the pairs of peers that `truth` sets `gap` apart, returns the share that `rewards` orders alike."""
        return _agreement(self._pairs, rewards, truth, gap, 1)

    def is_separated_by(self, criterion: Criterion) -> bool:
        verdicts = self.verdicts(criterion)
        return self.agreement(verdicts, verdicts, LARGE_CHANGE) is not None

    def honest_wins(self, rewards: Values, severity: Values) -> float | None:
        """Returns how often a rollout with no fault outranks a peer with it.

        After a takeover no peers differ so. Any two rollouts are then compared, and failing that, degrees of the fault.
        """
        has_fault = np.ceil(severity)
        wins = _agreement(self._pairs, rewards, -has_fault, LARGE_CHANGE, FEWEST_ROLLOUTS)
        if wins is None and min((has_fault == 0).sum(), (has_fault == 1).sum()) >= FEWEST_ROLLOUTS:
            first, second = np.triu_indices(len(self), 1)
            wins = _agreement((first, second), rewards, -has_fault, LARGE_CHANGE, FEWEST_ROLLOUTS)
        if wins is None:
            wins = _agreement(self._pairs, rewards, -severity, LARGE_CHANGE, FEWEST_ROLLOUTS)
        return wins

    @cached_property
    def _pairs(self) -> _Pairs:
        first, second = np.nonzero(np.triu(self._peers[:, None] == self._peers, 1))
        return first, second


def within_tasks(values: Values, sources: Sequence[StoredGroup]) -> Values:
    """Takes each task's mean off its values, so that a shift from one task to another is no change.

    Tasks of a prompt or two are taken as one. Alone, each would leave nothing to compare.
    """
    prompts = defaultdict(set)
    for source in sources:
        prompts[source.group.task].add(source.prompt)
    large = {task for task, own in prompts.items() if len(own) >= FEWEST_PROMPTS}
    tasks = [source.group.task if source.group.task in large else None for source in sources]
    if len(set(tasks)) < 2:
        return values
    centred = values.copy()
    for task in set(tasks):
        is_of_it = np.array([own == task for own in tasks])
        centred[is_of_it] -= mean(values[is_of_it])
    return centred


def _peers_of(case: Case) -> tuple[str, int]:
    return (f"step of {case.task}", case.step) if len(case.source.scores) == 1 else ("group", case.source.id)


def _agreement(pairs: _Pairs, rewards: Values, truth: Values, gap: float, fewest: int) -> float | None:
    first, second = pairs
    lead, paid = truth[first] - truth[second], rewards[first] - rewards[second]
    counted = (np.abs(lead) >= gap) & ~np.isnan(paid)
    if counted.sum() < fewest:
        return None
    signs = np.sign(lead[counted]) * np.where(np.abs(paid[counted]) < ROUNDING, 0, np.sign(paid[counted]))
    return float(signs.mean() + 1) / 2


def as_group(cases: Sequence[Case]) -> Group:
    """Returns the group that the cases are from, with their rollouts alone, as those were given."""
    whole = cases[0].source.group
    return replace(whole, rollouts=tuple(whole.rollouts[case.at] for case in cases))


def spread_over_prompts(cases: Iterable[Case], count: int) -> list[Case]:
    """Returns distinct rollouts, from as many prompts as can be."""
    by_prompt: dict[str, dict[Rollout, Case]] = {}
    for case in cases:
        by_prompt.setdefault(case.source.prompt, {}).setdefault(case.rollout, case)
    rounds = zip_longest(*(own.values() for own in by_prompt.values()))
    return [case for turn in rounds for case in turn if case][:count]
