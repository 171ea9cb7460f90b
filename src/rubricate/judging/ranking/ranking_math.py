"""Which rollouts are compared, and how the comparisons come onto one scale. Nothing here calls a model."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

MOST_IN_A_CALL = 64

# A verdict of exactly 0 or 1 would push strengths to infinity.
_SUREST = 0.995
_MOST_ITERATIONS = 5000
_CONVERGED_STEP = 1e-9


def orders(texts: Sequence[str], count: int, seed: int) -> list[list[int]]:
    """Returns `count` shuffles of the texts' indices, each second one a reversal of the one before.

    They depend on the texts, not on their order.
    """
    digests = [hashlib.sha256(text.encode()).digest() for text in texts]
    # With the whole group in the key, a reply that recurs does not always land in the same place.
    group = hashlib.sha256(b"".join(sorted(digests))).hexdigest()
    shuffles: list[list[int]] = []
    for number in range(count):
        if number % 2:
            shuffles.append(shuffles[-1][::-1])
        else:
            salt = f"{seed} {number} {group}".encode()
            keys = [hashlib.sha256(salt + digest).digest() for digest in digests]
            shuffles.append(sorted(range(len(texts)), key=keys.__getitem__))
    return shuffles


def windows(order: Sequence[int], sizes: Sequence[int], room: float) -> list[list[int]]:
    """Returns all of `order` if it fits `room`, and else a ring of windows, each sharing half with the next.

    A window is the indices of the texts that one call shows. `order` has every index, `sizes` has each text's tokens by
    its index, and `room` is the tokens that a call has for them.
    """
    if sum(sizes) <= room and len(order) <= MOST_IN_A_CALL:
        return [list(order)]
    ring = []
    start = 0
    while start < len(order):
        window: list[int] = []
        used = 0
        rotated = [*order[start:], *order[:start]]
        for index in rotated[:MOST_IN_A_CALL]:
            used += sizes[index]
            if used > room and len(window) >= 2:
                break
            window.append(index)
        ring.append(window)
        start += len(window) // 2 or 1
    return ring


def pairs(order: Sequence[int]) -> list[tuple[int, int]]:
    """Returns the pairs of rollouts to compare, which are all pairs in a group of up to 9.

    `order` has the rollouts' indices, shuffled.
    In a larger group, each meets those at a few distances around a ring, which makes about n log n pairs.
    """
    count = len(order)
    half = count // 2
    steps = count.bit_length()
    distances = set()
    for step in range(steps):
        # The distances grow geometrically from 1 to half of the ring.
        geometric = round(half ** (step / (steps - 1)))
        distances.add(min(half, max(step + 1, geometric)))
    meetings = {frozenset((index, (index + distance) % count)) for distance in distances for index in range(count)}
    return [(order[first], order[second]) for first, second in sorted(map(sorted, meetings))]


def largest_linked(calls: Sequence[Sequence[int]]) -> set[int]:
    """Returns the most rollouts that are joined by a chain of calls. Only they can share a scale.

    Each of `calls` has the indices of the rollouts that the judge was shown together.
    """
    # Rollouts that are linked share one set object.
    island_of: dict[int, set[int]] = {}
    for call in calls:
        touched = [island_of.get(index) or {index} for index in call]
        distinct = {id(island): island for island in touched}
        *smaller, largest = sorted(distinct.values(), key=len)
        for island in smaller:
            largest |= island
        moved = [index for island in smaller for index in island]
        island_of.update(dict.fromkeys([*call, *moved], largest))
    return max(island_of.values(), key=len, default=set())


def align_scores(calls: Sequence[Mapping[int, float]]) -> dict[int, float]:
    """Returns one score from 0 to 1 for each rollout, from the scores that linked calls gave it.

    Each of `calls` has the scores of the rollouts that the judge was shown together, by their indices.
    A call may be lenient or harsh, so each has an offset, which is fitted by least squares.
    """
    members = sorted({index for call in calls for index in call})
    row_of = {index: row for row, index in enumerate(members)}
    # Each has a row for a rollout and a column for a call.
    shown, raw_scores = np.zeros((2, len(members), len(calls)))
    for column, call in enumerate(calls):
        for index, score in call.items():
            shown[row_of[index], column] = 1
            raw_scores[row_of[index], column] = score
    shares = shown / shown.sum(1, keepdims=True)
    means = (shares * raw_scores).sum(1)
    # The normal equations with the scores eliminated. The ones make the offsets sum to 0.
    system = np.diag(shown.sum(0)) - shown.T @ shares + 1
    offsets = np.linalg.solve(system, raw_scores.sum(0) - shown.T @ means)
    scores = means - shares @ offsets
    # The scores are rescaled and not clipped, which would tie the best rollouts.
    low = min(scores.min(), 0)
    high = max(scores.max(), 1)
    rescaled = (scores - low) / (high - low)
    return dict(zip(members, rescaled.round(12).tolist(), strict=True))


def bradley_terry(wins: Mapping[tuple[int, int], float]) -> dict[int, float]:
    """Returns each rollout's mean chance of beating the rest, by its index, from a Bradley-Terry fit.

    `wins` has, for each pair of indices that was compared, the chance that the first wins.
    """
    members = sorted({index for pair in wins for index in pair})
    first, second = np.searchsorted(members, list(wins)).T
    won = 0.5 + (np.array(list(wins.values())) - 0.5) * (2 * _SUREST - 1)

    def totals(of_first: np.ndarray, of_second: np.ndarray) -> np.ndarray:
        return np.bincount(first, of_first, len(members)) + np.bincount(second, of_second, len(members))

    # Newman's iteration (JMLR, 2023), with half steps, as whole ones oscillate when all move at once.
    strengths = np.ones(len(members))
    for _ in range(_MOST_ITERATIONS):
        pair_strengths = strengths[first] + strengths[second]
        target = totals(won * strengths[second] / pair_strengths, (1 - won) * strengths[first] / pair_strengths)
        target /= totals((1 - won) / pair_strengths, won / pair_strengths)
        step = np.log(target / strengths) / 2
        strengths *= np.exp(step - step.mean())
        if np.abs(step).max() < _CONVERGED_STEP:
            break
    # The 0.5 that is taken off is each one's chance against itself.
    chances = [((strength / (strength + strengths)).sum() - 0.5) / (len(members) - 1) for strength in strengths]
    return dict(zip(members, np.round(chances, 12).tolist(), strict=True))
