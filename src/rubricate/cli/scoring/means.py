"""The means with which `score` ends: of the reward, of each criterion, and by a column."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rubricate.core import Group, Rollout, Score
from rubricate.diagnosis.intervals import GroupedMean
from rubricate.inputs.rows.layout import value_at
from rubricate.inputs.values import decode_structure, is_blank, readable_json
from rubricate.judging.material.transcript import clipped

_CRITERIA_SHOWN = 20
NO_VALUE = "(none)"
_VALUES_SHOWN = 50
# Each row may have criteria and values of its own, and the tally must not grow with the file.
_NAMES_KEPT = 10_000
_LABEL_CHARACTERS = 100


class Means:
    """Gathers the mean reward, each criterion's mean verdict, and the mean reward for each value of `columns`."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._reward = GroupedMean()
        self._criteria: dict[str, GroupedMean] = defaultdict(GroupedMean)
        self._by_column: dict[str, dict[str, GroupedMean]] = {column: defaultdict(GroupedMean) for column in columns}
        self._unscored: Counter[tuple[str, str]] = Counter()

    def add(self, group: Group, scores: Sequence[Score]) -> None:
        """Counts one group in every mean."""
        self._reward.add([score.reward for score in scores])
        verdicts_by_criterion = zip(*(score.verdicts for score in scores), strict=True)
        for verdicts in verdicts_by_criterion:
            text = verdicts[0].criterion
            if text in self._criteria or len(self._criteria) < _NAMES_KEPT:
                self._criteria[text].add([verdict.p for verdict in verdicts])
        for column in self._by_column:
            self._add_by_value(column, group, scores)

    def _add_by_value(self, column: str, group: Group, scores: Sequence[Score]) -> None:
        """Counts each rollout's reward under the values that it has in this column."""
        means = self._by_column[column]
        rewards_by_value = defaultdict(list)
        for rollout, score in zip(group.rollouts, scores, strict=True):
            for value in column_values(column, group, rollout):
                has_room = value in means or len(means) < _NAMES_KEPT
                rewards_by_value[value if has_room else "(others)"].append(score.reward)
        for value, rewards in rewards_by_value.items():
            means[value].add(rewards)
            self._unscored[column, value] += rewards.count(None)

    def lines(self, unscored: int) -> Iterator[str]:
        """Yields the mean reward, then the means by criterion and by column, or nothing if no rollout was scored."""
        overall = self._reward.estimate()
        if not overall:
            return
        left_out = f", without the {unscored:,} unscored" if unscored else ""
        headline = f"Mean reward{left_out}: {overall.worded()}."
        if overall.low is not None:
            headline += " Intervals are 95%, by group."
        yield headline

        shown = criteria_shown(self._criteria, overall.groups)
        for text in shown:
            yield f"  {_with_interval(self._criteria[text])}  {clipped(text, _LABEL_CHARACTERS)}"
        hidden_count = len(self._criteria) - len(shown)
        if hidden_count:
            yield f"  {hidden_count:,} criteria that are rarer or unjudged are only in the results."
        for column in self._by_column:
            yield from self._lines_by_value(column)

    def _lines_by_value(self, column: str) -> Iterator[str]:
        """Yields a heading, and the mean reward for each of the column's commonest values."""
        means = self._by_column[column]
        yield f"By {column}:"
        for value in sorted(_commonest_of(means, _VALUES_SHOWN), key=_words_then_numbers):
            counts = f"{len(means[value]):,} groups, {self._unscored[column, value]:,} unscored"
            yield f"  {_with_interval(means[value])}  {clipped(value, _LABEL_CHARACTERS)}: {counts}"
        if len(means) > _VALUES_SHOWN:
            yield f"  {len(means) - _VALUES_SHOWN:,} rarer values are left out."


def column_values(column: str, group: Group, rollout: Rollout) -> list[str]:
    """Returns a rollout's distinct values in a column, as text, or `NO_VALUE` alone if it has none.

    A list gives one value for each item, so a rollout counts under each of its tags.
    """
    fields = {
        "step": group.step,
        "split": group.split,
        "group": group.name,
        "id": rollout.id,
        "outcome": rollout.outcome,
        "reference": rollout.reference,
    }
    row = fields | dict(rollout.row or {})
    cell: Any = decode_structure(value_at(row, column))
    items = cell if isinstance(cell, list) else [cell]
    texts = [item.strip() if isinstance(item, str) else readable_json(item) for item in items if not is_blank(item)]
    return list(dict.fromkeys(texts)) or [NO_VALUE]


def criteria_shown(means: Mapping[str, GroupedMean], group_count: int) -> list[str]:
    """Returns the commonest criteria, whose means are worth showing.

    One that only one of several groups has is left out, since it has nothing to be averaged with.

    `means` has each criterion's mean by its text, and `group_count` is the number of groups in all.
    """
    fewest_groups = min(2, group_count)
    shared = {text: mean for text, mean in means.items() if len(mean) >= fewest_groups}
    return _commonest_of(shared, _CRITERIA_SHOWN)


def _commonest_of(means: Mapping[str, GroupedMean], count: int) -> list[str]:
    """Returns the names of the `count` means that have the most groups."""
    return sorted(means, key=lambda name: -len(means[name]))[:count]


def _words_then_numbers(value: str) -> tuple[int, str]:
    """Returns a sort key that puts words first, and then whole numbers by size, so that 9 comes before 10."""
    digit_count = len(value) if value.isdigit() else 0
    return digit_count, value


def _with_interval(mean: GroupedMean) -> str:
    """Returns a mean and its interval as text, or "unscored" if it has no values."""
    estimate = mean.estimate()
    return estimate.worded() if estimate else "unscored"
