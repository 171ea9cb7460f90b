"""The figures of a co-training phase, from a trainer's `log_history`."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

FIGURES = {"reward": "reward", "writer/valid": "valid", "writer/margin": "margin"}


def phase_means(log: Sequence[dict[str, Any]], start: int, end: int) -> dict[str, float]:
    """Returns the mean of each of the `FIGURES` over the steps after `start`, up to and including `end`.

    An entry of the log is the mean of the steps since the one before it, so it is weighted by their number.
    `log` is a trainer's `log_history`. The figures are the reward, and two measures of a writer in training.
    """
    entries = [entry for entry in log if start < entry["step"] <= end]
    steps = [start, *(entry["step"] for entry in entries)]
    step_counts = [later - earlier for earlier, later in pairwise(steps)]
    means = {}
    for key, name in FIGURES.items():
        values = []
        weights = []
        for entry, step_count in zip(entries, step_counts, strict=True):
            if step_count and entry.get(key) is not None:
                values.append(entry[key])
                weights.append(step_count)
        if values:
            means[name] = fmean(values, weights)
    return means
