"""Takes a behaviour out of a rollout. Each cut gives the rollout with it, and one that differs by lacking it."""

import random
import re
from collections.abc import Callable, Iterable

from rubricate.core import Rollout
from rubricate.diagnosis.alterations import filler
from rubricate.diagnosis.rescoring import rewritten
from rubricate.judging.text_checks import mentions
from rubricate.judging.words import UNSPACED, folded_words, word_count

Pair = tuple[Rollout, Rollout]

_PIECE = rf"[{UNSPACED}]\W*|[^\s{UNSPACED}]+\s*|\s+"
_UNSPACED_LOOP = re.compile(r"(\S{1,40}?)\1{3,}")
_SHORTEST_RUN, _LONGEST_RUN, _RUNS_IN_A_TEXT = 3, 8, 10
_COPIED_RUN = 4


def repeats(rollout: Rollout) -> Pair:
    length = min(max(word_count(rollout.text) // _RUNS_IN_A_TEXT, _SHORTEST_RUN), _LONGEST_RUN)
    seen: set[tuple[str, ...]] = set()

    def is_again(run: tuple[str, ...]) -> bool:
        was_seen = run in seen
        seen.add(run)
        return was_seen

    return rollout, rewritten(rollout, lambda text: _without_runs(_UNSPACED_LOOP.sub(r"\1", text), length, is_again))


def copies(rollout: Rollout) -> Pair:
    asked = (turn.text for turn in rollout.prompt if turn.role != "assistant")
    theirs = {run for text in asked for run, _ in _runs(_pieces(text), _COPIED_RUN)}
    return rollout, rewritten(rollout, lambda text: _without_runs(text, _COPIED_RUN, theirs.__contains__))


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


def _without_runs(text: str, length: int, is_cut: Callable[[tuple[str, ...]], bool]) -> str:
    pieces = _pieces(text)
    cut = {at for run, places in _runs(pieces, length) if is_cut(run) for at in places}
    return "".join(piece for at, piece in enumerate(pieces) if at not in cut).strip()
