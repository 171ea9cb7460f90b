"""The run's SQLite file: its format, its transactions and its failures."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rubricate.core import StoreError, no_fork
from rubricate.store.migrations import FORMAT, migrate
from rubricate.store.sqlite_files import connect, has_writer, use_write_ahead_log

FILE = "run.sqlite"


class Database:
    """A connection to the run's file in `folder`, which threads may share.

    With `create`, a folder with no run gets an empty one. An older format is migrated in place or, with `reads_only`,
    in a private copy.
    """

    def __init__(self, folder: Path, create: bool, reads_only: bool) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        with self.errors():
            if create:
                folder.mkdir(parents=True, exist_ok=True)
            elif not (folder / FILE).is_file():
                raise StoreError(f"{folder}: there is no run here (no {FILE})")
            self._db = _connect_for_reading(folder / FILE) if reads_only else connect(folder / FILE)
            try:
                self._bring_up_to_date(create=create, reads_only=reads_only)
            except BaseException:
                self._db.close()
                raise

    def rows(self, sql: str, *values: object) -> list[Any]:
        """Runs a statement, which may also be a write, and returns all its rows."""
        with self.errors():
            return self._db.execute(sql, values).fetchall()

    def value(self, sql: str, *values: object) -> Any:
        """Returns the first column of the first row, or None."""
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def insert(self, table: str, **columns: object) -> int:
        """Adds a row to a table, and returns the row's id."""
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        with self.errors():
            return self._db.execute(sql, tuple(columns.values())).lastrowid or 0

    def state(self, name: str, default: int = 0) -> int:
        """Returns one of the run's named integers, or `default` if it is not set."""
        value = self.value("SELECT value FROM state WHERE name = ?", name)
        return default if value is None else int(value)

    def set_state(self, name: str, value: int) -> None:
        self.rows("INSERT OR REPLACE INTO state VALUES (?, ?)", name, value)

    @property
    def reached(self) -> int:
        """The latest training step that any writer has begun, or -1."""
        return self.state("reached", -1)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Opens a block whose writes are all kept, or none. A transaction inside another is part of the outer one."""
        with self.errors():
            if self._db.in_transaction:
                yield
                return
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Opens a block in which every read sees the run as it was at the first read. Writers are not held up."""
        self.rows("BEGIN")
        try:
            yield
        finally:
            self._db.rollback()

    def copy_to(self, folder: Path) -> None:
        """Writes a copy of the run into `folder`, without the groups that a resumption or a later copy has replaced."""
        with self.errors(), closing(connect(folder / FILE)) as copy:
            self._db.backup(copy)
            for table in ("rollouts", "receipts"):
                copy.execute(f"DELETE FROM {table} WHERE group_id IN (SELECT id FROM groups WHERE NOT live)")
            copy.execute("DELETE FROM groups WHERE NOT live")
            copy.execute("VACUUM")

    def close(self) -> None:
        with no_fork, self._lock:
            self._db.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Opens a block in which this thread alone uses SQLite, and a failure becomes a `StoreError`."""
        try:
            with no_fork, self._lock:
                yield
        except (OSError, OverflowError, sqlite3.Error) as error:
            is_write = str(getattr(error, "sqlite_errorname", "")).startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            advice = ". If the disk is full, free some space; what was stored before is intact" if is_write else ""
            raise StoreError(f"cannot use the run in {self.folder}: {error}{advice}") from None

    def _bring_up_to_date(self, create: bool, reads_only: bool) -> None:
        """Checks the file's format, and migrates an older or empty file to the newest.

        An empty file is refused unless `create`. With `reads_only`, a private copy is migrated in place of the file.
        """
        # The format is checked before anything is written, even the journal mode.
        file_format = self._format()
        if not (file_format or create):
            raise StoreError(f"{self.folder}: the run here is empty")
        if not reads_only:
            use_write_ahead_log(self._db)
        elif file_format < FORMAT:
            self._switch_to_private_copy()
        if file_format < FORMAT:
            with self.transaction():
                # Another process may have migrated it while this one waited for the lock.
                file_format = self._format()
                if 0 < file_format < FORMAT and not reads_only and has_writer(self.folder):
                    raise StoreError(f"{self.folder}: an older rubricate is still writing this run; stop it first")
                migrate(self._db, file_format)

    def _switch_to_private_copy(self) -> None:
        """Closes the run's file and goes on with a temporary copy, which a reader may migrate."""
        with closing(self._db) as original:
            try:
                copy = connect("")
                original.backup(copy)
            except sqlite3.OperationalError:  # the disk has no room for a temporary file
                copy = connect(":memory:")
                original.backup(copy)
            self._db = copy

    def _format(self) -> int:
        """Returns the file's format, or 0 if it is still empty. A newer format or a foreign file is refused."""
        sql = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version"
        [(file_format, table_count)] = self.rows(sql)
        if file_format > FORMAT:
            raise StoreError(
                f"{self.folder}: a newer rubricate wrote this run, in format {file_format}. "
                f"This one reads up to format {FORMAT}, so upgrade it"
            )
        if file_format < 1 and table_count:
            raise StoreError(f"{self.folder}: {FILE} is not rubricate's")
        return int(file_format) if table_count else 0


def _connect_for_reading(path: Path) -> sqlite3.Connection:
    """Returns a connection that can read the file, even on a full or read-only disk."""
    db = connect(path)
    try:
        db.execute("SELECT 1 FROM sqlite_schema").fetchall()
    except sqlite3.OperationalError as error:
        db.close()
        if not error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            raise
        # A reader makes an index file, which a full or read-only disk refuses. A writer would have made it already,
        # so there is none, and the run can be read with no locks and with the index in memory.
        options = "mode=ro&vfs=unix-none" if Path(f"{path}-wal").exists() else "immutable=1"
        db = connect(f"{path.resolve().as_uri()}?{options}", is_uri=True)
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")
    return db
