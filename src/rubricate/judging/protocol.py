"""What a judge is given, and what it gives back."""

import asyncio
import inspect
from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from rubricate.core import ContentError, Criterion, JudgmentError, Rollout, quoted

# Set while blame.py asks again. No answer is reused then, and only questions with the same value share a batch.
second_look: ContextVar[object | None] = ContextVar("second_look", default=None)
# True while a user's judge runs. A scorer that it calls is asked for bare verdicts, which the guard would change.
is_inside_a_judge: ContextVar[bool] = ContextVar("is_inside_a_judge", default=False)


class RaisedError(ContentError):
    """A user's judge or check raised an exception, perhaps because of the text that it was given."""


@dataclass(frozen=True)
class Question:
    """Asks how far one response meets one criterion. The policy's thinking is gone, unless it is to be shown.

    Where the response is one turn of a longer one, `turn_of` is the whole rollout. The guard's question also has the
    criteria that it `protects`. A question about an `applies_if` has no response.
    """

    rollout: Rollout
    asked: Criterion
    turn_of: Rollout | None = None
    protects: tuple[Criterion, ...] = ()

    @property
    def criterion(self) -> str:
        return self.asked.text

    @property
    def levels(self) -> dict[float, str]:
        """The criterion's described scores, if it has any."""
        return dict(self.asked.levels)

    @property
    def examples(self) -> list[dict[str, Any]]:
        """The criterion's examples, each with a `response` and whether it is `met`."""
        return [{"response": response, "met": met} for response, met in self.asked.examples]

    @property
    def prompt(self) -> str:
        return self.rollout.prompt_text

    @property
    def response(self) -> str:
        """The assistant's words. Its tool calls and their results are in `messages`."""
        return self.rollout.text

    @property
    def reference(self) -> str | None:
        return self.rollout.reference or None

    @property
    def messages(self) -> list[dict[str, Any]]:
        return self.rollout.messages

    @property
    def images(self) -> list[str]:
        """The conversation's images, in order, as data URLs. `messages` has each in its place."""
        return [image.url for image in self.rollout.images]

    def to_group(self) -> dict[str, Any]:
        """Returns the question as a group for `score_groups`, in which the one reward is a scorer's verdict on it."""
        rollout = self.rollout
        criterion: dict[str, Any] = {"criterion": self.criterion, "examples": self.examples}
        if self.levels:
            criterion["scoring_levels"] = self.levels
        response = [turn.to_dict() for turn in rollout.response]
        return {
            "prompt": [turn.to_dict() for turn in rollout.prompt] or None,
            # An empty response would get the lowest reward, unasked.
            "responses": ["(The reply is not shown.)" if self.asked.is_condition else response],
            "rubric": [criterion],
            "reference": self.reference,
            "tools": rollout.tool_schemas or None,
            # The thinking is already gone, or is meant to be shown.
            "thinking_marks": "none",
        }


class Judge(Protocol):
    def verdicts(self, questions: list[Question], /) -> Sequence[Any] | Awaitable[Sequence[Any]]:
        """Returns, for each question in order, the probability that the criterion is met, or None if that failed."""


async def outcome_of(value: Any) -> Any:
    """Awaits what a user's code returned. Whatever it raises is returned, since an exit would stop the shared loop."""
    try:
        return await value if inspect.isawaitable(value) else value
    except BaseException as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return error


def verdicts_in(returned: Any, count: int, who: str) -> list[float | JudgmentError]:
    """Reads the `count` verdicts that a user's judge or check returned, or the exception that it raised instead.

    It returns a probability or an error for each. `who` is "the judge" or "the check", for the errors' messages.
    """
    if isinstance(returned, JudgmentError):
        return [returned] * count
    if isinstance(returned, BaseException):
        # No text breaks a connection or a disk, but an endless loop in it can use up a time limit.
        is_outage = isinstance(returned, OSError) and not isinstance(returned, TimeoutError)
        kind = JudgmentError if is_outage else RaisedError
        return [kind(f"{who} raised {type(returned).__name__}: {returned}")] * count
    values = returned.tolist() if hasattr(returned, "tolist") else returned
    if not isinstance(values, list | tuple) or len(values) != count:
        return [JudgmentError(f"{who} returned {quoted(returned)}; expected a list of {count} verdicts")] * count
    return [_verdict_in(value, who) for value in values]


def _verdict_in(value: Any, who: str) -> float | JudgmentError:
    """Returns the value as a probability, or an error if it is not a single number from 0 to 1."""
    is_scalar = hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0
    if is_scalar and 0 <= float(value) <= 1:
        return float(value)
    return JudgmentError(f"{who} returned {quoted(value)}; expected True, False or a number from 0 to 1")
