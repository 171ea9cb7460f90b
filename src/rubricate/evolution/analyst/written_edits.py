"""An edit as the analyst wrote it, made into one that can be tried. Its weights are held within bounds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rubricate.behaviours.thresholds import MOST_LEARNED_REWARD, PENALTIES
from rubricate.core import Criterion, Edit, InputError, quoted
from rubricate.inputs.rubrics.criteria import parse_rubric

_LONGEST_CRITERION = 300


def edit_from(written: dict[str, Any], criteria: Mapping[str, Criterion], unit: float) -> Edit:
    """Returns the edit that the analyst wrote, or raises `InputError` if it is malformed.

    `criteria` are those that the analyst was shown, by the names that it was given for them. `unit` is the weight that
    is worth a reward of 1, against which the edit's weights are bounded.
    """
    operation = written["operation"]
    # A model may fill in every field, whether or not the operation has a use for it.
    removed = () if operation == "create" else _criteria_named(written["remove"], criteria)
    added = []
    for addition in written["add"]:
        asked = addition["weight"]
        bounded = _bounded_weight(asked, unit)
        if not bounded:
            raise InputError("a weight of 0 has no effect")
        if operation == "reweight" and removed:
            criterion = removed[0]
        else:
            criterion = _new_criterion(addition["kind"], " ".join(addition["text"].split()))
        # A check is a penalty, whatever sign the analyst gave it.
        weight = -min(abs(asked), PENALTIES[-1] * unit) if criterion.check else bounded
        added.append(replace(criterion, weight=weight))
    if operation == "reword" and len(removed) == len(added) == 1:
        old_weight = removed[0].weight
        added = [replace(added[0], weight=-abs(old_weight) if added[0].check else old_weight)]
    return Edit(operation, removed, tuple(added))


def _criteria_named(names: Sequence[str], criteria: Mapping[str, Criterion]) -> tuple[Criterion, ...]:
    """Returns the criteria with these names, once each. The name "none" stands for no criterion."""
    distinct = [name for name in dict.fromkeys(names) if name != "none"]
    for name in distinct:
        if name not in criteria:
            raise InputError(f"there is no criterion {quoted(name)}")
    return tuple(criteria[name] for name in distinct)


def _bounded_weight(asked: float, unit: float) -> float:
    """Returns a weight held between the heaviest penalty and the largest reward that may be learned."""
    lowest = -PENALTIES[-1] * unit
    highest = MOST_LEARNED_REWARD * unit
    return round(min(max(asked, lowest), highest), 6)


def _new_criterion(kind: str, text: str) -> Criterion:
    """Returns a judged criterion with this text, or a check of this kind that takes the text as its argument."""
    if len(text) > _LONGEST_CRITERION:
        raise InputError(f"its text is over {_LONGEST_CRITERION} characters")
    arguments: dict[str, dict[str, Any]] = {
        "judged": {"criterion": text},
        "no_phrase": {"phrase": text.strip("\"'").rstrip(".!")},
        "max_words": {"limit": text},
    }
    entry = arguments.get(kind, {})
    if kind != "judged":
        entry |= {"check": kind, "penalty": 1}
    [criterion] = parse_rubric([entry]).criteria
    return criterion
