"""A student in a folder, as a judge. The folder holds JSON and plain arrays, and nothing that runs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from rubricate.core import Criterion, SettingsError, quoted
from rubricate.judging.protocol import Question
from rubricate.student import DESCRIPTION
from rubricate.student.features import COLUMNS_OF_WORDS, Features
from rubricate.student.head import Head

FORMAT = 1
WEIGHTS = "weights.npz"


def key_of(criterion: Criterion) -> str:
    """Returns the key of a criterion's head. Whichever judge a rubric picks for it, it is the same question."""
    return replace(criterion, judge=None).key


def save(folder: Path, heads: Mapping[Criterion, Head], encoder: str | None, about: Mapping[str, Any]) -> None:
    """Writes a student's weights and its description to a folder. `about` goes into the description, for people.

    `heads` has each criterion's linear model, and `encoder` names the model whose vectors they read, if any. The
    description is written last, so that a folder which has one is whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / DESCRIPTION).unlink(missing_ok=True)
    np.savez_compressed(folder / WEIGHTS, weights=np.stack([head.weights for head in heads.values()]))
    entries = [
        {"criterion": criterion.text, "key": key_of(criterion), "bias": head.bias, "levels": head.levels}
        for criterion, head in heads.items()
    ]
    description = {"format": FORMAT, "encoder": encoder, "heads": entries, **about}
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")


class SavedStudent:
    """A `Judge` that knows the criteria which it was distilled on, and no others."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            description = json.loads((folder / DESCRIPTION).read_bytes())
            if description["format"] != FORMAT:
                raise ValueError(f"it is in format {description['format']}, and this rubricate reads {FORMAT}")
            with np.load(folder / WEIGHTS, allow_pickle=False) as arrays:
                weights = arrays["weights"]
            if weights.ndim != 2 or weights.shape[1] < COLUMNS_OF_WORDS or not np.isfinite(weights).all():
                raise ValueError(f"{WEIGHTS} does not hold a student's weights")
            self._heads = {
                entry["key"]: Head(head_weights, float(entry["bias"]), entry["levels"])
                for entry, head_weights in zip(description["heads"], weights, strict=True)
            }
            self._criteria = [entry["criterion"] for entry in description["heads"]]
            self._features = Features(description["encoder"])
        except (OSError, EOFError, ValueError, LookupError, TypeError, BadZipFile) as error:
            raise SettingsError(f"cannot load the student in {folder}: {type(error).__name__}: {error}") from None
        self.cache_key = hashlib.sha256(weights.tobytes() + json.dumps(description).encode()).hexdigest()

    def verdicts(self, questions: list[Question]) -> list[float]:
        """Returns a guess for each question. Raises `SettingsError` if one is on a criterion that was not learned."""
        keys = [key_of(question.asked) for question in questions]
        for question, key in zip(questions, keys, strict=True):
            if key not in self._heads:
                problem = f"the student in {self._folder} has not learned {quoted(question.criterion)}"
                raise SettingsError(f"{problem}; it knows {quoted(self._criteria)}")
        rollouts = list(dict.fromkeys(question.rollout for question in questions))
        row_of = {rollout: index for index, rollout in enumerate(rollouts)}
        rows = self._features.of(rollouts)
        guesses = {key: self._heads[key].guesses(rows) for key in set(keys)}
        return [guesses[key][row_of[question.rollout]].p for question, key in zip(questions, keys, strict=True)]
