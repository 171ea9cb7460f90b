"""Keeps requests that are under way together from going over the token budget."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rubricate.models.usage import Budget

_LEAST_ROOM = 64


class Spending:
    """Holds concurrent requests to the budget.

    A request sets aside the most that it should cost, and is then charged what the server reports.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._set_aside = 0
        self._highest_rate = 0.0
        self._lock = asyncio.Lock()
        self._settled = asyncio.Event()

    @asynccontextmanager
    async def allowance(self, estimate: int, room: int) -> AsyncIterator[int]:
        """Sets a request's cost aside, and yields how many tokens the judge may write.

        That is `room`, or what the budget still has. `estimate` is the estimated tokens of the prompt.
        """
        if self._budget.limit is None:
            yield room
            return
        reading = self._expected_tokens(estimate)
        async with self._lock:
            while self._set_aside and not self._budget.allows(self._set_aside + reading + room):
                self._settled.clear()
                await self._settled.wait()
            if not self._budget.allows(reading + min(room, _LEAST_ROOM)):
                raise self._budget.refusal()
            room = min(room, self._budget.limit - self._budget.usage.tokens - reading)
            self._set_aside += reading + room
        try:
            yield room
        finally:
            self._set_aside -= reading + room
            self._settled.set()

    @property
    def is_limited(self) -> bool:
        return self._budget.limit is not None

    def has_plenty_for(self, estimate: int) -> bool:
        """Returns whether the budget has room for twice the estimate.

        Near the end of the budget, verdicts are asked one by one, so that as many as possible are had.
        """
        return self._budget.allows(self._set_aside + 2 * self._expected_tokens(estimate))

    def charge(self, estimate: int, read: int | None, written: int) -> None:
        """Charges for the tokens `written` and `read`. Where the server gave no count, the estimate stands in."""
        if read:
            self._highest_rate = max(self._highest_rate, read / estimate)
        self._budget.usage.tokens += (read or self._expected_tokens(estimate)) + written

    def _expected_tokens(self, estimate: int) -> int:
        """Returns the estimate, scaled by the highest ratio of counted to estimated tokens so far."""
        return math.ceil(estimate * (self._highest_rate or 1))
