"""Gives a user's judge what the built-in one has: batches, reuse, the cache, and failures that become unscored."""

import asyncio
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

from rubricate.core import SettingsError, fingerprint, logger
from rubricate.judging.judges.reuse import Reuse
from rubricate.judging.protocol import Judge, Question, is_inside_a_judge, outcome_of, second_look, verdicts_in
from rubricate.models.background import gather_or_cancel, or_failure
from rubricate.models.protocol import Answer, Result
from rubricate.models.usage import Usage

MOST_IN_A_BATCH = 256

# A judge that counts its calls is still the same judge. By id: its state after its last call, and its first identity.
_after_own_calls: dict[int, dict[str, str]] = {}


class PythonJudge:
    """Wraps a user's judge.

    It calls the judge with one batch at a time, and a plain one always on the same thread, so that it needs no locks.
    """

    def __init__(self, judge: Judge, cache: Path | None, usage: Usage) -> None:
        """Takes the user's judge, any folder in which to `cache` its verdicts, and the `usage` that counts them."""
        self._judge = judge
        # A judge with no `cache_key` is known to the cache by its state, which is read before and after each call.
        self._is_watched = bool(cache) and getattr(judge, "cache_key", None) is None
        self._identity = self._current_identity() if self._is_watched else ""
        self._reuse = Reuse(self._identity, cache, usage)
        self._thread = ThreadPoolExecutor(1, "rubricate-judge")
        self._batch_lock = asyncio.Lock()
        # The questions that may share a batch, by the value of `second_look` when they were asked.
        self._waiting: dict[object, list[tuple[Question, asyncio.Future[Any]]]] = {}
        self._calls: set[asyncio.Task[None]] = set()

    async def verdicts(self, questions: list[Question]) -> list[Result]:
        return await gather_or_cancel(or_failure(self._verdict(question)) for question in questions)

    async def close(self) -> None:
        self._thread.shutdown(wait=False)
        self._reuse.close()

    async def _verdict(self, question: Question) -> Answer:
        """Returns the answer to one question, which goes to the judge only if no answer can be reused."""
        rollout = question.rollout
        cache_key = getattr(self._judge, "cache_key", None)
        asked = (cache_key, question.asked.key, rollout.prompt, rollout.response, rollout.reference, rollout.tools)
        [p] = await self._reuse.once(asked, partial(self._ask_in_a_batch, question))
        return Answer(p, None)

    async def _ask_in_a_batch(self, question: Question) -> list[float]:
        """Queues the question for a batch, and returns its verdict as a list of one, which is what the cache holds."""
        verdict = asyncio.get_running_loop().create_future()
        was_idle = not self._waiting
        self._waiting.setdefault(second_look.get(), []).append((question, verdict))
        if was_idle:
            call = asyncio.create_task(self._ask_waiting())
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)
        result = await verdict
        if isinstance(result, BaseException):
            raise result
        return [result]

    async def _ask_waiting(self) -> None:
        """Puts the queued questions to the judge, a batch at a time, and resolves their futures, until none is left."""
        async with self._batch_lock:
            while self._waiting:
                batch = self._next_batch()
                # A call that nobody waits for any more is given up, so that it cannot hold up the next.
                call = asyncio.create_task(self._ask(list(batch.values())))
                all_given_up = asyncio.gather(*batch, return_exceptions=True)
                await asyncio.wait([call, all_given_up], return_when=FIRST_COMPLETED)
                for index, verdict in enumerate(batch):
                    if not verdict.done():
                        verdict.set_result(call.exception() or call.result()[index])
                call.cancel()

    def _next_batch(self) -> dict[asyncio.Future[Any], Question]:
        """Takes the next batch off the queue, and returns the questions that are still wanted, by their futures."""
        batch_key, waiting = next(iter(self._waiting.items()))
        batch = {verdict: question for question, verdict in waiting[:MOST_IN_A_BATCH] if not verdict.done()}
        del waiting[:MOST_IN_A_BATCH]
        if not waiting:
            del self._waiting[batch_key]
        return batch

    async def _ask(self, questions: list[Question]) -> list[Any]:
        """Calls the judge on its thread with one batch, and returns a verdict or an error for each question."""
        on_thread = partial(asyncio.get_running_loop().run_in_executor, self._thread)
        # This task inherits from whichever question started it, and a scorer inside the judge must not.
        second_look.set(None)
        is_inside_a_judge.set(True)
        maybe_awaitable = await on_thread(copy_context().run, self._call_judge, questions)
        returned = await outcome_of(maybe_awaitable)
        if self._is_watched:
            state = await on_thread(self._state_digest)
            _after_own_calls[id(self._judge)] = {state: self._identity}
        if isinstance(returned, SettingsError):
            return [returned] * len(questions)
        return verdicts_in(returned, len(questions), "the judge")

    def _call_judge(self, questions: list[Question]) -> Any:
        """Returns what the judge returns or raises. If the judge has been changed, the cache is first turned off."""
        try:
            if self._is_watched and self._current_identity() != self._identity:
                logger.warning("The judge was changed while in use, so the cache is off. Give it a 'cache_key'.")
                self._is_watched = False
                self._reuse.uses_cache = False
            return self._judge.verdicts(questions) if questions else []
        except BaseException as error:
            return error

    def _state_digest(self) -> str:
        return fingerprint((self._judge, self._judge.verdicts), with_state=True)

    def _current_identity(self) -> str:
        """Returns what the cache knows the judge by: its state, or its first state if only its own calls changed it."""
        state = self._state_digest()
        return _after_own_calls.get(id(self._judge), {}).get(state, state)
