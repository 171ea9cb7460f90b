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
    def __init__(self) -> None:
        super().__init__("its answer also stands in the text under review, so give your own, in words of your own")


class JudgedText:
    """The quotations in a prompt. Only letters and digits are compared, as a judge may tidy what it quotes."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt

    def holds(self, piece: str) -> bool:
        # Looking for each word is many times faster, and the first few settle nearly every case.
        if not all(word[0] in self._text for word in _WORD.finditer(_plain(piece))):
            return False
        letters = "".join(_words(piece))
        return bool(letters) and letters in self._letters

    def holds_json(self, document: str) -> bool:
        """One key alone, as in {"edits": []}, is a word that any text may have."""
        return self.holds(document) and len(_words(document)) > 1

    def has_line(self, line: str) -> bool:
        return self.holds(line) and _words(line) in map(_words, self._text.splitlines())

    @property
    def closes_thinking(self) -> bool:
        return "</think" in self._text

    @cached_property
    def _text(self) -> str:
        # A user's own template need not put the text between fences.
        quotations = self._prompt.split(_FENCE)[1::2] or [self._prompt]
        return _plain("\n".join(quotations))

    @cached_property
    def _letters(self) -> str:
        return "".join(_WORD.findall(self._text))


def _plain(text: str) -> str:
    text = normalize("NFKC", text).lower()
    return _ESCAPED_SPACE.sub("\n", text) if "\\" in text else text


def _words(text: str) -> list[str]:
    return _WORD.findall(_plain(text))
