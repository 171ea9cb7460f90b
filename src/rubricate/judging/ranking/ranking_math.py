"""Which rollouts are compared, and how the comparisons come onto one scale. Nothing here calls a model."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

MOST_IN_A_CALL = 64

# A verdict of exactly 0 or 1 would push strengths to infinity.
_SUREST = 0.995
_MOST_ITERATIONS = 5000
_SETTLED = 1e-9


def orders(texts: Sequence[str], count: int, seed: int) -> list[list[int]]:
    """Returns `count` shuffles, each second one a reversal. They depend on the texts, not on their order."""
    digests = [hashlib.sha256(text.encode()).digest() for text in texts]
    # With the whole group in the key, a reply that recurs does not always land in the same place.
    group = hashlib.sha256(b"".join(sorted(digests))).hexdigest()
    shuffles: list[list[int]] = []
    for number in range(count):
        salt = f"{seed} {number} {group}".encode()
        keys = [hashlib.sha256(salt + digest).digest() for digest in digests]
        shuffles.append(shuffles[-1][::-1] if number % 2 else sorted(range(len(texts)), key=keys.__getitem__))
    return shuffles


def windows(order: Sequence[int], sizes: Sequence[int], room: float) -> list[list[int]]:
    """Returns all of `order` if it fits `room`, and else a ring of windows, each sharing half with the next."""
    if sum(sizes) <= room and len(order) <= MOST_IN_A_CALL:
        return [list(order)]
    ring, start = [], 0
    while start < len(order):
        window: list[int] = []
        used = 0
        for at in [*order[start:], *order[:start]][:MOST_IN_A_CALL]:
            used += sizes[at]
            if used > room and len(window) >= 2:
                break
            window.append(at)
        ring.append(window)
        start += len(window) // 2 or 1
    return ring


def pairs(order: Sequence[int]) -> list[tuple[int, int]]:
    """Returns every pair of up to 9. Of more, each meets those at a few distances around a ring: about n log n."""
    count = len(order)
    half, steps = count // 2, count.bit_length()
    distances = {min(half, max(step + 1, round(half ** (step / (steps - 1))))) for step in range(steps)}
    met = {frozenset((at, (at + distance) % count)) for distance in distances for at in range(count)}
    return [(order[first], order[second]) for first, second in sorted(map(sorted, met))]


def largest_linked(calls: Sequence[Sequence[int]]) -> set[int]:
    """Returns the most rollouts that are joined by a chain of calls. Only they can share a scale."""
    islands: dict[int, set[int]] = {}
    for call in calls:
        touched = sorted({id(each): each for each in (islands.get(at) or {at} for at in call)}.values(), key=len)
        merged = touched.pop()
        for island in touched:
            merged |= island
        islands.update(dict.fromkeys([*call, *(at for island in touched for at in island)], merged))
    return max(islands.values(), key=len, default=set())


def aligned(calls: Sequence[Mapping[int, float]]) -> dict[int, float]:
    """Scores from linked calls. A call may be lenient or harsh, so each has an offset, fitted by least squares."""
    members = sorted({at for call in calls for at in call})
    row_of = {at: row for row, at in enumerate(members)}
    shown, given = np.zeros((2, len(members), len(calls)))
    for column, call in enumerate(calls):
        for at, score in call.items():
            shown[row_of[at], column], given[row_of[at], column] = 1, score
    shares = shown / shown.sum(1, keepdims=True)
    means = (shares * given).sum(1)
    # The normal equations with the scores eliminated. The ones make the offsets sum to 0.
    system = np.diag(shown.sum(0)) - shown.T @ shares + 1
    scores = means - shares @ np.linalg.solve(system, given.sum(0) - shown.T @ means)
    # Squeezed and not clipped, which would tie the best rollouts.
    low, high = min(scores.min(), 0), max(scores.max(), 1)
    return dict(zip(members, ((scores - low) / (high - low)).round(12).tolist(), strict=True))


def bradley_terry(wins: Mapping[tuple[int, int], float]) -> dict[int, float]:
    """Takes the chance that the first of each pair wins, and returns each one's mean chance of beating the rest."""
    members = sorted({at for pair in wins for at in pair})
    first, second = np.searchsorted(members, list(wins)).T
    won = 0.5 + (np.array(list(wins.values())) - 0.5) * (2 * _SUREST - 1)

    def totals(of_first: np.ndarray, of_second: np.ndarray) -> np.ndarray:
        return np.bincount(first, of_first, len(members)) + np.bincount(second, of_second, len(members))

    # Newman's iteration (JMLR, 2023), with half steps, as whole ones oscillate when all move at once.
    strengths = np.ones(len(members))
    for _ in range(_MOST_ITERATIONS):
        both = strengths[first] + strengths[second]
        target = totals(won * strengths[second] / both, (1 - won) * strengths[first] / both)
        target /= totals((1 - won) / both, won / both)
        step = np.log(target / strengths) / 2
        strengths *= np.exp(step - step.mean())
        if np.abs(step).max() < _SETTLED:
            break
    chances = [((each / (each + strengths)).sum() - 0.5) / (len(members) - 1) for each in strengths]
    return dict(zip(members, np.round(chances, 12).tolist(), strict=True))
