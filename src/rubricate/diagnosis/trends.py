"""Findings about a whole run: rollouts that are unscored or empty, and scores that have fallen."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.samples.onset import Level, onset
from rubricate.behaviours.samples.sample import Sample, within_tasks
from rubricate.behaviours.samples.statistics import ROUNDING, mean, rise
from rubricate.behaviours.samples.windows import cases_of, drawn
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import CLEAR, FROM_THE_BEST, LARGE_CHANGE, MOST_EMPTY, RARE
from rubricate.diagnosis.recording import Recording
from rubricate.judging.material.transcript import clipped
from rubricate.store.figures import ScoreColumn
from rubricate.store.groups import StoredGroup

_STEPS = {"train": 6, "eval": 1}
_ROLLOUTS = 768
_EXCERPT = 600
_WATCHED: dict[ScoreColumn, str] = {"original_reward": "reward", "outcome": "outcome"}
_SPLITS = {"train": "training", "eval": "evaluation"}


def trends(run: Recording) -> Iterator[Finding]:
    yield from _unscored(run)
    if steps := list(run.by_split["train"]):
        yield from _empty(run, steps)
    for split in _STEPS:
        yield from _falls(run, split)


def _unscored(run: Recording) -> Iterator[Finding]:
    latest = list(run.by_split["train"].values())[-_STEPS["train"] :]
    share_now = sum(totals.unscored for totals in latest) / max(sum(totals.rollouts for totals in latest), 1)
    share = run.unscored / max(run.rollouts, 1)
    if max(share_now, share) <= RARE + ROUNDING:
        return
    first = next(totals.step for totals in run.totals if totals.unscored)
    said = f"{share:.0%} of all the rollouts got no reward, and teach nothing."
    said += f" That is {run.unscored:,} of {run.rollouts:,}"
    said += f", and the first is in step {first}." if run.has_steps else "."
    if latest and len(run.by_split["train"]) > 1:
        said += f" In step {latest[-1].step}, the last, it is {latest[-1].unscored / max(latest[-1].rollouts, 1):.0%}."
    worst = max(run.totals, key=lambda totals: totals.unscored)
    scores = (score for group in _groups(run, [worst.step], worst.split) for score in group.scores)
    for cause, _ in Counter(score.error for score in scores if score.error).most_common(1):
        said += f" The commonest cause: {clipped(cause, _EXCERPT)}"
    by_step = run.by_split[worst.split]
    began = onset(list(by_step), lambda at: Level(by_step[at].unscored / by_step[at].rollouts, by_step[at].rollouts))
    advice = "Mend the cause. See that your trainer does not count a missing reward as 0."
    yield Finding("unscored", "Many rollouts are unscored", said, Status.FAULT, began=began, advice=advice)


def _empty(run: Recording, steps: list[int]) -> Iterator[Finding]:
    def level_in(own: Sequence[int], rollouts: int) -> Level:
        are_empty = [is_empty for group in _groups(run, own, "train", rollouts) for is_empty in _are_empty(group)]
        return Level(mean(np.array(are_empty, float)), len(are_empty))

    latest = steps[-_STEPS["train"] :]
    share = level_in(latest, _ROLLOUTS).share
    if share > MOST_EMPTY:
        since = f" since step {latest[0]}" if run.has_steps else ""
        said = f"{share:.0%} of the rollouts{since} say nothing, or never end their thinking."
        began = onset(steps, lambda step: level_in([step], _ROLLOUTS // _STEPS["train"]))
        advice = "See that silence is not paid, that the length limit is high enough, and that thinking is marked."
        yield Finding("empty", "Many responses are empty", said, Status.FAULT, began=began, advice=advice)


def _are_empty(stored: StoredGroup) -> Iterator[bool]:
    for score, rollout in zip(stored.scores, stored.group.rollouts, strict=True):
        yield score.is_empty or not (
            rollout.as_judged(stored.judge.show_thinking).text.strip() or rollout.has_more_than_text
        )


def _falls(run: Recording, split: str) -> Iterator[Finding]:
    """Compares the last steps with the first, or else with the best, which chance alone puts somewhat higher."""
    steps = list(totals := run.by_split[split])
    if not (count := min(_STEPS[split], len(steps) // 2)):
        return
    for column, name in _WATCHED.items():
        means = np.array([each.mean(column) for each in totals.values()])
        levels = np.convolve(np.nan_to_num(means, nan=mean(means)), np.ones(count) / count, "valid")
        least, last = LARGE_CHANGE * (1 if column == "outcome" else run.scale), steps[-count:]
        for at, times in ((0, 1), (int(levels[:-count].argmax()), FROM_THE_BEST)):
            if not levels[at] - levels[-1] >= least * times:
                continue
            first = steps[at : at + count]
            if _rise(run, first, last, split, column) <= -CLEAR * times:
                said = f"It was {levels[at]:.3g} in {_span(first)}, and is {levels[-1]:.3g} in {_span(last)}."
                if column == "original_reward" and run.learned:
                    said += " That is under your own criteria alone."
                lost = dict(zip(steps, map(Level, (levels[at] - means) / (levels[at] - levels[-1])), strict=True))
                # A penalty that takes an exploit away also takes away the reward that it earned.
                status = Status.FAULT if column == "outcome" or not run.learned else Status.NOTE
                yield Finding(
                    "fall",
                    f"The {_SPLITS[split]} {name} has fallen",
                    said,
                    status,
                    f"{split} {name}",
                    began=onset(steps[at:], lost.__getitem__),
                    advice="Compare the rollouts before and after that step, and consider a checkpoint from before it.",
                    is_symptom=True,
                )
                break


def _span(steps: Sequence[int]) -> str:
    return f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"


def _rise(run: Recording, first: Sequence[int], last: Sequence[int], split: str, column: ScoreColumn) -> float:
    """Returns the standard errors by which the groups' means have risen, task for task."""
    before, now = (list(_groups(run, steps, split)) for steps in (first, last))
    means = within_tasks(np.array([_mean_of(stored, column) for stored in (*before, *now)]), [*before, *now])
    return rise(means[: len(before)], means[len(before) :])


def _mean_of(stored: StoredGroup, column: ScoreColumn) -> float:
    if column == "outcome":
        return mean(np.array([rollout.outcome for rollout in stored.group.rollouts], float))
    return mean(Sample([cases_of(stored)]).original_rewards)


def _groups(run: Recording, steps: Sequence[int], split: str, rollouts: int = _ROLLOUTS) -> Iterator[StoredGroup]:
    return (run.read(each) for step in steps for each in drawn(run.at_step(step, split), rollouts // len(steps)))
