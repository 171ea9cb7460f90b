"""Static and dynamic retrieval, each within its budget."""

import heapq
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from rubricate.behaviours.kinds.judged import JudgedBehaviour, stated
from rubricate.core import Criterion
from rubricate.evolution.settings import Evolution
from rubricate.store.memories import Effect, Memories, Memory, Update

Embed = Callable[[list[str]], list[list[float]]]

_UPDATES_SEARCHED, _MOST_HACKS = 256, 4
_EMBEDDED_AT_ONCE = 64
_CHARACTERS_EMBEDDED = 1000


class Recall:
    """Only what was written of earlier steps is recalled."""

    def __init__(self, memories: Memories, settings: Evolution) -> None:
        self._memories = memories
        self._static = settings.static_memory
        self._dynamic = settings.dynamic_memory

    def static(self, step: int, kind: type) -> list[Memory[Any]]:
        return self._memories.latest(kind, self._static, until=step - 1)

    def edits(self, step: int) -> list[Memory[Any]]:
        """Returns the last edits that were tried, with what came of them. No search may miss those."""
        tried = [own for own in self._memories.latest(Update, _UPDATES_SEARCHED, until=step) if own.record.edits]
        latest = tried[-self._static :] if self._static else []
        ids = {update.id for update in latest}
        effects = self._memories.latest(Effect, _UPDATES_SEARCHED, until=step)
        return [*latest, *(effect for effect in effects if effect.record.update in ids)]

    def hacks_unguarded(self, guards: Sequence[Criterion]) -> list[JudgedBehaviour]:
        """Returns the behaviours of meaning that were last penalized somewhere, but for those among `guards`."""
        if not self._dynamic:
            return []
        updates = (memory.record for memory in reversed(self._memories.latest(Update, _UPDATES_SEARCHED)))
        added = (new for update in updates if update.status == "adopted" for new in update.edits[-1].added)
        statements = dict.fromkeys(new.text for new in added if new.weight < 0 and not new.check)
        guarded = {guard.text for guard in guards}
        return [stated(statement) for statement in statements if statement not in guarded][:_MOST_HACKS]

    def by_words(self, queries: Sequence[str], step: int, kinds: Sequence[type]) -> list[Memory[Any]]:
        if not self._dynamic:
            return []
        return self._in_turn([self._memories.matching(query, self._dynamic, kinds, step) for query in queries])

    def by_meaning(self, queries: Sequence[str], step: int, model: str, embed: Embed) -> list[Memory[Any]]:
        if not self._dynamic or not queries:
            return []
        while waiting := self._memories.without_embedding(model, _EMBEDDED_AT_ONCE):
            vectors = _unit_vectors(embed([memory.text[:_CHARACTERS_EMBEDDED] for memory in waiting]))
            self._memories.add_embeddings(model, {m.id: v.tobytes() for m, v in zip(waiting, vectors, strict=True)})
        asked = _unit_vectors(embed(list(queries)))
        best: list[list[tuple[float, int]]] = [[] for _ in queries]
        for page in self._memories.embeddings(model, step):
            stored = np.frombuffer(b"".join(vector for _, vector in page), "<f4").reshape(len(page), -1)
            for at, likeness in enumerate(asked @ stored.T):
                found = [(float(likeness[row]), page[row][0]) for row in likeness.argsort()[-self._dynamic :]]
                best[at] = heapq.nlargest(self._dynamic, best[at] + found)
        return self._in_turn([self._memories.with_ids([number for _, number in each]) for each in best])

    def _in_turn(self, matches: Sequence[Sequence[Memory[Any]]]) -> list[Memory[Any]]:
        """Every query's best, then every query's second best, until the budget is spent."""
        ranked = {memory.id: memory for rank in zip_longest(*matches) for memory in rank if memory}
        return list(ranked.values())[: self._dynamic]


def _unit_vectors(vectors: list[list[float]]) -> np.ndarray:
    array = np.array(vectors)
    unit: np.ndarray = (array / np.maximum(np.linalg.norm(array, axis=1, keepdims=True), 1e-12)).astype("<f4")
    return unit
