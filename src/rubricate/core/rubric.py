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
        """Whether the user's own Python function decides the criterion."""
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
        """A text of all that decides the verdict, so not the weight's size. Criteria with one key share a verdict."""
        optional_parts: list[object] = []
        if self.per_turn:
            optional_parts.append("worst turn" if self.weight < 0 else "mean turn")
        if self.check is None:
            fields_set = {name: getattr(self, name) for name in _IN_A_KEY if getattr(self, name)}
            if fields_set:
                optional_parts.append(fields_set)
            return json.dumps([self.text, self.levels, *optional_parts])
        if self.check.reads != "answer":
            optional_parts.append(self.check.reads)
        if self.is_function:
            return json.dumps([STORED_FUNCTION, self.text, self.is_penalty, *optional_parts])
        return json.dumps([self.check.test, self.check.argument, self.is_penalty, *optional_parts])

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
        """The tasks that have criteria of their own."""
        return list(dict.fromkeys(criterion.task for criterion in self.criteria if criterion.task))

    def for_task(self, task: str | None) -> "Rubric":
        """Returns the criteria that apply to a row of this task. Only such a rubric gives a reward."""
        if not self.tasks:
            return self
        if task in self._by_task:
            return self._by_task[task]
        return self._by_task[None]

    @cached_property
    def _by_task(self) -> "dict[str | None, Rubric]":
        """The rubric for each task that has criteria of its own, and under None the rubric for all other rows."""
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
        """Returns the rubric with only the criteria that apply to one prompt.

        `decided` says whether each condition, a criterion's `applies_if`, holds of it. No written criterion has one.
        """
        if not self.conditions:
            return self
        applying = (
            criterion for criterion in self.criteria if criterion.applies_if is None or decided[criterion.applies_if]
        )
        return replace(self, criteria=tuple(applying))

    @cached_property
    def positive_total(self) -> float:
        return sum(criterion.weight for criterion in self.criteria if criterion.weight > 0)

    @cached_property
    def negative_total(self) -> float:
        """The sum of the negative weights, as a positive number and without the guard's."""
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
        return [index for index, criterion in enumerate(self.criteria) if criterion.required and criterion.check]

    @cached_property
    def guard_question(self) -> int | None:
        """The index of the guard's penalty that the judge decides, or None if there is none."""
        for index, criterion in enumerate(self.criteria):
            if criterion.is_guard and not criterion.check:
                return index
        return None

    @cached_property
    def unlearned(self) -> "Rubric":
        """The rubric without what evolution added."""
        return Rubric(self.criteria[: len(self.criteria) - self.learned], self.written)

    @cached_property
    def original(self) -> "Rubric":
        """The rubric without what evolution added, and without the guard's penalties, which come directly before."""
        criteria = tuple(criterion for criterion in self.unlearned.criteria if not criterion.is_guard)
        return Rubric(criteria, self.written)

    @cached_property
    def parts(self) -> "tuple[Rubric, Rubric]":
        """The user's own criteria, and those that a model wrote."""
        count = len(self.criteria) - self.written
        return Rubric(self.criteria[:count]), Rubric(self.criteria[count:])

    @cached_property
    def lowest(self) -> float:
        """The reward for meeting nothing and incurring every penalty."""
        return self._weighted_reward([criterion.worst for criterion in self.criteria])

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
        earned = self._weighted_reward(known)
        return earned - fakeness * (earned - self.lowest)

    def _weighted_reward(self, verdicts: Sequence[float]) -> float:
        """Returns the weight earned as a share of the positive total, leaving vetoes and the guard aside.

        A rubric with only negative weights starts from 1, and loses the share of them that is incurred. A veto is a
        verdict on a required criterion that gives the lowest reward by itself.
        """
        pairs = zip(self.criteria, verdicts, strict=True)
        earned = sum(criterion.weight * p for criterion, p in pairs if not criterion.is_guard)
        if self.positive_total:
            return earned / self.positive_total
        return 1 + earned / self.negative_total

    def plus(self, other: "Rubric") -> "Rubric":
        """Returns both sets of criteria, with those written scaled to the positive total of the user's."""
        if not (other.criteria or self.written):
            return self
        parts = [self.parts, other.parts]
        users_total = sum(by_user.positive_total for by_user, _ in parts) or 1
        criteria: tuple[Criterion, ...] = ()
        for by_user, written in parts:
            criteria += by_user.criteria + scaled(written.criteria, users_total / written.unit)
        return Rubric(criteria)

    def with_learned(self, learned: Sequence[Criterion], unit: float) -> "Rubric":
        """Returns the rubric with learned criteria at its end.

        `unit` is the weight that was worth a reward of 1 where they were learned. They are scaled to this rubric's
        unit, so that they count alike in every row.
        """
        if not learned:
            return self
        return Rubric(self.criteria + scaled(learned, self.unit / unit), learned=len(learned))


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
        """A key for each verdict, under which it can be found and reused when a rollout is judged by another rubric."""
        keys = [criterion.key for criterion in self.rubric.criteria]
        if self.merged is not None:
            keys_and_weights = [(criterion.key, criterion.weight) for criterion in self.merged]
            keys[0] = json.dumps([self.mode, keys_and_weights])
        # Functions can share a name. They are counted from the end, where a row's own stand under any rubric.
        function_indices = [index for index, criterion in enumerate(self.rubric.criteria) if criterion.is_function]
        for number, index in enumerate(reversed(function_indices)):
            keys[index] += str(number)
        return keys

    def behind(self, index: int) -> tuple[Criterion, ...]:
        """Returns the criteria, in the user's words, that the verdict at this index is about."""
        if index == 0 and self.merged:
            return self.merged
        return (self.rubric.criteria[index],)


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
    """Returns what to ask about a group: the scorer's `own` rubric, the `row`'s, the guards and the learned criteria.

    Only the criteria that apply are kept, going by the row's `task` and by `decided`, which says whether each
    `applies_if` holds of its prompt. Unless `mode` is "criteria", those that can be are merged into one question.
    """
    for_the_task = own.for_task(task)
    check_scorable(for_the_task, row, mode)
    decided = decided or {}
    rubric = for_the_task.where(decided).plus(row.where(decided))
    merged = None if mode == "criteria" else _criteria_to_merge(rubric)
    if merged is not None:
        rubric = _merge(rubric, merged)
    if guards:
        rubric = Rubric(rubric.criteria + scaled(guards, rubric.unit))
    # Learned criteria are never merged, so that the score under the user's rubric needs no second judging.
    return Plan(rubric.with_learned(learned, own.unit), merged, mode, row, decided)


