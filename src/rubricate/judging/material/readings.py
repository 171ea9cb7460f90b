"""Splits rollouts that exceed the judge's context into several readings. docs/reference/judges.md gives the rule.

Every reading has all that the policy said and did. What others wrote, such as a tool's result, keeps its start and its
end in each, and every passage of it is in one of them. So padding pushes nothing out of sight.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from rubricate.core import LimitError
from rubricate.judging.material.token_cuts import Measure, ends_of, fair_shares, windows_of, with_gaps
from rubricate.judging.material.transcript import Background, Turn, join_turns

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
    """The `parts` in which the judge reads the material, with `notes` on what was cut or split.

    They `seem_to_fit` by our measure. For a server that is an estimate, so the server has the last word.
    """

    parts: list[Shown]
    notes: tuple[str, ...] = ()
    seem_to_fit: bool = True


def readings_within(
    room: int, background: Background, responses: Sequence[Sequence[Turn]], measure: Measure, may_cut: bool = True
) -> Readings:
    """Returns readings in which the background and any two responses fit `room` tokens. Raises `OverlongError`.

    A reading is what the judge is shown in one call: all that the policy wrote, and a part of the rest. The background
    is the tools, the prompt and the reference. `measure` counts a text's tokens.
    With `may_cut`, a background that exceeds the room by itself loses its middle for good, whatever the responses are.
    """

    def size_of(reading: Shown) -> int:
        background_size = sum(map(measure, reading.background))
        two_longest = sorted(map(measure, reading.texts))[-2:]
        return background_size + sum(two_longest)

    notes: list[str] = []
    if may_cut and sum(map(measure, background)) > room:
        background, notes = _cut_background(background, room // 2, measure)
    whole = Shown(background, list(map(join_turns, responses)))
    if size_of(whole) <= room:
        return Readings([whole], tuple(notes))

    # Besides the policy's own words, each reading has a marker and a gap for every other turn.
    bare = [_joined_with(turns, [with_gaps("", "")] * len(turns)) for turns in responses]
    bare_size = size_of(Shown(Background("", "", ""), bare))
    room_for_others = max(room - bare_size, int(room * _LEAST_SHARE_FOR_OTHERS))
    parts = _split_into_readings(room_for_others, background, responses, measure)
    if len(parts) > 1:
        notes.append(_IN_PARTS)
    return Readings(parts, tuple(notes), seem_to_fit=max(map(size_of, parts)) <= room)


def _cut_background(whole: Background, room: int, measure: Measure) -> tuple[Background, list[str]]:
    """Returns the background with middles left out until it fits `room`, and a note on each text that was cut."""
    short = Background(*_ShortenedTexts(whole, room, measure).usual)
    names = [name for name, before, after in zip(whole._fields, whole, short, strict=True) if before != after]
    return short, [f"the middle of the {name} was left out to fit {THE_CONTEXT}" for name in names]


def _split_into_readings(
    room: int, background: Background, responses: Sequence[Sequence[Turn]], measure: Measure
) -> list[Shown]:
    """Returns readings that together show all that the policy did not write, each with `room` tokens of it.

    Half of the room is for what every reading shows of the others' texts, and half for the passages of one.
    A reading is what the judge is shown in one call. `measure` counts a text's tokens. Raises `OverlongError` if too
    many readings would be needed.
    """
    texts_of_others = [_texts_of_others(turns) for turns in responses]
    responses_at_once = min(len(responses), 2)
    background_size = sum(map(measure, background))
    largest_turns_size = max(sum(map(measure, texts)) for texts in texts_of_others)
    needs = [background_size, responses_at_once * largest_turns_size]
    if sum(needs) <= room:
        return [Shown(background, list(map(join_turns, responses)))]
    half_room = room // 2
    if max(needs) > _MOST_READINGS * half_room:
        raise OverlongError

    background_room, turns_room = fair_shares(needs, half_room)
    short_background = _ShortenedTexts(background, background_room, measure)
    short_turns = [_ShortenedTexts(texts, turns_room // responses_at_once, measure) for texts in texts_of_others]

    def reading(background_texts: Sequence[str], versions: Sequence[list[str] | None]) -> Shown:
        """Returns what one call shows: this background, and each response with a version of others' turns.

        Each of `versions` has the texts of those turns, and None stands for their usual, shortened texts.
        """
        texts = []
        for turns, shortened, version in zip(responses, short_turns, versions, strict=True):
            texts.append(_joined_with(turns, version or shortened.usual))
        return Shown(Background(*background_texts), texts)

    usual_turns = [None] * len(responses)
    parts = [reading(version, usual_turns) for version in short_background.versions(half_room)]
    versions_by_response = [shortened.versions(half_room // responses_at_once) for shortened in short_turns]
    for versions in zip_longest(*versions_by_response):
        parts.append(reading(short_background.usual, versions))
    if len(parts) > _MOST_READINGS:
        raise OverlongError
    return parts


def _texts_of_others(turns: Sequence[Turn]) -> list[str]:
    return [turn.text for turn in turns if not turn.is_own]


def _joined_with(turns: Sequence[Turn], texts_of_others: list[str]) -> str:
    """Returns the turns as one text, with these texts in place of those that the policy did not write."""
    texts = iter(texts_of_others)
    return join_turns([turn if turn.is_own else Turn(turn.marker, next(texts)) for turn in turns])


class _ShortenedTexts:
    """Texts that the policy did not write. In their `usual` form they fit `room`, as the longest lose their middles."""

    def __init__(self, texts: Sequence[str], room: int, measure: Measure) -> None:
        """Cuts the middles out of the longest texts, so that all fit `room` tokens, as `measure` counts them."""
        self._texts = texts
        self._measure = measure
        sizes = list(map(measure, texts))
        # The start and the end of each text that exceeds its share of the room, by its index.
        self._ends: dict[int, tuple[str, str]] = {}
        self.usual = list(texts)
        for index, share in enumerate(fair_shares(sizes, room)):
            if share < sizes[index]:
                self._ends[index] = ends_of(texts[index], share, measure)
                self.usual[index] = with_gaps(*self._ends[index])

    def versions(self, spare: int) -> list[list[str]]:
        """Returns copies of the shortened texts, each with up to `spare` tokens of what was cut put back.

        Between them, the copies show every passage.
        """
        versions: list[list[str]] = []
        tokens_left = 0
        for index in self._ends:
            for number, fuller in enumerate(self._fuller_forms(index, spare)):
                extra = self._measure(fuller) - self._measure(self.usual[index])
                # A version holds only one form of each text.
                if number > 0 or extra > tokens_left or not versions:
                    versions.append(list(self.usual))
                    tokens_left = spare
                versions[-1][index] = fuller
                tokens_left -= extra
        return versions

    def _fuller_forms(self, index: int, spare: int) -> list[str]:
        """Returns ways to show the text at `index` with up to `spare` more tokens than its shortened form has.

        That is the whole text if there is room for it, and else its start and end around each excerpt in turn.
        """
        text = self._texts[index]
        start, end = self._ends[index]
        if self._measure(text) - self._measure(self.usual[index]) <= spare:
            return [text]
        size = max(spare - 2 * self._measure(with_gaps("", "")), 2)
        return [with_gaps(start, window, end) for window in windows_of(text, size, self._measure)]
