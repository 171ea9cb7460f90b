"""The audit's figures, each with its 95% interval, as plain data."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from rubricate.diagnosis.intervals import FEWEST_GROUPS, GroupedMean, bounds_of, drawn_weights

Rows = NDArray[np.float64]
Weights = NDArray[np.float64]

_ALL_RIGHT = [(1.0, 1.0), (0.0, 0.0)]
_ALL_WRONG = [(1.0, 0.0), (0.0, 1.0)]


class Figure(TypedDict):
    """A value with the bounds of its 95% interval. With too few groups there is no interval, and they are None."""

    value: float
    low: float | None
    high: float | None


def bootstrap_figures(
    groups: Sequence[Sequence[Any]], measures: Callable[[Rows, Weights], Sequence[float]]
) -> list[Figure | None]:
    """Returns a figure for each value that `measures` gives, with an interval from resampling whole groups.

    A row is a verdict and its label. `measures` is given all the groups' rows, and a weight for each. An undefined
    value is NaN, and gets no figure.
    """
    sizes = [len(group) for group in groups if len(group)]
    rows = np.array([row for group in groups for row in group], dtype=float)
    values = measures(rows, np.ones(len(rows)))
    if len(sizes) < FEWEST_GROUPS:
        return [None if np.isnan(value) else Figure(value=value, low=None, high=None) for value in values]

    # As for a mean, half a group is added at each extreme, so that a few groups that all agree do not look certain.
    rows = np.concatenate([rows, _ALL_WRONG, _ALL_RIGHT])
    group_weights = drawn_weights(len(sizes), half_groups=2)
    # Each of those two has two rows, and stands for a group of the usual size.
    group_weights[:, -2:] *= np.mean(sizes) / 2
    draws = np.array([measures(rows, np.repeat(weights, [*sizes, 2, 2])) for weights in group_weights])
    results: list[Figure | None] = []
    for value, drawn_values in zip(values, draws.T, strict=True):
        low, high = bounds_of(drawn_values, len(sizes))
        results.append(None if np.isnan(value) else Figure(value=value, low=min(low, value), high=max(high, value)))
    return results


def mean_of(groups: Sequence[Sequence[float]], is_difference: bool = False) -> Figure | None:
    """Returns the mean of all the groups' values with its interval, or None if there are no values.

    `is_difference` says that each value is a difference between two things, and so may fall on either side of 0.
    """
    mean = GroupedMean()
    for values in groups:
        mean.add(values)
    estimate = mean.estimate(is_difference)
    if estimate is None:
        return None
    return Figure(value=estimate.mean, low=estimate.low, high=estimate.high)
