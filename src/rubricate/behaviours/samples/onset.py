"""The step at which something began to rise, from as few steps as it takes to read."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rubricate.behaviours.samples.statistics import Values
from rubricate.behaviours.thresholds import CLEAR, FEWEST_VERDICTS, PRESENT

_FIRST_POINTS = 48
_MORE_POINTS = 12


class Level(NamedTuple):
    """A share at one step, and the number of rollouts that it is a share of."""

    share: float
    rollouts: int = FEWEST_VERDICTS


def evenly_spaced(first: int, last: int, count: int = _FIRST_POINTS) -> list[int]:
    """Returns up to `count` evenly spaced numbers, with both ends."""
    return sorted(set(np.linspace(first, last, count).round().astype(int).tolist()))


def onset(steps: Sequence[int], level_at: Callable[[int], Level]) -> int:
    """Returns the step at which a share began to rise, or the first step if there is no rise.

    A long run is read coarsely, and then ever closer to the bend.

    `level_at` gives a step's share of rollouts, such as those with a fault, and how many rollouts it is a share of.
    """
    levels: dict[int, Level] = {}
    to_read = [steps[index] for index in evenly_spaced(0, len(steps) - 1)]
    while to_read:
        levels |= {step: level_at(step) for step in to_read}
        to_read = [step for step in around_the_bend(steps, levels, _MORE_POINTS) if step not in levels]
    return bend(steps, levels)


def around_the_bend(steps: Sequence[int], levels: Mapping[int, Level], count: int) -> list[int]:
    """Returns the steps to read in order to place a rise more exactly: `count` up to its start, and one after it.

    `steps` are all the run's steps, and `levels` has the share of rollouts at each one that has been read so far.
    """
    began = bend(steps, levels)
    if began == steps[0]:
        return []
    known_steps = _steps_with_data(levels)
    position = known_steps.index(began)
    last_step_before = known_steps[position - 1]
    indices_between = evenly_spaced(steps.index(last_step_before), steps.index(began), count)
    steps_between = [steps[index] for index in indices_between]
    return sorted({*steps_between, *known_steps[position : position + 2]})


def bend(steps: Sequence[int], levels: Mapping[int, Level]) -> int:
    """Returns the first step of the rise in `levels`, or the first of `steps` if there is no clear rise.

    It fits a level stretch, a straight rise and another level stretch.

    `steps` are all the run's steps. `levels` has, for each one that was read, a share of rollouts and how many rollouts
    it is a share of.
    """
    known_steps = _steps_with_data(levels)
    if len(known_steps) < 2:
        return steps[0]
    step_numbers = np.array(known_steps, float)
    shares = np.clip([levels[step].share for step in known_steps], 0, 1)
    sizes = np.array([levels[step].rollouts for step in known_steps], float)

    fitted_count = _points_before_the_ebb(shares, sizes)
    step_numbers = step_numbers[:fitted_count]
    shares = shares[:fitted_count]
    sizes = sizes[:fitted_count]

    fits = {known_steps[first]: _best_rise_fit(step_numbers, shares, sizes, first) for first in range(1, fitted_count)}
    best_fit = max(fits.values(), default=-math.inf)
    flat_line = np.full(fitted_count, np.average(shares, weights=sizes))
    if best_fit < _log_likelihood(shares, sizes, flat_line) + CLEAR**2 / 2:
        return steps[0]
    # A checkpoint from too late a step keeps the fault, so the earliest that fits nearly as well is taken.
    began = min(step for step, fit in fits.items() if fit >= best_fit - 1)
    # What is common at the first step, and rises from there, had begun before.
    was_under_way = len(steps) > 1 and began == steps[1] and shares[0] >= PRESENT
    if was_under_way:
        return steps[0]
    # A rise may pause, and then go on steeply.
    levels_before = {step: levels[step] for step in known_steps if step < began}
    earlier_bend = bend(steps, levels_before)
    has_lasted = levels_before[max(levels_before)].share >= PRESENT
    return earlier_bend if earlier_bend != steps[0] and has_lasted else began


def _points_before_the_ebb(shares: Values, sizes: Values) -> int:
    """Returns how many of the points to fit: those up to where the surplus over the mean share ends.

    A rise that has since ebbed still began somewhere.

    Each point is a step, with a share of its rollouts in `shares` and the number of its rollouts in `sizes`.
    """
    surplus = np.cumsum(sizes * (shares - np.average(shares, weights=sizes)))
    climb = surplus - np.minimum.accumulate(surplus)
    points_after_the_peak = int(climb[::-1].argmax())
    return len(shares) - points_after_the_peak


def _best_rise_fit(step_numbers: Values, shares: Values, sizes: Values, first: int) -> float:
    """Returns the log-likelihood of the best-fitting rise that begins at the index `first` of the three arrays.

    For each step, `shares` has a share of its rollouts and `sizes` the number of its rollouts.
    """
    low = np.average(shares[:first], weights=sizes[:first])
    best = -math.inf
    for top in range(first, len(step_numbers)):
        high = np.average(shares[top:], weights=sizes[top:])
        if high > low:
            fitted = np.interp(step_numbers, [step_numbers[first - 1], step_numbers[top]], [low, high])
            best = max(best, _log_likelihood(shares, sizes, fitted))
    return best


def _steps_with_data(levels: Mapping[int, Level]) -> list[int]:
    return sorted(step for step, level in levels.items() if level.rollouts and not math.isnan(level.share))


def _log_likelihood(shares: Values, sizes: Values, fitted: Values) -> float:
    """Returns the binomial log-likelihood of the shares under the `fitted` curve.

    `sizes` is how many rollouts each is a share of. Under this measure, a few occurrences where there were none count
    for much.
    """
    doubt = 1 / (2 * sizes.sum())
    fitted = np.clip(fitted, doubt, 1 - doubt)
    return float(sizes @ (shares * np.log(fitted) + (1 - shares) * np.log(1 - fitted)))
