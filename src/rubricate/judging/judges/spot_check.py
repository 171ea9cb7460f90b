"""Decides whether cached verdicts are still the judge's, by comparing a few with what it says now."""

import asyncio
import math
from collections.abc import Sequence
from enum import Enum, IntEnum
from statistics import fmean

AGREEMENTS_NEEDED = 6

_NOISE = 0.05
_BEYOND_NOISE = 0.25
_NOISE_IN_LOG_ODDS = 2.5
_SUREST = 1e-5
_NOISE_IN_WRITING = 0.15


class Difference(IntEnum):
    """How far a new answer is from a cached one. Three that could be chance weigh as much as one that could not."""

    NONE = 0
    PERHAPS_CHANCE = 1
    CLEAR = 3


class Standing(Enum):
    """What a spot check has shown of the cached verdicts so far."""

    UNDECIDED = "undecided"
    TRUSTED = "trusted"
    STALE = "stale"


def between_probabilities(old: float, new: float) -> Difference:
    """Returns how far a new probability is from the cached one.

    A server's probabilities move a little with the batch. Two sure judges differ only in how sure they are.
    """
    if abs(old - new) > _BEYOND_NOISE:
        return Difference.CLEAR
    if abs(old - new) > _NOISE or abs(_log_odds(old) - _log_odds(new)) > _NOISE_IN_LOG_ODDS:
        return Difference.PERHAPS_CHANCE
    return Difference.NONE


def between_written(old: Sequence[float], new: Sequence[float]) -> Difference:
    """Returns how far new written verdicts are from the cached ones, which is never clearly far.

    Even at a temperature of 0, the same judge may write the opposite verdict on a close case.
    """
    gap = fmean(abs(before - after) for before, after in zip(old, new, strict=True))
    return Difference.PERHAPS_CHANCE if gap > _NOISE_IN_WRITING else Difference.NONE


def _log_odds(p: float) -> float:
    return math.log(max(p, _SUREST) / max(1 - p, _SUREST))


class SpotCheck:
    """The check of all that one earlier scorer has cached.

    Whoever finds such a verdict takes a turn. While the standing is undecided, there are only as many turns as
    agreements are still needed, and each is for asking the judge again. So the others wait for the outcome.
    """

    def __init__(self) -> None:
        self.standing = Standing.UNDECIDED
        self.keys: set[bytes] = set()
        self._needed = AGREEMENTS_NEEDED
        self._doubt = 0
        self._turns = asyncio.Semaphore(AGREEMENTS_NEEDED)

    async def take_turn(self, key: bytes) -> bool:
        """Waits for a turn, and returns whether the cached verdict under `key` is to be asked again, to test the cache.

        If so, `note` or `note_failure` has to follow.
        """
        await self._turns.acquire()
        if self.standing is Standing.UNDECIDED and key not in self.keys:
            self.keys.add(key)
            return True
        self._add_turns(1)
        return False

    def note(self, difference: Difference) -> None:
        """Counts one comparison of a cached verdict with a new one.

        Enough agreements make the cache trusted, and enough doubt makes it stale.
        A difference calls for a further round of agreements.
        """
        if self.standing is not Standing.UNDECIDED:
            return
        self._doubt += difference
        self._needed -= 1
        if difference:
            self._needed += AGREEMENTS_NEEDED
            self._add_turns(AGREEMENTS_NEEDED)
        if self._doubt >= Difference.CLEAR:
            self.standing = Standing.STALE
        elif not self._needed:
            self.standing = Standing.TRUSTED
            self._add_turns(1)

    def note_failure(self, key: bytes) -> None:
        """Notes that asking again failed, which decides nothing.

        Two turns take the place of the failed one, so that a long outage is not sat out six at a time.
        """
        self.keys.remove(key)
        self._add_turns(2)

    def _add_turns(self, count: int) -> None:
        for _ in range(count):
            self._turns.release()
