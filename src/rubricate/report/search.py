"""Finds rollouts for `--search`. The page's filter, in assets/search.js, reads the same texts by the same rules."""

import json
import re
from collections.abc import Iterator

from rubricate.core import Score
from rubricate.report.turns import Turn, as_logged, prompt_turns, response_turns
from rubricate.store.groups import StoredGroup

# Within a tool's arguments, a line break is written as an escape.
_SPACE = r"(?:\s|\\[nrt])"
_JSON_PUNCTUATION = set("{}[]:,")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+')


class Search:
    """Finds a text in any case, however its words are spaced, and whether or not JSON has escaped it."""

    def __init__(self, text: str) -> None:
        """Compiles a pattern that finds the text as it is typed, or with JSON's escapes undone once or twice."""
        self._text = " ".join(text.split())
        # In a log of JSON lines, a tool's arguments are escaped twice.
        unescaped = _unescaped(self._text)
        readings = dict.fromkeys([self._text, unescaped, _unescaped(unescaped)])
        self._pattern = re.compile("|".join(_pattern_of(reading) for reading in readings), re.IGNORECASE)

    def places_in(self, stored: StoredGroup) -> list[int]:
        """Returns the indices of the rollouts that hold the text. An empty text, or the prompt's id, finds them all."""
        places = list(range(len(stored.scores)))
        if not self._text or self._text == stored.prompt:
            return places
        return [place for place in places if self._is_in_any(_searched_texts(stored, place))]

    def _is_in_any(self, texts: Iterator[str | None]) -> bool:
        return any(text and self._pattern.search(text) for text in texts)


def remarks(score: Score) -> list[str]:
    """Returns whichever of an error, an explanation and notes the score has."""
    return [text for text in (score.error, score.explanation, *score.notes) if text]


def _searched_texts(stored: StoredGroup, place: int) -> Iterator[str | None]:
    """Yields every text of one rollout that a search reads: its names, remarks, row's criteria and turns.

    `place` is its index in the group. Remarks are its score's error, explanation and notes.
    """
    rollout = stored.group.rollouts[place]
    yield stored.group.name
    yield rollout.id
    yield from remarks(stored.scores[place])
    yield from (criterion.text for criterion in stored.plan.row.criteria)
    for turn in prompt_turns(rollout.prompt) + response_turns(rollout):
        yield from _texts_of_turn(turn)


def _texts_of_turn(turn: Turn) -> Iterator[str | None]:
    """Yields each text of a turn that a search reads: answer, thinking, logged text, tool calls and their results."""
    yield turn["text"]
    yield turn.get("thinking")
    if "logged" in turn:
        yield as_logged(turn)
    for call in turn.get("calls", []):
        yield f"{call['name']} {call['arguments']}"
        yield call.get("result")


def _unescaped(text: str) -> str:
    """Returns the text with JSON's escapes turned into the characters that they stand for."""
    return _ESCAPES.sub(lambda escapes: str(json.loads(f'"{escapes[0]}"')), text)


def _pattern_of(text: str) -> str:
    """Returns a regular expression that finds the text, however it is spaced or escaped.

    Spacing is free beside JSON's punctuation. Elsewhere, a space stands for any white space.
    """
    pattern = ""
    previous = ""
    for space, character in re.findall(r"( *)([^ ])", text):
        if previous and {previous, character} & _JSON_PUNCTUATION:
            pattern += f"{_SPACE}*"
        elif previous and space:
            pattern += f"{_SPACE}+"
        pattern += _spellings(character)
        previous = character
    # An escaped space leaves nothing to look for, and an empty pattern would match everywhere.
    return pattern or "(?!)"


def _spellings(character: str) -> str:
    """Returns a regular expression for one character, as it is or as JSON escapes it."""
    escape = json.dumps(character)[1:-1]
    return re.escape(character) if escape == character else f"(?:{re.escape(escape)}|{re.escape(character)})"
