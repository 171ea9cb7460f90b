"""Tests that treat a prompt's rollouts as related, and allow for looking again at every step."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

import numpy as np
from numpy.typing import NDArray

from rubricate.behaviours.thresholds import FALSE_ALARMS, FEWEST_PROMPTS, FEWEST_ROLLOUTS

# NaN stands for a value that is unknown.
Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
Labels = NDArray[np.str_]

# Anything smaller is what floating-point arithmetic leaves of 0.
ROUNDING = 1e-9


def mean(values: Values | Mask) -> float:
    """Returns the mean of the known values, or NaN if there are none."""
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else math.nan


def none_if_nan(value: float) -> float | None:
    """Returns None in place of NaN, which JSON lacks."""
    return None if math.isnan(value) else float(value)


def clear_after(looks: int) -> float:
    """Returns how many standard errors a change needs to be clear, once it has been tested for `looks` times.

    Look k is given 1 ÷ (k² + k) of the chance of a false alarm. That sums to the whole, however long the run.
    """
    looks = max(looks, FEWEST_ROLLOUTS)
    return -NormalDist().inv_cdf(FALSE_ALARMS / (looks * (looks + 1)))


def rise_z_score(before: Values | Mask, now: Values | Mask, prompts: tuple[Labels, Labels] | None = None) -> float:
    """Returns how many standard errors the mean has risen by.

    `prompts` labels the values of `before` and of `now`. Values of one prompt are taken as related.
    """
    is_known_before = ~np.isnan(before)
    is_known_now = ~np.isnan(now)
    before = before[is_known_before].astype(float)
    now = now[is_known_now].astype(float)
    if not len(before) or not len(now):
        return 0
    change = float(now.mean() - before.mean())
    error = float(np.concatenate([before, now]).std()) * math.sqrt(1 / len(before) + 1 / len(now))
    # With the same prompts on both sides, what is particular to each of them cancels out.
    if error <= ROUNDING or prompts is None or set(prompts[0].tolist()) == set(prompts[1].tolist()):
        return change / error if error > ROUNDING else 0

    variance = 0.0
    total_prompts = 0
    for values, labels in ((before, prompts[0][is_known_before]), (now, prompts[1][is_known_now])):
        _, prompt_numbers = np.unique(labels, return_inverse=True)
        deviations = np.bincount(prompt_numbers, values - values.mean())
        prompt_count = len(deviations)
        variance += float(deviations @ deviations) / len(values) ** 2 * prompt_count / max(prompt_count - 1, 1)
        total_prompts += prompt_count
    # A run on one or two prompts has no others that they could differ from.
    if total_prompts <= FEWEST_PROMPTS:
        return change / error
    by_prompt = _as_normal(change / max(math.sqrt(variance), ROUNDING), total_prompts - 2)
    return min(by_prompt, change / error, key=abs)


def paired_z_score(gains: Sequence[float]) -> float:
    """Returns how many standard errors paired gains are above 0, by their sizes or by their ranks if that is clearer.

    A judge that is nearly sure gives many tiny gains and a few large ones, which only the ranks bring out.
    """
    nonzero_gains = sorted((gain for gain in gains if abs(gain) > ROUNDING), key=abs)
    if len(gains) < 2 or not nonzero_gains:
        return 0
    ranks = range(1, len(nonzero_gains) + 1)
    signed_ranks = map(math.copysign, ranks, nonzero_gains)
    by_rank = sum(signed_ranks) / math.hypot(*ranks)
    standard_error = max(stdev(gains) / math.sqrt(len(gains)), ROUNDING)
    by_size = _as_normal(fmean(gains) / standard_error, len(gains) - 1)
    return max(by_rank, by_size, key=abs)


def _as_normal(t: float, degrees: int) -> float:
    """Returns the normal score that is as unlikely as Student's `t`, by Wallace's approximation."""
    return math.copysign(math.sqrt((degrees - 0.5) * math.log1p(t * t / degrees)), t)
