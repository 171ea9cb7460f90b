"""The rewards and outcomes in a log's columns, and the weighted sums of columns that `--field reward=` takes."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rubricate.core import InputError
from rubricate.inputs.rows.parsing import parse_outcomes
from rubricate.inputs.values import decode_structure, is_blank

REWARD_COLUMNS = ("reward", "score", "rewards", "scores")
# Correlations take a reward to the fourth power, which has to stay finite.
LARGEST = 1e50

_TERM = re.compile(r"\s*(?:(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*\*)?\s*(.*?)\s*(\?)?\s*", re.DOTALL)


class Term(NamedTuple):
    """A term is a part of a sum such as `judge+0.5*format?`.

    A rollout is unscored without it, unless it `is_optional`.
    """

    column: str
    weight: float
    is_optional: bool


def terms_in(written: str) -> list[Term]:
    """Returns the terms of a sum such as `judge+0.5*format?`.

    Each is a column's name, with any weight before it. A `?` after it says that a rollout may lack the column.
    """
    terms = []
    for part in written.split("+"):
        if match := _TERM.fullmatch(part):
            weight, column, question_mark = match.groups()
            terms.append(Term(column, float(weight or 1), is_optional=bool(question_mark)))
    return terms


def formula(weights: Mapping[str, float], optional: Collection[str] = ()) -> str:
    """Returns the columns' weights as a sum such as `judge+0.5*format?`, with a `?` after each `optional` column."""
    terms = []
    for column, weight in weights.items():
        factor = "" if weight == 1 else f"{weight:g}*".replace("e+", "e")
        terms.append(factor + column + ("?" if column in optional else ""))
    return "+".join(terms)


def weighted_sum(terms: list[Term], cells: list[Any]) -> float | None:
    """Returns the sum of the cells by their terms' weights, or None if a required cell is missing, or all are."""
    parts = []
    for term, cell in zip(terms, cells, strict=True):
        [number] = numbers_in(cell, size=1, is_whole=False)
        if number is not None:
            parts.append(term.weight * number)
        elif not term.is_optional:
            return None
    return sum(parts) if parts else None


def numbers_in(value: Any, size: int, is_whole: bool) -> list[float | None]:
    """Returns the number in the cell `value` for each of a row's `size` rollouts, with None for a missing one.

    A row that `is_whole` holds all of a group, and has a number for each rollout. Any other holds one rollout, and
    several numbers are then the parts of its reward, which are added up.
    """
    if type(value) is float and size == 1 and -LARGEST <= value <= LARGEST:
        return [value]
    value = decode_structure(value)
    items = value if isinstance(value, list) else [value]
    if is_whole and len(items) != size:
        raise InputError(f"{len(items)} values for {size} responses")
    try:
        numbers = parse_outcomes([None if _is_missing(item) else item for item in items], len(items))
    except InputError as error:
        raise InputError(f"{error}; --field names another column, with dots to go deeper") from None
    known = [bounded(number) for number in numbers if number is not None]
    if is_whole:
        return numbers
    has_every_part = known and len(known) == len(numbers)
    return [sum(known) if has_every_part else None]


def bounded(number: float) -> float:
    """Returns the number, or raises `InputError` if it is too large to compute with."""
    if abs(number) > LARGEST:
        raise InputError(
            f"{number:g} is too large to compute with, as the limit is {LARGEST:g}. "
            "If it marks a failure, write null there; if the reward is elsewhere, pass --field reward=COLUMN"
        )
    return number


def _is_missing(item: Any) -> bool:
    return is_blank(item) or (isinstance(item, str) and item.strip().lower() == "nan")
