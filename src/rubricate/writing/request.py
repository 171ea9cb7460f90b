"""What a writer is shown of a group: its question, its reference and, if asked, some of its rollouts."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from rubricate.core import Group, InputError, Message, located
from rubricate.inputs.text import file_errors, read_text
from rubricate.judging.grader import says_nothing
from rubricate.judging.material.transcript import clipped, escape_for_judge, join_turns, turns_of
from rubricate.models.prompts import render

MAX_MESSAGE_BYTES = 65_536
MOST_REPLIES = 4
REPLY_CHARACTERS = 4000
_PUBLISHED_WRITER = re.compile(r"evolm-[\w.]+-rubric", re.IGNORECASE)


class WriterInput(NamedTuple):
    """The texts that a writer is shown of one group. Each has been through `escape_for_judge`."""

    question: str
    reference: str = ""
    replies: tuple[str, ...] = ()

    @classmethod
    def of(cls, group: Group, with_rollouts: bool) -> Self:
        """Returns what the writer is shown of a group. Nothing in it depends on the order of the rollouts."""
        reference = max(escape_for_judge(rollout.reference.strip()) for rollout in group.rollouts)
        replies = _sample_of_replies(group) if with_rollouts else ()
        return cls(question_of(group), reference, replies)

    @property
    def longest(self) -> int:
        """The characters in the longest part, with each reply cut to its limit."""
        reply_lengths = [min(len(reply), REPLY_CHARACTERS) for reply in self.replies]
        return max(len(self.question), len(self.reference), *reply_lengths)

    def message(self, characters: int) -> str:
        """Returns the user's message, with each part cut to so many characters."""
        replies = [clipped(reply, min(characters, REPLY_CHARACTERS)) for reply in self.replies]
        question = clipped(self.question, characters)
        reference = clipped(self.reference, characters)
        return render("writer_request", question=question, reference=reference, replies=replies)


def _sample_of_replies(group: Group) -> tuple[str, ...]:
    """Returns a few distinct replies that say something, or none if there are not two to compare."""
    texts = {
        text
        for text, rollout in zip(replies_of(group), group.rollouts, strict=True)
        if not says_nothing(rollout.as_judged(show_thinking=False))
    }
    # Sorting by a digest draws the same ones, whatever the order of the rollouts.
    sample = sorted(texts, key=lambda text: hashlib.sha256(text.encode()).digest())[:MOST_REPLIES]
    return tuple(sample) if len(sample) > 1 else ()


def system_message(file: Path | None, writer: str) -> str:
    """Returns the writer's system message: the text of the user's `file`, or else the one that suits this writer.

    A writer that was trained under a message gets that one. A copy of EvoLM's usually keeps its name. `writer` is the
    model's name or folder.
    """
    if file is None:
        template = "writer_with_levels" if _PUBLISHED_WRITER.search(writer) else "writer"
        return _trained_under(writer) or render(template)
    with file_errors(file), located(str(file)):
        message = read_text(file.expanduser(), MAX_MESSAGE_BYTES).replace("\r\n", "\n").strip()
    if not message:
        raise InputError(f"{file}: the writer's prompt is empty")
    return message


def _trained_under(writer: str) -> str | None:
    """Returns the message that co-training recorded beside the folder in which it saved a writer."""
    with suppress(OSError, ValueError, RuntimeError, AttributeError):
        folder = Path(writer).expanduser()
        if folder.is_dir():
            record = folder.resolve().parent / "training.json"
            system = json.loads(record.read_bytes()).get("system")
            return system if isinstance(system, str) else None
    return None


def writer_messages(system: str, group: Group) -> list[dict[str, str]]:
    """Returns the prompt on which a writer is trained, which has the question alone."""
    return [{"role": "system", "content": system}, {"role": "user", "content": question_of(group)}]


def question_of(group: Group) -> str:
    """Returns a group's prompt as text. Where an environment opened the rollouts differently, it is what they share."""
    if shared := _shared_turns(group):
        return _prompt_as_text(shared)
    # With nothing shared, any one will do, but it must not depend on the order of the rollouts.
    prompts = {rollout.prompt for rollout in group.rollouts}
    return min(map(_prompt_as_text, prompts))


def _prompt_as_text(prompt: tuple[Message, ...]) -> str:
    without_thinking = tuple(turn.as_judged(show_thinking=False) for turn in prompt)
    return join_turns(turns_of(without_thinking, "user"))


def replies_of(group: Group) -> list[str]:
    """Returns each rollout from the end of the shared turns, with its tool calls and without its thinking."""
    shared_count = len(_shared_turns(group))
    replies = []
    for rollout in group.rollouts:
        judged = rollout.as_judged(show_thinking=False)
        own_turns = judged.prompt[shared_count:] + judged.response
        replies.append(join_turns(turns_of(own_turns, "assistant")))
    return replies


def _shared_turns(group: Group) -> tuple[Message, ...]:
    """Returns the turns with which all of the group's prompts begin."""
    shared = []
    prompts = [rollout.prompt for rollout in group.rollouts]
    for turns in zip(*prompts, strict=False):
        if len(set(turns)) != 1:
            break
        shared.append(turns[0])
    return tuple(shared)
