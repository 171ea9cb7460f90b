"""Runs small pieces of blocking work off the event loop, many to one change of thread."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_Errand = tuple[Callable[[], Any], asyncio.Future[Any]]


class Errands:
    """Runs blocking functions on another thread, in batches.

    A step of single samples brings thousands at once, and a change of thread costs more than most of them do.
    """

    def __init__(self) -> None:
        self._waiting: list[_Errand] = []

    async def run(self, work: Callable[[], T]) -> T:
        """Returns the result of `work`, which runs with all that is queued in this pass of the event loop."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._run_waiting)
        result: asyncio.Future[T] = loop.create_future()
        self._waiting.append((work, result))
        return await result

    def _run_waiting(self) -> None:
        """Runs all the queued functions on one thread, and then gives each caller its result or its error."""
        errands = self._waiting
        self._waiting = []

        def run_all() -> list[tuple[Any, Exception | None]]:
            return [_outcome_of(work) for work, _ in errands]

        def deliver(outcomes: asyncio.Future[list[tuple[Any, Exception | None]]]) -> None:
            """Gives each caller that still waits the result or the error of its function."""
            for (_, result), (value, error) in zip(errands, outcomes.result(), strict=True):
                if result.done():
                    continue
                if error:
                    result.set_exception(error)
                else:
                    result.set_result(value)

        running = asyncio.get_running_loop().run_in_executor(None, run_all)
        running.add_done_callback(deliver)


def _outcome_of(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        return None, error
