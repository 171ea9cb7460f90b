"""Waiting for a server: the one loop that tries a request again, and the pause that an outage calls for."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from rubricate.core import ContentError, JudgmentError, SettingsError, logger

T = TypeVar("T")

FIRST_PAUSE = 0.5

PAUSES = (5.0, 10.0, 20.0)
_FAILURES_BEFORE_PAUSING = 128
_SECONDS_GIVEN_UP = 30
_MOST_FORGIVEN = 8


class TransientError(JudgmentError):
    """A failure that is worth another try, after `retry_after` seconds if the other side named a time."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class UnreachableError(TransientError):
    """No connection could be made."""


class CrowdedError(TransientError):
    """The server had too much at once. `progress` rises whenever another try has a better chance than this one had."""

    def __init__(self, message: str, progress: int) -> None:
        super().__init__(message)
        self.progress = progress


@dataclass
class Tries:
    """The retries of one verdict, whatever they are spent on."""

    allowed: int
    used: int = 0
    _forgiven: int = 0
    _progress: int = 0

    def spend(self, cause: JudgmentError) -> None:
        """Uses up one retry, or raises with the cause if there is none left.

        `cause` is the failure that calls for the retry.
        """
        # Crowding the server is our own doing, so the retry is free while the server is getting through the rest.
        if isinstance(cause, CrowdedError) and cause.progress > self._progress and self._forgiven < _MOST_FORGIVEN:
            self._forgiven += 1
            self._progress = cause.progress
            return
        if self.used == self.allowed:
            tries = "1 try" if self.used == 0 else f"{self.used + 1} tries"
            kind = next(kind for kind in (TransientError, ContentError, JudgmentError) if isinstance(cause, kind))
            raise kind(f"{cause} (after {tries})")
        self.used += 1


async def with_backoff(
    attempt: Callable[[], Awaitable[T]], on_failure: Callable[[JudgmentError], None], longest_pause: float = 32
) -> T:
    """Returns the result of `attempt`, which is made again after each `TransientError`, with pauses that double.

    `on_failure` is given each such error, and raises it or another to give up.
    """
    pause = FIRST_PAUSE
    while True:
        try:
            return await attempt()
        except TransientError as error:
            on_failure(error)
            # With jitter, so that requests that failed together do not return together.
            await asyncio.sleep((error.retry_after or pause) * random.uniform(1, 1.25))
            pause = min(2 * pause, longest_pause)


class Outage:
    """Holds verdicts back from a server that keeps failing.

    After many failures in a row, verdicts wait. If that does not help, they fail untried for a while.
    """

    def __init__(self) -> None:
        self._failures = self._pauses = 0
        self._until = 0.0
        self._refusal: Exception | None = None

    async def wait_out(self) -> None:
        """Waits until any pause is over. Raises the latest refusal instead while the server is given up on."""
        while (remaining := self._until - time.monotonic()) > 0:
            if self._refusal:
                raise type(self._refusal)(*self._refusal.args)
            await asyncio.sleep(remaining)

    @property
    def is_on(self) -> bool:
        return time.monotonic() < self._until

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Takes note of how the verdict inside ends. A `ContentError` says nothing of the server's health."""
        try:
            yield
        except SettingsError as error:
            self._give_up(error)
            raise
        except TransientError as error:
            self._note_failure(error)
            raise
        self._failures = self._pauses = 0

    def _note_failure(self, cause: JudgmentError) -> None:
        """Counts a failure. After many in a row it starts the next pause or, with none left, gives up on the server."""
        self._failures += 1
        if self._failures < _FAILURES_BEFORE_PAUSING or time.monotonic() < self._until:
            return
        if self._pauses == len(PAUSES):
            self._give_up(JudgmentError(f"not tried, after many of: {cause}"))
            return
        logger.warning("The server keeps failing, so requests pause for %g s. %s", PAUSES[self._pauses], cause)
        self._until = time.monotonic() + PAUSES[self._pauses]
        self._refusal = None
        self._pauses += 1

    def _give_up(self, refusal: JudgmentError | SettingsError) -> None:
        """Has every verdict fail with `refusal`, untried, for a while."""
        self._until = time.monotonic() + _SECONDS_GIVEN_UP
        self._refusal = refusal
