"""Verdicts on disk, so that an interrupted job does not pay twice."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rubricate.errors import SettingsError

_WAIT_FOR_LOCK = 60


class VerdictCache:
    """One SQLite file that several processes may share. Keys are digests, so it holds no prompt or API key."""

    def __init__(self, folder: Path) -> None:
        self._path = folder.expanduser() / "verdicts.sqlite"
        with self._errors():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path, _WAIT_FOR_LOCK, isolation_level=None, check_same_thread=False)
            self._use_write_ahead_log()
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, answer TEXT) WITHOUT ROWID")

    def get(self, key: bytes) -> Any:
        with self._errors():
            row = self._db.execute("SELECT answer FROM answers WHERE key = ?", (key,)).fetchone()
        return row and json.loads(row[0])

    def put(self, key: bytes, answer: Any) -> None:
        with self._errors():
            self._db.execute("INSERT OR IGNORE INTO answers VALUES (?, ?)", (key, json.dumps(answer)))

    def close(self) -> None:
        self._db.close()

    def _use_write_ahead_log(self) -> None:
        """SQLite does not wait for this lock itself, and a trainer's processes all start at once."""
        deadline = time.monotonic() + _WAIT_FOR_LOCK
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise SettingsError(f"cannot use the cache {self._path}: {error}") from None
