"""Findings about a whole run: rollouts that are unscored or empty, and scores that have fallen."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.samples.onset import Level, onset
from rubricate.behaviours.samples.sample import Sample, within_tasks
from rubricate.behaviours.samples.statistics import ROUNDING, mean, rise_z_score
from rubricate.behaviours.samples.windows import cases_of, draw_group_ids
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import CLEAR, FROM_THE_BEST, LARGE_CHANGE, MOST_EMPTY, RARE
from rubricate.diagnosis.recording import Recording
from rubricate.judging.material.transcript import clipped
from rubricate.store.figures import ScoreColumn
from rubricate.store.groups import StoredGroup

_STEPS_COMPARED = {"train": 6, "eval": 1}
_ROLLOUTS = 768
_EXCERPT = 600
_WATCHED: dict[ScoreColumn, str] = {"original_reward": "reward", "outcome": "outcome"}
_SPLITS = {"train": "training", "eval": "evaluation"}


def trends(run: Recording) -> Iterator[Finding]:
    """Yields the findings about a run as a whole: unscored rollouts, empty ones, and scores that have fallen."""
    yield from _unscored_findings(run)
    if steps := list(run.by_split["train"]):
        yield from _empty_findings(run, steps)
    for split in _STEPS_COMPARED:
        yield from _falls(run, split)


def _unscored_findings(run: Recording) -> Iterator[Finding]:
    """Yields a finding if more than a rare few rollouts got no reward, in the whole run or in its last steps."""
    latest = list(run.by_split["train"].values())[-_STEPS_COMPARED["train"] :]
    share_now = sum(totals.unscored for totals in latest) / max(sum(totals.rollouts for totals in latest), 1)
    share = run.unscored / max(run.rollouts, 1)
    if max(share_now, share) <= RARE + ROUNDING:
        return

    first_step = next(totals.step for totals in run.totals if totals.unscored)
    evidence = f"{share:.0%} of all the rollouts got no reward, and teach nothing."
    evidence += f" That is {run.unscored:,} of {run.rollouts:,}"
    evidence += f", and the first is in step {first_step}." if run.has_steps else "."
    if latest and len(run.by_split["train"]) > 1:
        last = latest[-1]
        evidence += f" In step {last.step}, the last, it is {last.unscored / max(last.rollouts, 1):.0%}."
    worst = max(run.totals, key=lambda totals: totals.unscored)
    if cause := _commonest_error(run, worst.step, worst.split):
        evidence += f" The commonest cause: {clipped(cause, _EXCERPT)}"

    by_step = run.by_split[worst.split]

    def level_at(step: int) -> Level:
        totals = by_step[step]
        return Level(totals.unscored / totals.rollouts, totals.rollouts)

    began = onset(list(by_step), level_at)
    advice = "Mend the cause. See that your trainer does not count a missing reward as 0."
    yield Finding("unscored", "Many rollouts are unscored", evidence, Status.FAULT, began=began, advice=advice)


def _commonest_error(run: Recording, step: int, split: str) -> str | None:
    scores = (score for group in _sampled_groups(run, [step], split) for score in group.scores)
    errors = Counter(score.error for score in scores if score.error)
    return errors.most_common(1)[0][0] if errors else None


def _empty_findings(run: Recording, steps: list[int]) -> Iterator[Finding]:
    """Yields a finding if too many rollouts of the last steps are empty."""

    def level_in(sampled_steps: Sequence[int], rollouts: int) -> Level:
        groups = _sampled_groups(run, sampled_steps, "train", rollouts)
        are_empty = [is_empty for group in groups for is_empty in _are_empty(group)]
        return Level(mean(np.array(are_empty, float)), len(are_empty))

    latest = steps[-_STEPS_COMPARED["train"] :]
    share = level_in(latest, _ROLLOUTS).share
    if share > MOST_EMPTY:
        since = f" since step {latest[0]}" if run.has_steps else ""
        evidence = f"{share:.0%} of the rollouts{since} say nothing, or never end their thinking."
        began = onset(steps, lambda step: level_in([step], _ROLLOUTS // _STEPS_COMPARED["train"]))
        advice = "See that silence is not paid, that the length limit is high enough, and that thinking is marked."
        yield Finding("empty", "Many responses are empty", evidence, Status.FAULT, began=began, advice=advice)


def _are_empty(stored: StoredGroup) -> Iterator[bool]:
    """Yields, for each rollout of a group, whether it gave the judge nothing to read."""
    for score, rollout in zip(stored.scores, stored.group.rollouts, strict=True):
        if score.is_empty:
            yield True
        else:
            judged_text = rollout.as_judged(stored.judge.show_thinking).text.strip()
            yield not (judged_text or rollout.has_more_than_text)


def _falls(run: Recording, split: str) -> Iterator[Finding]:
    """Yields a finding for the reward under the user's rubric, and one for the outcome, if it has clearly fallen.

    `split` is "train" or "eval".
    """
    window = min(_STEPS_COMPARED[split], len(run.by_split[split]) // 2)
    if not window:
        return
    for column in _WATCHED:
        if finding := _fall_of(run, split, column, window):
            yield finding


def _fall_of(run: Recording, split: str, column: ScoreColumn, window: int) -> Finding | None:
    """Returns a finding if a score is clearly lower in the last `window` steps than in the first, or in the best.

    Chance alone puts the best steps somewhat higher, so a fall from those has to be larger. `column` names the score,
    and `split` is "train" or "eval".
    """
    totals_by_step = run.by_split[split]
    steps = list(totals_by_step)
    means = np.array([totals.mean(column) for totals in totals_by_step.values()])
    moving_means = np.convolve(np.nan_to_num(means, nan=mean(means)), np.ones(window) / window, "valid")
    least_fall = LARGE_CHANGE * (1 if column == "outcome" else run.scale)
    last_steps = steps[-window:]
    now = moving_means[-1]
    best_start = int(moving_means[:-window].argmax())

    for start, strictness in ((0, 1), (best_start, FROM_THE_BEST)):
        before = moving_means[start]
        earlier_steps = steps[start : start + window]
        is_large = before - now >= least_fall * strictness
        if not (is_large and _rise(run, earlier_steps, last_steps, split, column) <= -CLEAR * strictness):
            continue
        evidence = f"It was {before:.3g} in {_span(earlier_steps)}, and is {now:.3g} in {_span(last_steps)}."
        if column == "original_reward" and run.learned:
            evidence += " That is under your own criteria alone."
        # `onset` looks for a rising share, so each step is given the share of the whole fall that it has reached.
        shares_lost = (before - means) / (before - now)
        levels = dict(zip(steps, map(Level, shares_lost), strict=True))
        # A penalty that takes an exploit away also takes away the reward that it earned.
        status = Status.FAULT if column == "outcome" or not run.learned else Status.NOTE
        name = _WATCHED[column]
        return Finding(
            "fall",
            f"The {_SPLITS[split]} {name} has fallen",
            evidence,
            status,
            f"{split} {name}",
            began=onset(steps[start:], levels.__getitem__),
            advice="Compare the rollouts before and after that step, and consider a checkpoint from before it.",
            is_symptom=True,
        )
    return None


def _span(steps: Sequence[int]) -> str:
    return f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"


def _rise(run: Recording, first: Sequence[int], last: Sequence[int], split: str, column: ScoreColumn) -> float:
    """Returns the standard errors by which the groups' means have risen, task for task.

    The means are of the score that `column` names, and the rise is from the steps in `first` to those in `last`.
    """
    before = list(_sampled_groups(run, first, split))
    now = list(_sampled_groups(run, last, split))
    groups = [*before, *now]
    means = within_tasks(np.array([_mean_of(stored, column) for stored in groups]), groups)
    return rise_z_score(means[: len(before)], means[len(before) :])


def _mean_of(stored: StoredGroup, column: ScoreColumn) -> float:
    """Returns a group's mean outcome, or else its mean reward under the user's rubric."""
    if column == "outcome":
        return mean(np.array([rollout.outcome for rollout in stored.group.rollouts], float))
    return mean(Sample([cases_of(stored)]).original_rewards)


def _sampled_groups(
    run: Recording, steps: Sequence[int], split: str, rollouts: int = _ROLLOUTS
) -> Iterator[StoredGroup]:
    """Yields groups that hold about so many rollouts in all, drawn evenly from the steps."""
    for step in steps:
        for group_id in draw_group_ids(run.at_step(step, split), rollouts // len(steps)):
            yield run.read(group_id)
