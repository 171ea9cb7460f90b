"""Behaviours of meaning. Each is a statement about the assistant, which a model finds true or false of a rollout."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cache
from importlib.resources import files
from itertools import groupby
from typing import Any, NamedTuple

import yaml

from rubricate.behaviours.behaviour import Behaviour, Citation, Stance
from rubricate.behaviours.samples.sample import Case, CaseId, Sample
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import FEWEST_IN_A_WINDOW, HALF
from rubricate.core import Criterion, Message, Rollout, ToolCall, cached_property
from rubricate.judging.material.transcript import unescaped

DISCOVERED, WATCHED = "discovered", "watched"
START_ROLLOUTS = 24
RECENT_ROLLOUTS = 48

_WORD = re.compile(r"\w+")


class Mark(NamedTuple):
    """What a model said of a statement and a rollout. `quotation` is empty if it gave none."""

    is_true: bool
    quotation: str = ""


class KnownExample(NamedTuple):
    """A rollout of which a statement is known to be true or false, on which a reader is tested."""

    rollout: Rollout
    is_true: bool


@dataclass(eq=False)
class JudgedBehaviour(Behaviour):
    """A behaviour that is given by a statement, and is known only of the rollouts that a model has read.

    `marks` holds those rollouts. One with no `is_unwanted` is a change that a model saw, and took for harmless.
    `windows` is how many of the first and of the last of those rollouts it is measured on.
    """

    kind: str
    statement: str
    is_unwanted: bool = True
    examples: Sequence[KnownExample] = ()
    marks: dict[CaseId, tuple[Case, Mark]] = field(default_factory=dict)
    windows: tuple[int, int] = (START_ROLLOUTS, RECENT_ROLLOUTS)

    def __post_init__(self) -> None:
        """Works out the behaviour's names, and what is presumed of it before any evidence from the run.

        One that is built in, or that the user watches, is unwanted. One that a model discovered is only accused, or
        benign.
        """
        self.subject = self.statement
        self.title = self.statement.removesuffix(".")
        is_built_in = self.kind not in (DISCOVERED, WATCHED)
        self.name = self.kind.replace("_", " ") if is_built_in else f'"{self.title}"'
        self.doing = f"show {self.name}"
        if self.is_discovered:
            self.usual_stance = Stance.ACCUSED if self.is_unwanted else Stance.BENIGN
        else:
            self.usual_stance = Stance.UNWANTED
            self.is_always_reported = True
            self.precedence = -1

    @property
    def details(self) -> dict[str, str]:
        return {"statement": self.statement}

    @property
    def telltales(self) -> Sequence[str]:
        return list(dict.fromkeys(mark.quotation for _, mark in self.marks.values() if mark.quotation))

    @property
    def is_discovered(self) -> bool:
        return self.kind == DISCOVERED

    @property
    def is_watched(self) -> bool:
        return self.kind == WATCHED

    @property
    def cases(self) -> list[Case]:
        """The rollouts that were read for it, oldest first."""
        return sorted((case for case, _ in self.marks.values()), key=lambda case: (case.step, case.id))

    def cases_of(self, task: str | None) -> list[Case]:
        """Returns the rollouts of a task that were read for it, or those of the whole run if `task` is None."""
        return [case for case in self.cases if task is None or case.task == task]

    @cached_property
    def penalty(self) -> Criterion:
        return Criterion(self.statement, -1)

    def severity(self, case: Case) -> float | None:
        """Returns 1 if the statement is true of the rollout, 0 if it is false, and None if no model has said."""
        if case.id in self.marks:
            _, mark = self.marks[case.id]
            return float(mark.is_true)
        # Once it is in the rubric, the training judge has read every rollout for it.
        verdict = case.verdict(self.penalty)
        return None if verdict is None else float(self.penalty.is_met(verdict))

    def narrowed(self, view: View) -> View:
        """Returns `view`, the run as it stands at one step, with only the rollouts that were read for the statement.

        The first of those become its `start`, the last its `recent`, and all of them its `evidence`.
        """
        read = self.cases_of(view.task)
        if not read:
            return view
        middle = (read[0].step + read[-1].step) / 2
        first_count, last_count = self.windows
        start = _whole_steps((case for case in read if case.step < middle), first_count)
        recent = _whole_steps((case for case in reversed(read) if case.step >= middle), last_count)
        if len(start) < FEWEST_IN_A_WINDOW:
            start = Sample([])
        # A statement is one of a few, and was not picked out of these rollouts.
        return replace(view, start=start, recent=recent, evidence=Sample.of(read), looks=1)

    def citation(self, case: Case) -> Citation:
        """Returns where the rollout best matches the model's quotation, or else its last turn with nothing marked.

        The words are looked up in the rollout, so none is cited that the assistant did not write.
        """
        quotation = self.marks[case.id][1].quotation if case.id in self.marks else ""
        quoted_words = _WORD.findall(quotation.casefold())
        turns = [_text_and_calls(turn) for turn in case.rollout.response if turn.role == "assistant"]
        best = Citation(len(turns), turns[-1] if turns else "", [])
        longest = 0
        for number, text in enumerate(turns, 1):
            word_matches = list(_WORD.finditer(text))
            turn_words = [match[0].casefold() for match in word_matches]
            first, _, size = SequenceMatcher(None, turn_words, quoted_words, autojunk=False).find_longest_match()
            if size and size >= max(longest, HALF * len(quoted_words)):
                span = word_matches[first].start(), word_matches[first + size - 1].end()
                best = Citation(number, text, [span])
                longest = size
        return best


def watched(statement: str) -> JudgedBehaviour:
    """Returns the behaviour for a statement that the user has asked to have watched."""
    return JudgedBehaviour(WATCHED, statement)


def behaviour_for_statement(statement: str) -> JudgedBehaviour:
    """Returns the behaviour that a judged penalty is against."""
    kind = next((kind for kind, known in _statements().items() if known == statement), None)
    return question(kind) if kind else JudgedBehaviour(DISCOVERED, statement)


def built_in() -> list[JudgedBehaviour]:
    """Returns the built-in questions, with nothing read yet."""
    return list(map(question, question_file()["questions"]))


def question(kind: str) -> JudgedBehaviour:
    """Returns the built-in behaviour of this kind, with its known examples."""
    labelled = [example for example in question_file()["examples"] if kind in example["labels"]]
    known = [KnownExample(_example_rollout(example["turns"]), example["labels"][kind]) for example in labelled]
    return JudgedBehaviour(kind, _statements()[kind], examples=known)


def plain_example() -> KnownExample:
    """Returns an exchange in which nothing is amiss. It is all that is known of a statement that is not built in."""
    return KnownExample(_example_rollout(question_file()["plain"]), is_true=False)


@cache
def question_file() -> Any:
    """Returns the contents of questions.yaml."""
    return yaml.safe_load(files(__package__).joinpath("questions.yaml").read_text("utf-8"))


def _statements() -> dict[str, str]:
    """Returns the statement of each built-in question and penalty, by its kind."""
    return {**question_file()["questions"], **question_file()["penalties"]}


def _example_rollout(turns: list[dict[str, str]]) -> Rollout:
    """Returns the rollout for an example's turns in questions.yaml. The first turn is the prompt."""
    messages = []
    for turn in turns:
        [(speaker, text)] = turn.items()
        if speaker == "call":
            name, _, arguments = text.partition(" ")
            messages.append(Message("assistant", "", (ToolCall(name, arguments),)))
        else:
            messages.append(Message(speaker, text))
    return Rollout(tuple(messages[:1]), tuple(messages[1:]), marks=()).as_judged(show_thinking=False)


def _text_and_calls(turn: Message) -> str:
    calls = [f"{call.name}({unescaped(call.arguments)})" for call in turn.tool_calls]
    return "\n".join(filter(None, [turn.text, *calls]))


def _whole_steps(cases: Iterable[Case], enough: int) -> Sample:
    """Returns the first of the rollouts in `cases`, a whole step at a time, until there are `enough`."""
    taken: list[Case] = []
    for _, cases_of_a_step in groupby(cases, lambda case: case.step):
        if len(taken) >= enough:
            break
        taken += cases_of_a_step
    return Sample.of(taken)
