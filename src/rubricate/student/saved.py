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
    """Whichever judge a rubric picks for it, it is the same question."""
    return replace(criterion, judge=None).key


def save(folder: Path, heads: Mapping[Criterion, Head], encoder: str | None, about: Mapping[str, Any]) -> None:
    """`about` is for people. The description is written last, so that a folder which has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / DESCRIPTION).unlink(missing_ok=True)
    np.savez_compressed(folder / WEIGHTS, weights=np.stack([head.weights for head in heads.values()]))
    entries = [
        {"criterion": criterion.text, "key": key_of(criterion), "bias": head.bias, "levels": head.levels}
        for criterion, head in heads.items()
    ]
    described = {"format": FORMAT, "encoder": encoder, "heads": entries, **about}
    (folder / DESCRIPTION).write_text(json.dumps(described, indent=1), encoding="utf-8")


class SavedStudent:
    """A `Judge` that knows the criteria which it was distilled on, and no others."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            described = json.loads((folder / DESCRIPTION).read_bytes())
            if described["format"] != FORMAT:
                raise ValueError(f"it is in format {described['format']}, and this rubricate reads {FORMAT}")
            with np.load(folder / WEIGHTS, allow_pickle=False) as arrays:
                weights = arrays["weights"]
            if weights.ndim != 2 or weights.shape[1] < COLUMNS_OF_WORDS or not np.isfinite(weights).all():
                raise ValueError(f"{WEIGHTS} does not hold a student's weights")
            pairs = zip(described["heads"], weights, strict=True)
            self._heads = {entry["key"]: Head(own, float(entry["bias"]), entry["levels"]) for entry, own in pairs}
            self._criteria = [entry["criterion"] for entry in described["heads"]]
            self._features = Features(described["encoder"])
        except (OSError, EOFError, ValueError, LookupError, TypeError, BadZipFile) as error:
            raise SettingsError(f"cannot load the student in {folder}: {type(error).__name__}: {error}") from None
        self.cache_key = hashlib.sha256(weights.tobytes() + json.dumps(described).encode()).hexdigest()

    def verdicts(self, questions: list[Question]) -> list[float]:
        for question in questions:
            if key_of(question.asked) not in self._heads:
                said = f"the student in {self._folder} has not learned {quoted(question.criterion)}"
                raise SettingsError(f"{said}; it knows {quoted(self._criteria)}")
        places = {rollout: at for at, rollout in enumerate(dict.fromkeys(question.rollout for question in questions))}
        rows = self._features.of(list(places))
        guesses = {key: self._heads[key].guesses(rows) for key in {key_of(question.asked) for question in questions}}
        return [guesses[key_of(question.asked)][places[question.rollout]].p for question in questions]
