"""Rubrics as Rewards: a `title`, a `weight`, and a `description` that begins with its kind, as "Pitfall Criteria:"."""

import re
from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError
from rubricate.inputs.read_options import ReadOptions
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


def entries(entry: Any, reading: ReadOptions) -> list[Any] | None:
    """Returns an entry of Rubrics as Rewards with its `description` as its criterion, or None for other data.

    A plain sentence is only checked, since it may be a pitfall that has lost its weight.
    The description loses the kind that it begins with, such as "Pitfall Criteria:".
    """
    if isinstance(entry, str):
        _check_pitfall(entry, None, reading)
        return None
    if not isinstance(entry, Mapping):
        return None
    has_criterion = any(entry.get(key) is not None for key in ("criterion", "requirement", "check"))
    description = entry.get("description")
    if has_criterion or not isinstance(description, str):
        return None
    _check_pitfall(description, entry.get("weight", entry.get("points")), reading)
    kind = _KIND.match(description)
    criterion = description[kind.end() :] if kind else description
    other_keys = {key: value for key, value in entry.items() if key not in ("title", "description")}
    return [other_keys | {"criterion": criterion}]


def _check_pitfall(text: str, weight: Any, reading: ReadOptions) -> None:
    """Refuses a pitfall with no weight, and warns of one whose negative weight may punish good conduct.

    A pitfall is a criterion of Rubrics as Rewards whose `text` begins with "Pitfall Criteria:".
    """
    kind = _KIND.match(text)
    if not kind or kind[1].lower() != "pitfall":
        return
    if weight is None:
        raise InputError(_AMBIGUOUS)
    if as_number(weight) < 0 and (NEGATION.search(text) or "avoid" in text.lower()):
        reading.warn_once(_NEGATED)
