"""SQLite files that several processes write at once, and who is writing. Every use holds `no_fork`."""

import os
import sqlite3
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rubricate.core import no_fork
from rubricate.core.forking import closed_in_child

_WAIT_FOR_LOCK = 60
LOCK_FILE = "run.lock"


class _WeakReferable(sqlite3.Connection):
    """A connection that can be referred to weakly, which its base cannot."""


def connect(path: Path | str, is_uri: bool = False) -> sqlite3.Connection:
    """Returns a connection that commits each statement, that threads may share, and that a forked child closes."""
    with no_fork:
        db = sqlite3.connect(
            path, _WAIT_FOR_LOCK, isolation_level=None, check_same_thread=False, factory=_WeakReferable, uri=is_uri
        )
        closed_in_child.add(db)
        return db


def use_write_ahead_log(db: sqlite3.Connection) -> None:
    """Turns on SQLite's write-ahead log, so that a commit outlives the process without waiting for the disk."""
    deadline = time.monotonic() + _WAIT_FOR_LOCK
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            return
        except sqlite3.OperationalError as error:
            # SQLite does not wait for this lock itself, and a trainer's processes all start at once.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Presence:
    """A process's sign that it is writing a run, which tells joining a running job from restarting it.

    The sign is a read lock, which ends however the process does.
    """

    def __init__(self, path: Path) -> None:
        self._db = connect(path)
        weakref.finalize(self, self._db.close)

    @contextmanager
    def arriving(self) -> Iterator[bool]:
        """Yields whether no other process is writing. If so, the others wait until the block ends."""
        self._db.rollback()
        is_alone = _takes_sole_lock(self._db)
        if not is_alone:
            self._hold_read_lock()
        try:
            yield is_alone
        finally:
            self._hold_read_lock()

    def _hold_read_lock(self) -> None:
        self._db.rollback()
        self._db.execute("BEGIN")
        self._db.execute("SELECT * FROM sqlite_schema").fetchall()


def _takes_sole_lock(db: sqlite3.Connection) -> bool:
    """Tries for an exclusive lock without waiting, and returns whether it is now held."""
    [(usual_timeout,)] = db.execute("PRAGMA busy_timeout").fetchall()
    db.execute("PRAGMA busy_timeout = 0")
    try:
        db.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
    db.execute(f"PRAGMA busy_timeout = {usual_timeout}")
    return db.in_transaction


def has_writer(folder: Path) -> bool:
    """Returns whether any process holds a `Presence` in the run's folder."""
    with closing(connect(folder / LOCK_FILE)) as db:
        return not _takes_sole_lock(db)


# One for each process and folder, so that a scorer which was never closed is not taken for another process.
_present: weakref.WeakValueDictionary[tuple[int, Path], Presence] = weakref.WeakValueDictionary()


def presence_in(folder: Path) -> Presence:
    """Returns this process's `Presence` in a run's folder, which is made at the first call."""
    key = (os.getpid(), folder.resolve())
    return _present.get(key) or _present.setdefault(key, Presence(folder / LOCK_FILE))
