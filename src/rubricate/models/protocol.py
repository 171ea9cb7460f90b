"""What the rest of rubricate asks of a model."""

from dataclasses import dataclass
from typing import Protocol

from rubricate.errors import JudgmentError

Labels = tuple[tuple[str, float], ...]

YES_NO: Labels = (("Yes", 1.0), ("No", 0.0))


@dataclass(frozen=True, slots=True)
class Question:
    """Something to judge, answered with one of `labels`, each worth a value in 0..1.

    `material` comes first in the prompt, because other questions share it. After it comes `ask`, or
    `ask_in_writing` where the model gives no probabilities and has to write its verdict out.
    """

    material: str
    ask: str
    ask_in_writing: str
    labels: Labels = YES_NO


@dataclass(frozen=True, slots=True)
class Answer:
    """`value` is the expected value of the label or, if `written`, what the model wrote."""

    value: float
    written: bool = False
    reason: str = ""
    notes: tuple[str, ...] = ()


class TooLongError(JudgmentError):
    """The question does not fit. `context` is how many tokens would, where that is known."""

    def __init__(self, context: int | None) -> None:
        super().__init__("the text does not fit the judge's context")
        self.context = context


class Model(Protocol):
    @property
    def identity(self) -> str:
        """Everything about the model and its settings that affects an answer."""

    def measure(self, text: str) -> int:
        """How many tokens `text` takes, or an estimate."""

    def size(self, question: Question) -> int:
        """How much of the context the question and its answer take, in the unit of `measure`."""

    async def answer(self, question: Question) -> Answer:
        """Raises `JudgmentError` if this question failed, and `SettingsError` if every one would."""

    async def close(self) -> None: ...
