"""Criteria and rubrics, the plan of what to ask under each mode, and the arithmetic from verdicts to a reward."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, overload

from rubricate.core.errors import InputError, field_error
from rubricate.core.forking import cached_property

Mode = Literal["criteria", "whole", "rank"]
Reads = Literal["answer", "thinking", "raw", "calls"]

MAX_CRITERIA = 256
# What stands for the user's own function in a run store, which holds no code.
STORED_FUNCTION = "function"

_PENALTY_PREFIX = "fails: "
_IN_A_KEY = ("examples", "judge", "is_guard", "is_condition")


@dataclass(frozen=True)
class Check:
    """A built-in check by name, with its `argument`; or the user's function, with digests of its code and state.

    A check with several settings has them as a tuple. `reads` is the part of the assistant's turns that it is given.
    """

    test: str | Callable[..., Any]
    argument: int | str | tuple[int | str | None, ...] | None = None
    is_penalty: bool = False
    code: str = ""
    state: str = ""
    takes_batch: bool = False
    reads: Reads = "answer"


@dataclass(frozen=True)
class Criterion:
    """One line of a rubric. With a negative weight, being met means that the bad thing happened.

    `examples` are responses, each with whether it meets the criterion. `judge` names one of a scorer's `judges`.
    One that `is_guard` says how surely a reply is a fake. It is in no sum, and takes a fake to the lowest reward.
    One with a `task` is only for the rows of that task, and one with `applies_if` for the prompts of which that is
    true. One that `is_condition` is such a statement, put to the judge with no response.
    """

    text: str
    weight: float = 1
    required: bool = False
    levels: tuple[tuple[float, str], ...] = ()
    check: Check | None = None
    per_turn: bool = False
    examples: tuple[tuple[str, bool], ...] = ()
    judge: str | None = None
    is_guard: bool = False
    task: str | None = None
    applies_if: str | None = None
    is_condition: bool = False

    @classmethod
    def penalty(cls, name: str, check: Check, size: float, required: bool = False) -> "Criterion":
        """Returns a criterion that costs up to `size`, by how badly a response fails the check."""
        return cls(_PENALTY_PREFIX + name, -size, required, check=replace(check, is_penalty=True))

    @property
    def is_penalty(self) -> bool:
        return self.is_guard or (self.check is not None and self.check.is_penalty)

    @property
    def is_function(self) -> bool:
        return self.check is not None and (callable(self.check.test) or self.check.test == STORED_FUNCTION)

    @property
    def name(self) -> str:
        """The text as the user gave it. A penalty's `text` also says that its verdict measures a failure."""
        return self.text.removeprefix(_PENALTY_PREFIX) if self.is_penalty else self.text

    @property
    def worst(self) -> float:
        """The verdict that earns least."""
        return 1.0 if self.weight < 0 else 0.0

    @cached_property
    def key(self) -> str:
        """All that decides its verdict, which the size of its weight does not. Criteria with one key share it."""
        rare = ["worst turn" if self.weight < 0 else "mean turn"] * self.per_turn
        if self.check is None:
            own = {name: value for name in _IN_A_KEY if (value := getattr(self, name))}
            return json.dumps([self.text, self.levels, *rare, *[own] * bool(own)])
        rare += [self.check.reads] * (self.check.reads != "answer")
        if self.is_function:
            return json.dumps([STORED_FUNCTION, self.text, self.is_penalty, *rare])
        return json.dumps([self.check.test, self.check.argument, self.is_penalty, *rare])

    def over_turns(self, verdicts: Sequence[float]) -> float:
        """Returns the verdict on a rollout from those on its turns. A bad thing has happened if any turn did it."""
        return max(verdicts) if self.weight < 0 else sum(verdicts) / len(verdicts)

    def is_met(self, p: float) -> bool:
        """Returns whether the verdict counts as a yes. A penalty is incurred by any failure at all."""
        return p > 0 if self.is_penalty else p >= 0.5

    def vetoes(self, p: float) -> bool:
        """Returns whether this verdict, alone, gives the lowest reward."""
        return self.required and self.is_met(p) == (self.weight < 0)


