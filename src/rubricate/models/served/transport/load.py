"""How many verdicts a server is given at once. docs/judges.md gives the rule."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_FIRST, _LEAST_FIRST = 32, 8
# Times vary, most of all for a judge that thinks, so fewer answers would decide a trial by chance.
_LEAST_ANSWERS = 16
# Under the 1,024 open files that a process often has.
_MOST_REQUESTS, _MOST_IN_BATCHES = 768, 8192
# About six million tokens. Each prompt in a batch is a copy of its text, so this bounds our memory.
_MOST_CHARACTERS = 24_000_000
_MOST_IN_A_BATCH, _LEAST_BATCHES = 128, 4
# Batches that come back this soon are no burden, and larger ones cost less for each verdict.
_QUICK_SECONDS, _QUICK_SIZE = 0.25, 1024
_SLOW_SECONDS = 1.0
_ROUNDS_BETWEEN_TRIALS, _MOST_ROUNDS = 16, 64
_SHARE_FAILED = 0.3


class Load:
    """Looks for the least load at which the server works fastest, by trying another and timing its answers.

    A round is as many verdicts as are allowed at once. With `concurrency`, that many requests are sent and no more.
    """

    def __init__(self, concurrency: int | None, timeout: float) -> None:
        self.size = concurrency or _FIRST
        self.most_requests = concurrency or _MOST_REQUESTS
        self.sends_batches = False
        # Whether anything has had to wait in this round.
        self.is_wanted = False
        # The number of the round. A request that was sent in an earlier one says nothing of this one's load.
        self.round = 0
        self.answers = 0
        self._is_given = concurrency is not None
        self._longest_wait = timeout / 4
        self._factor = 2.0
        self._goes_up = True
        self._rounds_to_wait = self._patience = self._failed_trials = 0
        self._before: tuple[int, float] | None = None
        self._answers_at_last_cut = 0
        self._seconds: list[float] = []
        self._verdicts = self._failures = 0

    @property
    def batch_size(self) -> int:
        return max(1, min(_MOST_IN_A_BATCH, self.size // min(_LEAST_BATCHES, self.most_requests)))

    def note_answer(self, sent_in: int, verdicts: int, seconds: float) -> None:
        self.answers += 1
        if self.answers == 1 and not self._is_given:
            # A server that takes one at a time must still get through the first round before the time-out.
            in_time = self._longest_wait / max(seconds, 1e-3)
            self._begin(min(self.size, int(max(in_time, min(3 * in_time, _LEAST_FIRST)))))
        elif sent_in == self.round:
            self._seconds.append(seconds)
            self._verdicts += verdicts
            if self._verdicts >= self.size and len(self._seconds) >= (2 if self.sends_batches else _LEAST_ANSWERS):
                self._end_round(math.fsum(self._seconds) / len(self._seconds))

    def note_failure(self, sent_in: int) -> None:
        """A few errors are chance, but many beside answers show a server that sheds its load."""
        self._failures += sent_in == self.round
        if self._failures > max(2, _SHARE_FAILED * self.size):
            self.cut(sent_in, self.size)

    def cut(self, sent_in: int, under_way: int, is_certain: bool = False) -> None:
        """Halves the load. A server that has answered nothing since the last cut is down, and less would not help."""
        if sent_in == self.round and (is_certain or self.answers > self._answers_at_last_cut):
            self._answers_at_last_cut, self._before, self._goes_up, self._factor = self.answers, None, True, 1.25
            self._rounds_to_wait = self._patience = min(2 * self._patience + 1, _MOST_ROUNDS)
            self._begin(min(self.size, under_way) // 2)

    def _end_round(self, seconds: float) -> None:
        before, self._before = self._before, None
        is_easy = seconds < _QUICK_SECONDS and self.size < _QUICK_SIZE if self.sends_batches else self._is_given
        if before and not (is_easy and self._goes_up) and not self._was_worth_it(before, seconds):
            self._failed_trials += 1
            self._goes_up, self._rounds_to_wait = not self._goes_up, min(self._failed_trials**2, _ROUNDS_BETWEEN_TRIALS)
            return self._begin(before[0])
        self._rounds_to_wait = max(self._rounds_to_wait - 1, 0)
        if self._rounds_to_wait or not self.is_wanted:
            return self._begin(self.size)
        self._goes_up |= seconds < _SLOW_SECONDS or is_easy or self.size == 1
        self._before = self.size, seconds
        return self._begin(math.ceil(self.size * self._factor) if self._goes_up else self.size // 2)

    def _was_worth_it(self, before: tuple[int, float], seconds: float) -> bool:
        """Verdicts a second are the load divided by the time that an answer takes."""
        change = self.size / before[0]
        if change > 1 and seconds > max(self._longest_wait, 1.5 * before[1]):
            return False  # a queue has formed, and its end is too near the time-out
        gain = change * before[1] / max(seconds, 1e-6)
        return gain > 1 + (change - 1) / 4 if change > 1 else change < 1 and gain > 0.85

    def _begin(self, size: int) -> None:
        self.size = max(1, min(size, _MOST_IN_BATCHES if self.sends_batches else self.most_requests))
        self.round += 1
        self._seconds, self._verdicts, self._failures, self.is_wanted = [], 0, 0, False


class Slots:
    """Lets work begin in the order in which it came, as far as the load allows. `verdicts` are under way."""

    def __init__(self, load: Load) -> None:
        self.verdicts = self.count = self._characters = 0
        self._load = load
        self._waiting: deque[tuple[int, int, asyncio.Future[None]]] = deque()

    async def take(self, verdicts: int, characters: int = 0) -> None:
        if not self._waiting and self._has_room(verdicts, characters):
            return self._add(1, verdicts, characters)
        self._load.is_wanted = True
        self._waiting.append((verdicts, characters, turn := asyncio.get_running_loop().create_future()))
        try:
            await turn
        except asyncio.CancelledError:
            self._let_in() if turn.cancelled() else self.give_back(verdicts, characters)
            raise

    def give_back(self, verdicts: int, characters: int = 0) -> None:
        self._add(-1, -verdicts, -characters)
        self._let_in()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        await self.take(1)
        try:
            yield
        finally:
            self.give_back(1)

    def _add(self, count: int, verdicts: int, characters: int) -> None:
        self.count += count
        self.verdicts += verdicts
        self._characters += characters

    def _let_in(self) -> None:
        while self._waiting and (self._waiting[0][2].done() or self._has_room(*self._waiting[0][:2])):
            verdicts, characters, turn = self._waiting.popleft()
            if not turn.done():
                self._add(1, verdicts, characters)
                turn.set_result(None)
        self._load.is_wanted |= bool(self._waiting)

    def _has_room(self, verdicts: int, characters: int) -> bool:
        is_within_load = self.verdicts + verdicts <= self._load.size and self.count < self._load.most_requests
        return not self.count or (is_within_load and self._characters + characters <= _MOST_CHARACTERS)
