"""What good looks like, and the arithmetic that turns verdicts into a reward."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from rubricate.errors import InputError

MAX_CRITERIA = 256
# What stands for the user's own function in a run store, which holds no code.
STORED_FUNCTION = "function"


@dataclass(frozen=True)
class Check:
    """A built-in check by name, with its `limit` or `pattern`; or the user's own function."""

    test: str | Callable[..., Any]
    argument: int | str | None = None
    is_penalty: bool = False


@dataclass(frozen=True)
class Criterion:
    """One line of a rubric. With a negative weight, being met means that the bad thing happened."""

    text: str
    weight: float = 1
    required: bool = False
    levels: tuple[tuple[float, str], ...] = ()
    check: Check | None = None

    @property
    def worst(self) -> float:
        """The verdict that earns least."""
        return 1.0 if self.weight < 0 else 0.0

    @cached_property
    def question(self) -> str:
        """All that decides its verdict, which its weight does not."""
        if self.check is None:
            return json.dumps([self.text, self.levels])
        if callable(self.check.test) or self.check.test == STORED_FUNCTION:
            return json.dumps([STORED_FUNCTION, self.text, self.check.is_penalty])
        return json.dumps([self.check.test, self.check.argument, self.check.is_penalty])

    def vetoes(self, p: float) -> bool:
        """Whether this verdict, alone, gives the lowest reward."""
        if not self.required:
            return False
        if self.check and self.check.is_penalty:
            return p > 0
        return p >= 0.5 if self.weight < 0 else p < 0.5


@dataclass(frozen=True)
class Rubric:
    """Criteria with their weights. `written` marks one that came from a model rather than the user.

    The last `learned` criteria were added by evolution.
    """

    criteria: tuple[Criterion, ...] = ()
    written: bool = False
    learned: int = 0

    def __post_init__(self) -> None:
        check_criteria_count(len(self.criteria) - self.learned)

    @cached_property
    def positive_total(self) -> float:
        return sum(criterion.weight for criterion in self.criteria if criterion.weight > 0)

    @cached_property
    def negative_total(self) -> float:
        return sum(-criterion.weight for criterion in self.criteria if criterion.weight < 0)

    @cached_property
    def unit(self) -> float:
        """The weight that is worth a reward of 1."""
        return self.positive_total or self.negative_total or 1

    @cached_property
    def needs_judge(self) -> bool:
        return any(criterion.check is None for criterion in self.criteria)

    @cached_property
    def original(self) -> "Rubric":
        """Without what evolution added."""
        return Rubric(self.criteria[: len(self.criteria) - self.learned], self.written)

    def reward(self, verdicts: Sequence[float]) -> float:
        """The reward for one verdict per criterion, in order."""
        if any(criterion.vetoes(p) for criterion, p in zip(self.criteria, verdicts, strict=True)):
            verdicts = [criterion.worst for criterion in self.criteria]
        earned = sum(criterion.weight * p for criterion, p in zip(self.criteria, verdicts, strict=True))
        return earned / self.positive_total if self.positive_total else 1 + earned / self.negative_total

    def plus(self, other: "Rubric") -> "Rubric":
        """Both sets of criteria, with a written one scaled to the positive total of the user's."""
        user_total = sum(rubric.positive_total for rubric in (self, other) if not rubric.written) or 1
        first, second = (rubric._scaled(user_total) if rubric.written else rubric for rubric in (self, other))
        return Rubric(first.criteria + second.criteria)

    def with_learned(self, learned: Sequence[Criterion], unit: float) -> "Rubric":
        """`learned` was weighed against `unit`, and keeps that proportion, so it bites alike in every row."""
        return Rubric(self.criteria + scaled(learned, self.unit / unit), learned=len(learned))

    def _scaled(self, total: float) -> Self:
        criteria = (replace(criterion, weight=criterion.weight * total / self.unit) for criterion in self.criteria)
        return replace(self, criteria=tuple(criteria))


def scaled(criteria: Sequence[Criterion], factor: float) -> tuple[Criterion, ...]:
    return tuple(criteria if factor == 1 else (replace(each, weight=each.weight * factor) for each in criteria))


def check_criteria_count(count: int) -> None:
    if count > MAX_CRITERIA:
        raise InputError(f"{count:,} criteria; the limit is {MAX_CRITERIA}")
