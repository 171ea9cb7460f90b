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
    """With too few groups there is no interval."""

    mean: float
    low: float | None
    high: float | None
    groups: int

    def worded(self, form: str = ".3f") -> str:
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
    """Keeps a total and a count for each group."""

    def __init__(self) -> None:
        self._totals, self._counts = array("d"), array("I")

    def __len__(self) -> int:
        return len(self._counts)

    def add(self, values: Sequence[float | None]) -> None:
        if known := [each for each in values if each is not None]:
            self._totals.append(sum(known))
            self._counts.append(len(known))

    def estimate(self, is_difference: bool = False) -> Estimate | None:
        """A Bayesian bootstrap, with half a group added at each extreme. For 0 and 1 that is Jeffreys' interval.

        A few dozen groups may hold few of the rare ones, or none, and resampling those alone would be too sure.
        """
        if not (size := len(self)):
            return None
        totals, counts = np.array(self._totals), np.array(self._counts, float)
        mean, means = float(totals.sum() / counts.sum()), totals / counts
        if size < FEWEST_GROUPS:
            return Estimate(mean, None, None, size)
        if size > _MOST_RESAMPLED:
            margin = _NORMAL * float(np.linalg.norm(totals - mean * counts) / counts.sum())
            return Estimate(mean, mean - margin, mean + margin, size)
        ends = np.array([means.min(), means.max()])
        if is_difference:
            ends = np.array([-1, 1]) * np.abs(means - np.median(means)).max() + np.median(means)
        elif ends[0] == ends[1] and mean in (0, 1):
            ends = np.array([0, 1])
        totals, counts = np.append(totals, ends * counts.mean()), np.append(counts, [counts.mean()] * 2)
        weights = drawn_weights(size, half_groups=2)
        low, high = bounds_of(weights @ totals / (weights @ counts), size)
        return Estimate(mean, min(low, mean), max(high, mean), size)
