"""Findings about a whole run: rollouts that are unscored or empty, and scores that have fallen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from rubricate.diagnosis.findings import Finding
from rubricate.diagnosis.onset import onset
from rubricate.diagnosis.recording import Recording
from rubricate.diagnosis.sample import Sample
from rubricate.diagnosis.statistics import Values, mean, rise
from rubricate.diagnosis.windows import cases_of, drawn
from rubricate.judging.transcript import clipped
from rubricate.store.figures import ScoreColumn
from rubricate.store.groups import StoredGroup

_STEPS = {"train": 6, "eval": 1}
_ROLLOUTS = 768
_MOST_UNSCORED, _MOST_EMPTY = 0.05, 0.2
_CLEAR, _LEAST_FALL = 3, 0.1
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
    now = sum(each.unscored for each in latest) / max(sum(each.rollouts for each in latest), 1)
    if max(now, share := run.unscored / max(run.rollouts, 1)) <= _MOST_UNSCORED + 1e-9:
        return
    said = f"{share:.0%} of all the rollouts got no reward, and teach nothing."
    if len(latest) < len(run.by_split["train"]):
        said += f" Since step {latest[0].step} it is {now:.0%}."
    worst = max(run.totals, key=lambda each: each.unscored)
    errors = Counter(
        each.error for group in _groups(run, [worst.step], worst.split) for each in group.scores if each.error
    )
    said += "".join(f" The commonest cause: {clipped(each, _EXCERPT)}" for each, _ in errors.most_common(1))
    totals = run.by_split[worst.split]
    began = onset(list(totals), lambda step: totals[step].unscored / totals[step].rollouts)
    yield Finding("unscored", "Many rollouts are unscored", said, is_fault=True, began=began)


def _empty(run: Recording, steps: list[int]) -> Iterator[Finding]:
    def share_in(own: Sequence[int], rollouts: int = _ROLLOUTS) -> float:
        return fmean(each for group in _groups(run, own, "train", rollouts) for each in _are_empty(group))

    if (share := share_in(latest := steps[-_STEPS["train"] :])) > _MOST_EMPTY:
        since = f" since step {latest[0]}" * run.has_steps
        said = f"{share:.0%} of the rollouts{since} say nothing, or never end their thinking."
        began = onset(steps, lambda step: share_in([step], _ROLLOUTS // _STEPS["train"]))
        yield Finding("empty", "Many responses are empty", said, is_fault=True, began=began)


def _are_empty(stored: StoredGroup) -> Iterator[bool]:
    for score, rollout in zip(stored.scores, stored.group.rollouts, strict=True):
        yield score.is_empty or not (
            rollout.as_judged(stored.judge.show_thinking).text.strip() or rollout.has_more_than_text
        )


def _falls(run: Recording, split: str) -> Iterator[Finding]:
    steps = list(totals := run.by_split[split])
    if not (count := min(_STEPS[split], len(steps) // 2)):
        return
    first, last = steps[:count], steps[-count:]
    for column, name in _WATCHED.items():
        means = {step: each.mean(column) for step, each in totals.items()}
        before, now = (mean(np.array([means[step] for step in span])) for span in (first, last))
        if not before - now >= _LEAST_FALL:
            continue
        if rise(_group_means(run, first, split, column), _group_means(run, last, split, column)) <= -_CLEAR:
            said = f"It was {before:.2f} at step {steps[0]}, and is {now:.2f} at {steps[-1]}."
            said += " That is under your own criteria alone." * (column == "original_reward" and bool(run.learned))
            began = onset(steps, {step: 1 - each for step, each in means.items()}.__getitem__)
            # A guard that takes an exploit away also takes away the reward that it earned.
            is_fault = column == "outcome" or not run.learned
            yield Finding(
                "fall",
                f"The {_SPLITS[split]} {name} has fallen",
                said,
                f"{split} {name}",
                is_fault=is_fault,
                began=began,
            )


def _group_means(run: Recording, steps: Sequence[int], split: str, column: ScoreColumn) -> Values:
    groups = _groups(run, steps, split)
    if column == "outcome":
        return np.array([mean(np.array([each.outcome for each in own.group.rollouts], float)) for own in groups])
    return np.array([mean(Sample([cases_of(each)]).original_rewards) for each in groups])


def _groups(run: Recording, steps: Sequence[int], split: str, rollouts: int = _ROLLOUTS) -> Iterator[StoredGroup]:
    return (run.read(each) for step in steps for each in drawn(run.at_step(step, split), rollouts // len(steps)))
