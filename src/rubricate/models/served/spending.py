"""Holds concurrent requests to the token budget."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rubricate.models.served.context import estimate_prompt_tokens, estimate_tokens
from rubricate.models.served.replies import Reply
from rubricate.models.usage import Budget

_LEAST_ROOM = 64


class Spending:
    """A request sets aside the most that it should cost, and is then charged what the server reports."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._set_aside = 0
        self._highest_rate = 0.0
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    @asynccontextmanager
    async def allowance(self, prompt: str, room: int) -> AsyncIterator[int]:
        """Yields how many tokens the judge may write: `room`, or what the budget still has."""
        if self._budget.limit is None:
            yield room
            return
        reading = math.ceil(estimate_prompt_tokens(prompt) * (self._highest_rate or 1))
        async with self._queue:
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

    def charge(self, prompt: str, reply: Reply) -> None:
        estimate = estimate_prompt_tokens(prompt)
        read = reply.prompt_tokens or estimate
        self._highest_rate = max(self._highest_rate, read / estimate)
        self._budget.usage.tokens += read + (
            reply.completion_tokens or estimate_tokens(reply.content + reply.reasoning)
        )
