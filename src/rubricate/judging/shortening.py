"""Makes room in the judge's context. Only what others wrote is shortened, never what the policy said or did."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rubricate.core import ContentError
from rubricate.judging.transcript import GAP, Background, Turn, joined

Measure = Callable[[str], int]

MOST_CHARACTERS_PER_TOKEN = 16
# The share is fixed, so that a policy cannot push more of a prompt or a tool's result out of sight by saying more.
_SHARE_FOR_OTHERS = 2 / 3
# Less of a tool's result than this could not show that the call failed.
_LEAST_OF_A_TURN = 24

_TURNS_SHORTENED = "the middles of long tool results or user turns were left out to fit the judge's context"


class OverlongError(ContentError):
    def __init__(self) -> None:
        super().__init__("the response is too long for the judge's context")


class Shown(NamedTuple):
    """What the judge is shown of some responses to one prompt. Each text has its own notes.

    It `seems_to_fit` by our measure, which for a server is an estimate, so the server has the last word.
    """

    background: Background
    texts: list[str]
    notes: list[list[str]]
    seems_to_fit: bool = True


def within(room: int, background: Background, responses: Sequence[Sequence[Turn]], measure: Measure) -> Shown:
    """Returns the texts with room for the background and any two responses, as far as shortening others' text makes it.

    Raises `OverlongError` if there are too many turns to show something of each.
    """

    def fits(shown: Shown) -> bool:
        return sum(map(measure, shown.background)) + sum(_two_largest(list(map(measure, shown.texts)))) <= room

    whole = Shown(background, list(map(joined, responses)), [[] for _ in responses])
    if fits(whole):
        return whole

    turn_needs = _two_largest([sum(_sizes_of_others(turns, measure).values()) for turns in responses])
    needs = [sum(map(measure, background)), sum(turn_needs)]
    for_background, for_turns = fair_shares(needs, int(room * _SHARE_FOR_OTHERS))
    for_one_response = max(fair_shares(turn_needs, for_turns))

    short_background, background_notes = _background_within(for_background, background, measure)
    shown = Shown(short_background, [], [])
    for turns, whole_text in zip(responses, whole.texts, strict=True):
        text = joined(_others_within(for_one_response, turns, measure))
        shown.texts.append(text)
        shown.notes.append(background_notes if text == whole_text else [*background_notes, _TURNS_SHORTENED])
    return shown._replace(seems_to_fit=fits(shown))


def keep_ends(text: str, size: int, measure: Measure) -> str:
    """Returns the start and the end of `text`, in at most `size` tokens."""
    if measure(text) <= size:
        return text

    def ends(length: int) -> str:
        return f"{text[:length]} {GAP} {text[len(text) - length :]}"

    lengths = range(1, min(len(text), size * MOST_CHARACTERS_PER_TOKEN) // 2)
    return ends(bisect_right(lengths, size, key=lambda length: measure(ends(length))))


def fair_shares(sizes: list[int], total: int) -> list[int]:
    """Returns equal shares of `total`, with what the small ones do not need passed on to the large."""
    shares = [0] * len(sizes)
    left = total
    for served, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[at] = min(sizes[at], left // (len(sizes) - served))
        left -= shares[at]
    return shares


def _two_largest(sizes: list[int]) -> list[int]:
    return sorted(sizes)[-2:]


def _background_within(room: int, whole: Background, measure: Measure) -> tuple[Background, list[str]]:
    shares = fair_shares(list(map(measure, whole)), room)
    short = Background(*(keep_ends(text, share, measure) for text, share in zip(whole, shares, strict=True)))
    cut = [name for name, before, after in zip(whole._fields, whole, short, strict=True) if before != after]
    return short, [f"the middle of the {name} was left out to fit the judge's context" for name in cut]


def _sizes_of_others(turns: Sequence[Turn], measure: Measure) -> dict[int, int]:
    """Returns the size of each turn that the policy did not write, by its place."""
    return {at: measure(turn.marker + turn.text) for at, turn in enumerate(turns) if not turn.is_own}


def _others_within(room: int, turns: Sequence[Turn], measure: Measure) -> list[Turn]:
    """The longest of the others' turns lose their middles first, and none is left out."""
    sizes = _sizes_of_others(turns, measure)
    short = list(turns)
    for (at, size), share in zip(sizes.items(), fair_shares(list(sizes.values()), room), strict=True):
        if share == size:
            continue
        if share < _LEAST_OF_A_TURN:
            raise OverlongError
        marker, text = turns[at]
        short[at] = Turn(marker, keep_ends(text, share - measure(marker), measure))
    return short
