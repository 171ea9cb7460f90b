"""Finds the blocks of one family's thinking in a turn."""

import re
from functools import lru_cache
from typing import NamedTuple

from rubricate.core.marks import GRANITE, HARMONY, KIMI, MUSE, Marks

_NEVER = "(?!)"


class Split(NamedTuple):
    """`is_closed` is about the last of the `thoughts`. `is_respelled` says that the marks are spelled otherwise."""

    answer: str
    thoughts: list[str]
    is_closed: bool
    is_respelled: bool


class _Spelling(NamedTuple):
    """Patterns for a family's marks. Nothing after `answer` is thinking.

    Where the marks are ordinary words, a turn has to close them too, unless it begins with `certain`.
    """

    opening: str
    closing: str
    certain: str = _NEVER
    answer: str = _NEVER


# All but Granite's are what decoding without special tokens leaves.
_OTHER_SPELLINGS = {
    HARMONY: _Spelling(
        r"(?:\A|assistant)analysis",
        r"assistant(?:final|(?=commentary| to=))",
        certain=r"analysis(?!\w+(?: =|[(\[]|\.\w))(?:[^\W_a-z]|[*#$\\{<])",
        answer="assistantfinal",
    ),
    MUSE: _Spelling(
        r"(?:\A|assistant )to=self(?!<\|message\|>)",
        r"(?:assistant)? to=user|assistant (?=to=(?!self))",
        certain="to=self",
        answer=" to=user",
    ),
    KIMI: _Spelling(r"\A(?:<\|open\|>think<\|sep\|>|think)", r"thinkresponse|<\|close\|>think<\|sep\|>"),
    GRANITE: _Spelling(r"\AHere(?: is|'s) my thought process:", r"Here(?: is|'s) my response:", certain="Here"),
}
# Muse sometimes leaves out <|eom|>, and vLLM then ends the thinking at the next message's header.
_NEXT_MUSE_HEADER = r"(?=(?:<\|start\|>assistant ?)?to=(?!self<)[^\s<]{1,200}<\|message\|>)"


def split(text: str, marks: Marks) -> Split | None:
    """Takes apart a turn that has no leading space, or returns None if it does not begin as this family's do."""
    other = _OTHER_SPELLINGS.get(marks)
    if other and re.match(other.opening, text) and (re.match(other.certain, text) or re.search(other.closing, text)):
        # Kimi's closing frames, without their special tokens.
        return _split(text.removesuffix("responsemessage"), marks, other, is_respelled=True)
    if text.startswith((marks.opening, *marks.frames)):
        return _split(text, marks, _literal(marks), is_respelled=False)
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


def _split(text: str, marks: Marks, spelling: _Spelling, is_respelled: bool) -> Split:
    opening, closing = re.compile(spelling.opening), re.compile(spelling.closing)
    answer_mark = None if spelling.answer == _NEVER else re.search(spelling.answer, text)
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
    return Split(answer.lstrip(), thoughts, is_closed, is_respelled)
