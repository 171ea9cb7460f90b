"""The means with which `score` ends: of the reward, of each criterion, and by a column."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rubricate.core import Group, Rollout, Score
from rubricate.diagnosis.intervals import GroupedMean
from rubricate.inputs.rows.layout import value_at
from rubricate.inputs.values import is_blank, readable_json, structure_in
from rubricate.judging.material.transcript import clipped

_CRITERIA_SHOWN = 20
NO_VALUE = "(none)"
_VALUES_SHOWN = 50
# Each row may have criteria and values of its own, and the tally must not grow with the file.
_NAMES_KEPT = 10_000
_LABEL = 100


class Means:
    def __init__(self, columns: Sequence[str]) -> None:
        self._reward = GroupedMean()
        self._criteria: dict[str, GroupedMean] = defaultdict(GroupedMean)
        self._by = {column: defaultdict[str, GroupedMean](GroupedMean) for column in columns}
        self._unscored: Counter[tuple[str, str]] = Counter()

    def add(self, group: Group, scores: Sequence[Score]) -> None:
        self._reward.add([each.reward for each in scores])
        for verdicts in zip(*(each.verdicts for each in scores), strict=True):
            if (text := verdicts[0].criterion) in self._criteria or len(self._criteria) < _NAMES_KEPT:
                self._criteria[text].add([each.p for each in verdicts])
        for column, means in self._by.items():
            rewards = defaultdict(list)
            for rollout, score in zip(group.rollouts, scores, strict=True):
                for value in values_of(column, group, rollout):
                    rewards[value if value in means or len(means) < _NAMES_KEPT else "(others)"].append(score.reward)
            for value, own in rewards.items():
                means[value].add(own)
                self._unscored[column, value] += own.count(None)

    def lines(self, unscored: int) -> Iterator[str]:
        if not (overall := self._reward.estimate()):
            return
        left_out = f", without the {unscored:,} unscored" if unscored else ""
        yield f"Mean reward{left_out}: {overall.worded()}." + " Intervals are 95%, by group." * (
            overall.low is not None
        )
        for text in (shown := criteria_shown(self._criteria, overall.groups)):
            yield f"  {_worded(self._criteria[text])}  {clipped(text, _LABEL)}"
        if rest := len(self._criteria) - len(shown):
            yield f"  {rest:,} criteria that are rarer or unjudged are only in the results."
        for column, means in self._by.items():
            yield f"By {column}:"
            for value in sorted(
                _commonest_of(means, _VALUES_SHOWN), key=lambda each: (len(each) * each.isdigit(), each)
            ):
                counts = f"{len(means[value]):,} groups, {self._unscored[column, value]:,} unscored"
                yield f"  {_worded(means[value])}  {clipped(value, _LABEL)}: {counts}"
            if len(means) > _VALUES_SHOWN:
                yield f"  {len(means) - _VALUES_SHOWN:,} rarer values are left out."


def values_of(column: str, group: Group, rollout: Rollout) -> list[str]:
    """A rollout counts under each item of a list, as under each of its tags."""
    own = {"step": group.step, "split": group.split, "group": group.name, "id": rollout.id, "outcome": rollout.outcome}
    own["reference"] = rollout.reference
    value: Any = structure_in(value_at(own | dict(rollout.row or {}), column))
    items = (each for each in (value if isinstance(value, list) else [value]) if not is_blank(each))
    return list(dict.fromkeys(e.strip() if isinstance(e, str) else readable_json(e) for e in items)) or [NO_VALUE]


def criteria_shown(means: Mapping[str, GroupedMean], groups: int) -> list[str]:
    """A criterion of one row has nothing to be averaged with."""
    return _commonest_of({text: each for text, each in means.items() if len(each) >= min(2, groups)}, _CRITERIA_SHOWN)


def _commonest_of(means: Mapping[str, GroupedMean], count: int) -> list[str]:
    return sorted(means, key=lambda name: -len(means[name]))[:count]


def _worded(mean: GroupedMean) -> str:
    return estimate.worded() if (estimate := mean.estimate()) else "unscored"
