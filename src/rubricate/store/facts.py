"""What is settled once for a run, and then holds for every process that scores into it."""

import json
from collections.abc import Mapping
from typing import Any

from rubricate.store.database import Database
from rubricate.store.encoding import as_json

# Each task that `set_rubric` has named, with the version at which the latest job had then begun.
TASKS_SET = "tasks set"
_TEMPLATES = "templates of "


class Facts:
    """The run's facts, each a JSON value under a name."""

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

    def replace(self, name: str, value: object) -> None:
        """Overwrites a fact. This is for the facts that the user may change."""
        self._db.rows("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, as_json(value))

    def templates(self) -> dict[str, dict[str, str]]:
        """Returns the text of each judge's prompts, by the judge's name and then the template's."""
        rows = self._db.rows("SELECT name, value FROM facts WHERE instr(name, ?) = 1", _TEMPLATES)
        return {name.removeprefix(_TEMPLATES): json.loads(value) for name, value in rows}

    def settle_templates(self, templates: Mapping[str, Mapping[str, str]]) -> None:
        """Keeps the prompts of each judge that has none in the run yet.

        Each judge is settled apart, since a named one may join a run that has begun. `templates` has the text of the
        prompts, by the judge's name and then the template's.
        """
        for judge, sources in templates.items():
            self.settle(_TEMPLATES + judge, sources)
