"""Finds the blocks of one family's thinking in a turn."""

import re
from functools import lru_cache
from typing import NamedTuple

from rubricate.core.marks import GRANITE, HARMONY, KIMI, MUSE, Marks


class Split(NamedTuple):
    """`is_closed` is about the last of the `thoughts`."""

    answer: str
    thoughts: list[str]
    is_closed: bool


class _Spelling(NamedTuple):
    """Patterns for a family's marks. Nothing after `answer`, if it has one, is thinking."""

    opening: str
    closing: str
    answer: str = ""


# All but Granite's are what decoding without special tokens leaves.
_OTHER_SPELLINGS = {
    HARMONY: _Spelling(
        r"(?:\A|assistant)analysis",
        r"assistant(?:final|(?=commentary| to=))",
        answer="assistantfinal",
    ),
    MUSE: _Spelling(
        r"(?:\A|assistant )to=self(?!<\|message\|>)",
        r"(?:assistant)? to=user|assistant (?=to=(?!self))",
        answer=" to=user",
    ),
    KIMI: _Spelling(r"\A(?:<\|open\|>think<\|sep\|>|think)", r"thinkresponse|<\|close\|>think<\|sep\|>"),
    GRANITE: _Spelling(r"\AHere(?: is|'s) my thought process:", r"Here(?: is|'s) my response:"),
}
# Muse sometimes leaves out <|eom|>, and vLLM then ends the thinking at the next message's header.
_NEXT_MUSE_HEADER = r"(?=(?:<\|start\|>assistant ?)?to=(?!self<)[^\s<]{1,200}<\|message\|>)"


def split(text: str, marks: Marks) -> Split | None:
    """Takes apart a turn that has no leading space, or returns None if it does not begin as this family's do."""
    other = _OTHER_SPELLINGS.get(marks)
    if other and re.match(other.opening, text):
        # Kimi's closing frames, without their special tokens.
        return _split(text.removesuffix("responsemessage"), marks, other)
    if text.startswith((marks.opening, *marks.frames)):
        return _split(text, marks, _literal(marks))
    return None


@lru_cache(256)
def _literal(marks: Marks) -> _Spelling:
    """Thinking has to open the turn, or a message of its own, so a policy cannot hide the middle of its answer."""
    opening, closing = re.escape(marks.opening), re.escape(marks.closing)
    if not marks.has_channels:
        return _Spelling(rf"\A{opening}", closing)
    message_start = rf"(?:\A|(?<={closing}))\s*(?:{re.escape(marks.headers[0])}\s*)?"
    if marks == MUSE:
        closing = f"{closing}|{_NEXT_MUSE_HEADER}"
    return _Spelling(message_start + opening, closing)


def _split(text: str, marks: Marks, spelling: _Spelling) -> Split:
    opening, closing = re.compile(spelling.opening), re.compile(spelling.closing)
    answer_mark = re.search(spelling.answer, text) if spelling.answer else None
    answer_start = answer_mark.start() if answer_mark else len(text)

    shown, thoughts, at, is_closed = [], [], 0, True
    while is_closed and (opened := opening.search(text, at, answer_start)):
        closed = closing.search(text, opened.end())
        is_closed = closed is not None
        thought_end, block_end = closed.span() if closed else (len(text), len(text))
        shown.append(text[at : opened.start()])
        thoughts.append(text[opened.end() : thought_end])
        at = block_end

    answer = "".join(shown) + text[at:]
    for frame in marks.frames:
        answer = answer.replace(frame, "")
    return Split(answer.lstrip(), thoughts, is_closed)
