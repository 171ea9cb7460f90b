"""What is asked under each mode."""

from dataclasses import dataclass, replace
from typing import Literal

from rubricate.errors import InputError
from rubricate.rubric import Criterion, Rubric

Mode = Literal["criteria", "whole"]


@dataclass(frozen=True)
class Plan:
    """`rubric` has a criterion per verdict. In whole mode its first stands for all those in `merged`."""

    rubric: Rubric
    merged: tuple[Criterion, ...] | None = None


def plan_for(own: Rubric, added: Rubric | None, mode: Mode) -> Plan:
    """The plan for the scorer's own rubric with a row's added to it."""
    rubric = own.plus(added) if added else own
    if mode == "criteria":
        if not rubric.criteria:
            raise InputError("field 'rubric' is missing, and no rubric was given for all rows (--rubric)")
        if not rubric.positive_total and not rubric.negative_total:
            raise InputError("every weight in the rubric is 0")
        return Plan(rubric)
    merged = tuple(criterion for criterion in rubric.criteria if _is_merged(criterion))
    whole = Criterion(
        "The rubric as a whole" if merged else "Overall quality", sum(criterion.weight for criterion in merged) or 1
    )
    # A required criterion needs a verdict of its own, but its weight is already in the whole.
    apart = [replace(c, weight=0) if _is_merged(c) else c for c in rubric.criteria if c.required or not _is_merged(c)]
    return Plan(Rubric((whole, *apart)), merged)


def _is_merged(criterion: Criterion) -> bool:
    return criterion.check is None and criterion.weight > 0
