"""A mean with its 95% interval. The rollouts of a group are related, so it is groups that are resampled."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rubricate.diagnosis.statistics import Values

FEWEST_GROUPS = 5
_RESAMPLES = 999
# With more groups, resampling only reproduces the normal curve, and slowly.
_MOST_RESAMPLED = 2000
_NORMAL = 1.96
_TINY = 1e-12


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


class GroupedMean:
    """Keeps a total and a count for each group."""

    def __init__(self) -> None:
        self._totals, self._counts = array("d"), array("H")

    def __len__(self) -> int:
        return len(self._counts)

    def add(self, values: Sequence[float | None]) -> None:
        if known := [each for each in values if each is not None]:
            self._totals.append(sum(known))
            self._counts.append(len(known))

    def estimate(self) -> Estimate | None:
        """The bootstrap is of the t statistic. Percentiles of the mean itself are too narrow for a few dozen groups."""
        if not (size := len(self)):
            return None
        totals, counts = np.array(self._totals), np.array(self._counts, float)
        mean, error = map(float, _mean_and_error(totals, counts))
        if size < FEWEST_GROUPS:
            return Estimate(mean, None, None, size)
        above, below = -_NORMAL, _NORMAL
        if size <= _MOST_RESAMPLED:
            drawn = np.random.default_rng(0).integers(size, size=(_RESAMPLES, size))
            means, errors = _mean_and_error(totals[drawn], counts[drawn])
            above, below = np.quantile((means - mean) / np.maximum(errors, _TINY), [0.025, 0.975], method="weibull")
        # A draw whose groups are all alike has no error to divide by, and would stretch the interval without end.
        low, high = np.clip([mean - below * error, mean - above * error], min(totals / counts), max(totals / counts))
        return Estimate(mean, min(float(low), mean), max(float(high), mean), size)


def _mean_and_error(totals: Values, counts: Values) -> tuple[Values, Values]:
    size, mean = counts.sum(-1), totals.sum(-1) / counts.sum(-1)
    return mean, np.sqrt(np.square(totals - mean[..., None] * counts).sum(-1)) / size
