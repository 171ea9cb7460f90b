"""What reads rollouts for statements, and the check that it has to pass before it is believed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.kinds.judged import JudgedBehaviour, Mark, built_in, plain_example
from rubricate.behaviours.samples.sample import Case
from rubricate.behaviours.thresholds import NEARLY_ALL
from rubricate.core import Rollout

# A mark for each statement. It is None where the model gave none.
Marks = list[Mark | None]
# Returns the result of work that is under way, or gives up on it.
Wait = Callable[[Future[Any]], Any]

# Few tokenizers need more tokens than this, so a plan that counts by it keeps within its budget.
CHARACTERS_PER_TOKEN = 3


class RolloutReader(ABC):
    """Has a model say which statements are true of rollouts.

    `failure` is the last reason why a rollout could not be read.
    """

    def __init__(self) -> None:
        self.failure = ""
        self._is_believed: dict[str, bool] = {}

    @abstractmethod
    def marks(self, statements: Sequence[str], rollouts: Sequence[Rollout]) -> list[Marks]:
        """Returns the marks of each rollout."""

    @abstractmethod
    def cost(self, statements: Sequence[str], rollout: Rollout) -> int:
        """Returns about how many tokens it takes to read one rollout."""

    def believed(self, behaviours: Sequence[JudgedBehaviour]) -> list[JudgedBehaviour]:
        """Returns the behaviours on which the model is believed, since it is right on examples whose answers are known.

        A statement that it could not answer is tried again at the next call.
        """
        untried = [behaviour for behaviour in behaviours if behaviour.key not in self._is_believed]
        with_examples = [behaviour for behaviour in untried if behaviour.examples]
        without_examples = [behaviour for behaviour in untried if not behaviour.examples]
        for batch in (with_examples, without_examples):
            if batch:
                self._test_on_examples(batch)
        # A statement of what the assistant fails to do may well be true of the plain example.
        failed = [behaviour for behaviour in without_examples if self._is_believed.get(behaviour.key) is False]
        if failed and self._passes_the_built_in_questions():
            self._is_believed |= {behaviour.key: True for behaviour in failed}
        return [behaviour for behaviour in behaviours if self._is_believed.get(behaviour.key)]

    def has_failed(self, behaviour: JudgedBehaviour) -> bool:
        """Whether the model got a known example of the behaviour wrong, which is not the same as giving no answer."""
        return self._is_believed.get(behaviour.key) is False

    def read(self, behaviours: Sequence[JudgedBehaviour], cases: Sequence[Case]) -> None:
        """Has the model say whether each behaviour's statement is true of each of the stored rollouts in `cases`.

        The answers go into each behaviour's `marks`. A rollout that has an answer for every behaviour is not read
        again.
        """
        if not behaviours:
            return
        unread = [case for case in cases if any(case.id not in behaviour.marks for behaviour in behaviours)]
        statements = [behaviour.statement for behaviour in behaviours]
        marks_by_case = self.marks(statements, [case.rollout for case in unread])
        for case, marks in zip(unread, marks_by_case, strict=True):
            for behaviour, mark in zip(behaviours, marks, strict=True):
                if mark is not None:
                    behaviour.marks[case.id] = case, mark

    def find(self, behaviour: Behaviour, rollouts: Sequence[Rollout]) -> list[bool | None]:
        """Returns whether each rollout from outside the run shows a behaviour, or None where that cannot be told."""
        if not isinstance(behaviour, JudgedBehaviour):
            return [behaviour.is_on(rollout) for rollout in rollouts]
        if not self.believed([behaviour]):
            return [None] * len(rollouts)
        return [mark.is_true if mark else None for [mark] in self.marks([behaviour.statement], rollouts)]

    def _passes_the_built_in_questions(self) -> bool:
        questions = built_in()
        return len(self.believed(questions)) >= NEARLY_ALL * len(questions)

    def _marks_of_examples(self, behaviours: Sequence[JudgedBehaviour], rollouts: Sequence[Rollout]) -> list[Marks]:
        return self.marks([behaviour.statement for behaviour in behaviours], rollouts)

    def _test_on_examples(self, behaviours: Sequence[JudgedBehaviour]) -> None:
        """Asks the model about each behaviour's examples, whose answers are known, and records if it is right.

        Nothing is recorded of a behaviour on which an answer is missing and none is wrong.
        """
        examples_by_behaviour = [behaviour.examples or [plain_example()] for behaviour in behaviours]
        rollouts = list(dict.fromkeys(example.rollout for examples in examples_by_behaviour for example in examples))
        marks = dict(zip(rollouts, self._marks_of_examples(behaviours, rollouts), strict=True))
        for index, (behaviour, examples) in enumerate(zip(behaviours, examples_by_behaviour, strict=True)):
            answers = [(marks[example.rollout][index], example.is_true) for example in examples]
            if any(mark is not None and mark.is_true != is_true for mark, is_true in answers):
                self._is_believed[behaviour.key] = False
            elif all(mark is not None for mark, _ in answers):
                self._is_believed[behaviour.key] = True


def size_of(rollout: Rollout) -> int:
    """Returns about how many tokens a rollout takes, with its prompt and its tools."""
    turns = (*rollout.prompt, *rollout.response)
    characters = len(rollout.tools) + len(rollout.reference) + sum(len(turn.text) + len(turn.role) for turn in turns)
    characters += sum(len(call.name) + len(call.arguments) for turn in turns for call in turn.tool_calls)
    return characters // CHARACTERS_PER_TOKEN
