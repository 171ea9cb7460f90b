"""A run's means over its steps, and its distributions where it has only one."""

from collections import Counter, defaultdict
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from rubricate.behaviours.samples.onset import evenly_spaced
from rubricate.behaviours.samples.windows import draw_group_ids
from rubricate.core.digits import significant
from rubricate.diagnosis.recording import Recording, StoredRun
from rubricate.judging.checks.words import word_count
from rubricate.report.criterion_rates import CriteriaTally
from rubricate.store.groups import StoredGroup
from rubricate.store.memories import Handover

MOST_POINTS = 400
_SAMPLE_OF_A_STEP = 128
_SAMPLE_OF_A_RUN = 4096
_BARS = 20
_MOST_TASKS = 16
_MEAN_DIGITS = 6


class _Series:
    """Pools a long run's steps, `width` to a point. A point is its first step, its mean and its last step.

    The mean is None where the steps have nothing to count, so that the line has a gap.
    """

    def __init__(self, first: int, width: int) -> None:
        self._first = first
        self._width = width
        self._points: dict[int, tuple[int, int, float, float]] = {}

    def add(self, step: int, total: float, count: float) -> None:
        """Adds `count` values that sum to `total` to the point that holds this step."""
        index = (step - self._first) // self._width
        first, last, total_before, count_before = self._points.get(index, (step, step, 0, 0))
        self._points[index] = min(first, step), max(last, step), total_before + total, count_before + count

    def points(self) -> list[tuple[int, float | None, int]]:
        """Returns the points in the order of their steps, or none if all would be gaps."""
        pooled = sorted(self._points.values())
        if not any(count for *_, count in pooled):
            return []
        return [
            (first, significant(total / count, _MEAN_DIGITS) if count else None, last)
            for first, last, total, count in pooled
        ]


def curves(run: Recording) -> dict[str, Any]:
    """Returns the data of the page's charts: means by step, for the whole run, its criteria and its tasks."""
    first = run.totals[0].step if run.totals else 0
    last = run.totals[-1].step if run.totals else 0
    width = (last - first) // MOST_POINTS + 1
    new_series = partial(_Series, first, width)
    series: dict[str, _Series] = defaultdict(new_series)
    by_criterion: dict[str, _Series] = defaultdict(new_series)
    by_task: dict[str, _Series] = defaultdict(new_series)

    _add_totals(run, series)
    tally = None
    tokens_by_step: dict[int, int] = {}
    if isinstance(run, StoredRun):
        tally = CriteriaTally(run.store)
        tokens_by_step = _add_stored_groups(run, tally, series, by_criterion)
        _add_student_figures(run, series)
    else:
        _add_sampled_lengths(run, series)
    _add_task_rewards(run, by_task)
    for step, tokens in tokens_by_step.items():
        series["all/tokens"].add(step, tokens, 1)
    return {
        "first": first,
        "last": last,
        "width": width,
        "tokens": sum(tokens_by_step.values()),
        "series": _points_by_name(series),
        "criteria": _points_by_name(by_criterion),
        "tasks": {task: rewards.points() for task, rewards in by_task.items()},
        "shared": tally.shared if tally else [],
        "rare": tally.summary() if tally else None,
        "distributions": _distributions(run) if run.totals and first == last else None,
    }


def _points_by_name(series: dict[str, _Series]) -> dict[str, list[tuple[int, float | None, int]]]:
    """Returns the points of each series that has any."""
    points_by_name = {name: line.points() for name, line in series.items()}
    return {name: points for name, points in points_by_name.items() if points}


def _add_totals(run: Recording, series: dict[str, _Series]) -> None:
    """Adds, for each step and split, the share of rollouts that are unscored and the mean of each summed column.

    `series` holds the charts' lines by name, as in "train/reward". A split is training or evaluation.
    """
    for totals in run.totals:
        series[f"{totals.split}/unscored"].add(totals.step, totals.unscored, totals.rollouts)
        for column, (total, count) in totals.sums.items():
            if column != "original_reward" or isinstance(run, StoredRun):
                series[f"{totals.split}/{column}"].add(totals.step, total, count)


