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
    pieces: list[str] = []
    for sentence in _SENTENCE_END.split(text):
        pieces.extend(_split_to_fit(sentence, size // 2, measure))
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
        """Returns the first and the last `length` characters, with the placeholders of the images between them."""
        start = text[:length]
        end = text[len(text) - length :]
        middle_marks = [mark for mark in marks if mark not in start and mark not in end]
        return start + "".join(middle_marks), end

    lengths = range(1, min(len(text), size * _MOST_CHARACTERS_PER_TOKEN) // 2)
    longest_that_fits = bisect_right(lengths, size, key=lambda length: measure(with_gaps(*ends(length))))
    return ends(longest_that_fits)


def with_gaps(*excerpts: str) -> str:
    return f" {GAP} ".join(excerpts)


def fair_shares(sizes: list[int], total: int) -> list[int]:
    """Returns equal shares of `total`, with what the small ones do not need passed on to the large.

    `sizes` has how much each one needs, and no share exceeds that.
    """
    shares = [0] * len(sizes)
    left = total
    smallest_first = sorted(range(len(sizes)), key=sizes.__getitem__)
    for served, index in enumerate(smallest_first):
        shares[index] = min(sizes[index], left // (len(sizes) - served))
        left -= shares[index]
    return shares


def _split_to_fit(text: str, size: int, measure: Measure) -> Iterator[str]:
    """Yields the text in pieces of at most `size` tokens, by halving it at spaces, or anywhere if it has none."""
    if len(text) <= 1 or (len(text) <= size * _MOST_CHARACTERS_PER_TOKEN and measure(text) <= size):
        yield text
        return
    space = text.rfind(" ", len(text) // 4, len(text) // 2)
    middle = space + 1 if space >= 0 else len(text) // 2
    yield from _split_to_fit(text[:middle], size, measure)
    yield from _split_to_fit(text[middle:], size, measure)
