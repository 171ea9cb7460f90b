"""What is scored: messages, rollouts, groups and jobs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rubricate.core.errors import JudgmentError
from rubricate.core.images import Image
from rubricate.core.marks import THINK
from rubricate.core.padding import LEAST_PADDING, without_end_tokens
from rubricate.core.rubric import NO_RUBRIC, Plan, Rubric
from rubricate.core.thinking import Parts, Policy, parts_of, policy_of

MAX_GROUP_SIZE = 4096

# Verdicts that are already had for a rollout, by the keys of a plan. A tuple has one for each turn.
Known = Mapping[str, float | tuple[float, ...] | JudgmentError]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call of a tool by the assistant. An `id` is drawn at random, so it does not make two calls differ."""

    name: str
    arguments: str
    id: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Message:
    """One chat turn. `unsupported` names the kinds of content, such as audio, that it also held.

    A tool's result has the call that it `answers`. An assistant's turn has its `parts` once it is as judged.
    Each of its `images` comes with its place in the text.
    """

    role: str
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    thinking: str = field(default="", compare=False, repr=False)
    unsupported: tuple[str, ...] = ()
    unsupported_digest: str = ""
    answers: ToolCall | None = None
    parts: Parts | None = field(default=None, compare=False, repr=False)
    images: tuple[tuple[int, Image], ...] = ()

    @property
    def has_content(self) -> bool:
        """Whether the turn has any words or an image."""
        return bool(self.text.strip() or self.images)

    @property
    def pieces(self) -> list[str | Image]:
        """The turn's stretches of text and its images, in order."""
        pieces: list[str | Image] = []
        start = 0
        for end, image in self.images:
            pieces.append(self.text[start:end].removeprefix("\n" if start else ""))
            pieces.append(image)
            start = end
        pieces.append(self.text[start:].removeprefix("\n" if start else ""))
        return [piece for piece in pieces if piece]

    def to_dict(self) -> dict[str, Any]:
        """Returns the turn in OpenAI's chat format."""
        content = [_openai_part(piece) for piece in self.pieces] if self.images else self.text
        message: dict[str, Any] = {"role": self.role, "content": content}
        if self.tool_calls:
            message["tool_calls"] = [_openai_call(call) for call in self.tool_calls]
        if self.answers:
            message["name"] = self.answers.name
            if self.answers.id:
                message["tool_call_id"] = self.answers.id
        return message

    def as_judged(self, show_thinking: bool, policy: Policy = Policy()) -> "Message":  # noqa: B008 - it is immutable
        """Returns this turn with the policy's thinking either removed or written into its text.

        `policy` says which marks the policy puts around its thinking. A turn that is not the assistant's, or that has
        been through this already, is returned as it is.
        """
        if self.role != "assistant" or self.parts:
            return self
        text = without_end_tokens(self.text, LEAST_PADDING)
        taken_out = self.thinking.strip()
        # A thinking field, even a blank one, shows that the thinking was closed. The text may still hold a copy of it.
        if self.thinking and policy.opened and not (taken_out and policy.opened.closing in text):
            policy = policy._replace(opened=None)
        parts = parts_of(text, policy)
        # A server has taken the thinking out, so the user would see all that is left, unless that is a copy of it.
        if taken_out and parts.thinking != taken_out:
            parts = Parts(text, self.thinking, f"{THINK.opening}{self.thinking}{THINK.closing}\n{text}")
        if show_thinking:
            shown = parts.raw
            # The notes are about what was hidden, and here nothing is.
            parts = Parts(parts.answer, parts.thinking, parts.raw)
        else:
            shown = parts.answer
        return Message(
            "assistant",
            shown,
            self.tool_calls,
            unsupported=self.unsupported,
            unsupported_digest=self.unsupported_digest,
            parts=parts,
            images=self.images,
        )


def _openai_part(piece: str | Image) -> dict[str, Any]:
    if isinstance(piece, Image):
        return {"type": "image_url", "image_url": {"url": piece.url}}
    return {"type": "text", "text": piece}


def _openai_call(call: ToolCall) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    if call.id:
        entry["id"] = call.id
    return entry


