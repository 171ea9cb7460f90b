"""What a process needs in order to be forked while its other threads are at work.

A child gets a copy of every lock but only the thread that forked, so a lock that another thread held stays held.
"""

# These two have fork hooks of their own, which must be older than ours, so that ours takes its locks first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")

# A child closes these at once, while its parent waits. Closed later, a copy of a SQLite connection could take itself
# for the last one and delete the log that another process has written since.
closed_in_child: WeakSet[Any] = WeakSet()

_thread_locks: WeakSet[Any] = WeakSet()
_forking = threading.RLock()
_held = ExitStack()
# The read end and the write end of the pipe on which a parent waits for its child.
_pipe: list[int] = []


class _NoFork(threading.local):
    """A block that a fork waits for. Each thread has its own lock, so threads never wait for each other."""

    def __init__(self) -> None:
        with _forking:
            lock = threading.RLock()
            _thread_locks.add(lock)
        self._lock = lock

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _before_fork() -> None:
    """Waits for every thread to leave its `no_fork` block, and holds their locks until the fork is over."""
    _held.enter_context(_forking)
    for lock in list(_thread_locks):
        _held.enter_context(lock)
    _pipe[:] = os.pipe() if closed_in_child else ()


def _after_fork(is_child: bool) -> None:
    """Has the child close all in `closed_in_child` while the parent waits, and then releases the locks in both."""
    with _held.pop_all():
        while is_child and closed_in_child:
            closed_in_child.pop().close()
        if _pipe:
            read_end, write_end = _pipe
            os.close(write_end)
            # The parent's read ends when the child has closed its end too.
            os.read(read_end, 0 if is_child else 1)
            os.close(read_end)


# Use it around work whose own locks are out of our reach: SQLite, and a late import.
no_fork = _NoFork()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(is_child=False),
        after_in_child=lambda: _after_fork(is_child=True),
    )


class ProcessLock:
    """A re-entrant lock that a forked child finds free."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()


class cached_property(Generic[T]):
    """`functools.cached_property`, without the lock that all instances share in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            raise AttributeError(self._compute.__name__)
        value = self._compute(instance)
        vars(instance)[self._compute.__name__] = value
        return value
