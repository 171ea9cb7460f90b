"""Cuts text to a number of tokens. Nothing here calls a model."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator

from rubricate.core.images import marks_in
from rubricate.judging.material.transcript import GAP

Measure = Callable[[str], int]

_SENTENCE_END = re.compile(r"(?<=[.!?]\s)|(?<=[。！？\n])")
_MOST_CHARACTERS_PER_TOKEN = 16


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


def ends_of(text: str, size: int, measure: Measure) -> tuple[str, str]:
    """Returns as much of the start and of the end as fits `size` tokens with a gap between them.

    The images of the middle are kept, since a judge that is shown none still gives a verdict.
    """
    marks = marks_in(text)

    def ends(length: int) -> tuple[str, str]:
        start, end = text[:length], text[len(text) - length :]
        return start + "".join(mark for mark in marks if mark not in start and mark not in end), end

    lengths = range(1, min(len(text), size * _MOST_CHARACTERS_PER_TOKEN) // 2)
    return ends(bisect_right(lengths, size, key=lambda length: measure(with_gaps(*ends(length)))))


def with_gaps(*excerpts: str) -> str:
    return f" {GAP} ".join(excerpts)


def fair_shares(sizes: list[int], total: int) -> list[int]:
    """Returns equal shares of `total`, with what the small ones do not need passed on to the large."""
    shares = [0] * len(sizes)
    left = total
    for served, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[at] = min(sizes[at], left // (len(sizes) - served))
        left -= shares[at]
    return shares


def _halves(text: str, size: int, measure: Measure) -> Iterator[str]:
    """Text that never ends a sentence is split at spaces, or anywhere if it has none."""
    if len(text) <= 1 or (len(text) <= size * _MOST_CHARACTERS_PER_TOKEN and measure(text) <= size):
        yield text
        return
    middle = text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2
    yield from _halves(text[:middle], size, measure)
    yield from _halves(text[middle:], size, measure)
