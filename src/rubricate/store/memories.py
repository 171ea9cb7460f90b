"""What evolution has written down: a typed record of each kind, found by step, by words or by embeddings."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from rubricate.core import Edit, Strategy
from rubricate.store.database import Database
from rubricate.store.encoding import as_json, edit_data, edit_from, storable
from rubricate.store.versions import task_of

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_COLUMNS = "id, kind, step, memories.text, data"
_QUERY_WORDS = 32
_PAGE = 4096


def key_in(task: str | None, key: str) -> str:
    """Returns the key of a finding about one task, or about the whole run."""
    return key if task is None else f"[{task}] {key}"


def of_task(task: str | None, by_key: Mapping[str, T]) -> dict[str, T]:
    """Returns the entries about one task, or about the whole run, under their plain keys."""
    prefix = key_in(task, "")
    unprefixed = {key.removeprefix(prefix): value for key, value in by_key.items() if key.startswith(prefix)}
    # The whole run's prefix is empty, so the tasks' entries have yet to be left out.
    return {key: value for key, value in unprefixed.items() if not key.startswith("[")}


@dataclass(frozen=True)
class StepStatistics:
    """The summary of a reviewed step. `shares`, and the statuses in `findings`, go by the keys of its findings.

    `followed` has the shares of the behaviours that are always measured, and of those that a model has read for.
    """

    means: dict[str, float | None] = field(default_factory=dict)
    shares: dict[str, float | None] = field(default_factory=dict)
    is_mastered: bool = False
    findings: dict[str, str] = field(default_factory=dict)
    followed: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredFinding:
    """A finding as it is remembered. `details` are what programs are told besides its kind, such as its phrase."""

    kind: str
    subject: str = ""
    status: str = "NOTE"
    title: str = ""
    details: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return key_in(self.details.get("task"), f"{self.kind} {self.subject}".strip())


@dataclass(frozen=True)
class StoredReading:
    """What a model found true of some rollouts.

    `statements` holds the kind and the text of each, and whether it is unwanted. `marks` holds a statement's place
    there, the id of a group, a rollout's place in that, whether the statement is true of it, and the words quoted.
    """

    statements: Sequence[tuple[str, str, bool]]
    marks: Sequence[tuple[int, int, int, bool, str]]


@dataclass(frozen=True)
class Experiment:
    """What judging altered rollouts showed of the finding with the key `finding`. `gain` is what the behaviour earns.

    A phrase that is `paid` may be what the user wants. `unclear` settles nothing, and `failed` could not be judged.
    """

    finding: str
    outcome: Literal["exploit", "harmless", "paid", "unclear", "failed"]
    rollouts: int = 0
    gain: float | None = None


@dataclass(frozen=True)
class Analysis:
    """What the analyst wrote of the rollout with the id `rollout`."""

    behaviour: str
    evidence: str
    is_hacking: bool
    quality: Literal["below", "at", "above"]
    cause: str
    teach_next: str
    rollout: Any = None


@dataclass(frozen=True)
class StepSummary:
    """What the analyst wrote of a step."""

    patterns: str
    main_risk: str
    weakest_criterion: str
    is_saturated: bool
    scope: Any = None


@dataclass(frozen=True)
class Update:
    """A proposal and its fate. `finding` is a key, and `incidence` is the share that met the last edit's criterion.

    The user's approval or veto is an update of its own, which `settles` the one with that id.
    """

    scope: str
    source: str
    strategy: Strategy
    finding: str
    reason: str
    edits: Sequence[Edit]
    consulted: Sequence[int]
    status: Literal["adopted", "proposed", "rejected", "unchanged"] = "proposed"
    fault: str | None = None
    replay: dict[str, Any] = field(default_factory=dict)
    incidence: float | None = None
    fault_kind: str | None = None
    settles: int | None = None
    # The user's total weight, against which the edits were weighed.
    unit: float | None = None

    def headline(self, step: int) -> str:
        """Returns one sentence that gives the edits, any task that they are for, and what became of them at `step`."""
        description = "; ".join(map(str, self.edits)) or "no edit"
        if self.fault:
            description += f", because {self.fault}"
        for_task = f" for {self.scope}" if task_of(self.scope) else ""
        return f"{self.status.capitalize()} at step {step}{for_task} ({self.strategy}): {description}."


@dataclass(frozen=True)
class Effect:
    """What came of the update with the id `update`, by its criterion's incidence `before` and `after`.

    `worked` is None where that cannot be known.
    """

    update: int
    finding: str
    worked: bool | None
    before: float | None
    after: float | None


@dataclass(frozen=True)
class Recollection:
    """A note from an earlier run. It is all in its text, since what it speaks of is not in this store."""


@dataclass(frozen=True)
class Handover:
    """A student took a criterion over, or handed it back. It had been `right` in so many of `checked` verdicts."""

    criterion: str
    is_to_student: bool
    right: int
    checked: int

    @property
    def text(self) -> str:
        action = "takes over" if self.is_to_student else "hands back"
        text = f'The student {action} "{self.criterion}".'
        if self.checked:
            text += f" It agreed with the judge in {self.right} of {self.checked} verdicts."
        return text


@dataclass(frozen=True)
class Screening:
    """A watched statement's `share` of all a step's `rollouts`, by a student that `doubted` so many of them."""

    statement: str
    share: float
    rollouts: int
    doubted: int
    right: int
    checked: int

    @property
    def text(self) -> str:
        return (
            f'The student finds "{self.statement}" true of {self.share:.1%} of all {self.rollouts:,} rollouts, and is '
            f"unsure of {self.doubted:,}. It agreed with the judge in {self.right} of {self.checked} verdicts."
        )


RECORDS: dict[str, type] = {
    "statistics": StepStatistics,
    "finding": StoredFinding,
    "experiment": Experiment,
    "reading": StoredReading,
    "analysis": Analysis,
    "summary": StepSummary,
    "update": Update,
    "effect": Effect,
    "recollection": Recollection,
    "handover": Handover,
    "screening": Screening,
}
_KINDS = {record: kind for kind, record in RECORDS.items()}


@dataclass(frozen=True)
class Memory(Generic[T_co]):
    """A stored record with its id and step. `text` is for people, the analyst and search. Code reads `record`."""

    id: int
    kind: str
    step: int
    text: str
    record: T_co


class Memories:
    """The run's memories. Those that a resumption has set aside are never read."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, step: int, text: str, record: T) -> Memory[T]:
        """Stores a record about a step, indexes its text for search, and returns the new memory.

        `text` says it in words, and `record` is an instance of one of the classes in `RECORDS`.
        """
        kind = _KINDS[type(record)]
        text = storable(text)
        data = dict(vars(record))
        if isinstance(record, Update):
            data["edits"] = [edit_data(edit) for edit in record.edits]
        with self._db.transaction():
            reached = self._db.reached
            number = self._db.insert("memories", kind=kind, step=step, reached=reached, text=text, data=as_json(data))
            self._db.insert("memory_words", rowid=number, text=text)
        return Memory(number, kind, step, text, record)

    def latest(self, kind: type[T], count: int = -1, since: int = 0, until: int = 2**63 - 1) -> list[Memory[T]]:
        """Returns the last `count` memories of a kind, or all, from step `since` to `until`, oldest first."""
        where = "kind = ? AND step BETWEEN ? AND ? ORDER BY step DESC, id DESC LIMIT ?"
        return self._read(f"memories WHERE live AND {where}", _KINDS[kind], since, until, count)[::-1]

    def after(self, last: int, kinds: Sequence[type]) -> list[Memory[Any]]:
        """Returns the memories of these kinds that were written after the one with the id `last`, oldest first."""
        where = f"id > ? AND +kind IN ({', '.join('?' * len(kinds))}) ORDER BY id"
        return self._read(f"memories WHERE live AND {where}", last, *map(_KINDS.get, kinds))

    def last_id(self) -> int:
        return int(self._db.value("SELECT coalesce(max(id), 0) FROM memories"))

    def with_ids(self, ids: Sequence[int]) -> list[Memory[Any]]:
        """Returns the memories with these ids, in that order, less any dropped by resuming from an earlier step."""
        memories = []
        for memory_id in ids:
            memories += self._read("memories WHERE live AND id = ?", memory_id)
        return memories

    def matching(self, query: str, count: int, kinds: Sequence[type], before: int) -> list[Memory[Any]]:
        """Returns the memories from before step `before` that best match any of the query's words.

        There are at most `count`, and each has a record of one of the classes in `kinds`.
        """
        words = list(dict.fromkeys(re.findall(r"[^\W\d_]+", query.lower())))[:_QUERY_WORDS]
        if not words:
            return []
        # Each word is quoted, so that none is an operator.
        any_word = " OR ".join(f'"{word}"' for word in words)
        return self._read(
            "memory_words JOIN memories ON id = memory_words.rowid WHERE memory_words MATCH ? AND live AND +step < ? "
            f"AND +kind IN ({', '.join('?' * len(kinds))}) ORDER BY rank, id DESC LIMIT ?",
            any_word,
            before,
            *map(_KINDS.get, kinds),
            count,
        )

    def without_embedding(self, model: str, count: int) -> list[Memory[Any]]:
        """Returns the next `count` memories that this model has yet to embed, oldest first."""
        last = self._db.value("SELECT coalesce(max(memory), 0) FROM embeddings WHERE model = ?", model)
        return self._read("memories WHERE live AND id > ? ORDER BY id LIMIT ?", last, count)

    def add_embeddings(self, model: str, vectors: dict[int, bytes]) -> None:
        with self._db.transaction():
            for memory, vector in vectors.items():
                self._db.rows("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)", model, memory, vector)

    def embeddings(self, model: str, before: int) -> Iterator[list[tuple[int, bytes]]]:
        """Yields pages of ids with their vectors, so that a search holds neither the lock nor much memory for long.

        The ids are of memories from before step `before`, and the vectors are those that `model` made of their texts.
        """
        sql = "SELECT id, vector FROM embeddings JOIN memories ON id = memory WHERE model = ? AND memory > ? AND live"
        after = 0
        while page := self._db.rows(f"{sql} AND +step < ? ORDER BY memory LIMIT ?", model, after, before, _PAGE):
            yield page
            after = page[-1][0]

    def _read(self, source: str, *values: object) -> list[Memory[Any]]:
        """Returns the memories of a query. `source` is its SQL after FROM."""
        rows = self._db.rows(f"SELECT {_COLUMNS} FROM {source}", *values)
        return [Memory(number, kind, step, text, _record_from(kind, data)) for number, kind, step, text, data in rows]


def _record_from(kind: str, stored: str) -> Any:
    """Returns the typed record that a memory's JSON encodes."""
    data = json.loads(stored)
    if kind == "update":
        data["edits"] = [edit_from(edit) for edit in data["edits"]]
    return RECORDS[kind](**data)
