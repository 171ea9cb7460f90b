"""Rubrics as Rewards: a `title`, a `weight`, and a `description` that begins with its kind, as "Pitfall Criteria:"."""

import re
from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError
from rubricate.inputs.read_options import Reading
from rubricate.inputs.values import as_number
from rubricate.judging.checks.text_checks import NEGATION

_KIND = re.compile(r"\s*(Essential|Important|Optional|Pitfall) Criteri(?:a|on):\s*", re.IGNORECASE)
_AMBIGUOUS = (
    "a 'Pitfall' with no weight is ambiguous, as it may name a mistake or the avoiding of one. "
    "Give it a weight, or read the column that has weights"
)
_NEGATED = (
    "A pitfall that says 'does not' or 'avoids' has a negative weight, so a reply that fits it loses reward. "
    "If it describes good conduct, flip the weight's sign."
)


def entries(entry: Any, reading: Reading) -> list[Any] | None:
    is_described = isinstance(entry, Mapping) and all(
        entry.get(k) is None for k in ("criterion", "requirement", "check")
    )
    text = entry.get("description") if is_described else entry
    if not isinstance(text, str):
        return None
    kind, weight = _KIND.match(text), entry.get("weight", entry.get("points")) if is_described else None
    if kind and kind[1].lower() == "pitfall":
        if weight is None:
            raise InputError(_AMBIGUOUS)
        if as_number(weight) < 0 and (NEGATION.search(text) or "avoid" in text.lower()):
            reading.warn_once(_NEGATED)
    if not is_described:
        return None
    rest = {key: value for key, value in entry.items() if key not in ("title", "description")}
    return [rest | {"criterion": text[kind.end() if kind else 0 :]}]
