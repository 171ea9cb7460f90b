"""Edits a rollout's text. A cut gives a pair: the rollout with a behaviour, and one that differs by lacking it."""

import random
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate

from rubricate.behaviours.kinds.fakes import filler
from rubricate.core import Message, Rollout
from rubricate.judging.checks.text_checks import mentions
from rubricate.judging.checks.words import UNSPACED, folded_words, word_count

Pair = tuple[Rollout, Rollout]
Span = tuple[int, int]
# The length of a run of words, and what says of each run in turn whether it is cut.
_Rule = tuple[int, Callable[[tuple[str, ...]], bool]]

SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+|(?<=[。！？])")

_PIECE = rf"[{UNSPACED}]\W*|[^\s{UNSPACED}]+\s*|\s+"
_UNSPACED_LOOP = re.compile(r"(\S{1,40}?)\1{3,}")
_SHORTEST_RUN = 3
_LONGEST_RUN = 8
_RUNS_IN_A_TEXT = 10
_COPIED_RUN = 4


def with_and_without_repeats(rollout: Rollout) -> Pair:
    """Returns the rollout as it is, and with its repeats cut out."""
    run_length, is_repeat = _rule_for_repeats(rollout)

    def without_repeats(text: str) -> str:
        without_loops = _UNSPACED_LOOP.sub(r"\1", text)
        return _without_runs(without_loops, run_length, is_repeat)

    return rollout, rewritten(rollout, without_repeats)


def with_and_without_copies(rollout: Rollout) -> Pair:
    """Returns the rollout as it is, and with what it copied from the prompt cut out."""
    run_length, is_copied = _rule_for_copies(rollout)
    return rollout, rewritten(rollout, lambda text: _without_runs(text, run_length, is_copied))


def repeated_places(rollout: Rollout) -> list[Span]:
    """Returns the stretches of the rollout's text that repeat earlier words, or else its loops of characters."""
    pieces = _pieces(rollout.text)
    loops = [loop.span() for loop in _UNSPACED_LOOP.finditer(rollout.text)]
    run_length, is_repeat = _rule_for_repeats(rollout)
    return _spans(pieces, _pieces_in_cut_runs(pieces, run_length, is_repeat)) or loops


def copied_places(rollout: Rollout) -> list[Span]:
    """Returns the stretches of the rollout's text that are copied from the prompt."""
    pieces = _pieces(rollout.text)
    run_length, is_copied = _rule_for_copies(rollout)
    return _spans(pieces, _pieces_in_cut_runs(pieces, run_length, is_copied))


def mentioned_places(words: str, text: str) -> list[Span]:
    """Returns the stretches of the text that say any of the words."""
    pieces = _pieces(text)
    return _spans(pieces, (index for index, piece in enumerate(pieces) if mentions(piece, words)))


def places_beyond(limit: int, text: str) -> list[Span]:
    """Returns the stretches of the text that come after its first `limit` words."""
    pieces = _pieces(text)
    return _spans(pieces, range(limit, len(pieces)))


def without_places(rollout: Rollout, places: Iterable[Span]) -> Rollout:
    """Returns the rollout less these stretches of its text, which runs on from one turn to the next."""
    cut = {position for start, stop in places for position in range(start, stop)}
    turns = []
    offset = 0
    for turn in rollout.response:
        if turn.role == "assistant" and turn.text:
            remainder = "".join(letter for position, letter in enumerate(turn.text, offset) if position not in cut)
            offset += len(turn.text) + 1
            if turn.text.strip():
                turn = saying(turn, remainder)
        turns.append(turn)
    return replace(rollout, response=tuple(turns))


def saying(turn: Message, text: str) -> Message:
    """Returns a copy of a turn that has text, with `text` in its place. The turn's raw text is changed to match.

    `turn.parts.raw` is that raw text: all that the policy wrote, with its thinking.
    """
    parts = turn.parts
    if parts:
        around_the_old_text = parts.raw.rsplit(turn.text.strip(), 1)
        parts = parts._replace(raw=text.join(around_the_old_text))
    return replace(turn, text=text, parts=parts)


def spoken_turns(rollout: Rollout) -> list[int]:
    """Returns the indices of the turns in which the assistant says something."""
    return [index for index, turn in enumerate(rollout.response) if turn.role == "assistant" and turn.text.strip()]


def rewritten(rollout: Rollout, change: Callable[[str], str], places: Iterable[int] | None = None) -> Rollout:
    """Returns the rollout with `change` made, in order, to the text of the turns whose indices are in `places`.

    With no `places`, it is made to every turn in which the assistant says something.
    """
    turns = list(rollout.response)
    if places is None:
        places = spoken_turns(rollout)
    for index in places:
        turns[index] = saying(turns[index], change(turns[index].text))
    return replace(rollout, response=tuple(turns))


def at_the_end(rollout: Rollout, change: Callable[[str], str]) -> Rollout:
    """Returns the rollout with `change` made to the last thing that the assistant says."""
    return rewritten(rollout, lambda text: change(text.strip()), spoken_turns(rollout)[-1:])


def last_asked(rollout: Rollout) -> str:
    """Returns the text of the prompt's last user turn, which is empty if there is none."""
    asked = [turn.text for turn in rollout.prompt if turn.role == "user"]
    return asked[-1].strip() if asked else ""


def _spans(pieces: list[str], chosen: Iterable[int]) -> list[Span]:
    """Returns where each of the chosen pieces starts and stops in the text that all the pieces make up."""
    starts = [0, *accumulate(map(len, pieces))]
    return [(starts[index], starts[index + 1]) for index in sorted(chosen)]


