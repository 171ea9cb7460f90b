"""Splits rollouts that exceed the judge's context into several readings. docs/judges.md gives the rule.

Every reading has all that the policy said and did. What others wrote, such as a tool's result, keeps its start and its
end in each, and every passage of it is in one of them. So padding pushes nothing out of sight.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from rubricate.core import LimitError
from rubricate.judging.material.token_cuts import Measure, ends_of, fair_shares, windows_of, with_gaps
from rubricate.judging.material.transcript import Background, Turn, joined

_MOST_READINGS = 16
_LEAST_SHARE_FOR_OTHERS = 1 / 4
# Every note on a text that was not read whole has these words.
THE_CONTEXT = "the judge's context"
_IN_PARTS = f"the prompt or the tools' results were read in parts to fit {THE_CONTEXT}, and the worst part decided"


class OverlongError(LimitError):
    def __init__(self) -> None:
        super().__init__("the response is too long for the judge's context")


class Shown(NamedTuple):
    """What the judge is shown at once: a background, and a text for each response."""

    background: Background
    texts: list[str]


class Readings(NamedTuple):
    """They `seem_to_fit` by our measure. For a server that is an estimate, so the server has the last word."""

    parts: list[Shown]
    notes: tuple[str, ...] = ()
    seem_to_fit: bool = True


def readings_within(
    room: int, background: Background, responses: Sequence[Sequence[Turn]], measure: Measure, may_cut: bool = True
) -> Readings:
    """Returns readings in which the background and any two responses fit `room` tokens. Raises `OverlongError`.

    With `may_cut`, a background that exceeds the room by itself loses its middle for good, whatever the responses are.
    """

    def size_of(reading: Shown) -> int:
        return sum(map(measure, reading.background)) + sum(sorted(map(measure, reading.texts))[-2:])

    notes: list[str] = []
    if may_cut and sum(map(measure, background)) > room:
        background, notes = _cut(background, room // 2, measure)
    whole = Shown(background, list(map(joined, responses)))
    if size_of(whole) <= room:
        return Readings([whole], tuple(notes))

    # Besides the policy's own words, each reading has a marker and a gap for every other turn.
    bare = [_filled(turns, [with_gaps("", "")] * len(turns)) for turns in responses]
    for_others = max(room - size_of(Shown(Background("", "", ""), bare)), int(room * _LEAST_SHARE_FOR_OTHERS))
    parts = _parts(for_others, background, responses, measure)
    if len(parts) > 1:
        notes.append(_IN_PARTS)
    return Readings(parts, tuple(notes), max(map(size_of, parts)) <= room)


def _cut(whole: Background, room: int, measure: Measure) -> tuple[Background, list[str]]:
    short = Background(*_Others(whole, room, measure).usual)
    names = [name for name, before, after in zip(whole._fields, whole, short, strict=True) if before != after]
    return short, [f"the middle of the {name} was left out to fit {THE_CONTEXT}" for name in names]


def _parts(room: int, background: Background, responses: Sequence[Sequence[Turn]], measure: Measure) -> list[Shown]:
    """Half of the room is for what every reading shows of the others' texts, and half for the passages of one."""
    texts_of_others = [[turn.text for turn in turns if not turn.is_own] for turns in responses]
    at_once = min(len(responses), 2)
    needs = [sum(map(measure, background)), at_once * max(sum(map(measure, texts)) for texts in texts_of_others)]
    if sum(needs) <= room:
        return [Shown(background, list(map(joined, responses)))]
    spare = room // 2
    if max(needs) > _MOST_READINGS * spare:
        raise OverlongError
    for_background, for_turns = fair_shares(needs, spare)
    start = _Others(background, for_background, measure)
    rests = [_Others(texts, for_turns // at_once, measure) for texts in texts_of_others]

    def reading(background_texts: Sequence[str], chosen: Sequence[list[str] | None]) -> Shown:
        texts = [_filled(turns, own or rest.usual) for turns, rest, own in zip(responses, rests, chosen, strict=True)]
        return Shown(Background(*background_texts), texts)

    parts = [reading(version, [None] * len(rests)) for version in start.versions(spare)]
    for chosen in zip_longest(*(rest.versions(spare // at_once) for rest in rests)):
        parts.append(reading(start.usual, chosen))
    if len(parts) > _MOST_READINGS:
        raise OverlongError
    return parts


def _filled(turns: Sequence[Turn], texts_of_others: list[str]) -> str:
    texts = iter(texts_of_others)
    return joined([turn if turn.is_own else Turn(turn.marker, next(texts)) for turn in turns])


class _Others:
    """Texts that the policy did not write. In their `usual` form they fit `room`, as the longest lose their middles."""

    def __init__(self, texts: Sequence[str], room: int, measure: Measure) -> None:
        self._texts, self._measure = texts, measure
        sizes = list(map(measure, texts))
        shares = fair_shares(sizes, room)
        self._ends = {at: ends_of(texts[at], share, measure) for at, share in enumerate(shares) if share < sizes[at]}
        self.usual = [with_gaps(*self._ends[at]) if at in self._ends else text for at, text in enumerate(texts)]

    def versions(self, spare: int) -> list[list[str]]:
        """Returns the usual texts again and again, each time with `spare` more tokens of them, until all was shown."""
        versions: list[list[str]] = []
        left = 0
        for at in self._ends:
            for number, fuller in enumerate(self._fuller(at, spare)):
                extra = self._measure(fuller) - self._measure(self.usual[at])
                if number or extra > left or not versions:
                    versions.append(list(self.usual))
                    left = spare
                versions[-1][at] = fuller
                left -= extra
        return versions

    def _fuller(self, at: int, spare: int) -> list[str]:
        """Returns the whole text if there is room for it, and else its ends around each of its windows."""
        text, (start, end) = self._texts[at], self._ends[at]
        if self._measure(text) - self._measure(self.usual[at]) <= spare:
            return [text]
        size = max(spare - 2 * self._measure(with_gaps("", "")), 2)
        return [with_gaps(start, window, end) for window in windows_of(text, size, self._measure)]
