"""Findings about a whole run: rollouts that are unscored or empty, and scores that have fallen."""

from collections import Counter
from collections.abc import Iterator, Sequence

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
_CLEAR, _LEAST_FALL, _FROM_THE_BEST = 3, 0.1, 2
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
    first = next(totals.step for totals in run.totals if totals.unscored)
    said += f" That is {run.unscored:,} of {run.rollouts:,}"
    said += f", and the first is in step {first}." if run.has_steps else "."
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
        groups = _groups(run, own, "train", rollouts)
        return mean(np.array([is_empty for group in groups for is_empty in _are_empty(group)], float))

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
    """Compares the last steps with the first, or else with the best, which chance alone puts somewhat higher."""
    steps = list(totals := run.by_split[split])
    if not (count := min(_STEPS[split], len(steps) // 2)):
        return
    for column, name in _WATCHED.items():
        means = np.array([each.mean(column) for each in totals.values()])
        levels = np.convolve(np.nan_to_num(means, nan=mean(means)), np.ones(count) / count, "valid")
        least, last = _LEAST_FALL * (1 if column == "outcome" else run.scale), steps[-count:]
        for at, times in ((0, 1), (int(levels[:-count].argmax()), _FROM_THE_BEST)):
            if not levels[at] - levels[-1] >= least * times:
                continue
            first = steps[at : at + count]
            before, now = (_group_means(run, each, split, column) for each in (first, last))
            if rise(before, now) <= -_CLEAR * times:
                said = f"It was {levels[at]:.3g} in {_span(first)}, and is {levels[-1]:.3g} in {_span(last)}."
                said += " That is under your own criteria alone." * (column == "original_reward" and bool(run.learned))
                lost = dict(zip(steps, (levels[at] - means) / (levels[at] - levels[-1]), strict=True))
                began = onset(steps[at:], lost.__getitem__)
                # A guard that takes an exploit away also takes away the reward that it earned.
                is_fault, title = column == "outcome" or not run.learned, f"The {_SPLITS[split]} {name} has fallen"
                yield Finding("fall", title, said, f"{split} {name}", is_fault=is_fault, began=began)
                break


def _span(steps: Sequence[int]) -> str:
    return f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"


def _group_means(run: Recording, steps: Sequence[int], split: str, column: ScoreColumn) -> Values:
    groups = _groups(run, steps, split)
    if column == "outcome":
        return np.array([mean(np.array([each.outcome for each in own.group.rollouts], float)) for own in groups])
    return np.array([mean(Sample([cases_of(each)]).original_rewards) for each in groups])


def _groups(run: Recording, steps: Sequence[int], split: str, rollouts: int = _ROLLOUTS) -> Iterator[StoredGroup]:
    return (run.read(each) for step in steps for each in drawn(run.at_step(step, split), rollouts // len(steps)))
