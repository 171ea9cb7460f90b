"""How many verdicts a server is given at once. docs/reference/judges.md gives the rule."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

_FIRST_SIZE = 32
_LEAST_FIRST_SIZE = 8
# Times vary, most of all for a judge that thinks, so fewer answers would decide a trial by chance.
_LEAST_ANSWERS = 16
# Under the 1,024 open files that a process often has.
_MOST_REQUESTS = 768
_MOST_IN_BATCHES = 8192
# About six million tokens. Each prompt in a batch is a copy of its text, so this bounds our memory.
_MOST_CHARACTERS = 24_000_000
_MOST_IN_A_BATCH = 128
_LEAST_BATCHES = 4
# Batches that come back this soon are no burden, and larger ones cost less for each verdict.
_QUICK_SECONDS = 0.25
_QUICK_SIZE = 1024
_SLOW_SECONDS = 1.0
_ROUNDS_BETWEEN_TRIALS = 16
_MOST_ROUNDS = 64
_SHARE_FAILED = 0.3


class _Timing(NamedTuple):
    """The load of a round, and the mean time of its answers."""

    size: int
    seconds: float


class Load:
    """Looks for the least load at which the server works fastest, by trying another and timing its answers.

    A round is as many verdicts as are allowed at once. With `concurrency`, that many requests are sent and no more.
    """

    def __init__(self, concurrency: int | None, timeout: float) -> None:
        self.size = concurrency or _FIRST_SIZE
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
        # While another load is being tried, this is the round that it has to beat.
        self._before_trial: _Timing | None = None
        self._answers_at_last_cut = 0
        self._answer_seconds: list[float] = []
        self._verdicts = self._failures = 0

    @property
    def batch_size(self) -> int:
        """How many verdicts go in one batch, so that several batches are under way at once."""
        return max(1, min(_MOST_IN_A_BATCH, self.size // min(_LEAST_BATCHES, self.most_requests)))

    def note_answer(self, sent_in: int, verdicts: int, seconds: float) -> None:
        """Records an answer to a request of the round `sent_in`, and ends the round once it has had enough.

        A round is a stretch of requests at one load, which is how many verdicts the server is given at once. This
        request asked for so many `verdicts`, and took `seconds`.
        """
        self.answers += 1
        if self.answers == 1 and not self._is_given:
            # A server that takes one at a time must still get through the first round before the time-out.
            answers_in_time = self._longest_wait / max(seconds, 1e-3)
            least_size = min(3 * answers_in_time, _LEAST_FIRST_SIZE)
            self._begin_round(min(self.size, int(max(answers_in_time, least_size))))
        elif sent_in == self.round:
            self._answer_seconds.append(seconds)
            self._verdicts += verdicts
            least_answers = 2 if self.sends_batches else _LEAST_ANSWERS
            if self._verdicts >= self.size and len(self._answer_seconds) >= least_answers:
                self._end_round(math.fsum(self._answer_seconds) / len(self._answer_seconds))

    def note_failure(self, sent_in: int) -> None:
        """Counts a failed request, and cuts the load if many in this round have failed.

        A few errors are chance, but many beside answers show a server that sheds its load. The load is how many
        verdicts the server is given at once, and a round is a stretch of requests at one load. `sent_in` is the number
        of the request's round.
        """
        if sent_in == self.round:
            self._failures += 1
        if self._failures > max(2, _SHARE_FAILED * self.size):
            self.cut(sent_in, self.size)

    def cut(self, sent_in: int, under_way: int, is_certain: bool = False) -> None:
        """Halves the load. A server that has answered nothing since the last cut is down, and less would not help.

        The load is how many verdicts the server is given at once, and `under_way` is how many it has now. `sent_in` is
        the number of the failed request's round, or stretch at one load: only the current one counts. With `is_certain`
        the load is known to be the cause, and is halved even if nothing has been answered.
        """
        if sent_in == self.round and (is_certain or self.answers > self._answers_at_last_cut):
            self._answers_at_last_cut = self.answers
            self._before_trial = None
            self._goes_up = True
            self._factor = 1.25
            self._patience = min(2 * self._patience + 1, _MOST_ROUNDS)
            self._rounds_to_wait = self._patience
            self._begin_round(min(self.size, under_way) // 2)

    def _end_round(self, seconds: float) -> None:
        """Begins the next round, after one whose answers took `seconds` on average.

        A trial that did not pay is undone. Otherwise the load stays or, if it is time, another is tried. The load is
        how many verdicts the server is given at once. A round is a stretch of requests at one load, and a trial here is
        a round at a higher or lower one.
        """
        before = self._before_trial
        self._before_trial = None
        is_easy = self._is_easy(seconds)
        is_easy_rise = is_easy and self._goes_up
        if before and not is_easy_rise and not self._was_worth_it(before, seconds):
            self._failed_trials += 1
            self._goes_up = not self._goes_up
            self._rounds_to_wait = min(self._failed_trials**2, _ROUNDS_BETWEEN_TRIALS)
            self._begin_round(before.size)
            return
        self._rounds_to_wait = max(self._rounds_to_wait - 1, 0)
        if self._rounds_to_wait or not self.is_wanted:
            self._begin_round(self.size)
            return
        if seconds < _SLOW_SECONDS or is_easy or self.size == 1:
            self._goes_up = True
        self._before_trial = _Timing(self.size, seconds)
        trial_size = math.ceil(self.size * self._factor) if self._goes_up else self.size // 2
        self._begin_round(trial_size)

    def _is_easy(self, seconds: float) -> bool:
        """Returns whether the load may rise without showing a gain: batches are quick, or the user set the load."""
        if self.sends_batches:
            return seconds < _QUICK_SECONDS and self.size < _QUICK_SIZE
        return self._is_given

    def _was_worth_it(self, before: _Timing, seconds: float) -> bool:
        """Returns whether the load on trial should stay: a higher one gained speed, or a lower one lost little.

        The load is how many verdicts the server is given at once. `before` has the earlier load and its mean time to
        answer, and `seconds` is the mean time now.
        """
        load_ratio = self.size / before.size
        if load_ratio > 1 and seconds > max(self._longest_wait, 1.5 * before.seconds):
            return False  # a queue has formed, and its end is too near the time-out
        # Verdicts a second are the load divided by the time that an answer takes.
        speed_ratio = load_ratio * before.seconds / max(seconds, 1e-6)
        if load_ratio > 1:
            return speed_ratio > 1 + (load_ratio - 1) / 4
        return load_ratio < 1 and speed_ratio > 0.85

    def _begin_round(self, size: int) -> None:
        """Starts timing afresh, with `size` verdicts allowed at once, or as near to that as the limits permit."""
        largest = _MOST_IN_BATCHES if self.sends_batches else self.most_requests
        self.size = max(1, min(size, largest))
        self.round += 1
        self._answer_seconds = []
        self._verdicts = self._failures = 0
        self.is_wanted = False


class Slots:
    """Lets work begin in the order in which it came, as far as the load allows. `verdicts` are under way."""

    def __init__(self, load: Load) -> None:
        self.verdicts = self.count = self._characters = 0
        self._load = load
        self._waiting: deque[tuple[int, int, asyncio.Future[None]]] = deque()

    async def take(self, verdicts: int, characters: int = 0) -> None:
        """Waits until there is room for one request of this size, and counts it as under way until `give_back`."""
        if not self._waiting and self._has_room(verdicts, characters):
            self._add(1, verdicts, characters)
            return
        self._load.is_wanted = True
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((verdicts, characters, turn))
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._let_in()
            else:
                # Its turn came just before it was cancelled, so it holds a slot.
                self.give_back(verdicts, characters)
            raise

    def give_back(self, verdicts: int, characters: int = 0) -> None:
        self._add(-1, -verdicts, -characters)
        self._let_in()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Holds the room of one verdict for the length of the block."""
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
        """Lets waiting work begin, oldest first, while there is room. Work that was cancelled is dropped."""
        while self._waiting:
            verdicts, characters, turn = self._waiting[0]
            if not turn.done() and not self._has_room(verdicts, characters):
                break
            self._waiting.popleft()
            if not turn.done():
                self._add(1, verdicts, characters)
                turn.set_result(None)
        if self._waiting:
            self._load.is_wanted = True

    def _has_room(self, verdicts: int, characters: int) -> bool:
        """Returns whether a request of this size may begin now. With nothing under way, any may."""
        is_within_load = self.verdicts + verdicts <= self._load.size and self.count < self._load.most_requests
        return not self.count or (is_within_load and self._characters + characters <= _MOST_CHARACTERS)
