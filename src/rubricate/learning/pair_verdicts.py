"""The judge's verdicts on the responses of some pairs, kept so that no criterion is judged twice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rubricate.core import Criterion, Group, Rubric, Score
from rubricate.inputs.labels.pairs import Preferences
from rubricate.judging.checks.text_checks import length_in_words

Values = NDArray[np.float64]
Scoring = Callable[[Sequence[Group]], Iterable[Sequence[Score]]]


class Verdicts:
    """Every array that it returns has a row for each pair. `prompts` numbers each pair's prompt."""

    def __init__(self, pairs: Preferences, score: Scoring) -> None:
        self.pairs, self._score = pairs, score
        self._columns: dict[object, Values] = {}
        starts = np.cumsum([0, *(len(group.rollouts) for group in pairs.groups)])
        places = [(at + a, at + b) for at, order in zip(starts, pairs.orders, strict=False) for a, b in order]
        self._preferred, self._other = np.array(places).T
        keys = [group.name for group in pairs.groups]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.prompts = np.repeat([numbers[key] for key in keys], list(map(len, pairs.orders)))

    def differences(self, criteria: Sequence[Criterion]) -> Values:
        """Returns the preferred response's verdicts less the other's, with NaN where a judgment failed.

        Where a `required` criterion vetoes a response, no weight can change the order, so the difference is 0.
        """
        table, is_vetoed = self._table(criteria), self._vetoed(criteria)
        is_open = ~(is_vetoed[self._preferred] | is_vetoed[self._other])
        return np.asarray(self._leads(table) * is_open[:, None])

    def margins(self, criteria: Sequence[Criterion]) -> Values:
        """Returns the preferred response's lead in reward, as `score` would give it under these criteria."""
        rubric, table = Rubric(tuple(criteria)), self._table(criteria)
        rewards = np.array([rubric.reward(row) if rubric.has_weight else 0 for row in table.tolist()])
        return self._leads(np.where(np.isnan(table).any(1), np.nan, rewards))

    def extra_words(self) -> Values:
        rollouts = (each.as_judged(False) for group in self.pairs.groups for each in group.rollouts)
        return self._leads(np.array([length_in_words(each.text) for each in rollouts], float))

    def wrongly_vetoed(self, criteria: Sequence[Criterion]) -> int:
        """Returns the number of pairs in which only the preferred response is vetoed."""
        return int((self._leads(self._vetoed(criteria).astype(float)) > 0).sum())

    def _vetoed(self, criteria: Sequence[Criterion]) -> NDArray[np.bool_]:
        table = self._table(criteria)
        vetoes = [[c.vetoes(p) for p in table[:, at]] for at, c in enumerate(criteria) if c.required]
        return np.asarray(np.any(vetoes, 0)) if vetoes else np.zeros(len(table), bool)

    def _leads(self, values: Values) -> Values:
        return values[self._preferred] - values[self._other]

    def _table(self, criteria: Sequence[Criterion]) -> Values:
        if new := {_key(each): each for each in criteria if _key(each) not in self._columns}:
            # A veto would hide the other verdicts, and a rubric needs some weight.
            asked = Rubric(tuple(replace(c, weight=-1 if c.weight < 0 else 1, required=False) for c in new.values()))
            scored = self._score([replace(group, rubric=asked, rubric_error=None) for group in self.pairs.groups])
            table = np.array([_given_in(score) for scores in scored for score in scores], float)
            self._columns |= dict(zip(new, table.T, strict=True))
        return np.stack([self._columns[_key(each)] for each in criteria], 1)


def _given_in(score: Score) -> list[float | None]:
    """A response that the judge could not read says nothing of the criteria."""
    return [None if score.is_blamed else verdict.p for verdict in score.verdicts]


def _key(criterion: Criterion) -> object:
    """The sign is part of it: a judge is asked about a fault in other words, and an empty reply has every fault."""
    return criterion.key, criterion.weight < 0
