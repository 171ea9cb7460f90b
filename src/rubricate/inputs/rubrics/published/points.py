"""FrontierScience: "Points: 1.5, Item: ...". An item runs to the next, and may hold lines and lists of its own."""

import re
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.inputs.read_options import Reading

_ITEM = re.compile(
    r"(?:^[-*\t ]*(?:\d{1,3}[.)] +)?|(?<=[\s.]))\**Points:\**[ \t]*([-+\u2212]?[\d.,]*\d)\s*,\s*\**Item:\**",
    re.M | re.I,
)
_BROKEN_ITEM = re.compile(r"^[-*\d.)\t ]*Points?:.*(?:Item:.*|(?<=\d)$)|^Points:.*", re.MULTILINE)


def entries(text: Any, reading: Reading) -> list[Any] | None:
    if not isinstance(text, str) or not _ITEM.search(text):
        return None
    before, *rest = _ITEM.split(text)
    # Taken into the item above it, such a line would lose its weight without a word.
    if broken := next(filter(None, map(_BROKEN_ITEM.search, [before, *rest[1::2]])), None):
        raise InputError(f"expected 'Points: N, Item: ...', got {quoted(broken[0])}")
    if before.strip():
        reading.warn_once(f"The rubric's text before its first item is skipped: {quoted(before.strip())}")
    return [{"criterion": item, "weight": points} for points, item in zip(rest[::2], rest[1::2], strict=True)]