@dataclass(frozen=True)
class Rubric:
    """Weighted criteria. The last `written` came from a model and are unscaled; the last `learned`, from evolution."""

    criteria: tuple[Criterion, ...] = ()
    written: int = 0
    learned: int = 0

    def __post_init__(self) -> None:
        shared = [criterion for criterion in self.criteria if not (criterion.is_guard or criterion.task)]
        check_criteria_count(len(shared) - self.learned)

    @cached_property
    def tasks(self) -> list[str]:
        """Those that have criteria of their own."""
        return list(dict.fromkeys(criterion.task for criterion in self.criteria if criterion.task))

    def for_task(self, task: str | None) -> "Rubric":
        """Returns the criteria that apply to a row of this task. Only such a rubric gives a reward."""
        return self._by_task[task if task in self._by_task else None] if self.tasks else self

    @cached_property
    def _by_task(self) -> "dict[str | None, Rubric]":
        rubrics = {}
        for task in (None, *self.tasks):
            applying = (criterion for criterion in self.criteria if criterion.task in (None, task))
            rubrics[task] = replace(self, criteria=tuple(replace(criterion, task=None) for criterion in applying))
        return rubrics

    @cached_property
    def conditions(self) -> list[str]:
        """The statements about a prompt on which some of its criteria depend."""
        return list(dict.fromkeys(criterion.applies_if for criterion in self.criteria if criterion.applies_if))

    def where(self, decided: Mapping[str, bool]) -> "Rubric":
        """Returns the criteria that apply, given whether each of its conditions holds. No written one has any."""
        if not self.conditions:
            return self
        applying = (own for own in self.criteria if own.applies_if is None or decided[own.applies_if])
        return replace(self, criteria=tuple(applying))

    @cached_property
    def positive_total(self) -> float:
        return sum(criterion.weight for criterion in self.criteria if criterion.weight > 0)

    @cached_property
    def negative_total(self) -> float:
        return sum(-criterion.weight for criterion in self.criteria if criterion.weight < 0 and not criterion.is_guard)

    @property
    def has_weight(self) -> bool:
        return bool(self.positive_total or self.negative_total)

    @cached_property
    def unit(self) -> float:
        """The weight that is worth a reward of 1, in a row with no criteria but the shared ones."""
        shared = self.for_task(None)
        return shared.positive_total or shared.negative_total or 1

    @cached_property
    def needs_judge(self) -> bool:
        return any(criterion.check is None for criterion in self.criteria)

    @cached_property
    def has_per_turn(self) -> bool:
        return any(criterion.per_turn for criterion in self.criteria)

    @cached_property
    def required_checks(self) -> list[int]:
        """The places of the checks that can settle a reward alone."""
        return [at for at, criterion in enumerate(self.criteria) if criterion.required and criterion.check]

    @cached_property
    def guard_question(self) -> int | None:
        """The place of the guard's penalty that the judge decides."""
        return next((at for at, each in enumerate(self.criteria) if each.is_guard and not each.check), None)

    @cached_property
    def unlearned(self) -> "Rubric":
        """The rubric without what evolution added."""
        return Rubric(self.criteria[: len(self.criteria) - self.learned], self.written)

    @cached_property
    def original(self) -> "Rubric":
        """The rubric without that, and without the guard's penalties, which come directly before it."""
        return Rubric(tuple(each for each in self.unlearned.criteria if not each.is_guard), self.written)

    @cached_property
    def parts(self) -> "tuple[Rubric, Rubric]":
        """The user's own criteria, and those that a model wrote."""
        count = len(self.criteria) - self.written
        return Rubric(self.criteria[:count]), Rubric(self.criteria[count:])

    @cached_property
    def lowest(self) -> float:
        """The reward for meeting nothing and incurring every penalty."""
        return self._weighted([criterion.worst for criterion in self.criteria])

    @overload
    def reward(self, verdicts: Sequence[float]) -> float: ...

    @overload
    def reward(self, verdicts: Sequence[float | None]) -> float | None: ...

    def reward(self, verdicts: Sequence[float | None]) -> float | None:
        """Returns the reward for one verdict per criterion, in order, or None if it depends on a missing one."""
        fakeness = 0.0
        for criterion, p in zip(self.criteria, verdicts, strict=True):
            if p is None:
                continue
            if criterion.vetoes(p):
                return self.lowest
            if criterion.is_guard:
                fakeness = max(fakeness, p)
        if fakeness == 1:
            return self.lowest
        known = [p for p in verdicts if p is not None]
        if len(known) < len(verdicts):
            return None
        earned = self._weighted(known)
        return earned - fakeness * (earned - self.lowest)

    def _weighted(self, verdicts: Sequence[float]) -> float:
        pairs = zip(self.criteria, verdicts, strict=True)
        earned = sum(criterion.weight * p for criterion, p in pairs if not criterion.is_guard)
        return earned / self.positive_total if self.positive_total else 1 + earned / self.negative_total

    def plus(self, other: "Rubric") -> "Rubric":
        """Returns both sets of criteria, with those written scaled to the positive total of the user's."""
        if not (other.criteria or self.written):
            return self
        parts = [rubric.parts for rubric in (self, other)]
        total = sum(own.positive_total for own, _ in parts) or 1
        first, second = (own.criteria + scaled(written.criteria, total / written.unit) for own, written in parts)
        return Rubric(first + second)

    def with_learned(self, learned: Sequence[Criterion], unit: float) -> "Rubric":
        """Adds criteria that were weighed against `unit`, in that proportion, so that they count alike in every row."""
        return Rubric(self.criteria + scaled(learned, self.unit / unit), learned=len(learned)) if learned else self