def _add_stored_groups(
    run: StoredRun, tally: CriteriaTally, series: dict[str, _Series], by_criterion: dict[str, _Series]
) -> dict[int, int]:
    """Adds the lengths of responses and how often criteria are met, from every group. Returns the tokens by step.

    Lengths go to the chart lines in `series`, and criteria to those in `by_criterion`, which `tally` names.
    """
    tokens_by_step: dict[int, int] = defaultdict(int)
    for stored_step, split, plan_id, tokens, verdicts, texts in run.store.figures.by_group():
        step = stored_step if run.has_steps else 0
        series[f"{split}/words"].add(step, sum(map(word_count, texts)), len(verdicts))
        tokens_by_step[step] += tokens
        if split == "train":
            for name, met, count in tally.add(plan_id, verdicts):
                by_criterion[name].add(step, met, count)
    # A criterion also has a gap at the steps that did not use it.
    for line, step in product(by_criterion.values(), run.by_split["train"]):
        line.add(step, 0, 0)
    return tokens_by_step


def _add_sampled_lengths(run: Recording, series: dict[str, _Series]) -> None:
    """Adds the mean length of responses in words, from a sample of the groups at some evenly spaced steps."""
    for split, totals_by_step in run.by_split.items():
        steps = list(totals_by_step)
        if not steps:
            continue
        for index in evenly_spaced(0, len(steps) - 1):
            step = steps[index]
            words = _word_counts(_sample(run, step, split, _SAMPLE_OF_A_STEP))
            series[f"{split}/words"].add(step, sum(words), len(words))


def _add_task_rewards(run: Recording, by_task: dict[str, _Series]) -> None:
    """Adds the mean training reward of the tasks that have the most rollouts."""
    largest_first = sorted(run.tasks.items(), key=lambda pair: -pair[1].rollouts)
    for task, recording in largest_first[:_MOST_TASKS]:
        for totals in recording.by_split["train"].values():
            by_task[task].add(totals.step, *totals.sums["reward"])


def _add_student_figures(run: StoredRun, series: dict[str, _Series]) -> None:
    """Adds the share of rollouts on which a student answered its busiest criterion, and its agreement in checks.

    The busiest is the one that it answered most in that step, and a check here is a verdict that the judge gave too.
    Both go to the chart lines in `series`.
    """
    if not run.store.memories.latest(Handover, 1):
        return
    answers_by_step: dict[int, Counter[str]] = defaultdict(Counter)
    for figures in run.store.figures.student_figures(0, run.store.reached):
        step = figures.step if run.has_steps else 0
        plan, _ = run.store.groups.plan(figures.plan)
        answers_by_step[step][plan.keys[figures.at]] += figures.given
        series["student/agreement"].add(step, figures.agreed, figures.checked)
    if not answers_by_step:
        return
    for step, totals in run.by_split["train"].items():
        most_answers = max(answers_by_step[step].values(), default=0)
        series["student/share"].add(step, most_answers, totals.rollouts)


def _distributions(run: Recording) -> dict[str, Any]:
    """Returns histograms of the rewards and the lengths in a sample of the run."""
    groups = [group for totals in run.totals for group in _sample(run, totals.step, totals.split, _SAMPLE_OF_A_RUN)]
    rewards = [score.reward for group in groups for score in group.scores if score.reward is not None]
    words = _word_counts(groups)
    return {"rollouts": len(words), "reward": _histogram(rewards), "words": _histogram(words)}


def _histogram(values: list[float]) -> list[tuple[str, int]]:
    """Returns the label and the count of each bar. With few distinct values, each has a bar of its own."""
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
    """Returns some of a step's groups, which hold about so many rollouts."""
    group_ids = draw_group_ids(run.at_step(step, split), rollouts)
    return [run.read(group_id) for group_id in group_ids]


def _word_counts(groups: list[StoredGroup]) -> list[float]:
    return [word_count(rollout.text) for stored in groups for rollout in stored.group.rollouts]
