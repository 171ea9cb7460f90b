"""The step at which something began to rise, from as few steps as it takes to read."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rubricate.behaviours.samples.statistics import Values
from rubricate.behaviours.thresholds import CLEAR, FEWEST_VERDICTS, PRESENT

_FIRST_POINTS, _MORE_POINTS = 48, 12


class Level(NamedTuple):
    """A share at one step, and the number of rollouts that it is a share of."""

    share: float
    rollouts: int = FEWEST_VERDICTS


def spread(first: int, last: int, count: int = _FIRST_POINTS) -> list[int]:
    """Returns up to `count` evenly spaced numbers, with both ends."""
    return sorted(set(np.linspace(first, last, count).round().astype(int).tolist()))


def onset(steps: Sequence[int], level_at: Callable[[int], Level]) -> int:
    """Returns the first step if there is no rise. A long run is read coarsely, and then ever closer to the bend."""
    levels: dict[int, Level] = {}
    wanted = [steps[at] for at in spread(0, len(steps) - 1)]
    while wanted:
        levels |= {step: level_at(step) for step in wanted}
        wanted = [step for step in around_the_bend(steps, levels, _MORE_POINTS) if step not in levels]
    return bend(steps, levels)


def around_the_bend(steps: Sequence[int], levels: Mapping[int, Level], count: int) -> list[int]:
    """Returns `count` steps up to the start of the rise, and one after it, which would place it more exactly."""
    began = bend(steps, levels)
    if began == steps[0]:
        return []
    known = _known(levels)
    at = known.index(began)
    between = spread(steps.index(known[at - 1]), steps.index(began), count)
    return sorted({*(steps[place] for place in between), *known[at : at + 2]})


def bend(steps: Sequence[int], levels: Mapping[int, Level]) -> int:
    """Fits a level stretch, a straight rise and another level stretch. Returns the first step of the rise."""
    known = _known(levels)
    if len(known) < 2:
        return steps[0]
    places = np.array(known, float)
    shares = np.clip([levels[step].share for step in known], 0, 1)
    sizes = np.array([levels[step].rollouts for step in known], float)
    # A rise that has since ebbed still began somewhere, so the fit ends where the surplus over the mean does.
    surplus = np.cumsum(sizes * (shares - np.average(shares, weights=sizes)))
    end = int((surplus - np.minimum.accumulate(surplus))[::-1].argmax())
    places, shares, sizes = (values[: len(known) - end] for values in (places, shares, sizes))

    fits = {known[first]: _best_fit(places, shares, sizes, first) for first in range(1, len(places))}
    best = max(fits.values(), default=-math.inf)
    flat = np.full(len(places), np.average(shares, weights=sizes))
    if best < _likelihood(shares, sizes, flat) + CLEAR**2 / 2:
        return steps[0]
    # A checkpoint from too late a step keeps the fault, so the earliest that fits nearly as well is taken.
    began = min(step for step, fit in fits.items() if fit >= best - 1)
    # What is common at the first step, and rises from there, had begun before.
    was_under_way = len(steps) > 1 and began == steps[1] and shares[0] >= PRESENT
    if was_under_way:
        return steps[0]
    # A rise may pause, and then go on steeply.
    before = {step: levels[step] for step in known if step < began}
    earlier = bend(steps, before)
    has_lasted = before[max(before)].share >= PRESENT
    return earlier if earlier != steps[0] and has_lasted else began


def _best_fit(places: Values, shares: Values, sizes: Values, first: int) -> float:
    """Returns the likelihood of the best rise whose first point is this one."""
    low, best = np.average(shares[:first], weights=sizes[:first]), -math.inf
    for top in range(first, len(places)):
        high = np.average(shares[top:], weights=sizes[top:])
        if high > low:
            fitted = np.interp(places, [places[first - 1], places[top]], [low, high])
            best = max(best, _likelihood(shares, sizes, fitted))
    return best


def _known(levels: Mapping[int, Level]) -> list[int]:
    return sorted(step for step, level in levels.items() if level.rollouts and not math.isnan(level.share))


def _likelihood(shares: Values, sizes: Values, fitted: Values) -> float:
    """It is that of counts, under which a few cases where there were none count for much."""
    doubt = 1 / (2 * sizes.sum())
    fitted = np.clip(fitted, doubt, 1 - doubt)
    return float(sizes @ (shares * np.log(fitted) + (1 - shares) * np.log(1 - fitted)))