@dataclass(frozen=True, slots=True)
class Rollout:
    """A prompt and one response to it, which runs from the first assistant turn to the end.

    The judge never sees `outcome`, `labels` or `row`. `marks` names the marks of the policy's thinking, and `row`
    holds the row's other columns. Each is None if unknown. The pipeline fills `marks` in before anything judges or
    stores the rollout.
    """

    prompt: tuple[Message, ...]
    response: tuple[Message, ...]
    reference: str = ""
    tools: str = ""
    outcome: float | None = field(default=None, compare=False)
    id: str | None = field(default=None, compare=False)
    labels: tuple[float | None, ...] = field(default=(), compare=False)
    marks: tuple[str, ...] | None = field(default=None, compare=False)
    row: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    @property
    def text(self) -> str:
        """The assistant's own words, which is what checks read."""
        return "\n".join([turn.text for turn in self.response if turn.role == "assistant" and turn.text])

    @property
    def parts(self) -> list[Parts]:
        """The parts of each of the assistant's turns, in a rollout that is as judged."""
        return [turn.parts for turn in self.response if turn.parts]

    @property
    def calls(self) -> list[ToolCall]:
        return [call for turn in self.response if turn.role == "assistant" for call in turn.tool_calls]

    @property
    def prompt_text(self) -> str:
        return "\n".join(turn.text for turn in self.prompt)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The whole conversation, in OpenAI's chat format."""
        return [turn.to_dict() for turn in self.prompt + self.response]

    @property
    def tool_schemas(self) -> list[Any]:
        """The tools as a row gives them. `tools` holds them as JSON, one to a line."""
        return [json.loads(line) for line in self.tools.split("\n") if line]

    @property
    def has_more_than_text(self) -> bool:
        """Whether any of the assistant's turns has a tool call, an image or other content that is not text."""
        assistant_turns = (turn for turn in self.response if turn.role == "assistant")
        return any(turn.tool_calls or turn.unsupported or turn.images for turn in assistant_turns)

    @property
    def images(self) -> list[Image]:
        return [image for turn in self.prompt + self.response for _, image in turn.images]

    @property
    def policy(self) -> Policy:
        """How the policy thinks, going by `marks` and the prompt. Only the system prompt can ask for other marks."""
        instructions = "\n".join([turn.text for turn in self.prompt if turn.role == "system"])
        prompt_end = self.prompt[-1].text if self.prompt else ""
        return policy_of(self.marks, prompt_end, instructions)

    def as_judged(self, show_thinking: bool) -> "Rollout":
        """Returns what the judge and the checks are given. A rollout that is already so stays as it is.

        The policy's thinking is removed from each turn or, with `show_thinking`, written into its text.
        """
        policy = self.policy
        prompt = tuple([_as_history(turn, show_thinking, policy) for turn in self.prompt])
        response = tuple([turn.as_judged(show_thinking, policy) for turn in self.response])
        return Rollout(
            prompt, response, self.reference, self.tools, self.outcome, self.id, self.labels, self.marks, self.row
        )

    def by_turn(self) -> "list[Rollout]":
        """Returns each of the assistant's turns as a response, with all that came before it as the prompt."""
        return [
            replace(self, prompt=self.prompt + self.response[:index], response=(turn,))
            for index, turn in enumerate(self.response)
            if turn.role == "assistant"
        ]


def _as_history(turn: Message, show_thinking: bool, policy: Policy) -> Message:
    """Returns a turn of the prompt as it is judged: without its thinking, unless `show_thinking`.

    The prompt's earlier answers may be another model's, so any model family's thinking is looked for in them, and not
    only that in the marks which `policy` names.
    """
    if turn.role != "assistant":
        return turn
    has_policys_marks = any(
        marks.opening and turn.text.lstrip().startswith(marks.opening) for marks in policy.marks or ()
    )
    return turn.as_judged(show_thinking, Policy(policy.marks) if has_policys_marks else Policy())


@dataclass(frozen=True, slots=True)
class Group:
    """Rollouts whose rewards are compared with each other, as a row or a call gave them.

    `rubric` is added to the scorer's own. `rubric_error` is why `rubricate write` could give the row none.
    `task` is the environment or the data set that its prompt is from.
    """

    rollouts: tuple[Rollout, ...]
    rubric: Rubric = NO_RUBRIC
    name: str | None = None
    step: int | None = None
    split: str = "train"
    rubric_error: str | None = None
    task: str | None = None


@dataclass(frozen=True, slots=True)
class Job:
    """A group with all that decides its scores. `known` has an entry per rollout, and `notes` go on every score.

    `writer_error` is why no rubric was written for it. With an `error`, no rollout of it can be scored.
    With `skips_settled`, a judge is asked nothing about a rollout whose reward a required check has settled.
    """

    group: Group
    plan: Plan
    known: tuple[Known, ...] = ()
    notes: tuple[str, ...] = ()
    writer_error: str | None = None
    error: str | None = None
    skips_settled: bool = False

    @property
    def size(self) -> int:
        """About how many verdicts the job takes."""
        rollouts = self.group.rollouts
        criteria = self.plan.rubric.criteria
        size = len(rollouts) * len(criteria)
        per_turn_criteria = sum(criterion.per_turn for criterion in criteria)
        if per_turn_criteria:
            later_turns = sum(len(rollout.response) // 2 for rollout in rollouts)
            size += per_turn_criteria * later_turns
        return size

    def of(self, *rollouts: Rollout) -> "Job":
        """Returns the job of scoring other rollouts under the same plan."""
        return replace(self, group=replace(self.group, rollouts=rollouts), known=())
