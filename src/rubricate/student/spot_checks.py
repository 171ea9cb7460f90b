"""Chooses which of the groups that a student would answer go to the judge all the same."""

import random
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

# Of groups: so many by chance, as many of the best paid, and as many of the least familiar.
_SHARE = 0.02
_GROUPS_COMPARED = 256
# However small a step is. Two wrong verdicts hand a criterion back.
_FEWEST_ROLLOUTS_IN_A_STEP = 4


class Candidate(NamedTuple):
    """`pay` and `novelty` are the highest among the group's rollouts, as the student sees them."""

    size: int
    pay: float
    novelty: float


class SpotChecks:
    def __init__(self) -> None:
        self._chance = random.Random(0)
        self._recent_pay: deque[tuple[float, float]] = deque(maxlen=_GROUPS_COMPARED)
        self._recent_novelty: deque[tuple[float, float]] = deque(maxlen=_GROUPS_COMPARED)
        self._owed = 0

    def begin_step(self, step: int | None) -> None:
        if step is not None:
            self._chance.seed(step)
        self._owed = _FEWEST_ROLLOUTS_IN_A_STEP

    def drawn(self, sizes: Sequence[int], rollouts: int) -> set[int]:
        """Returns the places of some groups that hold so many rollouts, or the usual share of them if that is more."""
        wanted, drawn = max(rollouts, 3 * _SHARE * sum(sizes)), set()
        for at in self._chance.sample(range(len(sizes)), len(sizes)):
            if wanted > 0:
                drawn.add(at)
                wanted -= sizes[at]
        return drawn

    def chosen(self, candidates: Sequence[Candidate]) -> set[int]:
        """Returns their places. Ties are broken by chance, so that a policy cannot know which will be read."""
        pay = [(candidate.pay, self._chance.random()) for candidate in candidates]
        novelty = [(candidate.novelty, self._chance.random()) for candidate in candidates]
        chosen = {at for at in range(len(candidates)) if self._chance.random() < _SHARE}
        chosen |= _highest(pay, self._recent_pay) | _highest(novelty, self._recent_novelty)
        self._owed -= sum(candidates[at].size for at in chosen)

        orders = [sorted(range(len(candidates)), key=values.__getitem__, reverse=True) for values in (pay, novelty)]
        for at in (at for pair in zip(*orders, strict=True) for at in pair):
            if self._owed > 0 and at not in chosen:
                chosen.add(at)
                self._owed -= candidates[at].size
        return chosen


def _highest(values: Sequence[tuple[float, float]], recent: deque[tuple[float, float]]) -> set[int]:
    """Groups may come one at a time, so they are set beside those that came before."""
    ranked = sorted([*recent, *values] if len(values) < _GROUPS_COMPARED else values, reverse=True)
    top = set(ranked[: int(_SHARE * len(ranked))])
    recent.extend(values)
    return {at for at, value in enumerate(values) if value in top}
