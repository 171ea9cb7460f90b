"""One event loop on its own thread, and what is opened on it, so that sync and async callers share a model."""

import asyncio
import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar

from rubricate.core import JudgmentError, ProcessLock, SettingsError

T = TypeVar("T")
R = TypeVar("R")

_THREAD = "rubricate-loop"
_SECONDS_TO_END = 5

_lock = ProcessLock()
# By process id, because a forked child inherits the loop but not its thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Starts `work` on the background loop, and returns its future. Cancelling the future cancels the work."""
    with _lock:
        if os.getpid() not in _loops:
            loop = asyncio.new_event_loop()
            _loops[os.getpid()] = loop
            loop.set_exception_handler(_report_loop_error)
            threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, _loops[os.getpid()])


def _report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Reports an error of the loop, except aiohttp's of an unclosed session: a program need not close its scorer."""
    if "client_session" not in context:
        loop.default_exception_handler(context)


def completed_future(result: T) -> Future[T]:
    """Returns a future that already has its result, for work that turned out to need no model."""
    future: Future[T] = Future()
    future.set_result(result)
    return future


def first_after_both(first: Future[T], second: Future[Any]) -> Future[T]:
    """Returns a future of the first's result, which also waits for the second."""
    if second.done():
        return first

    async def wait() -> T:
        await gather_or_cancel([asyncio.wrap_future(first), asyncio.wrap_future(second)])
        return first.result()

    return submit(wait())


def result_of(future: Future[T]) -> T:
    """Waits for the future's result. If the wait is interrupted, the work is cancelled, which stops the spending."""
    try:
        if not future.done() and threading.current_thread().name == _THREAD:
            raise SettingsError("an async judge or check would wait for ever on `score`; use `await ascore` in it")
        return future.result()
    finally:
        future.cancel()


def results_in_order(started: Iterable[tuple[T, Future[R], int]], most: int) -> Generator[tuple[T, R], None, None]:
    """Yields each item with its future's result, in order, while later ones are already under way.

    `started` gives an item, the future of the work begun on it, and the size of that work. It is read ahead until
    the sizes add up to `most`. Closing the generator cancels what is left.
    """
    under_way: deque[tuple[T, Future[R], int]] = deque()
    load = 0

    def is_oldest_due() -> bool:
        _, oldest, _ = under_way[0]
        return oldest.done() or (load > most and len(under_way) > 1)

    try:
        for new_item, new_future, new_size in started:
            under_way.append((new_item, new_future, new_size))
            load += new_size
            while under_way and is_oldest_due():
                item, future, size = under_way.popleft()
                load -= size
                yield item, result_of(future)
        for item, future, _ in under_way:
            yield item, future.result()
    finally:
        for _, future, _ in under_way:
            future.cancel()


async def gather_or_cancel(work: Iterable[Awaitable[T]]) -> list[T]:
    """Returns all the results. The first error cancels the rest, so that nothing is left running and spending."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def within(most: int, work: Iterable[tuple[Callable[[], Coroutine[Any, Any, None]], int]]) -> None:
    """Runs all the work concurrently, and begins a piece only while the sizes under way add up to less than `most`.

    `work` gives a function that begins each piece, and the size of that piece.
    """
    under_way: dict[asyncio.Task[None], int] = {}
    ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
    load = 0
    try:
        for begin, size in work:
            while load >= most:
                task = await ended.get()
                task.result()  # raises if the work failed
                load -= under_way.pop(task)
            task = asyncio.create_task(begin())
            under_way[task] = size
            task.add_done_callback(ended.put_nowait)
            load += size
        await asyncio.gather(*under_way)
    finally:
        for task in under_way:
            task.cancel()


async def or_failure(judgment: Awaitable[T]) -> T | JudgmentError:
    """Returns the result, or the `JudgmentError` that was raised in its place."""
    try:
        return await judgment
    except JudgmentError as failure:
        return failure


@atexit.register
def _let_work_end() -> None:
    """Gives the loop's tasks a few seconds to end when the program exits.

    The process aborts if the interpreter shuts down while the loop's thread is inside torch, as when freeing a model.
    """
    if os.getpid() in _loops:
        submit(_wait_for_other_tasks()).result()


async def _wait_for_other_tasks() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others, timeout=_SECONDS_TO_END)


class _Closable(Protocol):
    async def close(self) -> None: ...


Opened = TypeVar("Opened", bound=_Closable)


class Handle(Generic[Opened]):
    """Holds what `open_it` returns. That is closed with the handle, or when the handle is garbage collected."""

    def __init__(self, open_it: Callable[[], Opened]) -> None:
        self._open_it = open_it
        self._lock = ProcessLock()
        self._opened: Opened | None = None
        self._process = 0
        self._close_it: Callable[[], Future[None] | None] = lambda: None

    def get(self) -> Opened:
        """Returns the object, which is opened on its first use in each process."""
        with self._lock:
            # A forked process cannot use its parent's connections or threads.
            if self._opened is None or self._process != os.getpid():
                self._opened = self._open_it()
                self._process = os.getpid()
                finalizer = weakref.finalize(self, _close, self._opened, os.getpid())
                finalizer.atexit = False
                self._close_it = finalizer
            return self._opened

    def close(self) -> None:
        with self._lock:
            closing = self._close_it()
            self._opened = None
        if closing:
            closing.result()


def _close(opened: _Closable, process: int) -> Future[None] | None:
    """Starts closing `opened` and returns the future of that, or None if another process opened it."""
    return submit(opened.close()) if process == os.getpid() else None
