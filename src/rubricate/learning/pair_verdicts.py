"""The judge's verdicts on the responses of some pairs, kept so that no criterion is judged twice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rubricate.core import Criterion, Group, Rubric, Score
from rubricate.inputs.labels.pairs import Preferences
from rubricate.judging.checks.text_checks import length_in_words

Values = NDArray[np.float64]
ScoreGroups = Callable[[Sequence[Group]], Iterable[Sequence[Score]]]


class PairVerdicts:
    """Compares the two responses of each pair under any criteria, and has each criterion judged on its first use.

    Every array that a public method returns has a row for each pair. `prompts` numbers each pair's prompt.
    """

    def __init__(self, pairs: Preferences, score_groups: ScoreGroups) -> None:
        self.pairs = pairs
        self._score_groups = score_groups
        # For each `verdict_key`, the verdict on every rollout.
        self._columns: dict[object, Values] = {}
        self._preferred_rows, self._other_rows = _rollout_rows(pairs).T
        self.prompts = _prompt_numbers(pairs)

    def differences(self, criteria: Sequence[Criterion]) -> Values:
        """Returns the preferred response's verdicts less the other's, with NaN where a judgment failed.

        Where a `required` criterion vetoes a response, no weight can change the order, so the difference is 0.
        """
        table = self._verdict_table(criteria)
        is_vetoed = self._vetoed_rollouts(criteria)
        neither_is_vetoed = ~(is_vetoed[self._preferred_rows] | is_vetoed[self._other_rows])
        return np.asarray(self._preferred_minus_other(table) * neither_is_vetoed[:, None])

    def margins(self, criteria: Sequence[Criterion]) -> Values:
        """Returns the preferred response's lead in reward, as `score` would give it under these criteria."""
        rubric = Rubric(tuple(criteria))
        table = self._verdict_table(criteria)
        rewards = np.array([rubric.reward(row) if rubric.has_weight else 0 for row in table.tolist()])
        is_unscored = np.isnan(table).any(axis=1)
        return self._preferred_minus_other(np.where(is_unscored, np.nan, rewards))

    def extra_words(self) -> Values:
        """Returns how many more words the preferred response has than the other. Thinking is not counted."""
        word_counts = []
        for group in self.pairs.groups:
            for rollout in group.rollouts:
                answer = rollout.as_judged(show_thinking=False).text
                word_counts.append(length_in_words(answer))
        return self._preferred_minus_other(np.array(word_counts, float))

    def count_wrongly_vetoed(self, criteria: Sequence[Criterion]) -> int:
        """Returns the number of pairs in which only the preferred response is vetoed."""
        is_vetoed = self._vetoed_rollouts(criteria)
        only_preferred_is_vetoed = is_vetoed[self._preferred_rows] & ~is_vetoed[self._other_rows]
        return int(only_preferred_is_vetoed.sum())

    def _vetoed_rollouts(self, criteria: Sequence[Criterion]) -> NDArray[np.bool_]:
        """Returns, for each rollout, whether some `required` criterion vetoes it."""
        table = self._verdict_table(criteria)
        vetoes_by_criterion = []
        for column, criterion in enumerate(criteria):
            if criterion.required:
                vetoes_by_criterion.append([criterion.vetoes(verdict) for verdict in table[:, column]])
        if not vetoes_by_criterion:
            return np.zeros(len(table), bool)
        return np.asarray(np.any(vetoes_by_criterion, axis=0))

    def _preferred_minus_other(self, by_rollout: Values) -> Values:
        """Returns, for each pair, the preferred rollout's row of values less the other rollout's."""
        return np.asarray(by_rollout[self._preferred_rows] - by_rollout[self._other_rows])

    def _verdict_table(self, criteria: Sequence[Criterion]) -> Values:
        """Returns the verdicts, with a row for each rollout and a column for each criterion. A failed one is NaN."""
        unjudged = {}
        for criterion in criteria:
            key = verdict_key(criterion)
            if key not in self._columns:
                unjudged[key] = criterion
        if unjudged:
            new_table = self._judge_rollouts(unjudged.values())
            self._columns |= dict(zip(unjudged, new_table.T, strict=True))
        return np.stack([self._columns[verdict_key(criterion)] for criterion in criteria], axis=1)

    def _judge_rollouts(self, criteria: Iterable[Criterion]) -> Values:
        """Scores every rollout on these criteria, and returns the verdicts with a row for each rollout."""
        # A veto would hide the other verdicts, and a rubric needs some weight.
        plain_criteria = []
        for criterion in criteria:
            sign = -1 if criterion.weight < 0 else 1
            plain_criteria.append(replace(criterion, weight=sign, required=False))
        rubric = Rubric(tuple(plain_criteria))
        groups = [replace(group, rubric=rubric, rubric_error=None) for group in self.pairs.groups]
        rows = []
        for scores in self._score_groups(groups):
            rows += [_usable_verdicts(score) for score in scores]
        return np.array(rows, float)


def _rollout_rows(pairs: Preferences) -> NDArray[np.int64]:
    """Returns, for each pair, where its preferred rollout and its other one are among the rollouts of all groups."""
    rows = []
    group_start = 0
    for group, order in zip(pairs.groups, pairs.orders, strict=True):
        for preferred, other in order:
            rows.append((group_start + preferred, group_start + other))
        group_start += len(group.rollouts)
    return np.array(rows)


def _prompt_numbers(pairs: Preferences) -> NDArray[np.int64]:
    """Returns the number of each pair's prompt, counted from 0. Groups with the same name have the same prompt."""
    names = [group.name for group in pairs.groups]
    number_by_name = {name: number for number, name in enumerate(dict.fromkeys(names))}
    group_numbers = [number_by_name[name] for name in names]
    pair_counts = [len(order) for order in pairs.orders]
    return np.repeat(group_numbers, pair_counts)


def _usable_verdicts(score: Score) -> list[float | None]:
    """Returns a score's verdicts. All are None for a response that the judge could not read, which says nothing."""
    return [None if score.is_blamed else verdict.p for verdict in score.verdicts]


def verdict_key(criterion: Criterion) -> object:
    """Returns a key that two criteria share if they get the same verdicts.

    The sign is part of it: a judge is asked about a fault in other words, and an empty reply has every fault.
    """
    return criterion.key, criterion.weight < 0