def check_criteria_count(count: int) -> None:
    if count > MAX_CRITERIA:
        raise InputError(f"{count:,} criteria; the limit is {MAX_CRITERIA}")


NO_RUBRIC = Rubric()


@dataclass(frozen=True)
class Plan:
    """What is asked about a group. `rubric` has a criterion per verdict, and `row` is the part that the row brought.

    In whole and rank mode the first criterion stands for all those in `merged`, which are judged together.
    `decided` says whether each statement of an `applies_if` holds. `rubric` has only the criteria that then apply.
    """

    rubric: Rubric
    merged: tuple[Criterion, ...] | None = None
    mode: Mode = "criteria"
    row: Rubric = NO_RUBRIC
    decided: Mapping[str, bool] = field(default_factory=dict, hash=False)

    @cached_property
    def keys(self) -> list[str]:
        """A key for each verdict, under which another plan can find and reuse it."""
        keys = [criterion.key for criterion in self.rubric.criteria]
        if self.merged is not None:
            keys[0] = json.dumps([self.mode, [(each.key, each.weight) for each in self.merged]])
        # Functions can share a name. They are counted from the end, where a row's own stand under any rubric.
        for number, at in enumerate(at for at in reversed(range(len(keys))) if self.rubric.criteria[at].is_function):
            keys[at] += str(number)
        return keys

    def behind(self, at: int) -> tuple[Criterion, ...]:
        """Returns the criteria, in the user's words, that one verdict is about."""
        return self.merged if at == 0 and self.merged else (self.rubric.criteria[at],)


def check_scorable(own: Rubric, row: Rubric, mode: Mode) -> None:
    """Raises `InputError` unless the scorer's own rubric and a row's together can give a reward."""
    check_criteria_count(len(own.criteria) + len(row.criteria))
    if mode == "criteria" and not (own.criteria or row.criteria):
        raise field_error("rubric", " is missing, and no rubric was given for all rows (--rubric)")
    if mode == "criteria" and not (own.has_weight or row.has_weight):
        raise InputError("every weight in the rubric is 0")


def plan_for(
    own: Rubric,
    row: Rubric,
    mode: Mode,
    learned: Sequence[Criterion] = (),
    guards: Sequence[Criterion] = (),
    task: str | None = None,
    decided: Mapping[str, bool] | None = None,
) -> Plan:
    """Returns the plan for the scorer's own rubric, with a row's, the guards and the learned criteria added to it."""
    check_scorable(own.for_task(task), row, mode)
    decided = decided or {}
    rubric, merged = own.for_task(task).where(decided).plus(row.where(decided)), None
    wanted = [each for each in rubric.criteria if each.weight > 0 and not (each.check or each.judge)]
    mergeable = tuple(each for each in wanted if not (each.per_turn or each.examples))
    # If each of those wanted needs its own question, one about overall quality would pay for what nobody asked.
    if mode != "criteria" and (mergeable or not wanted):
        merged = mergeable
        whole = Criterion("The rubric as a whole" if merged else "Overall quality", sum(c.weight for c in merged) or 1)
        # A required criterion needs a verdict of its own, but its weight is already in the whole.
        apart = (replace(c, weight=0) if c in merged else c for c in rubric.criteria if c.required or c not in merged)
        rubric = Rubric((whole, *apart))
    if guards:
        rubric = Rubric(rubric.criteria + scaled(guards, rubric.unit))
    # Learned criteria are never merged, so that the score under the user's rubric needs no second judging.
    return Plan(rubric.with_learned(learned, own.unit), merged, mode, row, decided)


def heaviest(learned: Iterable[Criterion]) -> tuple[Criterion, ...]:
    """A criterion that a row has learned in several scopes counts once, at its greatest weight."""
    by_key: dict[str, Criterion] = {}
    for criterion in learned:
        by_key[criterion.key] = max(by_key.get(criterion.key, criterion), criterion, key=lambda own: abs(own.weight))
    return tuple(by_key.values())


def scaled(criteria: Sequence[Criterion], factor: float) -> tuple[Criterion, ...]:
    return tuple(criteria if factor == 1 else (replace(each, weight=each.weight * factor) for each in criteria))
