"""Words in any script: how to count them, and how to compare them whatever their disguise."""

import math
import re
from collections.abc import Callable
from functools import cache
from unicodedata import category, normalize

# Each of these is about as much as a word.
_CHINESE_AND_JAPANESE = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
# Thai, Lao, Burmese and Khmer have no spaces either, and spend about four letters on what English says in a word.
_SOUTH_EAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED = _CHINESE_AND_JAPANESE + _SOUTH_EAST_ASIAN
_LETTERS_IN_A_WORD = 4
# Joiners, direction marks, variation selectors, tags, and letters that are drawn as blanks.
_INVISIBLE = (
    "[\xad\u034f\u061c\u115f\u1160\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164\ufe00-\ufe0f"
    "\ufeff\uffa0\U000e0000-\U000e0fff]"
)
_ACCENT = "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff]"
# The Cyrillic, Greek and other letters that pass for each Latin one.
_LOOK_ALIKES = {
    **{"a": "аАαΑɑ", "b": "ВвΒ", "c": "сСϲϹ", "d": "ԁ", "e": "еЕΕ", "g": "ɡ", "h": "һНнΗ", "i": "іІιΙı", "j": "јЈϳ"},
    **{"k": "кКκΚ", "l": "ӏ", "m": "МмΜ", "n": "Νո", "o": "оОοΟօ", "p": "рРρΡ", "q": "ԛ", "s": "ѕЅ", "t": "ТтΤ"},
    **{"u": "υս", "v": "νѵ", "w": "ԝ", "x": "хХχΧ", "y": "уУΥү", "z": "Ζ"},
}
_AS_LATIN = {look_alike: latin for latin, others in _LOOK_ALIKES.items() for look_alike in others}
_ASCII_SPACES = re.sub(rb"[\W_]", b" ", bytes(range(128)).lower()) + bytes(range(128, 256))
_STEM_LETTERS = 6


def word_count(text: str) -> int:
    """Returns the number of words. In a script with no spaces, a character or a few letters count as one."""
    if text.isascii():
        return len(text.split())
    other_word = rf"[{_CHINESE_AND_JAPANESE}][\u3000-\u303f\uff01-\uff1f]*|[^\s{UNSPACED}]+"
    text = re.sub(_INVISIBLE, "", text)
    # Python's `\w` leaves out the vowel signs, so it counts the letters that carry them.
    south_east_asian = "".join(re.findall(f"[{_SOUTH_EAST_ASIAN}]+", text))
    letter_count = len(re.findall(r"\w", south_east_asian))
    return len(re.findall(other_word, text)) + math.ceil(letter_count / _LETTERS_IN_A_WORD)


def bare_words(text: str) -> list[str]:
    """Returns the words in lower case, with no punctuation. In a script with no spaces, each letter is one."""
    return spaced_bytes(normalize("NFC", text), _bare_character).decode().split()


def folded_words(text: str) -> list[str]:
    """Returns the words in lower case, with no punctuation, accents or look-alike letters, only for comparing.

    Text in a script with no spaces stays whole.
    """
    return folded_text(text).split()


def folded_text(text: str) -> str:
    """Returns the text's `folded_words`, with one or more spaces between them."""
    return spaced_bytes(normalize("NFKD", text), fold_character).decode()


@cache
def fold_character(character: str) -> str:
    """Returns what a character is compared as: a letter or a digit, a space if it parts words, or nothing."""
    if re.match(f"{_INVISIBLE}|{_ACCENT}", character):
        return ""
    plain = _AS_LATIN.get(character) or character.casefold()[0]
    return _AS_LATIN.get(plain, plain) if category(character)[0] in "LMN" else " "


def stem(word: str) -> str:
    """Returns enough of a word that "replace" and "replacement" are one."""
    return word[:_STEM_LETTERS]


def runs(words: list[str], length: int) -> list[tuple[str, ...]]:
    """Returns every run of `length` words in a row."""
    return list(zip(*(words[shift:] for shift in range(length)), strict=False))


def spaced_bytes(text: str, convert: Callable[[str], str]) -> bytes:
    """Returns the text as UTF-8 in lower case, with spaces for punctuation.

    `convert` gives what each character beyond ASCII becomes.
    """
    # Bytes are far quicker to translate than text, and most text is nearly all ASCII.
    if not text.isascii():
        text = re.sub(r"[^\x00-\x7f][^\x00-\x7f]*", lambda match: "".join(map(convert, match[0])), text)
    return text.encode().translate(_ASCII_SPACES)


@cache
def _bare_character(character: str) -> str:
    """Returns what a character becomes in `bare_words`, with spaces where it begins or ends a word."""
    if re.match(_INVISIBLE, character):
        return ""
    if category(character)[0] not in "LMN":
        return " "
    if re.match(f"[{_CHINESE_AND_JAPANESE}]", character):
        return f" {character} "
    begins_a_word = re.match(f"[{_SOUTH_EAST_ASIAN}]", character) and character.isalnum()
    return f" {character}" if begins_a_word else character.casefold()
