"""Prometheus: one question with a description of each score from 1 to 5, as a mapping or as its prompt's text."""

import re
from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.values import is_blank

_KEYS = [f"score{level}_description" for level in range(1, 6)]
_SCORE = re.compile(r"^[ \t]*Score (\d{1,3}):", re.MULTILINE)


def entries(rubric: Any, reading: ReadOptions) -> list[Any] | None:
    """Returns a Prometheus rubric as a list of one criterion, with scoring levels from 0 to 1, or None for other data.

    Such a rubric is a question with a description of each score, as a mapping or as text.
    """
    if isinstance(rubric, str):
        question, *pieces = _SCORE.split(rubric)
        scores = [int(score) for score in pieces[::2]]
        if len(scores) < 2:
            return None
        return [_from_text(question.strip(), scores, descriptions=pieces[1::2])]
    if not isinstance(rubric, Mapping) or all(rubric.get(key) is None for key in _KEYS):
        return None
    for key in _KEYS:
        if is_blank(rubric.get(key)):
            raise InputError(f"'{key}' is missing; Prometheus's rubrics describe every score from 1 to 5")
    entry = {"criterion" if key == "criteria" else key: value for key, value in rubric.items() if key not in _KEYS}
    levels = {index / 4: rubric[key] for index, key in enumerate(_KEYS)}
    return [entry | {"scoring_levels": levels}]


def _from_text(question: str, scores: list[int], descriptions: list[str]) -> dict[str, Any]:
    """Returns the entry for a question, with its scores scaled to run from 0 to 1."""
    if not question or len(set(scores)) < len(scores):
        raise InputError("expected one question, and under it each of its scores once, as in 'Score 1: ...'")
    shares = ((score - min(scores)) / (max(scores) - min(scores)) for score in scores)
    levels = dict(zip(shares, map(str.strip, descriptions), strict=True))
    without_brackets = re.sub(r"\A\[(.*)\]\Z", r"\1", question, flags=re.DOTALL)
    return {"criterion": without_brackets, "scoring_levels": levels}
