"""The step at which something began to rise, from as few steps as it takes to read."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rubricate.diagnosis.statistics import Values

_FIRST_POINTS, _MORE_POINTS = 48, 12
_OF_THE_RISE, _LEAST_RISE, _ENOUGH_RISE = 0.6, 0.04, 0.2
_CLEAR = 3
_ALREADY = 0.1
_NEVER_SURE = 0.004


def spread(first: int, last: int, count: int = _FIRST_POINTS) -> list[int]:
    """Returns up to `count` evenly spaced numbers, with both ends."""
    return sorted(set(np.linspace(first, last, count).round().astype(int).tolist()))


def onset(steps: Sequence[int], value_at: Callable[[int], float]) -> int:
    """Returns the first step if there is no rise. A long run is read coarsely, and then ever closer to the bend."""
    values, wanted = dict[int, float](), spread(0, len(steps) - 1)
    while True:
        values |= {at: value_at(steps[at]) for at in wanted}
        known = sorted(at for at, value in values.items() if not math.isnan(value))
        if not (bend := _bend(np.array(known, float), np.array([values[at] for at in known]))):
            return steps[0]
        near = known[max(bend - 2, 0)], known[min(bend + 1, len(known) - 1)]
        if not (wanted := [at for at in spread(*near, _MORE_POINTS) if at not in values]):
            return steps[known[bend]]


def _bend(places: Values, values: Values) -> int:
    """Fits a level stretch and then a straight rise, up to where the rise is plain. Returns the first point of that."""
    if len(values) < 2:
        return 0
    if values.min() < 0 or values.max() > 1:
        values = (values - values.min()) / (np.ptp(values) or 1)
    # One odd step is no rise, unless it is the last.
    held = np.minimum(values, np.append(values[1:], values[-1]))
    noise = float(np.median(np.abs(np.diff(values)))) * (len(values) > 2 * _CLEAR)
    start = values[: max(1, min(_CLEAR, int(held.argmax()) // _CLEAR))].mean()
    if (height := held.max() - start) <= np.clip(_CLEAR * noise, _LEAST_RISE, 1 / _CLEAR):
        return 0
    end = int((held >= start + min(_OF_THE_RISE * height, max(_ENOUGH_RISE, _CLEAR * noise))).argmax()) + 1
    places, values, fits = places[:end], values[:end], [-math.inf]
    for first in range(1, end):
        level, along = values[:first].mean(), np.maximum(places - places[first - 1], 0)
        fitted = np.clip(
            level + along * max((values - level) @ along / (along @ along), 0), _NEVER_SURE, 1 - _NEVER_SURE
        )
        # The likelihood of shares, under which a few cases where there were none count for much.
        fits.append(float(values @ np.log(fitted) + (1 - values) @ np.log(1 - fitted)))
    bend = int(np.argmax(fits))
    return 0 if bend == 1 and values[0] >= _ALREADY and places[1] == 1 else bend
