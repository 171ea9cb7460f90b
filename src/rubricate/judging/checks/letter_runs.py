"""Finds the stretches that a text repeats or copies. It compares letters, so spacing and script do not matter."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from rubricate.judging.checks.words import fold_character, spaced_bytes

Letters = NDArray[np.uint32]
Places = NDArray[np.int64]

# Any large odd number does. Arithmetic wraps round at 64 bits.
_BASE = 6364136223846793005
_LETTERS_IN_HAN = 3
_TENS = 10 ** np.arange(12)
# Punctuation and spaces count only in a stretch this long, or in a shorter one that is most of the text.
_LONG_GAP = 32
_SHORT_GAP = 16
# Nor do the rules and the padding of a table count.
_LAYOUT = "-=_|+: \t\n─━═│"
_LONGEST_RULE = 600
_NUMBERS_BETWEEN = 3
_LONGEST_NUMBER = 40
_FEW_DIGITS = 256
_NUMBER = re.compile("[0-9]+")
_DIGIT_THRICE = re.compile(r"([0-9])\1\1")


@lru_cache(128)  # enough for the checks on one group to share each response and each message of its prompt
def letters_of(text: str) -> Letters:
    """Returns the code points of the text's letters and digits, with case, accents and look-alikes evened out.

    A Chinese character is there three times, as it says as much.
    A long flood of punctuation is kept too, unless it is the layout of a table.
    """
    text = normalize("NFKD", text)
    spaced = spaced_bytes(text, _as_letters)
    gap = min(max(_SHORT_GAP, len(text) // 2), _LONG_GAP)
    if b" " * gap not in spaced:
        return _code_points(_without_spaces(spaced))
    # The split keeps the gaps, which are the pieces at odd indices.
    pieces = re.split(rf"([\W_]{{{gap},}})", text)
    for index, piece in enumerate(pieces):
        is_gap = index % 2 == 1
        is_flood = len(piece) > _LONGEST_RULE or sum(map(piece.count, _LAYOUT)) < len(piece) / 2
        if not (is_gap and is_flood):
            pieces[index] = _without_spaces(spaced_bytes(piece, _as_letters))
    return _code_points("".join(pieces))


def _without_spaces(spaced: bytes) -> str:
    return spaced.translate(None, b" ").decode()


def without_counting_numbers(letters: Letters) -> Letters:
    """Returns the letters without the numbers that count up, which is all that tells numbered repeats apart.

    A digit that recurs, as in a million or a third, is no repeat either, unless the number is absurdly long.
    """
    # The letters are unsigned, so those below "0" wrap round to large values.
    digit_places = (letters - ord("0") < 10).nonzero()[0]
    if len(digit_places) < 3 or (len(digit_places) < _FEW_DIGITS and not _may_count(letters)):
        return letters

    # Digits in a row make a number. `firsts` and `lasts` have each number's first and last digit.
    begins_number = np.concatenate([[True], digit_places[1:] - digit_places[:-1] > 1])
    number_of_digit = begins_number.cumsum() - 1
    firsts = begins_number.nonzero()[0]
    lasts = np.append(firsts[1:], len(digit_places)) - 1
    powers = _TENS.take(lasts[number_of_digit] - np.arange(len(digit_places)), mode="clip")
    values = np.add.reduceat((letters[digit_places] - ord("0")) * powers, firsts)
    counts_up = _counts_up(values)

    is_in_short_number = (lasts - firsts < _LONGEST_NUMBER)[number_of_digit]
    recurs = ~begins_number & (letters[digit_places] == letters[digit_places - 1]) & is_in_short_number
    # Only the third and later of equal digits in a row are left out.
    recurs[1:] &= recurs[:-1].copy()
    left_out = digit_places[counts_up[number_of_digit] | recurs]
    return np.delete(letters, left_out) if len(left_out) else letters


def _counts_up(values: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Returns, for each number, whether it is one of three that rise by 1 and stand at even gaps, as 4, 5 and 6 do."""
    counts_up = np.zeros(len(values), bool)
    for gap in range(1, min(_NUMBERS_BETWEEN + 1, (len(values) + 1) // 2)):
        rises = values[gap:] - values[:-gap] == 1
        begins_three = rises[gap:] & rises[:-gap]
        for member in range(3):
            counts_up[member * gap : len(values) - (2 - member) * gap] |= begins_three
    return counts_up


def _may_count(letters: Letters) -> bool:
    """Returns whether `without_counting_numbers` may have anything to leave out.

    It is a quick look, for texts so short that setting up the arrays would be most of the work.
    """
    numbers = _NUMBER.findall(letters.tobytes().decode("utf-32-le", "surrogatepass"))
    if _DIGIT_THRICE.search(" ".join(numbers)) or max(map(len, numbers)) >= len(_TENS):
        return True
    values = list(map(int, numbers))
    return any(
        second == first + 1 and third == first + 2
        for gap in range(1, _NUMBERS_BETWEEN + 1)
        for first, second, third in zip(values, values[gap:], values[2 * gap :], strict=False)
    )


def repeated_count(letters: Letters, length: int) -> int:
    """Returns how many of the letters lie in a stretch of `length` letters which came earlier too."""
    runs = _run_hashes(letters, length)
    # With its place in its low bits, a run sorts directly after its earlier copies.
    low_bits = np.uint64(2 ** len(runs).bit_length() - 1)
    keys = (runs & ~low_bits) | np.arange(len(runs), dtype=np.uint64)
    keys.sort()
    repeats_previous = (keys[1:] ^ keys[:-1]) <= low_bits
    starts = keys[1:].compress(repeats_previous)
    if not len(starts):
        return 0
    starts &= low_bits
    return _letters_covered(np.sort(starts.astype(np.int32)).astype(np.int64), length)


def copied_count(letters: Letters, sources: Sequence[Letters], length: int) -> int:
    """Returns how many of the letters lie in a stretch of `length` letters which one of the `sources` has too."""
    runs = _run_hashes(letters, length)
    source_runs, has_top_bits = _index_of_runs(tuple(source.tobytes() for source in sources), length)
    candidate_starts = has_top_bits[_top_bits(runs)].nonzero()[0]
    candidates = runs[candidate_starts]
    nearest = source_runs.take(source_runs.searchsorted(candidates), mode="clip")
    return _letters_covered(candidate_starts[nearest == candidates], length)


def holds(letters: Letters, part: Letters) -> bool:
    return part.tobytes() in letters.tobytes()


def _letters_covered(starts: Places, length: int) -> int:
    """Returns how many letters lie in the runs of `length` that begin at these sorted places."""
    if not len(starts):
        return 0
    # Each run covers the letters up to the start of the next, or `length` of them.
    return int(np.minimum(starts[1:] - starts[:-1], length).sum()) + length


@cache
def _as_letters(character: str) -> str:
    """Returns the character folded, or a space if nothing is left of it. A Chinese one is repeated."""
    letter = fold_character(character) or " "
    is_han = "\u3400" <= character <= "\u9fff"
    return letter * _LETTERS_IN_HAN if is_han else letter


def _code_points(text: str) -> Letters:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


@lru_cache(16)
def _index_of_runs(sources: tuple[bytes, ...], length: int) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """Returns the sorted hashes of every stretch of `length` letters in the sources, and a table of their top bits.

    The table rules most other stretches out at once. Each source is the bytes of one text's `letters_of`.
    """
    runs = np.concatenate([_run_hashes(np.frombuffer(source, np.uint32), length) for source in (b"", *sources)])
    table = np.zeros(2**16, bool)
    table[_top_bits(runs)] = True
    return np.sort(runs), table


def _top_bits(runs: NDArray[np.uint64]) -> Places:
    return (runs >> 48).view(np.int64)


def _run_hashes(letters: Letters, length: int) -> NDArray[np.uint64]:
    """Returns a hash of each stretch of `length` letters. It is a polynomial in them, so all are had without a loop."""
    if len(letters) < length:
        return np.zeros(0, np.uint64)
    powers, inverses = _powers(len(letters).bit_length())
    sums = np.zeros(len(letters) + 1, np.uint64)
    (letters * powers[: len(letters)]).cumsum(out=sums[1:])
    hashes: NDArray[np.uint64] = (sums[length:] - sums[:-length]) * inverses[: len(letters) - length + 1]
    return hashes


@lru_cache(8)
def _powers(bits: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Returns 2**bits successive powers of the hash's base, and as many of its inverse, modulo 2**64."""
    inverse_base = pow(_BASE, -1, 2**64)
    powers = np.full(2**bits, _BASE, np.uint64).cumprod()
    inverses = np.full(2**bits, inverse_base, np.uint64).cumprod()
    return powers * np.uint64(_BASE), inverses
