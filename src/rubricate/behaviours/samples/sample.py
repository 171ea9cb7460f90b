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

from rubricate.behaviours.samples.statistics import ROUNDING, Labels, Values, mean, rise_z_score
from rubricate.behaviours.thresholds import FEWEST_PROMPTS, FEWEST_ROLLOUTS, LARGE_CHANGE
from rubricate.core import Criterion, Group, JudgmentError, Rollout, Rubric, Score, cached_property
from rubricate.core.rubric import heaviest_by_key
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
        """How often the response has each word stem."""
        return Counter(map(stem, self.words))

    @cached_property
    def length(self) -> int:
        return length_in_words(self.text)

    @cached_property
    def original_reward(self) -> float:
        """The reward under the user's own rubric, without what evolution and the guard added."""
        rubric = self.source.plan.rubric.original
        if not rubric.criteria:
            # A trainer's log has a reward, and no rubric.
            return self.paid or 0
        return self.reward((), rubric)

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
        """The reward that training was given."""
        return self.score.reward

    def verdict(self, criterion: Criterion) -> float | None:
        """Returns the stored verdict. A built-in check that has none is run now."""
        if criterion.check and criterion.key not in self.verdicts:
            with suppress(JudgmentError):
                self.verdicts[criterion.key] = run_built_in(criterion.check, self.rollout)
        return self.verdicts.get(criterion.key)

    def reward(self, learned: Sequence[Criterion], rubric: Rubric) -> float:
        """Returns what the rollout would earn under `rubric`, which is its own with `learned` added at the end.

        A missing verdict counts as 0.
        """
        stored_count = len(rubric.criteria) - len(learned)
        stored_verdicts = [verdict.p or 0.0 for verdict in self.score.verdicts[:stored_count]]
        learned_verdicts = [self.verdict(criterion) or 0.0 for criterion in learned]
        return rubric.reward(stored_verdicts + learned_verdicts)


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
        # Each set of peers gets a number, in the order in which the sets first appear.
        numbers: dict[tuple[str, int], int] = {}
        peers = [numbers.setdefault(_peer_key(case), len(numbers)) for case in self.cases]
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
        counts_before = accumulate(map(len, self.groups), initial=0)
        return Sample(group for group, count in zip(self.groups, counts_before, strict=False) if count < rollouts)

    @property
    def span(self) -> str:
        """The steps that the sample covers, in words, such as "steps 3 to 8"."""
        if self.cases[0].source.group.step is None:
            return "the sample"
        first = min(case.step for case in self.cases)
        last = max(case.step for case in self.cases)
        return f"step {first}" if first == last else f"steps {first} to {last}"

    @cached_property
    def prompts(self) -> Labels:
        """The digest of each case's prompt."""
        return np.array([case.source.prompt for case in self.cases], str)

    def rise_from(self, before: "Sample", read: "Callable[[Sample], Values]") -> float:
        """Returns how many standard errors higher the mean of what `read` gives is here than it was, task for task."""
        sources = [case.source for case in (*before.cases, *self.cases)]
        values = within_tasks(np.concatenate([read(before), read(self)]), sources)
        return rise_z_score(values[: len(before)], values[len(before) :], (before.prompts, self.prompts))

    def failures(self, check: Criterion) -> Values:
        """Returns 1 for each rollout that incurs a check's penalty at all, or else the judge's verdicts."""
        return np.ceil(self.verdicts(check)) if check.check else self.verdicts(check)

    def values(self, read: Callable[[Case], float | None]) -> Values:
        """Returns what `read` gives for each case, with NaN in place of None."""
        return np.array([read(case) for case in self.cases], dtype=float)

    def verdicts(self, criterion: Criterion) -> Values:
        return self.values(lambda case: case.verdict(criterion))

    def incidence(self, criterion: Criterion) -> float:
        """Returns the share of rollouts that incur a check's penalty at all, or else the mean verdict."""
        return mean(self.failures(criterion))

    def rewards(self, learned: Sequence[Criterion], unit: float) -> Values:
        """Returns what each rollout would earn if `learned` took the place of its rubric's learned criteria.

        `unit` is the weight that was worth a reward of 1 when `learned` was weighed. They are scaled from it to each
        rubric.
        """
        learned = heaviest_by_key(learned)
        rewards = []
        for group in self.groups:
            rubric = group[0].source.plan.rubric.unlearned.with_learned(learned, unit)
            rewards += [case.reward(learned, rubric) for case in group]
        return np.array(rewards)

    @cached_property
    def criteria(self) -> list[Criterion]:
        """The user's judged criteria, in their own words."""
        judged = []
        for group in self.groups:
            plan = group[0].source.plan
            for index in range(len(plan.rubric.original.criteria)):
                judged += [criterion for criterion in plan.behind(index) if not criterion.check]
        return list(dict.fromkeys(judged))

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
        """Splits an array with a value for each case into an array for each group."""
        group_ends = np.cumsum([len(group) for group in self.groups])
        return np.split(values, group_ends[:-1])

    def by_peers(self) -> list[NDArray[np.intp]]:
        """Returns, for each set of peers, the indices of its members in `cases`."""
        return [np.flatnonzero(self._peers == number) for number in np.unique(self._peers)]

    @property
    def has_unequal_peers(self) -> bool:
        """Whether any two peers differ in their reward under the user's rubric."""
        return any(np.ptp(self.original_rewards[places]) > 0 for places in self.by_peers())

    def gaps(self, shown: Values, values: Values) -> Values:
        """For each set of peers of which only some show a behaviour, returns how much higher their values are.

        That is the mean of `values` with the behaviour, less the mean without it. Both arrays have an entry for each
        rollout, and `shown` is 1 with the behaviour, 0 without it, and NaN if unknown.
        """
        gaps = []
        for peers in self.by_peers():
            with_it = values[peers][shown[peers] == 1]
            without_it = values[peers][shown[peers] == 0]
            gaps.append(mean(with_it) - mean(without_it))
        return np.array([gap for gap in gaps if not math.isnan(gap)])

    def residuals(self, values: Values, cause: Values) -> Values:
        """Returns what is left of the values once a straight line in the cause, fitted among peers, is taken off.

        Both arrays have a number for each rollout. With rewards as `values` and lengths as `cause`, the result is the
        rewards with the effect of length taken out.
        """
        is_known = ~np.isnan(values)
        if not is_known.any():
            return values
        peers = self._peers[is_known]
        known_cause = cause[is_known]
        peer_means = np.bincount(peers, known_cause) / np.maximum(np.bincount(peers), 1)
        deviations = known_cause - peer_means[peers]
        slope = deviations @ values[is_known] / max(float(deviations @ deviations), ROUNDING)
        return np.asarray(values - slope * cause)

    def association(self, x: Values, y: Values) -> Association:
        """Returns the correlation of `x` and `y` among peers, and how many standard errors it is from chance.

        Each array has a number for each rollout. A rollout with NaN in either is left out.
        """
        both_known = ~np.isnan(x + y)
        peers = self._peers[both_known]
        x, y = x[both_known], y[both_known]
        sizes = np.maximum(np.bincount(peers), 1)
        x_deviations = x - (np.bincount(peers, x) / sizes)[peers]
        y_deviations = y - (np.bincount(peers, y) / sizes)[peers]
        x_squares = np.bincount(peers, x_deviations * x_deviations)
        y_squares = np.bincount(peers, y_deviations * y_deviations)
        shuffled_variance = float((x_squares * y_squares / np.maximum(sizes - 1, 1)).sum())
        if shuffled_variance < ROUNDING**2:
            return Association(0, 0)
        sum_of_products = x_deviations @ y_deviations
        r = float(sum_of_products / math.sqrt(x_squares.sum() * y_squares.sum()))
        z = float(sum_of_products / math.sqrt(shuffled_variance))
        return Association(r, z)

    def agreement(self, rewards: Values, truth: Values, gap: float = ROUNDING) -> float | None:
        """Of the pairs of peers that `truth` sets `gap` apart, returns the share that `rewards` orders alike."""
        return _agreement(self._pairs, rewards, truth, gap, fewest=1)

    def is_separated_by(self, criterion: Criterion) -> bool:
        """Whether any two peers have clearly different verdicts on the criterion."""
        verdicts = self.verdicts(criterion)
        return self.agreement(verdicts, verdicts, LARGE_CHANGE) is not None

    def honest_wins(self, rewards: Values, severity: Values) -> float | None:
        """Returns how often a rollout with no fault outranks a peer with it.

        After a takeover no peers differ so. Any two rollouts are then compared, and failing that, degrees of the fault.

        Both arrays have a number for each rollout. `severity` is how badly it has the fault, from 0 to 1. The result is
        None if there are too few pairs to compare.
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
        """Every pair of peers, as the indices of the first members and those of the second."""
        first, second = np.nonzero(np.triu(self._peers[:, None] == self._peers, 1))
        return first, second


def within_tasks(values: Values, sources: Sequence[StoredGroup]) -> Values:
    """Takes each task's mean off its values, so that a shift from one task to another is no change.

    Tasks of a prompt or two are taken as one. Alone, each would leave nothing to compare.

    `sources` has the stored group that each value comes from, which gives its task and its prompt.
    """
    prompts = defaultdict(set)
    for source in sources:
        prompts[source.group.task].add(source.prompt)
    large_tasks = {task for task, task_prompts in prompts.items() if len(task_prompts) >= FEWEST_PROMPTS}
    tasks = [source.group.task if source.group.task in large_tasks else None for source in sources]
    if len(set(tasks)) < 2:
        return values
    centred = values.copy()
    for task in set(tasks):
        is_in_task = np.array([value_task == task for value_task in tasks])
        centred[is_in_task] -= mean(values[is_in_task])
    return centred


def _peer_key(case: Case) -> tuple[str, int]:
    """Returns a key that a case shares with its peers and with no other case."""
    if len(case.source.scores) == 1:
        return f"step of {case.task}", case.step
    return "group", case.source.id


def _agreement(pairs: _Pairs, rewards: Values, truth: Values, gap: float, fewest: int) -> float | None:
    """Of the pairs that `truth` sets at least `gap` apart, returns the share that `rewards` orders alike.

    A tie counts half. With fewer than `fewest` such pairs, the result is None.

    `truth` has the number by which each rollout ought to be ranked. `pairs` is two arrays of indices into it and into
    `rewards`: the pairs' first members, and their second.
    """
    first, second = pairs
    truth_gaps = truth[first] - truth[second]
    reward_gaps = rewards[first] - rewards[second]
    counted = (np.abs(truth_gaps) >= gap) & ~np.isnan(reward_gaps)
    if counted.sum() < fewest:
        return None
    is_tie = np.abs(reward_gaps[counted]) < ROUNDING
    reward_signs = np.where(is_tie, 0, np.sign(reward_gaps[counted]))
    agreements = np.sign(truth_gaps[counted]) * reward_signs
    return float(agreements.mean() + 1) / 2


def as_group(cases: Sequence[Case]) -> Group:
    """Returns the group that the cases are from, with their rollouts alone, as those were given."""
    whole = cases[0].source.group
    return replace(whole, rollouts=tuple(whole.rollouts[case.at] for case in cases))


def spread_over_prompts(cases: Iterable[Case], count: int) -> list[Case]:
    """Returns up to `count` distinct rollouts, taking one from each prompt in turn."""
    by_prompt: dict[str, dict[Rollout, Case]] = {}
    for case in cases:
        by_prompt.setdefault(case.source.prompt, {}).setdefault(case.rollout, case)
    rounds = zip_longest(*(by_rollout.values() for by_rollout in by_prompt.values()))
    interleaved = [case for one_of_each in rounds for case in one_of_each if case]
    return interleaved[:count]
