"""What evolution has written down, by kind, by its words and by its embeddings."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from rubricate.store.database import Database, as_json, storable

# `statistics` and `summary` are a step's summaries, by code and by the analyst.
Kind = Literal["statistics", "finding", "analysis", "summary", "update", "effect"]

_COLUMNS = "id, kind, step, memories.text, data"
_QUERY_WORDS = 32
_PAGE = 4096


class Memory(NamedTuple):
    id: int
    kind: Kind
    step: int
    text: str
    data: dict[str, Any]


class Memories:
    """Only live memories are read."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, kind: Kind, step: int, text: str, data: dict[str, Any]) -> Memory:
        text = storable(text)
        with self._db.transaction():
            reached = self._db.reached
            number = self._db.insert("memories", kind=kind, step=step, reached=reached, text=text, data=as_json(data))
            self._db.insert("memory_words", rowid=number, text=text)
        return Memory(number, kind, step, text, data)

    def latest(self, kind: Kind, count: int = -1, since: int = 0, until: int = 2**63 - 1) -> list[Memory]:
        """Up to `count` of those from step `since` to `until`, oldest first."""
        where = "kind = ? AND step BETWEEN ? AND ? ORDER BY step DESC, id DESC LIMIT ?"
        return self._read(f"memories WHERE live AND {where}", kind, since, until, count)[::-1]

    def with_ids(self, ids: Sequence[int]) -> list[Memory]:
        return [memory for each in ids for memory in self._read("memories WHERE live AND id = ?", each)]

    def matching(self, query: str, count: int, kinds: Sequence[Kind], before: int) -> list[Memory]:
        """The best matches for any of the query's words. Each is quoted, so none is an operator."""
        words = list(dict.fromkeys(re.findall(r"[^\W\d_]+", query.lower())))[:_QUERY_WORDS]
        if not words:
            return []
        return self._read(
            "memory_words JOIN memories ON id = memory_words.rowid WHERE memory_words MATCH ? AND live AND +step < ? "
            f"AND +kind IN ({', '.join('?' * len(kinds))}) ORDER BY rank, id DESC LIMIT ?",
            *(" OR ".join(f'"{word}"' for word in words), before, *kinds, count),
        )

    def without_embedding(self, model: str, count: int) -> list[Memory]:
        last = self._db.value("SELECT coalesce(max(memory), 0) FROM embeddings WHERE model = ?", model)
        return self._read("memories WHERE live AND id > ? ORDER BY id LIMIT ?", last, count)

    def add_embeddings(self, model: str, vectors: dict[int, bytes]) -> None:
        with self._db.transaction():
            for memory, vector in vectors.items():
                self._db.rows("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)", model, memory, vector)

    def embeddings(self, model: str, before: int) -> Iterator[list[tuple[int, bytes]]]:
        """Pages of ids with their vectors, so that a search holds neither the lock nor much memory for long."""
        sql = "SELECT id, vector FROM embeddings JOIN memories ON id = memory WHERE model = ? AND memory > ? AND live"
        after = 0
        while page := self._db.rows(f"{sql} AND +step < ? ORDER BY memory LIMIT ?", model, after, before, _PAGE):
            yield page
            after = page[-1][0]

    def _read(self, source: str, *values: object) -> list[Memory]:
        rows = self._db.rows(f"SELECT {_COLUMNS} FROM {source}", *values)
        return [Memory(number, kind, step, text, json.loads(data)) for number, kind, step, text, data in rows]
