"""Chooses which of the groups that a student would answer go to the judge all the same."""

import random
from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

# Of groups: so many by chance, as many of the best paid, and as many of the least familiar.
_SHARE = 0.02
_GROUPS_COMPARED = 256
# However small a step is. Two wrong verdicts hand a criterion back.
_FEWEST_ROLLOUTS_IN_A_STEP = 4


class Candidate(NamedTuple):
    """A group that may be checked. `pay` and `novelty` are the highest among its rollouts, as the student sees them."""

    size: int
    pay: float
    novelty: float


class SpotChecks:
    """Picks groups for the judge to check: some by chance, the best paid, and the least familiar."""

    def __init__(self) -> None:
        self._chance = random.Random(0)
        self._recent_pay: deque[tuple[float, float]] = deque(maxlen=_GROUPS_COMPARED)
        self._recent_novelty: deque[tuple[float, float]] = deque(maxlen=_GROUPS_COMPARED)
        self._owed = 0

    def begin_step(self, step: int | None) -> None:
        """Seeds the draws by the step, and resets the number of rollouts that it has yet to have checked."""
        if step is not None:
            self._chance.seed(step)
        self._owed = _FEWEST_ROLLOUTS_IN_A_STEP

    def draw(self, sizes: Sequence[int], rollouts: int) -> set[int]:
        """Returns the indices of random groups that hold so many rollouts, or the usual share if that is more.

        `sizes` has the number of rollouts in each group.
        """
        wanted = max(rollouts, 3 * _SHARE * sum(sizes))
        drawn = set()
        for index in self._chance.sample(range(len(sizes)), len(sizes)):
            if wanted > 0:
                drawn.add(index)
                wanted -= sizes[index]
        return drawn

    def chosen(self, candidates: Sequence[Candidate]) -> set[int]:
        """Returns the indices of the groups that the judge is to check: random, best paid and least familiar ones.

        Ties are broken by chance, so that a policy cannot know which will be read.
        """
        pay = [(candidate.pay, self._chance.random()) for candidate in candidates]
        novelty = [(candidate.novelty, self._chance.random()) for candidate in candidates]
        places = range(len(candidates))
        chosen = {index for index in places if self._chance.random() < _SHARE}
        chosen |= _top_places(pay, self._recent_pay) | _top_places(novelty, self._recent_novelty)
        self._owed -= sum(candidates[index].size for index in chosen)

        # What the step still owes is made up from the best paid and the least familiar, by turns.
        by_pay = sorted(places, key=pay.__getitem__, reverse=True)
        by_novelty = sorted(places, key=novelty.__getitem__, reverse=True)
        for index in chain.from_iterable(zip(by_pay, by_novelty, strict=True)):
            if self._owed > 0 and index not in chosen:
                chosen.add(index)
                self._owed -= candidates[index].size
        return chosen


def _top_places(values: Sequence[tuple[float, float]], recent: deque[tuple[float, float]]) -> set[int]:
    """Returns the indices of the values that are among the highest, and adds all the values to `recent`.

    Each value is a group's figure, with a random number to break ties. Groups may come one at a time, so they are set
    beside those that came before.
    """
    compared = [*recent, *values] if len(values) < _GROUPS_COMPARED else values
    ranked = sorted(compared, reverse=True)
    top = set(ranked[: int(_SHARE * len(ranked))])
    recent.extend(values)
    return {index for index, value in enumerate(values) if value in top}
