"""Prometheus: one question with a description of each score from 1 to 5, as a mapping or as its prompt's text."""

import re
from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError
from rubricate.inputs.read_options import Reading
from rubricate.inputs.values import is_blank

_KEYS = [f"score{level}_description" for level in range(1, 6)]
_SCORE = re.compile(r"^[ \t]*Score (\d{1,3}):", re.MULTILINE)


def entries(given: Any, reading: Reading) -> list[Any] | None:
    if isinstance(given, str) and len(pieces := _SCORE.split(given)) > 3:
        return [_from_text(pieces[0].strip(), list(map(int, pieces[1::2])), pieces[2::2])]
    if not isinstance(given, Mapping) or all(given.get(key) is None for key in _KEYS):
        return None
    if missing := [key for key in _KEYS if is_blank(given.get(key))]:
        raise InputError(f"'{missing[0]}' is missing; Prometheus's rubrics describe every score from 1 to 5")
    rest = {"criterion" if key == "criteria" else key: value for key, value in given.items() if key not in _KEYS}
    return [rest | {"scoring_levels": {at / 4: given[key] for at, key in enumerate(_KEYS)}}]


def _from_text(question: str, scores: list[int], descriptions: list[str]) -> dict[str, Any]:
    if not question or len(set(scores)) < len(scores):
        raise InputError("expected one question, and under it each of its scores once, as in 'Score 1: ...'")
    shares = ((score - min(scores)) / (max(scores) - min(scores)) for score in scores)
    levels = dict(zip(shares, map(str.strip, descriptions), strict=True))
    return {"criterion": re.sub(r"\A\[(.*)\]\Z", r"\1", question, flags=re.DOTALL), "scoring_levels": levels}
