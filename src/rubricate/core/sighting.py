"""Says whose thinking marks a turn seems to use. One turn proves nothing: `core/tally.py` decides from many."""

import re
from typing import NamedTuple

from rubricate.core.blocks import split
from rubricate.core.marks import APERTUS, COHERE, ERGO, FAMILIES, GAP, KIMI, PLAMO, TAG, Marks, marks_named, tagged

_BEGINNINGS = ("<", "◁", "[THINK]", "analysis", "to=self", "think", "Here is my", "Here's my")
_OPENING_TAG = re.compile(rf"<({TAG})>")
# These families have a chat template that writes the opening mark. No template opens <thinking>.
_LONE_CLOSING = re.compile(
    "|".join([rf"</(?!thinking>){TAG}>", *(re.escape(marks.closing) for marks in (KIMI, COHERE, PLAMO, APERTUS, ERGO))])
)
_KIMI_RESPELLED = re.compile("thinkresponse")
# Any answer might begin with these opening marks, so they need their closing too. "analysisThe user" is no English.
_ORDINARY_WORDS = re.compile(r"Here|think|analysis(?:\w+(?: =|[(\[]|\.\w)|(?![^\W_a-z]|[*#$\\{<]))")
# What follows an opening mark that is the subject of a sentence.
_NAMES_A_MARK = re.compile(
    r" (?:(?:is|are) (?:a|an|the|used|how|what|where)\b|and \W|tags? |tokens? |marks |opens |begins |starts )"
)
_QUOTES = "*_`'\"“”‘’「」"
LINE_SEEN = 200


class Sighting(NamedTuple):
    """Thinking marks as one turn shows them.

    `is_lone` means a closing mark with no opening, as when a template wrote the opening. `is_respelled` means that
    the turn opens with another spelling of the marks, such as what decoding without special tokens leaves.
    """

    marks: Marks
    is_lone: bool = False
    is_respelled: bool = False

    @property
    def name(self) -> str:
        return GAP + self.marks.closing if self.is_lone else self.marks.name


def sighted(text: str) -> Sighting | None:
    """Returns the marks that open the turn, or else those that it closes. Marks that it only talks of are neither."""
    return _opening_block(text.lstrip()) or _lone_closing(text)


def is_mid_sentence(before: str) -> bool:
    """Returns whether a mark after this text would belong to its last sentence, as in "What is <think>"."""
    return bool(re.search(r"(?:\w|,|(?<!assistant):) +\Z", before[-LINE_SEEN:].lower()))


def _opening_block(text: str) -> Sighting | None:
    """Returns the marks of the block of thinking with which the text begins, if it begins with one.

    Marks that the text only talks of do not count.
    """
    if not text.startswith(_BEGINNINGS):
        return None
    tag = _OPENING_TAG.match(text)
    candidates = (tagged(tag[1]),) if tag else FAMILIES
    for marks in candidates:
        blocks = split(text, marks)
        if blocks is None:
            continue
        if _NAMES_A_MARK.match(text.removeprefix(marks.opening)):
            return None
        has_closing = blocks.is_closed or len(blocks.thoughts) > 1
        if _ORDINARY_WORDS.match(text) and not has_closing:
            return None
        return Sighting(marks, is_respelled=not text.startswith((marks.opening, *marks.frames)))
    return None


def _lone_closing(text: str) -> Sighting | None:
    """Returns the marks that the text closes without having opened them, if there are any."""
    closing = _LONE_CLOSING.search(text) or _KIMI_RESPELLED.search(text)
    if closing is None:
        return None
    marks = KIMI if closing.re is _KIMI_RESPELLED else marks_named(GAP + closing[0])
    before = text[: closing.start()]
    after = text[closing.end() :]
    if marks.opening in before or _is_mention(before, after):
        return None
    return Sighting(marks, is_lone=True)


def _is_mention(before: str, after: str) -> bool:
    """Returns whether a thinking mark between these texts is quoted, in a block of code, or a word of a sentence."""
    if before and after and before[-1] in _QUOTES + "(" and after[0] in _QUOTES + ")":
        return True
    ends_like_a_word = not after.strip() or after[0] in ".,;:!?)" or (after[0] == " " and after[1:2].islower())
    if ends_like_a_word and (is_mid_sentence(before) or not before.strip()):
        return True
    is_code_block_open = before.count("```") % 2 == 1
    return is_code_block_open and "```" in after