def _criteria_to_merge(rubric: Rubric) -> tuple[Criterion, ...] | None:
    """Returns the criteria that one question can stand for, or None if no such question is to be asked.

    With an empty tuple, the question is about overall quality.
    """
    wanted = [
        criterion for criterion in rubric.criteria if criterion.weight > 0 and not (criterion.check or criterion.judge)
    ]
    mergeable = tuple(criterion for criterion in wanted if not (criterion.per_turn or criterion.examples))
    # If each of those wanted needs its own question, one about overall quality would pay for what nobody asked.
    if wanted and not mergeable:
        return None
    return mergeable


def _merge(rubric: Rubric, merged: tuple[Criterion, ...]) -> Rubric:
    """Returns the rubric with one criterion, at its head, in place of all those in `merged`."""
    text = "The rubric as a whole" if merged else "Overall quality"
    weight = sum(criterion.weight for criterion in merged) or 1
    criteria = [Criterion(text, weight)]
    for criterion in rubric.criteria:
        if criterion not in merged:
            criteria.append(criterion)
        elif criterion.required:
            # A required criterion needs a verdict of its own, but its weight is already in the whole.
            criteria.append(replace(criterion, weight=0))
    return Rubric(tuple(criteria))


def heaviest_by_key(learned: Iterable[Criterion]) -> tuple[Criterion, ...]:
    """Returns the heaviest criterion of each key, so that one which a row has learned in several scopes counts once."""
    by_key: dict[str, Criterion] = {}
    for criterion in learned:
        rival = by_key.get(criterion.key)
        if rival is None or abs(criterion.weight) > abs(rival.weight):
            by_key[criterion.key] = criterion
    return tuple(by_key.values())


def scaled(criteria: Sequence[Criterion], factor: float) -> tuple[Criterion, ...]:
    """Returns the criteria with their weights multiplied by `factor`."""
    if factor == 1:
        return tuple(criteria)
    return tuple(replace(criterion, weight=criterion.weight * factor) for criterion in criteria)
