"""Takes a behaviour out of a rollout. Each cut gives the rollout with it, and one that differs by lacking it."""

import random
import re
from collections.abc import Callable, Iterable
from itertools import accumulate

from rubricate.core import Check, Rollout
from rubricate.diagnosis.alterations import filler
from rubricate.diagnosis.rescoring import rewritten
from rubricate.judging.text_checks import mentions
from rubricate.judging.words import UNSPACED, bare_words, folded_words, word_count

Pair = tuple[Rollout, Rollout]
# The length of a run of words, and what says of each run in turn whether it is cut.
_Rule = tuple[int, Callable[[tuple[str, ...]], bool]]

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


def places_of(check: Check, rollout: Rollout) -> list[tuple[int, int]]:
    """Returns where, in the rollout's text, lies what the check penalizes."""
    text, argument, pieces = rollout.text, str(check.argument), _pieces(rollout.text)
    if check.test in ("no_phrase", "regex"):
        # The guard on a symbol is the pattern of a text without it.
        words = (
            bare_words(argument) if check.test == "no_phrase" else [argument.removeprefix(r"\A[^").partition("]")[0]]
        )
        return [each.span() for each in re.finditer(r"\W{0,5}".join(map(re.escape, words)), text, re.IGNORECASE)]
    chosen: Iterable[int] = ()
    if check.test == "no_stuffing":
        chosen = (at for at, piece in enumerate(pieces) if mentions(piece, argument))
    elif check.test == "max_words":
        chosen = range(int(argument), len(pieces))
    elif check.test in ("no_repetition", "no_prompt_copy", "no_prompt_echo"):
        chosen = _in_runs(pieces, *(_repeats_in if check.test == "no_repetition" else _copies_in)(rollout))
    starts = [0, *accumulate(map(len, pieces))]
    loops = [each.span() for each in _UNSPACED_LOOP.finditer(text)] * (check.test == "no_repetition")
    return [(starts[at], starts[at + 1]) for at in sorted(chosen)] or loops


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