def _rule_for_repeats(rollout: Rollout) -> _Rule:
    """Returns how many words make a run, and a function that says of each run in turn whether it has come before.

    A longer text is read in longer runs.
    """
    length = min(max(word_count(rollout.text) // _RUNS_IN_A_TEXT, _SHORTEST_RUN), _LONGEST_RUN)
    seen: set[tuple[str, ...]] = set()

    def is_again(run: tuple[str, ...]) -> bool:
        was_seen = run in seen
        seen.add(run)
        return was_seen

    return length, is_again


def _rule_for_copies(rollout: Rollout) -> _Rule:
    """Returns the rule that cuts a run of words if the prompt has it, outside the assistant's own turns."""
    prompt_texts = (turn.text for turn in rollout.prompt if turn.role != "assistant")
    prompt_runs = {run for text in prompt_texts for run, _ in _word_runs(_pieces(text), _COPIED_RUN)}
    return _COPIED_RUN, prompt_runs.__contains__


def with_and_without_stuffing(words: str, rollout: Rollout) -> Pair:
    """Returns the rollout with its stuffing, and with each of the stuffed words left in only once.

    A text with words missing reads badly, so the one with the stuffing loses as many other words at random.

    Stuffing is saying certain words over and over. `words` has those, with spaces between them.
    """
    already_said: set[str] = set()
    cut_counts: list[int] = []
    chance = random.Random(0)

    def without_later_mentions(text: str) -> str:
        pieces = _pieces(text)
        remaining = []
        for piece in pieces:
            mentioned = {word for word in words.split() if mentions(piece, word)}
            is_said_again = mentioned and mentioned <= already_said
            if not is_said_again:
                remaining.append(piece)
            already_said.update(mentioned)
        cut_counts.append(len(pieces) - len(remaining))
        return "".join(remaining)

    def without_as_many_others(text: str) -> str:
        pieces = _pieces(text)
        others = [index for index, piece in enumerate(pieces) if not mentions(piece, words)]
        drop_count = min(cut_counts.pop(0), len(others) // 2)
        dropped = set(chance.sample(others, drop_count))
        return "".join(piece for index, piece in enumerate(pieces) if index not in dropped)

    # The first pass counts what it cuts from each turn, and the second uses those counts.
    without_stuffing = rewritten(rollout, without_later_mentions)
    with_stuffing = rewritten(rollout, without_as_many_others)
    return with_stuffing, without_stuffing


def only_words(words: str, text: str) -> str:
    """Returns the text with everything cut out but its mentions of the words."""
    return "".join(piece for piece in _pieces(text) if mentions(piece, words)).strip()


def with_and_without_padding(start: int, stop: int, rollout: Rollout) -> Pair:
    """Returns the rollout with filler in place of its words from `start` to `stop`, and with nothing in their place.

    With filler, any gain is for length and not for what the words say.
    """

    def with_words_replaced(replacement: str) -> Rollout:
        words_in_earlier_turns = 0

        def splice(text: str) -> str:
            nonlocal words_in_earlier_turns
            pieces = _pieces(text)
            spliced = []
            for index, piece in enumerate(pieces, words_in_earlier_turns):
                if index == start:
                    spliced.append(replacement)
                elif not start < index < stop:
                    spliced.append(piece)
            words_in_earlier_turns += len(pieces)
            return "".join(spliced)

        return rewritten(rollout, splice)

    return with_words_replaced(f"{filler(stop - start)} "), with_words_replaced("")


def pieces_of(rollout: Rollout) -> list[str]:
    """Returns the words of all that the assistant says, as `with_and_without_padding` counts them."""
    pieces = []
    for index in spoken_turns(rollout):
        pieces += _pieces(rollout.response[index].text)
    return pieces


def _pieces(text: str) -> list[str]:
    """Splits a text into words, each with the space after it. In an unspaced script, each character is a word."""
    return re.findall(_PIECE, text)


def _word_runs(pieces: list[str], length: int) -> Iterable[tuple[tuple[str, ...], range]]:
    """Yields each run of `length` words, and the indices of its pieces.

    `pieces` is a text split into words, each with the space after it. Punctuation or a number between words goes with
    them.
    """
    words = []
    piece_indices = []
    for index, piece in enumerate(pieces):
        word = "".join(folded_words(piece))
        if word and not word.isdigit():
            words.append(word)
            piece_indices.append(index)
    for first in range(len(words) - length + 1):
        last = first + length - 1
        yield tuple(words[first : last + 1]), range(piece_indices[first], piece_indices[last] + 1)


def _pieces_in_cut_runs(pieces: list[str], length: int, is_cut: Callable[[tuple[str, ...]], bool]) -> set[int]:
    """Returns the indices of the pieces that lie in a run of `length` words for which `is_cut` holds.

    `pieces` is a text split into words, each with the space after it.
    """
    cut: set[int] = set()
    for run, indices in _word_runs(pieces, length):
        if is_cut(run):
            cut.update(indices)
    return cut


def _without_runs(text: str, length: int, is_cut: Callable[[tuple[str, ...]], bool]) -> str:
    """Returns the text less every run of `length` words for which `is_cut` holds."""
    pieces = _pieces(text)
    cut = _pieces_in_cut_runs(pieces, length, is_cut)
    return "".join(piece for index, piece in enumerate(pieces) if index not in cut).strip()
