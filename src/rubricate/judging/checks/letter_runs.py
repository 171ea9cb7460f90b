"""Finds the stretches that a text repeats or copies. It compares letters, so spacing and script do not matter."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from rubricate.judging.checks.words import folded, spaced_bytes

Letters = NDArray[np.uint32]
Places = NDArray[np.int64]

# Any large odd number does. Arithmetic wraps round at 64 bits.
_BASE = 6364136223846793005
_LETTERS_IN_HAN = 3
_TENS = 10 ** np.arange(12)
# Punctuation and spaces count only in a stretch this long, or in a shorter one that is most of the text.
_LONG_GAP, _SHORT_GAP = 32, 16
# Nor do the rules and the padding of a table count.
_LAYOUT, _LONGEST_RULE = "-=_|+: \t\n─━═│", 600
_NUMBERS_BETWEEN, _LONGEST_NUMBER = 3, 40
_FEW_DIGITS = 256
_NUMBER, _DIGIT_THRICE = re.compile("[0-9]+"), re.compile(r"([0-9])\1\1")


@lru_cache(128)  # enough for the checks on one group to share each response and each message of its prompt
def letters_of(text: str) -> Letters:
    """Returns the folded letters and digits. A Chinese character is there three times, as it says as much."""
    spaced, gap = spaced_bytes(text := normalize("NFKD", text), _spelled), max(_SHORT_GAP, len(text) // 2)
    if b" " * (gap := min(gap, _LONG_GAP)) not in spaced:
        return _codes(spaced.translate(None, b" ").decode())
    pieces = re.split(rf"([\W_]{{{gap},}})", text)
    for at, piece in enumerate(pieces):
        is_flood = len(piece) > _LONGEST_RULE or sum(map(piece.count, _LAYOUT)) < len(piece) / 2
        if not (at % 2 and is_flood):
            pieces[at] = spaced_bytes(piece, _spelled).translate(None, b" ").decode()
    return _codes("".join(pieces))


def uncounted(letters: Letters) -> Letters:
    """Returns the letters without the numbers that count up, which is all that tells numbered repeats apart.

    A digit that recurs, as in a million or a third, is no repeat either, unless the number is absurdly long.
    """
    places = (letters - ord("0") < 10).nonzero()[0]
    if len(places) < 3 or (len(places) < _FEW_DIGITS and not _may_count(letters)):
        return letters
    is_first = np.concatenate([[True], places[1:] - places[:-1] > 1])
    number_of, firsts = is_first.cumsum() - 1, is_first.nonzero()[0]
    lasts = np.append(firsts[1:], len(places)) - 1
    powers = _TENS.take(lasts[number_of] - np.arange(len(places)), mode="clip")
    values = np.add.reduceat((letters[places] - ord("0")) * powers, firsts)
    counts = np.zeros(len(values), bool)
    for gap in range(1, min(_NUMBERS_BETWEEN + 1, (len(values) + 1) // 2)):
        rises = values[gap:] - values[:-gap] == 1
        for at in range(3):
            counts[at * gap : len(values) - (2 - at) * gap] |= rises[gap:] & rises[:-gap]
    recurs = ~is_first & (letters[places] == letters[places - 1]) & (lasts - firsts < _LONGEST_NUMBER)[number_of]
    recurs[1:] &= recurs[:-1].copy()
    left_out = places[counts[number_of] | recurs]
    return np.delete(letters, left_out) if len(left_out) else letters


def _may_count(letters: Letters) -> bool:
    """A quick look, for texts so short that setting up the arrays would be most of the work."""
    numbers = _NUMBER.findall(letters.tobytes().decode("utf-32-le", "surrogatepass"))
    if _DIGIT_THRICE.search(" ".join(numbers)) or max(map(len, numbers)) >= len(_TENS):
        return True
    values = list(map(int, numbers))
    return any(
        second == first + 1 and third == first + 2
        for gap in range(1, _NUMBERS_BETWEEN + 1)
        for first, second, third in zip(values, values[gap:], values[2 * gap :], strict=False)
    )


def repeated(letters: Letters, length: int) -> int:
    """Returns how many of the letters lie in a run of `length` which came earlier too."""
    runs = _runs(letters, length)
    # With its place in its low bits, a run sorts directly after its earlier copies.
    low = np.uint64(2 ** len(runs).bit_length() - 1)
    keys = (runs & ~low) | np.arange(len(runs), dtype=np.uint64)
    keys.sort()
    starts = keys[1:].compress((keys[1:] ^ keys[:-1]) <= low)
    if not len(starts):
        return 0
    starts &= low
    return _covered(np.sort(starts.astype(np.int32)).astype(np.int64), length)


def copied(letters: Letters, sources: Sequence[Letters], length: int) -> int:
    """Returns how many of the letters lie in a run of `length` which one of the sources has."""
    runs = _runs(letters, length)
    theirs, may_have = _index(tuple(each.tobytes() for each in sources), length)
    starts = may_have[_top_bits(runs)].nonzero()[0]
    return _covered(starts[theirs.take(theirs.searchsorted(runs[starts]), mode="clip") == runs[starts]], length)


def holds(letters: Letters, part: Letters) -> bool:
    return part.tobytes() in letters.tobytes()


def _covered(starts: Places, length: int) -> int:
    """Each run covers the letters up to the start of the next, or `length` of them."""
    return int(np.minimum(starts[1:] - starts[:-1], length).sum()) + length if len(starts) else 0


@cache
def _spelled(character: str) -> str:
    return (folded(character) or " ") * (_LETTERS_IN_HAN if "\u3400" <= character <= "\u9fff" else 1)


def _codes(text: str) -> Letters:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


@lru_cache(16)
def _index(sources: tuple[bytes, ...], length: int) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """Returns a prompt's runs in order, and a table of their top bits, which rules most other runs out at once."""
    runs = np.concatenate([_runs(np.frombuffer(each, np.uint32), length) for each in (b"", *sources)])
    table = np.zeros(2**16, bool)
    table[_top_bits(runs)] = True
    return np.sort(runs), table


def _top_bits(runs: NDArray[np.uint64]) -> Places:
    return (runs >> 48).view(np.int64)


def _runs(letters: Letters, length: int) -> NDArray[np.uint64]:
    """Returns a hash of each run. It is a polynomial in the letters, so all are had without a loop."""
    if len(letters) < length:
        return np.zeros(0, np.uint64)
    powers, inverses = _powers(len(letters).bit_length())
    sums = np.zeros(len(letters) + 1, np.uint64)
    (letters * powers[: len(letters)]).cumsum(out=sums[1:])
    hashes: NDArray[np.uint64] = (sums[length:] - sums[:-length]) * inverses[: len(letters) - length + 1]
    return hashes


@lru_cache(8)
def _powers(bits: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    powers, inverses = (np.full(2**bits, each, np.uint64).cumprod() for each in (_BASE, pow(_BASE, -1, 2**64)))
    return powers * np.uint64(_BASE), inverses
