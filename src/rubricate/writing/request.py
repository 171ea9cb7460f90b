"""What a writer is shown of a group: its question, its reference and, if asked, some of its rollouts."""

import hashlib
import json
import re
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Self

from rubricate.core import Group, InputError, Message, located
from rubricate.inputs.text import file_errors, read_text
from rubricate.judging.grader import says_nothing
from rubricate.judging.material.transcript import as_data, clipped, joined, turns_of
from rubricate.models.prompts import render

MAX_MESSAGE_BYTES = 65_536
MOST_REPLIES, REPLY_CHARACTERS = 4, 4000
_PUBLISHED_WRITER = re.compile(r"evolm-[\w.]+-rubric", re.IGNORECASE)


class WriterInput(NamedTuple):
    """Every text in it has been through `as_data`."""

    question: str
    reference: str = ""
    replies: tuple[str, ...] = ()

    @classmethod
    def of(cls, group: Group, with_rollouts: bool) -> Self:
        """Nothing in it depends on the order of the rollouts."""
        reference = max(as_data(each.reference.strip()) for each in group.rollouts)
        replies = zip(replies_of(group), group.rollouts, strict=True) if with_rollouts else ()
        texts = {text for text, rollout in replies if not says_nothing(rollout.as_judged(False))}
        drawn = sorted(texts, key=lambda text: hashlib.sha256(text.encode()).digest())[:MOST_REPLIES]
        return cls(question_of(group), reference, tuple(drawn) if len(drawn) > 1 else ())

    @property
    def longest(self) -> int:
        return max(len(self.question), len(self.reference), *(min(len(r), REPLY_CHARACTERS) for r in self.replies))

    def message(self, characters: int) -> str:
        """Returns the user's message, with each part cut to so many characters."""
        replies = [clipped(each, min(characters, REPLY_CHARACTERS)) for each in self.replies]
        question, reference = clipped(self.question, characters), clipped(self.reference, characters)
        return render("writer_request", question=question, reference=reference, replies=replies)


def system_message(file: Path | None, writer: str) -> str:
    """A writer that was trained under a message gets that one. A copy of EvoLM's usually keeps its name."""
    if file is None:
        return _trained_under(writer) or render("writer_with_levels" if _PUBLISHED_WRITER.search(writer) else "writer")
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
            system = json.loads((folder.resolve().parent / "training.json").read_bytes()).get("system")
            return system if isinstance(system, str) else None
    return None


def writer_messages(system: str, group: Group) -> list[dict[str, str]]:
    """Returns the prompt on which a writer is trained, which has the question alone."""
    return [{"role": "system", "content": system}, {"role": "user", "content": question_of(group)}]


def question_of(group: Group) -> str:
    """Where an environment opened the rollouts differently, it is the turns that they share."""
    # With nothing shared, any one will do, but it must not depend on the order of the rollouts.
    candidates = {shared} if (shared := _shared_turns(group)) else {rollout.prompt for rollout in group.rollouts}
    return min(joined(turns_of(tuple(turn.as_judged(False) for turn in each), "user")) for each in candidates)


def replies_of(group: Group) -> list[str]:
    """Returns each rollout from the end of the shared turns, with its tool calls and without its thinking."""
    shared, judged = len(_shared_turns(group)), (each.as_judged(False) for each in group.rollouts)
    return [joined(turns_of(each.prompt[shared:] + each.response, "assistant")) for each in judged]


def _shared_turns(group: Group) -> tuple[Message, ...]:
    places = zip(*(rollout.prompt for rollout in group.rollouts), strict=False)
    return tuple(turns[0] for turns in takewhile(lambda turns: len(set(turns)) == 1, places))
