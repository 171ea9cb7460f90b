"""Cuts a long response into windows, for a classifier, which reads a passage at a time."""

import re
from collections.abc import Iterator

from rubricate.judging.shortening import MOST_CHARACTERS_PER_TOKEN, Measure

_SENTENCE_END = re.compile(r"(?<=[.!?]\s)|(?<=[。！？\n])")


def windows_of(text: str, size: int, measure: Measure) -> list[str]:
    """Returns overlapping runs of whole sentences that cover the text, each of at most `size` tokens."""
    pieces = [piece for sentence in _SENTENCE_END.split(text) for piece in _halves(sentence, size // 2, measure)]
    windows: list[list[str]] = [[]]
    used = last_size = 0
    for piece in pieces:
        piece_size = measure(piece)
        if used + piece_size > size:
            # The last sentence is read again, so that it is also seen with the one that follows it.
            windows.append(windows[-1][-1:])
            used = last_size
        windows[-1].append(piece)
        used += piece_size
        last_size = piece_size
    return ["".join(window) for window in windows]


def _halves(text: str, size: int, measure: Measure) -> Iterator[str]:
    """Text that never ends a sentence is split at spaces, or anywhere if it has none."""
    if len(text) <= 1 or (len(text) <= size * MOST_CHARACTERS_PER_TOKEN and measure(text) <= size):
        yield text
        return
    middle = text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2
    yield from _halves(text[:middle], size, measure)
    yield from _halves(text[middle:], size, measure)
