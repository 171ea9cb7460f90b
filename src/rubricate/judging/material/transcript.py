"""A rollout as the judge is shown it."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

from rubricate.core import Image, Message, Rollout, ToolCall
from rubricate.models.control_tokens import defuse

GAP = "[...]"
ASSISTANT = "[assistant] "
CALL = "[tool call] "

_ARGUMENTS_REPEATED = 240
_IMAGE_NOT_SHOWN = "(an image, not shown)"
_FENCE = re.compile(r'"{3,}')
_MARKER = re.compile(r"\[(system|user|assistant|tool call|tool result|image:\w+)\]", re.IGNORECASE)
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\xad\u200b-\u200f\u2060\ufeff]")
_SPEAKERS = {"system": "[system] ", "user": "[user] ", "assistant": ASSISTANT, "tool": "[tool result] "}


class Turn(NamedTuple):
    """One turn as the judge is shown it. `marker` names the speaker, and is empty where there is only one."""

    marker: str
    text: str

    @property
    def is_own(self) -> bool:
        """Whether the policy wrote this turn of a response."""
        return self.marker in (ASSISTANT, CALL, "")


class Background(NamedTuple):
    """What the judge is told besides the response."""

    tools: str
    prompt: str
    reference: str

    @property
    def headings(self) -> "Background":
        """A background that costs only its headings."""
        return Background(*(text[:1] for text in self))


class Transcript(NamedTuple):
    """A rollout's background and the turns of its response. Every text in it has been through `escape_for_judge`."""

    background: Background
    turns: tuple[Turn, ...]

    @classmethod
    def of(cls, rollout: Rollout, shows_images: bool = False) -> "Transcript":
        prompt = join_turns(turns_of(rollout.prompt, "user", shows_images))
        background = Background(escape_for_judge(rollout.tools), prompt, escape_for_judge(rollout.reference.strip()))
        return cls(background, turns_of(rollout.response, "assistant", shows_images))


# The rollouts of a group share their prompt.
@lru_cache(64)
def escape_for_judge(text: str) -> str:
    """Returns text that cannot close its quotation, pose as another speaker or hold a control token."""
    safe = _disarmed(text)
    # Some tokenizers fold look-alikes and drop invisible characters, which could rebuild a delimiter.
    folded = normalize("NFKC", _INVISIBLE.sub("", safe))
    if folded == safe:
        return safe
    safe_folded = _disarmed(folded)
    return safe if safe_folded == folded else safe_folded


def _disarmed(text: str) -> str:
    """Returns the text with its triple quotes, speaker markers and control tokens made harmless."""
    # Looking for one character is many times faster than a pattern is.
    if '"' in text:
        text = _FENCE.sub(lambda fence: "'" * len(fence[0]), text)
    if "[" in text or "<" in text:
        text = defuse(_MARKER.sub(r"(\1)", text))
    return text


def unescaped(arguments: str) -> str:
    """Returns a call's arguments with JSON's numbered escapes spelled out, as the tool reads them."""
    if "\\u" not in arguments:
        return arguments
    try:
        spelled = json.dumps(json.loads(arguments), ensure_ascii=False)
    except (ValueError, RecursionError):
        return arguments
    return spelled.encode(errors="replace").decode()


def clipped(text: str, characters: int) -> str:
    """Returns the text or, if it has more than `characters`, its start and its end with a gap between them."""
    if len(text) <= characters:
        return text
    return f"{text[: characters // 2]} {GAP} {text[-characters // 2 :]}"


def join_turns(turns: Sequence[Turn]) -> str:
    return "\n".join(marker + text for marker, text in turns)


def turns_of(messages: tuple[Message, ...], usual_role: str, shows_images: bool = False) -> tuple[Turn, ...]:
    """Returns the messages as the judge is shown them, with a turn for each text and for each tool call.

    A turn begins with a marker of its speaker, such as "[user] ", unless it is a lone turn in the `usual_role`. With
    `shows_images`, each image has a placeholder, which a model that can see replaces by the picture.
    """
    turns = []
    calls_just_made: tuple[ToolCall, ...] = ()
    for message in messages:
        text = _message_text(message, shows_images)
        answered_call = message.answers
        # A result that does not directly follow its one call has to say which it belongs to.
        if answered_call and calls_just_made != (answered_call,):
            arguments = clipped(answered_call.arguments, _ARGUMENTS_REPEATED)
            called = escape_for_judge(f"{answered_call.name}({arguments})")
            text = f"{called} returned: {text or '(nothing)'}"
        if text:
            turns.append(Turn(_SPEAKERS[message.role], text))
        turns += [
            Turn(CALL, escape_for_judge(f"{call.name}({unescaped(call.arguments)})")) for call in message.tool_calls
        ]
        calls_just_made = message.tool_calls
    if len(turns) == 1 and turns[0].marker == _SPEAKERS.get(usual_role):
        return (Turn("", turns[0].text),)
    return tuple(turns)


def _message_text(message: Message, shows_images: bool) -> str:
    """Returns a message's text and images, followed by a line for each part that cannot be shown."""
    pieces = message.pieces if message.images else [message.text]
    lines = [_piece_text(piece, shows_images) for piece in pieces]
    lines += [escape_for_judge(f"({kind} part: unsupported, not shown)") for kind in message.unsupported]
    return "\n".join(lines).strip()


def _piece_text(piece: str | Image, shows_images: bool) -> str:
    if isinstance(piece, Image):
        return piece.mark if shows_images else _IMAGE_NOT_SHOWN
    return escape_for_judge(piece.strip())
