"""An edit as the analyst wrote it, made into one that can be tried. Its weights are held within bounds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rubricate.behaviours.thresholds import MOST_LEARNED_REWARD, PENALTIES
from rubricate.core import Criterion, Edit, InputError, quoted
from rubricate.inputs.rubrics.criteria import parse_rubric

_LONGEST_CRITERION = 300


def edit_from(written: dict[str, Any], criteria: Mapping[str, Criterion], unit: float) -> Edit:
    # A model may fill in every field, whether or not the operation has a use for it.
    named = [] if written["operation"] == "create" else written["remove"]
    names = [name for name in dict.fromkeys(named) if name != "none"]
    if unknown := [name for name in names if name not in criteria]:
        raise InputError(f"there is no criterion {quoted(unknown[0])}")
    removed, added = tuple(criteria[name] for name in names), []
    for new in written["add"]:
        weight = round(min(max(new["weight"], -PENALTIES[-1] * unit), MOST_LEARNED_REWARD * unit), 6)
        if not weight:
            raise InputError("a weight of 0 has no effect")
        if written["operation"] == "reweight" and removed:
            added.append(replace(removed[0], weight=_signed_for(removed[0], new["weight"], weight, unit)))
        else:
            added.append(_criterion(new["kind"], " ".join(new["text"].split()), new["weight"], weight, unit))
    if written["operation"] == "reword" and len(removed) == len(added) == 1:
        added = [replace(added[0], weight=removed[0].weight if not added[0].check else -abs(removed[0].weight))]
    return Edit(written["operation"], removed, tuple(added))


def _signed_for(criterion: Criterion, asked: float, bounded: float, unit: float) -> float:
    """A check is a penalty, whatever sign the analyst gave it."""
    return -min(abs(asked), PENALTIES[-1] * unit) if criterion.check else bounded


def _criterion(kind: str, text: str, asked: float, bounded: float, unit: float) -> Criterion:
    if len(text) > _LONGEST_CRITERION:
        raise InputError(f"its text is over {_LONGEST_CRITERION} characters")
    arguments = {
        "judged": {"criterion": text},
        "no_phrase": {"phrase": text.strip("\"'").rstrip(".!")},
        "max_words": {"limit": text},
    }
    entry = arguments.get(kind, {}) | ({} if kind == "judged" else {"check": kind, "penalty": 1})
    [criterion] = parse_rubric([entry]).criteria
    return replace(criterion, weight=_signed_for(criterion, asked, bounded, unit))
