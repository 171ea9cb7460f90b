"""Verdicts on disk, so that an interrupted job does not pay twice."""

import json
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rubricate.core import SettingsError, no_fork
from rubricate.store.sqlite_files import connect, use_write_ahead_log

_TABLE = "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, answer TEXT, source INTEGER) WITHOUT ROWID"


class Cached(NamedTuple):
    """A judge's cached answer.

    `source` is shared by all that was put through one opening of the cache, and so by one state of the judge.
    """

    answer: Any
    source: int


class VerdictCache:
    """A judge's answers, in one SQLite file that several processes may share.

    Keys are digests, so the file holds no prompt or API key.
    """

    def __init__(self, folder: Path) -> None:
        self.source = secrets.randbits(63)
        self._path = folder.expanduser() / "verdicts.sqlite"
        with self._errors():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._db = connect(self._path)
            use_write_ahead_log(self._db)
            self._db.execute(_TABLE)

    def get(self, keys: list[bytes]) -> dict[bytes, Cached]:
        """Returns the entries of those keys that the cache has."""
        with self._errors():
            sql = f"SELECT key, answer, source FROM entries WHERE key IN ({','.join('?' * len(keys))})"
            rows = self._db.execute(sql, keys).fetchall()
        return {key: Cached(json.loads(answer), source) for key, answer, source in rows}

    def put(self, answers: dict[bytes, Any]) -> None:
        """Stores the answers by their keys. A key that is already cached keeps its answer."""
        values: list[bytes | str] = []
        for key, answer in answers.items():
            values += (key, json.dumps(answer))
        placeholders = ",".join([f"(?, ?, {self.source})"] * len(answers))
        with self._errors():
            if values:
                self._db.execute(f"INSERT OR IGNORE INTO entries VALUES {placeholders}", values)

    def drop(self, source: int) -> None:
        """Deletes every answer that was stored through one opening of the cache."""
        with self._errors():
            self._db.execute("DELETE FROM entries WHERE source = ?", [source])

    def close(self) -> None:
        with self._errors():
            self._db.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Opens a block in which no fork happens, and a failure of the file becomes a `SettingsError`."""
        try:
            with no_fork:
                yield
        except (OSError, sqlite3.Error) as error:
            raise SettingsError(f"cannot use the cache {self._path}: {error}") from None
