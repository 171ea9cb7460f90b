"""A group as the judge is shown it in rank mode: what all share once, and then the rest of each."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

from rubricate.core import Message, Rollout
from rubricate.judging.material.readings import Readings, Shown, readings_within
from rubricate.judging.material.token_cuts import Measure
from rubricate.judging.material.transcript import Background, as_data, joined, turns_of
from rubricate.models.prompts import render


class Comparison:
    """Rollouts that read the same to the judge are shown once. `places` says which each of them is."""

    def __init__(self, rollouts: Sequence[Rollout], measure: Measure) -> None:
        self.measure: Measure = lru_cache(None)(measure)
        tools, reference = (_shared([getattr(each, name) for each in rollouts]) for name in ("tools", "reference"))
        conversations = [(*_own_background(r, tools, reference), *r.prompt, *r.response) for r in rollouts]
        shared = _shared_length(conversations, rollouts)
        start = joined(turns_of(conversations[0][:shared], "user", shows_images=True))
        self.background = Background(as_data(tools), start, as_data(reference.strip()))
        remainders = [turns_of(own[shared:], "assistant", shows_images=True) for own in conversations]
        distinct = dict.fromkeys(remainders)
        place_of = {turns: place for place, turns in enumerate(distinct)}
        self.places = [place_of[turns] for turns in remainders]
        self._turns = list(distinct)
        self.texts = [joined(turns) for turns in self._turns]

    @property
    def size(self) -> int:
        """The tokens that showing all of it takes."""
        return sum(map(self.measure, (*self.background, *self.texts)))

    def within(self, room: int | None) -> Readings:
        """Returns readings in which the background and any two of the texts fit `room`."""
        if room is None:
            return Readings([Shown(self.background, self.texts)])
        return readings_within(room, self.background, self._turns, self.measure)


def _shared(values: list[str]) -> str:
    return values[0] if len(set(values)) == 1 else ""


def _own_background(rollout: Rollout, tools: str, reference: str) -> tuple[Message, ...]:
    """Tools or a reference that not all have go with the rollout."""
    reference = "" if reference else rollout.reference
    own = render("own_background", tools="" if tools else rollout.tools, reference=reference)
    return (Message("system", own),) if own else ()


def _shared_length(conversations: Sequence[tuple[Message, ...]], rollouts: Sequence[Rollout]) -> int:
    """How many leading messages are sent once. Each rollout keeps its last assistant turn, to be judged by."""
    seen = [[turns_of((message,), "", shows_images=True) for message in own] for own in conversations]
    alike = len(list(takewhile(lambda column: len(set(column)) == 1, zip(*seen, strict=False))))
    if all(turns == seen[0] for turns in seen):
        return len(conversations[0]) - len(rollouts[0].response)
    last_acts = (max(at for at, turn in enumerate(each) if turn.role == "assistant") for each in conversations)
    return min(alike, *last_acts)
