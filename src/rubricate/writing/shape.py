"""The JSON in which a writer gives a rubric: its schema, and how it is read."""

import json
import re
from collections.abc import Sequence
from typing import Any

from rubricate.core import Criterion, InputError, Rubric
from rubricate.inputs.rubrics.criteria import as_entry, parse_rubric
from rubricate.models.protocol import UnreadableError, strict_object
from rubricate.models.served.answers.replies import after_thinking

FEWEST_CRITERIA, MOST_CRITERIA = 2, 16

_LEAST_WEIGHT = 1e-6
_TOTAL_TOLERANCE = 0.15
_LEVELS = (("1.0", "0.0"), ("1.0", "0.5", "0.0"), ("1.0", "0.75", "0.5", "0.25", "0.0"))
_KEYS = ("criterion", "weight", "scoring_levels")
_PLACEHOLDER = re.compile(r"<[^<>]*>\W*")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


def string_schema(most: int) -> dict[str, Any]:
    """Returns the JSON schema of a string of 1 to `most` characters."""
    return {"type": "string", "minLength": 1, "maxLength": most}


def _schema(**on_criterion: str) -> dict[str, Any]:
    """Returns the JSON schema of a written rubric, with `on_criterion` added to that of a criterion's text.

    Every part is bounded, the digits of a weight too, so that a model that rambles still has to finish.
    """
    weight = {"type": "number", "enum": [twentieths / 20 for twentieths in range(1, 21)]}
    plain = {"criterion": string_schema(240) | on_criterion, "weight": weight}
    levels = {"anyOf": [strict_object(**dict.fromkeys(keys, string_schema(160))) for keys in _LEVELS]}
    entry = {"anyOf": [strict_object(**plain), strict_object(**plain, scoring_levels=levels)]}
    criteria = {"type": "array", "items": entry, "minItems": FEWEST_CRITERIA, "maxItems": MOST_CRITERIA}
    return strict_object(criteria=criteria)


SCHEMA = _schema()
# A small model would copy the placeholder in its instructions. Not for servers, as llama.cpp wants patterns anchored.
SCHEMA_IN_PROCESS = _schema(pattern="^[^<]")


def usable(written: Any) -> dict[str, Any]:
    """Returns what a model wrote as a valid rubric file, or raises `UnreadableError`.

    The file has judged criteria only: what a model wrote can never be a check or a veto. `written` is the model's
    reply, as decoded JSON.
    """
    entries = written.get("criteria") if isinstance(written, dict) else None
    if not isinstance(entries, list) or not 0 < len(entries) <= MOST_CRITERIA:
        raise UnreadableError(f"'criteria' is not a list of 1 to {MOST_CRITERIA} criteria")
    if not all(isinstance(entry, dict) and isinstance(entry.get("criterion"), str) for entry in entries):
        raise UnreadableError("a criterion has no text")
    if any(entry.get("weight") is None for entry in entries):
        raise UnreadableError("a criterion has no weight")
    try:
        rubric = parse_rubric([_allowed_fields(entry) for entry in entries])
    except InputError as fault:
        raise UnreadableError(str(fault)) from None
    if any(criterion.weight < _LEAST_WEIGHT for criterion in rubric.criteria):
        raise UnreadableError("a weight is not clearly above 0")
    if not all(any(map(str.isalnum, criterion.text)) for criterion in rubric.criteria):
        raise UnreadableError("a criterion has no words")
    if any(_PLACEHOLDER.fullmatch(criterion.text) for criterion in rubric.criteria):
        raise UnreadableError("a criterion is a placeholder, not a statement")
    return {"criteria": [as_entry(criterion) for criterion in rubric.criteria], "written": True}


def _allowed_fields(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in _KEYS if entry.get(key) is not None}


def rubric_in(reply: str) -> Rubric | None:
    """Returns the rubric in a reply that no schema held to its shape, or None if it has none that can be used."""
    text = after_thinking(reply).strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    try:
        return parse_rubric(usable(json.loads(text)))
    except (ValueError, RecursionError, UnreadableError):
        return None


def is_well_formed(rubric: Rubric) -> bool:
    """Returns whether the rubric meets EvoLM's format rule: enough criteria, with weights that total about 1."""
    return len(rubric.criteria) >= FEWEST_CRITERIA and round(abs(rubric.positive_total - 1), 9) <= _TOTAL_TOLERANCE


def as_reply(criteria: Sequence[Criterion], has_levels: bool = False) -> str:
    """Returns the criteria as a writer should give them, with weights in twentieths that total 1.

    With `has_levels`, each has scoring levels too.
    """
    entries = []
    for criterion, twentieths in zip(criteria, _weights_in_twentieths(criteria), strict=True):
        entry: dict[str, Any] = {"criterion": criterion.text, "weight": twentieths / 20}
        if has_levels:
            entry["scoring_levels"] = _levels_of(criterion)
        entries.append(entry)
    return json.dumps({"criteria": entries}, ensure_ascii=False)


def _weights_in_twentieths(criteria: Sequence[Criterion]) -> list[int]:
    """Shares out 20 points: one to each criterion, and the rest one by one to whichever is furthest below its share."""
    total = sum(criterion.weight for criterion in criteria)
    points = [1] * len(criteria)

    def shortfall(index: int) -> float:
        return 20 * criteria[index].weight / total - points[index]

    for _ in range(20 - len(criteria)):
        furthest_below = max(range(len(criteria)), key=shortfall)
        points[furthest_below] += 1
    return points


def _levels_of(criterion: Criterion) -> dict[str, str]:
    """Returns a criterion's levels as a writer gives them, or just met and not met if it has none."""
    if not criterion.levels:
        return {"1.0": "Met", "0.0": "Not met"}
    return {str(float(level)): text for level, text in reversed(criterion.levels)}
