"""The one bootstrap. The rollouts of a group are related, so it is groups that are resampled."""

from array import array
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FEWEST_GROUPS = 5
_RESAMPLES = 999
# With more groups, resampling only reproduces the normal curve, and slowly.
_MOST_RESAMPLED = 2000
_NORMAL = 1.96


class Estimate(NamedTuple):
    """A mean with its 95% interval. With too few groups there is no interval."""

    mean: float
    low: float | None
    high: float | None
    groups: int

    def worded(self, form: str = ".3f") -> str:
        """Returns the mean and its interval as text, with the numbers in the format `form`."""
        if self.low is None or self.high is None:
            return f"{self.mean:{form}} (too few groups for an interval)"
        return f"{self.mean:{form}} ({self.low:{form}} to {self.high:{form}})"


def drawn_weights(group_count: int, half_groups: int = 0) -> NDArray[np.float64]:
    """Returns the draws of a Bayesian bootstrap: a row for each, with a random weight for every group."""
    shapes = [1] * group_count + [0.5] * half_groups
    return np.random.default_rng(0).standard_gamma(shapes, (_RESAMPLES, len(shapes)))


def bounds_of(drawn_values: NDArray[np.float64], group_count: int) -> tuple[float, float]:
    """Returns the 95% interval of a figure, from its value under each draw."""
    # As with Student's t, a small sample also leaves its own spread in doubt.
    tail = NormalDist().cdf(-_NORMAL * (1 + 1 / group_count))
    low, high = np.quantile(drawn_values, [tail, 1 - tail], method="weibull").tolist()
    return low, high


class GroupedMean:
    """A mean of values that come in groups, for which it keeps only a total and a count each."""

    def __init__(self) -> None:
        self._totals = array("d")
        self._counts = array("I")

    def __len__(self) -> int:
        return len(self._counts)

    def add(self, values: Sequence[float | None]) -> None:
        """Adds the known values of one group. A group with none is not counted."""
        known = [value for value in values if value is not None]
        if known:
            self._totals.append(sum(known))
            self._counts.append(len(known))

    def estimate(self, is_difference: bool = False) -> Estimate | None:
        """Returns the mean with its 95% interval, or None if there are no groups.

        The interval is a Bayesian bootstrap, with half a group added at each extreme. For 0 and 1 that is Jeffreys'
        interval. A few dozen groups may hold few of the rare ones, or none, and resampling those alone would be too
        sure. `is_difference` says that the values are differences between two scores, whose extremes are taken as
        symmetric.
        """
        group_count = len(self)
        if not group_count:
            return None
        totals = np.array(self._totals)
        counts = np.array(self._counts, float)
        mean = float(totals.sum() / counts.sum())
        if group_count < FEWEST_GROUPS:
            return Estimate(mean, None, None, group_count)
        if group_count > _MOST_RESAMPLED:
            margin = _NORMAL * float(np.linalg.norm(totals - mean * counts) / counts.sum())
            return Estimate(mean, mean - margin, mean + margin, group_count)

        extremes = _extremes(totals / counts, mean, is_difference=is_difference)
        usual_count = counts.mean()
        totals = np.append(totals, extremes * usual_count)
        counts = np.append(counts, [usual_count, usual_count])
        weights = drawn_weights(group_count, half_groups=2)
        drawn_means = weights @ totals / (weights @ counts)
        low, high = bounds_of(drawn_means, group_count)
        return Estimate(mean, min(low, mean), max(high, mean), group_count)


def _extremes(group_means: NDArray[np.float64], mean: float, is_difference: bool) -> NDArray[np.float64]:
    """Returns the means of two made-up half groups, a low and a high one, which keep an interval from being too sure.

    With `is_difference`, the values are differences between two scores, and the two lie evenly about the median.
    """
    if is_difference:
        median = np.median(group_means)
        reach = np.abs(group_means - median).max()
        return np.array([median - reach, median + reach])
    lowest = group_means.min()
    highest = group_means.max()
    if lowest == highest and mean in (0, 1):
        return np.array([0, 1])
    return np.array([lowest, highest])
