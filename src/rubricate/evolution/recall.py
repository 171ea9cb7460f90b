"""Static and dynamic retrieval, each within its budget."""

import heapq
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from rubricate.behaviours.kinds.judged import JudgedBehaviour, behaviour_for_statement
from rubricate.core import Criterion
from rubricate.evolution.settings import Evolution
from rubricate.store.memories import Effect, Memories, Memory, Update

Embed = Callable[[list[str]], list[list[float]]]

_UPDATES_SEARCHED = 256
_MOST_HACKS = 4
_EMBEDDED_AT_ONCE = 64
_CHARACTERS_EMBEDDED = 1000


class Recall:
    """Finds the memories that bear on an edit. Only what was written of earlier steps is recalled."""

    def __init__(self, memories: Memories, settings: Evolution) -> None:
        self._memories = memories
        self._static_budget = settings.static_memory
        self._dynamic_budget = settings.dynamic_memory

    def static(self, step: int, kind: type) -> list[Memory[Any]]:
        """Returns the latest memories of a kind from before a step, as many as `static_memory` allows."""
        return self._memories.latest(kind, self._static_budget, until=step - 1)

    def edits(self, step: int) -> list[Memory[Any]]:
        """Returns the last edits that were tried, with what came of them. No search may miss those."""
        updates = self._memories.latest(Update, _UPDATES_SEARCHED, until=step)
        tried = [update for update in updates if update.record.edits]
        latest = tried[-self._static_budget :] if self._static_budget else []
        ids = {update.id for update in latest}
        effects = self._memories.latest(Effect, _UPDATES_SEARCHED, until=step)
        return [*latest, *(effect for effect in effects if effect.record.update in ids)]

    def hacks_unguarded(self, guards: Sequence[Criterion]) -> list[JudgedBehaviour]:
        """Returns the few behaviours against which a judged penalty was last adopted, for any task or prompt.

        Those whose penalty is among the criteria in `guards` are left out.
        """
        if not self._dynamic_budget:
            return []
        updates = (memory.record for memory in reversed(self._memories.latest(Update, _UPDATES_SEARCHED)))
        added: list[Criterion] = []
        for update in updates:
            if update.status == "adopted":
                added += update.edits[-1].added
        statements = dict.fromkeys(
            criterion.text for criterion in added if criterion.weight < 0 and not criterion.check
        )
        guarded = {guard.text for guard in guards}
        return [behaviour_for_statement(statement) for statement in statements if statement not in guarded][
            :_MOST_HACKS
        ]

    def by_words(self, queries: Sequence[str], step: int, kinds: Sequence[type]) -> list[Memory[Any]]:
        """Returns the memories of these kinds whose words best match the queries, up to `dynamic_memory` of them."""
        if not self._dynamic_budget:
            return []
        return self._interleaved(
            [self._memories.matching(query, self._dynamic_budget, kinds, step) for query in queries]
        )

    def by_meaning(self, queries: Sequence[str], step: int, model: str, embed: Embed) -> list[Memory[Any]]:
        """Returns the memories whose embeddings are nearest to the queries', as many as `dynamic_memory` allows.

        Only memories from before `step` are searched. `embed` turns texts into vectors, and `model` is its name.
        """
        if not self._dynamic_budget or not queries:
            return []
        self._embed_new_memories(model, embed)
        query_vectors = _unit_vectors(embed(list(queries)))
        # Each query's best matches so far, as a similarity and a memory's id.
        best: list[list[tuple[float, int]]] = [[] for _ in queries]
        for page in self._memories.embeddings(model, step):
            page_vectors = np.frombuffer(b"".join(vector for _, vector in page), "<f4").reshape(len(page), -1)
            for index, similarities in enumerate(query_vectors @ page_vectors.T):
                nearest_rows = similarities.argsort()[-self._dynamic_budget :]
                nearest = [(float(similarities[row]), page[row][0]) for row in nearest_rows]
                best[index] = heapq.nlargest(self._dynamic_budget, best[index] + nearest)
        matches = []
        for nearest in best:
            matches.append(self._memories.with_ids([memory_id for _, memory_id in nearest]))
        return self._interleaved(matches)

    def _embed_new_memories(self, model: str, embed: Embed) -> None:
        while waiting := self._memories.without_embedding(model, _EMBEDDED_AT_ONCE):
            vectors = _unit_vectors(embed([memory.text[:_CHARACTERS_EMBEDDED] for memory in waiting]))
            by_id = {memory.id: vector.tobytes() for memory, vector in zip(waiting, vectors, strict=True)}
            self._memories.add_embeddings(model, by_id)

    def _interleaved(self, matches: Sequence[Sequence[Memory[Any]]]) -> list[Memory[Any]]:
        """Returns every query's best match, then every query's second best, until the budget is spent."""
        ranked = {memory.id: memory for rank in zip_longest(*matches) for memory in rank if memory}
        return list(ranked.values())[: self._dynamic_budget]


def _unit_vectors(vectors: list[list[float]]) -> np.ndarray:
    """Returns the vectors scaled to length 1, as the little-endian 32-bit floats that the store keeps."""
    array = np.array(vectors)
    unit: np.ndarray = (array / np.maximum(np.linalg.norm(array, axis=1, keepdims=True), 1e-12)).astype("<f4")
    return unit
