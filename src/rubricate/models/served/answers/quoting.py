"""Tells what a judge says itself from what it quotes of the text that it judges."""

import re
from unicodedata import normalize

from rubricate.core import cached_property
from rubricate.models.protocol import UnreadableError

_FENCE = '"""'
_WORD = re.compile(r"[^\W_]+")
# As in the arguments of a tool call.
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")


class QuotedError(UnreadableError):
    """The judge's answer may be a quotation from the text that it judges."""

    def __init__(self) -> None:
        super().__init__("its answer also stands in the text under review, so give your own, in words of your own")


class JudgedText:
    """The quotations in a prompt. Only letters and digits are compared, as a judge may tidy what it quotes."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt

    def holds(self, piece: str) -> bool:
        """Returns whether the letters and digits of `piece` occur, in a row, in the judged text."""
        # Looking for each word is many times faster, and the first few settle nearly every case.
        if not all(word[0] in self._text for word in _WORD.finditer(_normalized(piece))):
            return False
        letters = "".join(_words(piece))
        return bool(letters) and letters in self._letters

    def holds_json(self, document: str) -> bool:
        """Returns whether the judged text holds this JSON, and the JSON has more than one word.

        One key alone, as in {"edits": []}, is a word that any text may have.
        """
        return self.holds(document) and len(_words(document)) > 1

    def has_line(self, line: str) -> bool:
        """Returns whether a whole line of the judged text has just the words of `line`."""
        return self.holds(line) and _words(line) in map(_words, self._text.splitlines())

    @property
    def closes_thinking(self) -> bool:
        """Whether the judged text holds a tag that ends thinking."""
        return "</think" in self._text

    @cached_property
    def _text(self) -> str:
        # A user's own template need not put the text between fences.
        quotations = self._prompt.split(_FENCE)[1::2] or [self._prompt]
        return _normalized("\n".join(quotations))

    @cached_property
    def _letters(self) -> str:
        return "".join(_WORD.findall(self._text))


def _normalized(text: str) -> str:
    """Returns the text in NFKC form and lower case, with escaped white space made into line breaks."""
    text = normalize("NFKC", text).lower()
    return _ESCAPED_SPACE.sub("\n", text) if "\\" in text else text


def _words(text: str) -> list[str]:
    return _WORD.findall(_normalized(text))
