"""The rubrics of published data sets, turned into rubricate's own entries."""

from collections.abc import Callable
from typing import Any

from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rubrics.published import paperbench, points, prometheus, rubrics_as_rewards, writingbench

# Each takes a rubric's text, or one entry of a rubric. It returns the entries that this stands for, or None.
FORMS: list[Callable[[Any, ReadOptions], list[Any] | None]] = [
    points.entries,
    prometheus.entries,
    writingbench.entries,
    paperbench.entries,
    rubrics_as_rewards.entries,
]


def published_entries(data: Any, reading: ReadOptions) -> list[Any] | None:
    """Returns the entries that a rubric's text or one entry stands for, or None if it is in no published form.

    An entry is one criterion as plain data. A published form is a data set's own format, such as PaperBench's.
    """
    for form in FORMS:
        entries = form(data, reading)
        if entries is not None:
            return entries
    return None
