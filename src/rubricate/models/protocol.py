"""What the rest of rubricate asks of a model."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from rubricate.core import ContentError, JudgmentError, LimitError, SettingsError, quoted

Labels = tuple[tuple[str, float], ...]

YES_NO: Labels = (("Yes", 1.0), ("No", 0.0))
SAMPLING_TEMPERATURE = 0.8
# A likely token that is no label may be one in other words, such as "Sí".
MOST_FOR_A_RIVAL = 0.25
RIVAL_NOTE = "the judge gave over a quarter of its probability to a word that is none of the possible answers"


@dataclass(frozen=True, slots=True)
class MultipleChoice:
    """Something to judge, answered with one of `labels`, each worth a value in 0..1.

    `material` comes first in the prompt, because other questions share it. After it comes `ask`, or
    `ask_in_writing` where the model gives no probabilities and has to write its verdict out. With `is_written`, a
    served model writes it out even if it has probabilities. `ask_in_a_list` words it for a call that asks several, and
    is empty if it must have its own. In process, `temperature` divides the labels' log odds.
    """

    material: str
    ask: str
    ask_in_writing: str
    labels: Labels = YES_NO
    is_written: bool = False
    temperature: float = 1
    ask_in_a_list: str = ""


@dataclass(frozen=True, slots=True)
class Form:
    """Something to be written as JSON that follows `schema`, in about `room` tokens.

    `read` takes that JSON, decoded, and returns plain data or raises `UnreadableError`.
    With a `draw` of 0 the model writes what is likeliest, and with another it samples under that seed.
    """

    prompt: str
    schema: dict[str, Any]
    room: int
    read: Callable[[Any], Any]
    system: str = ""
    draw: int = 0


@dataclass(frozen=True, slots=True)
class Answer:
    """A model's answer to one question.

    `value` is the expected value of the label or, if `written`, what the model wrote in place of it. `written` is None
    for a score that is always written, and so is no fallback. An answer that `is_assumed` is the worst verdict, in
    place of one that the rollout kept from being given.
    """

    value: float
    written: bool | None = False
    reason: str = ""
    notes: tuple[str, ...] = ()
    is_assumed: bool = False


Result = Answer | JudgmentError


def is_mixed(results: Iterable[Result]) -> bool:
    """Returns whether some results are probabilities and some were written.

    The two do not compare: a written yes is 1, and would beat a 0.9.
    """
    return {True, False} <= {result.written for result in results if isinstance(result, Answer)}


class TooLongError(LimitError):
    """The question does not fit. `context` is how many tokens would, where that is known."""

    def __init__(self, context: int | None) -> None:
        super().__init__("the text does not fit the judge's context")
        self.context = context


class UnreadableError(ContentError):
    """The model's reply cannot be read. The message names the fault in words that it is shown on the next try."""


def blind_judge_error(model: str, evidence: str) -> SettingsError:
    """Returns the error for a judge that is given an image and cannot see. `evidence` says how that is known."""
    advice = "Choose a vision model or, if the text is enough, pass --ignore-images or ignore_images=True"
    return SettingsError(f"a rollout has an image, and the judge {model} cannot see. {advice}. {evidence}")


def parse_score(score: object, lowest: float, highest: float) -> float:
    """Returns a score as it was written. Nothing is clipped, rescaled or guessed."""
    spelled = str(score).strip().lower().removesuffix(".")
    is_number = re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d+)?", spelled)
    if not is_number or not lowest <= float(spelled) <= highest:
        raise UnreadableError(f"the score {quoted(score)} is not a number from {lowest:g} to {highest:g}")
    return float(spelled)


class Model(Protocol):
    """A language model, in process or served, that answers multiple-choice questions and fills in forms."""

    @property
    def identity(self) -> str:
        """Everything about the model and its settings that affects an answer."""

    @property
    def context(self) -> int | None:
        """How many tokens fit, as far as is known yet."""

    def measure(self, text: str) -> int:
        """Returns how many tokens `text` takes, or an estimate."""

    def size(self, question: MultipleChoice | Form) -> int:
        """Returns how much of the context the question and its answer take, in the unit of `measure`."""

    def in_order(self) -> AbstractAsyncContextManager[None] | None:
        """Returns what to hold while asking about one trajectory's turns in order, or None if all may come at once."""

    async def answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Result]:
        """Returns an answer or a failure for each question about this material. Raises `SettingsError` if all fail."""

    async def fill(self, form: Form) -> Any:
        """Returns what `form.read` makes of the model's writing. Raises `JudgmentError` if that fails."""

    async def close(self) -> None: ...


async def answer_to(model: Model, question: MultipleChoice) -> Answer:
    """Asks one question that has its material, and raises its failure."""
    [result] = await model.answers(question.material, [question])
    if isinstance(result, JudgmentError):
        raise result
    return result


class Embedder(Protocol):
    """A model that turns texts into vectors."""

    async def embed(self, texts: list[str]) -> list[list[float]]:
        """Returns a vector for each text. Raises as `Model.fill` does."""

    async def close(self) -> None: ...


def strict_object(**properties: Any) -> dict[str, Any]:
    """Returns the schema of an object with just these properties, as strict servers want it."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
