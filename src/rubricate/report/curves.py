"""A run's means over its steps, and its distributions where it has only one."""

from collections import Counter, defaultdict
from itertools import pairwise, product
from typing import Any

import numpy as np

from rubricate.behaviours.samples.onset import spread
from rubricate.behaviours.samples.windows import drawn
from rubricate.core.digits import significant
from rubricate.diagnosis.recording import Recording, StoredRun
from rubricate.judging.checks.words import word_count
from rubricate.report.criterion_rates import CriteriaTally
from rubricate.store.groups import StoredGroup
from rubricate.store.memories import Handover

MOST_POINTS = 400
_SAMPLE_OF_A_STEP, _SAMPLE_OF_A_RUN = 128, 4096
_BARS = 20
_MOST_TASKS = 16
_MEAN_DIGITS = 6


class _Series:
    """Pools a long run's steps, `width` to a point. A point is its first step, its mean and its last step.

    The mean is None where the steps have nothing to count, so that the line has a gap.
    """

    def __init__(self, first: int, width: int) -> None:
        self._first, self._width = first, width
        self._points: dict[int, tuple[int, int, float, float]] = {}

    def add(self, step: int, total: float, count: float) -> None:
        at = (step - self._first) // self._width
        first, last, before, counted = self._points.get(at, (step, step, 0, 0))
        self._points[at] = min(first, step), max(last, step), before + total, counted + count

    def points(self) -> list[tuple[int, float | None, int]]:
        """Returns none if all would be gaps."""
        pooled = sorted(self._points.values())
        if not any(count for *_, count in pooled):
            return []
        return [
            (first, significant(total / count, _MEAN_DIGITS) if count else None, last)
            for first, last, total, count in pooled
        ]


def curves(run: Recording) -> dict[str, Any]:
    first, last = (run.totals[at].step if run.totals else 0 for at in (0, -1))
    width = (last - first) // MOST_POINTS + 1
    series, met = (defaultdict[str, _Series](lambda: _Series(first, width)) for _ in range(2))
    for each in run.totals:
        series[f"{each.split}/unscored"].add(each.step, each.unscored, each.rollouts)
        for column in (name for name in each.sums if name != "original_reward" or isinstance(run, StoredRun)):
            series[f"{each.split}/{column}"].add(each.step, *each.sums[column])
    tally, tokens = None, defaultdict[int, int](int)
    if isinstance(run, StoredRun):
        tally = CriteriaTally(run.store)
        for step, split, plan, spent, verdicts, texts in run.store.figures.by_group():
            series[f"{split}/words"].add(step := step * run.has_steps, sum(map(word_count, texts)), len(verdicts))
            tokens[step] += spent
            for name, total, count in tally.add(plan, verdicts) if split == "train" else ():
                met[name].add(step, total, count)
        _add_the_students(run, series)
        # A criterion also has a gap at the steps that did not use it.
        for criterion, step in product(met.values(), run.by_split["train"]):
            criterion.add(step, 0, 0)
    else:
        for split, steps in ((split, list(totals)) for split, totals in run.by_split.items() if totals):
            for step in (steps[at] for at in spread(0, len(steps) - 1)):
                words = _words(_sample(run, step, split, _SAMPLE_OF_A_STEP))
                series[f"{split}/words"].add(step, sum(words), len(words))
    by_task = defaultdict[str, _Series](lambda: _Series(first, width))
    for task, part in sorted(run.tasks.items(), key=lambda pair: -pair[1].rollouts)[:_MOST_TASKS]:
        for totals in part.by_split["train"].values():
            by_task[task].add(totals.step, *totals.sums["reward"])
    for step, spent in tokens.items():
        series["all/tokens"].add(step, spent, 1)
    return {
        **{"first": first, "last": last, "width": width, "tokens": sum(tokens.values())},
        "series": {name: points for name, each in series.items() if (points := each.points())},
        "criteria": {text: points for text, each in met.items() if (points := each.points())},
        "tasks": {task: own.points() for task, own in by_task.items()},
        "shared": tally.shared if tally else [],
        "rare": tally.summary() if tally else None,
        "distributions": _distributions(run) if run.totals and first == last else None,
    }


def _add_the_students(run: StoredRun, series: dict[str, _Series]) -> None:
    """Adds the share of rollouts on which it answered its busiest criterion, and its agreement in checks."""
    given: dict[int, Counter[str]] = defaultdict(Counter)
    has_a_student = bool(run.store.memories.latest(Handover, 1))
    for figures in run.store.figures.of_the_student(0, run.store.reached) if has_a_student else ():
        step, (plan, _) = figures.step * run.has_steps, run.store.groups.plan(figures.plan)
        given[step][plan.keys[figures.at]] += figures.given
        series["student/agreement"].add(step, figures.agreed, figures.checked)
    for step, totals in run.by_split["train"].items() if given else ():
        series["student/share"].add(step, max(given[step].values(), default=0), totals.rollouts)


def _distributions(run: Recording) -> dict[str, Any]:
    groups = [group for each in run.totals for group in _sample(run, each.step, each.split, _SAMPLE_OF_A_RUN)]
    rewards = [score.reward for each in groups for score in each.scores if score.reward is not None]
    return {
        "rollouts": len(words := _words(groups)),
        "reward": _histogram(rewards),
        "words": _histogram(words),
    }


def _histogram(values: list[float]) -> list[tuple[str, int]]:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _BARS:
        return list(zip(_labels(distinct.tolist()), counts.tolist(), strict=True))
    counts, edges = np.histogram(values, _BARS)
    spans = [f"{low} to {high}" for low, high in pairwise(_labels(edges.tolist()))]
    return list(zip(spans, counts.tolist(), strict=True))


def _labels(values: list[float]) -> list[str]:
    """Returns the values with the fewest digits, from three, that tell them all apart."""
    for digits in range(3, _MEAN_DIGITS + 1):
        labels = [f"{significant(value, digits):g}" for value in values]
        if len(set(labels)) == len(labels):
            break
    return labels


def _sample(run: Recording, step: int, split: str, rollouts: int) -> list[StoredGroup]:
    return list(map(run.read, drawn(run.at_step(step, split), rollouts)))


def _words(groups: list[StoredGroup]) -> list[float]:
    return [word_count(rollout.text) for each in groups for rollout in each.group.rollouts]
