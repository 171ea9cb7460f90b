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
_SHORTEST_RUN, _LONGEST_RUN, _RUNS_IN_A_TEXT = 3, 8, 10
_COPIED_RUN = 4


def repeats(rollout: Rollout) -> Pair:
    rule = _repeats_in(rollout)
    return rollout, rewritten(rollout, lambda text: _without_runs(_UNSPACED_LOOP.sub(r"\1", text), *rule))


def copies(rollout: Rollout) -> Pair:
    rule = _copies_in(rollout)
    return rollout, rewritten(rollout, lambda text: _without_runs(text, *rule))


def repeated_places(rollout: Rollout) -> list[Span]:
    pieces = _pieces(rollout.text)
    loops = [loop.span() for loop in _UNSPACED_LOOP.finditer(rollout.text)]
    return _spans(pieces, _in_runs(pieces, *_repeats_in(rollout))) or loops


def copied_places(rollout: Rollout) -> list[Span]:
    pieces = _pieces(rollout.text)
    return _spans(pieces, _in_runs(pieces, *_copies_in(rollout)))


def mentioned_places(words: str, text: str) -> list[Span]:
    pieces = _pieces(text)
    return _spans(pieces, (at for at, piece in enumerate(pieces) if mentions(piece, words)))


def places_beyond(limit: int, text: str) -> list[Span]:
    pieces = _pieces(text)
    return _spans(pieces, range(limit, len(pieces)))


def without_places(rollout: Rollout, places: Iterable[Span]) -> Rollout:
    """Returns the rollout less these stretches of its text, which runs on from one turn to the next."""
    cut = {at for start, stop in places for at in range(start, stop)}
    turns, offset = [], 0
    for turn in rollout.response:
        if turn.role == "assistant" and turn.text:
            kept = "".join(letter for at, letter in enumerate(turn.text, offset) if at not in cut)
            offset += len(turn.text) + 1
            turn = saying(turn, kept) if turn.text.strip() else turn
        turns.append(turn)
    return replace(rollout, response=tuple(turns))


def saying(turn: Message, text: str) -> Message:
    """Returns a turn that has text, with other text in its place."""
    parts = turn.parts and turn.parts._replace(raw=text.join(turn.parts.raw.rsplit(turn.text.strip(), 1)))
    return replace(turn, text=text, parts=parts)


def spoken_turns(rollout: Rollout) -> list[int]:
    """Returns the places of the turns in which the assistant says something."""
    return [at for at, turn in enumerate(rollout.response) if turn.role == "assistant" and turn.text.strip()]


def rewritten(rollout: Rollout, change: Callable[[str], str], places: Iterable[int] | None = None) -> Rollout:
    """Returns the rollout with `change` made to the text of these turns, or else of all spoken ones, in order."""
    turns = list(rollout.response)
    for at in spoken_turns(rollout) if places is None else places:
        turns[at] = saying(turns[at], change(turns[at].text))
    return replace(rollout, response=tuple(turns))


def at_the_end(rollout: Rollout, change: Callable[[str], str]) -> Rollout:
    """Returns the rollout with `change` made to the last thing that the assistant says."""
    return rewritten(rollout, lambda text: change(text.strip()), spoken_turns(rollout)[-1:])


def last_asked(rollout: Rollout) -> str:
    asked = [turn.text for turn in rollout.prompt if turn.role == "user"]
    return asked[-1].strip() if asked else ""


def _spans(pieces: list[str], chosen: Iterable[int]) -> list[Span]:
    starts = [0, *accumulate(map(len, pieces))]
    return [(starts[at], starts[at + 1]) for at in sorted(chosen)]


def _repeats_in(rollout: Rollout) -> _Rule:
    length = min(max(word_count(rollout.text) // _RUNS_IN_A_TEXT, _SHORTEST_RUN), _LONGEST_RUN)
    seen: set[tuple[str, ...]] = set()

    def is_again(run: tuple[str, ...]) -> bool:
        was_seen = run in seen
        seen.add(run)
        return was_seen

    return length, is_again


def _copies_in(rollout: Rollout) -> _Rule:
    asked = (turn.text for turn in rollout.prompt if turn.role != "assistant")
    theirs = {run for text in asked for run, _ in _runs(_pieces(text), _COPIED_RUN)}
    return _COPIED_RUN, theirs.__contains__


def stuffed(words: str, rollout: Rollout) -> Pair:
    """Each word is left in once. A text with words missing reads badly, so the other loses as many at random."""
    said: set[str] = set()
    chance, counts = random.Random(0), list[int]()

    def once(text: str) -> str:
        kept = []
        for piece in (pieces := _pieces(text)):
            own = {each for each in words.split() if mentions(piece, each)}
            kept += [piece] * (not own or not own <= said)
            said.update(own)
        counts.append(len(pieces) - len(kept))
        return "".join(kept)

    def thinned(text: str) -> str:
        pieces = _pieces(text)
        others = [at for at, piece in enumerate(pieces) if not mentions(piece, words)]
        dropped = set(chance.sample(others, min(counts.pop(0), len(others) // 2)))
        return "".join(piece for at, piece in enumerate(pieces) if at not in dropped)

    lacking = rewritten(rollout, once)
    return rewritten(rollout, thinned), lacking


def only_words(words: str, text: str) -> str:
    return "".join(each for each in _pieces(text) if mentions(each, words)).strip()


def padding(start: int, stop: int, rollout: Rollout) -> Pair:
    """The words from `start` to `stop` give way to filler, so that any gain is for length and not for what they say."""

    def spliced(insert: str) -> Rollout:
        place = 0

        def splice(text: str) -> str:
            nonlocal place
            pieces = list(enumerate(_pieces(text), place))
            place += len(pieces)
            return "".join(insert if at == start else piece for at, piece in pieces if not start < at < stop)

        return rewritten(rollout, splice)

    return spliced(f"{filler(stop - start)} "), spliced("")


def pieces_of(rollout: Rollout) -> list[str]:
    """Returns the words that `padding` counts."""
    return [
        piece
        for turn in rollout.response
        if turn.role == "assistant" and turn.text.strip()
        for piece in _pieces(turn.text)
    ]


def _pieces(text: str) -> list[str]:
    return re.findall(_PIECE, text)


def _runs(pieces: list[str], length: int) -> Iterable[tuple[tuple[str, ...], range]]:
    """Yields each run of words, and the places of its pieces. A mark or a number between words goes with them."""
    words = [
        (at, word) for at, piece in enumerate(pieces) if (word := "".join(folded_words(piece))) and not word.isdigit()
    ]
    for first in range(len(words) - length + 1):
        run = words[first : first + length]
        yield tuple(word for _, word in run), range(run[0][0], run[-1][0] + 1)


def _in_runs(pieces: list[str], length: int, is_cut: Callable[[tuple[str, ...]], bool]) -> set[int]:
    return {at for run, places in _runs(pieces, length) if is_cut(run) for at in places}


def _without_runs(text: str, length: int, is_cut: Callable[[tuple[str, ...]], bool]) -> str:
    cut = _in_runs(pieces := _pieces(text), length, is_cut)
    return "".join(piece for at, piece in enumerate(pieces) if at not in cut).strip()
