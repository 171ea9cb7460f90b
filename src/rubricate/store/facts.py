"""What is settled once for a run, and then holds for every process that scores into it."""

import json
from typing import Any

from rubricate.store.database import Database
from rubricate.store.encoding import as_json


class Facts:
    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, name: str) -> Any:
        """Returns the fact, or None if it is not settled yet."""
        stored = self._db.value("SELECT value FROM facts WHERE name = ?", name)
        return None if stored is None else json.loads(stored)

    def settle(self, name: str, value: object) -> Any:
        """Keeps the value unless the run already has one, and returns the one that it then has."""
        self._db.rows("INSERT OR IGNORE INTO facts VALUES (?, ?)", name, as_json(value))
        return self.get(name)
