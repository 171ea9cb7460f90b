"""Figures with 95% intervals, by a bootstrap over groups: the rollouts of one prompt are not independent."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.stats import bootstrap

from rubricate.behaviours.samples.statistics import known
from rubricate.diagnosis.intervals import FEWEST_GROUPS

Rows = NDArray[np.float64]

RESAMPLES = 500


class Figure(TypedDict):
    """With too few groups there is no interval."""

    value: float
    low: float | None
    high: float | None


def figures(groups: Sequence[Sequence[Any]], measures: Callable[[Rows], Sequence[float]]) -> list[Figure | None]:
    """`measures` is given the rows of all the groups. One that is undefined gives NaN, and gets no figure."""
    arrays = [np.array(rows, dtype=float) for rows in groups if len(rows)]

    def measured(chosen: Sequence[int]) -> Rows:
        return np.array(measures(np.concatenate([arrays[at] for at in chosen])))

    everyone = np.arange(len(arrays))
    with warnings.catch_warnings(action="ignore"):
        values = measured(range(len(arrays)))
        bounds = np.full((2, len(values)), np.nan)
        if len(arrays) >= FEWEST_GROUPS:
            drawn = bootstrap((everyone,), measured, n_resamples=RESAMPLES, vectorized=False, method="basic", rng=0)
            # A draw that holds only one label has no AUC, and is left out.
            bounds = np.nanquantile(drawn.bootstrap_distribution, [0.025, 0.975], axis=-1)
    return [
        None if np.isnan(value) else Figure(value=float(value), low=known(low), high=known(high))
        for value, low, high in zip(values, *bounds, strict=True)
    ]


def mean_of(groups: Sequence[Sequence[float]]) -> Figure | None:
    return figures(groups, lambda values: [values.mean()])[0] if any(groups) else None
