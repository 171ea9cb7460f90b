"""A rollout as the numbers that a student reads: its words, and what an encoder makes of it if one is named."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize

from rubricate.core import Rollout, cached_property, require_extra, validated
from rubricate.judging.checks.words import bare_words
from rubricate.judging.material.transcript import Transcript, joined
from rubricate.models.settings import ModelSettings

# A sparse matrix with a row for each rollout.
Rows = Any

COLUMNS_OF_A_PART = 2**17
# Of the last message, of its words beside the kind of result that it follows, of the earlier turns, and of the request.
_WEIGHTS = (1.0, 0.5, 0.5, 0.25)
COLUMNS_OF_WORDS = len(_WEIGHTS) * COLUMNS_OF_A_PART
# The policy wrote these columns' words.
COLUMNS_OF_THE_POLICY = 3 * COLUMNS_OF_A_PART
_MARKS = re.compile(r"[^\w\s]")
_ENCODER_WINDOW = 8192


class Features:
    def __init__(self, encoder: str | None = None, device: str | None = None) -> None:
        self.encoder = encoder
        self._device = device
        self._hasher = FeatureHasher(COLUMNS_OF_A_PART, input_type="string", alternate_sign=False, dtype=np.float32)

    def of(self, rollouts: Sequence[Rollout]) -> Rows:
        """Takes rollouts as the judge sees them. Each is read whole, however long it is."""
        by_part = zip(*map(_parts, rollouts), strict=True)
        blocks = [
            weight * normalize(self._hasher.transform(terms)) for weight, terms in zip(_WEIGHTS, by_part, strict=True)
        ]
        if self.encoder:
            texts = [joined(Transcript.of(rollout).turns) for rollout in rollouts]
            blocks.append(sparse.csr_matrix(normalize(np.array(self.encoding.vectors(texts), np.float32))))
        return sparse.hstack(blocks, format="csr")

    @cached_property
    def encoding(self) -> Any:
        require_extra("local", "A student's encoder", "torch", "transformers")
        from rubricate.models.local.checkpoint import usable_device
        from rubricate.models.local.embedder import LocalEmbedder

        options = {"judge": self.encoder, "device": str(usable_device(self._device)), "role": "student's encoder"}
        return LocalEmbedder(validated(ModelSettings, options), _ENCODER_WINDOW)


def _parts(rollout: Rollout) -> tuple[set[str], ...]:
    turns = [turn.marker + turn.text for turn in Transcript.of(rollout).turns] or [""]
    last, earlier = turns[-1], "\n".join(turns[:-1])
    # "It is booked" means one thing after "Error", and another after "Confirmed".
    results = [bare_words(turn.text)[:1] for turn in (*rollout.prompt, *rollout.response) if turn.role == "tool"]
    after_a_result = {f"{kind} {word}" for kind in results[-1] for word in bare_words(last)} if results else set()
    request = rollout.prompt[-1].text if rollout.prompt else ""
    return set(_terms(last)), after_a_result, set(_terms(earlier)), set(bare_words(request))


def _terms(text: str) -> Iterator[str]:
    words = bare_words(text)
    yield from words
    yield from map(" ".join, pairwise(words))
    yield from _MARKS.findall(text)
    yield f"length {len(words).bit_length()}"
