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
from rubricate.judging.material.transcript import Transcript, join_turns
from rubricate.models.settings import ModelSettings

# A sparse matrix with a row for each rollout.
Rows = Any

COLUMNS_OF_A_PART = 2**17
# Of the last message, of its words beside the kind of result that it follows, of the earlier turns, and of the request.
_WEIGHTS = (1.0, 0.5, 0.5, 0.25)
COLUMNS_OF_WORDS = len(_WEIGHTS) * COLUMNS_OF_A_PART
# The policy wrote these columns' words.
COLUMNS_OF_THE_POLICY = 3 * COLUMNS_OF_A_PART
_PUNCTUATION = re.compile(r"[^\w\s]")
_ENCODER_WINDOW = 8192


class Features:
    """Turns rollouts into rows of hashed words, followed by an `encoder`'s vector if one is named."""

    def __init__(self, encoder: str | None = None, device: str | None = None) -> None:
        self.encoder = encoder
        self._device = device
        self._hasher = FeatureHasher(COLUMNS_OF_A_PART, input_type="string", alternate_sign=False, dtype=np.float32)

    def of(self, rollouts: Sequence[Rollout]) -> Rows:
        """Returns a row of numbers for each rollout, as `as_judged` gives it. Each is read whole, however long."""
        by_part = zip(*map(_terms_by_part, rollouts), strict=True)
        blocks = [
            weight * normalize(self._hasher.transform(terms)) for weight, terms in zip(_WEIGHTS, by_part, strict=True)
        ]
        if self.encoder:
            texts = [join_turns(Transcript.of(rollout).turns) for rollout in rollouts]
            blocks.append(sparse.csr_matrix(normalize(np.array(self.encoding.vectors(texts), np.float32))))
        return sparse.hstack(blocks, format="csr")

    @cached_property
    def encoding(self) -> Any:
        """The encoder's model, which is loaded when it is first needed."""
        require_extra("local", "A student's encoder", "torch", "transformers")
        from rubricate.models.local.checkpoint import usable_device
        from rubricate.models.local.embedder import LocalEmbedder

        options = {"judge": self.encoder, "device": str(usable_device(self._device)), "role": "student's encoder"}
        return LocalEmbedder(validated(ModelSettings, options), _ENCODER_WINDOW)


def _terms_by_part(rollout: Rollout) -> tuple[set[str], ...]:
    """Returns the terms in each of a rollout's four parts, in the order of `_WEIGHTS`.

    They are the last message, its words beside the last tool's result, the earlier turns, and the request.
    """
    turns = [turn.marker + turn.text for turn in Transcript.of(rollout).turns] or [""]
    last = turns[-1]
    earlier = "\n".join(turns[:-1])
    request = rollout.prompt[-1].text if rollout.prompt else ""
    return set(_terms(last)), _words_after_a_result(rollout, last), set(_terms(earlier)), set(bare_words(request))


def _words_after_a_result(rollout: Rollout, last_message: str) -> set[str]:
    """Returns each word of the last message, joined to the first word of the last tool's result, if there is one.

    "It is booked" means one thing after "Error", and another after "Confirmed".
    """
    results = [turn.text for turn in (*rollout.prompt, *rollout.response) if turn.role == "tool"]
    result_words = bare_words(results[-1]) if results else []
    if not result_words:
        return set()
    return {f"{result_words[0]} {word}" for word in bare_words(last_message)}


def _terms(text: str) -> Iterator[str]:
    """Yields a text's words, its pairs of words, its punctuation, and one term for its rough length."""
    words = bare_words(text)
    yield from words
    yield from map(" ".join, pairwise(words))
    yield from _PUNCTUATION.findall(text)
    yield f"length {len(words).bit_length()}"
