"""Finds the blocks of one family's thinking in a turn."""

import re
from functools import lru_cache
from typing import NamedTuple

from rubricate.core.marks import GRANITE, HARMONY, KIMI, MUSE, Marks


class Split(NamedTuple):
    """A turn's answer and its blocks of thinking. `is_closed` says whether the last block has its closing mark."""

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
    """Splits a turn that has no leading space into its answer and its thinking, at one model family's marks.

    The result is None if the turn does not begin as that family's do.
    """
    other_spelling = _OTHER_SPELLINGS.get(marks)
    if other_spelling and re.match(other_spelling.opening, text):
        # Kimi's closing frames, without their special tokens.
        return _split_by_patterns(text.removesuffix("responsemessage"), marks, other_spelling)
    if text.startswith((marks.opening, *marks.frames)):
        return _split_by_patterns(text, marks, _literal_spelling(marks))
    return None


@lru_cache(256)
def _literal_spelling(marks: Marks) -> _Spelling:
    """Returns the patterns for a family's marks as they are written with their special tokens.

    Thinking has to open the turn, or a message of its own, so a policy cannot hide the middle of its answer.
    """
    opening, closing = re.escape(marks.opening), re.escape(marks.closing)
    if not marks.has_channels:
        return _Spelling(rf"\A{opening}", closing)
    message_start = rf"(?:\A|(?<={closing}))\s*(?:{re.escape(marks.headers[0])}\s*)?"
    if marks == MUSE:
        closing = f"{closing}|{_NEXT_MUSE_HEADER}"
    return _Spelling(message_start + opening, closing)


def _split_by_patterns(text: str, marks: Marks, spelling: _Spelling) -> Split:
    """Returns the blocks of thinking that the patterns find, and as the answer all the rest, without its frames.

    `spelling` has the patterns that open and close thinking. Frames are the tokens that a model puts around its answer.
    """
    opening, closing = re.compile(spelling.opening), re.compile(spelling.closing)
    answer_mark = re.search(spelling.answer, text) if spelling.answer else None
    answer_start = answer_mark.start() if answer_mark else len(text)

    answer_pieces = []
    thoughts = []
    position = 0
    is_closed = True
    while opened := opening.search(text, position, answer_start):
        answer_pieces.append(text[position : opened.start()])
        closed = closing.search(text, opened.end())
        if closed is None:
            thoughts.append(text[opened.end() :])
            position = len(text)
            is_closed = False
            break
        thoughts.append(text[opened.end() : closed.start()])
        position = closed.end()

    answer = "".join(answer_pieces) + text[position:]
    for frame in marks.frames:
        answer = answer.replace(frame, "")
    return Split(answer.lstrip(), thoughts, is_closed)
