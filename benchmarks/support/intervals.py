"""The benchmarks' bootstrap. It shares no code with the product, some of whose intervals they test."""

from collections.abc import Callable
from typing import Any

import numpy as np


def bounds_of(measure: Callable[[Any], float], source_count: int, resamples: int = 1000) -> tuple[float, float]:
    """Returns the 95% interval of a figure. `measure` is given the numbers of the sources, such as prompts, drawn."""
    draws = np.random.default_rng(0).integers(source_count, size=(resamples, source_count))
    low, high = np.quantile([measure(drawn) for drawn in draws], [0.025, 0.975])
    return float(low), float(high)
