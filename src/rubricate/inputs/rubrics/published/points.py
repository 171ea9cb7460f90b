"""FrontierScience: "Points: 1.5, Item: ...". An item runs to the next, and may hold lines and lists of its own."""

import re
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.inputs.read_options import ReadOptions

_ITEM = re.compile(
    r"(?:^[-*\t ]*(?:\d{1,3}[.)] +)?|(?<=[\s.]))\**Points:\**[ \t]*([-+\u2212]?[\d.,]*\d)\s*,\s*\**Item:\**",
    re.M | re.I,
)
_BROKEN_ITEM = re.compile(r"^[-*\d.)\t ]*Points?:.*(?:Item:.*|(?<=\d)$)|^Points:.*", re.MULTILINE)


def entries(text: Any, reading: ReadOptions) -> list[Any] | None:
    """Returns a weighted criterion for each "Points: N, Item: ..." in a text, or None for other data."""
    if not isinstance(text, str) or not _ITEM.search(text):
        return None
    preamble, *pieces = _ITEM.split(text)
    weights = pieces[::2]
    items = pieces[1::2]
    for piece in (preamble, *items):
        # Taken into the item above it, such a line would lose its weight without a word.
        if broken := _BROKEN_ITEM.search(piece):
            raise InputError(f"expected 'Points: N, Item: ...', got {quoted(broken[0])}")
    if preamble.strip():
        reading.warn_once(f"The rubric's text before its first item is skipped: {quoted(preamble.strip())}")
    return [{"criterion": item, "weight": weight} for weight, item in zip(weights, items, strict=True)]
