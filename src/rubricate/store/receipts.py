"""Which stored rollouts answer a request to the service, so that a repeat of it is not recorded again."""

from typing import NamedTuple

from rubricate.store.database import Database


class Receipt(NamedTuple):
    """`digest` is of the request's content. Its rollouts are `size` of a group's, from `start` on."""

    id: str
    digest: bytes
    size: int
    start: int = 0


class Receipts:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, receipt: Receipt, group_id: int) -> None:
        self._db.rows("INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", *receipt, group_id)

    def find(self, request_id: str) -> tuple[Receipt, int] | None:
        """With the id of its group, unless a rewind has set that aside."""
        sql = "SELECT receipts.* FROM receipts JOIN groups ON group_id = groups.id WHERE receipts.id = ? AND live"
        rows = self._db.rows(sql, request_id)
        return (Receipt(*rows[0][:-1]), rows[0][-1]) if rows else None
