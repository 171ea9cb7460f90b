"""The figures of a co-training phase, from a trainer's `log_history`."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

FIGURES = {"reward": "reward", "writer/valid": "valid", "writer/margin": "margin"}


def phase_means(log: Sequence[dict[str, Any]], start: int, end: int) -> dict[str, float]:
    """An entry is the mean of the steps since the one before it."""
    entries, means = [each for each in log if start < each["step"] <= end], {}
    befores = [start, *(each["step"] for each in entries)]
    spans = [(each, each["step"] - before) for each, before in zip(entries, befores, strict=False)]
    for key, name in FIGURES.items():
        if known := [(each[key], span) for each, span in spans if span and each.get(key) is not None]:
            means[name] = fmean(*zip(*known, strict=True))
    return means
