"""A group as the judge is shown it in rank mode: what all share once, and then the rest of each."""

from collections.abc import Sequence
from functools import lru_cache

from rubricate.core import Message, Rollout
from rubricate.judging.material.readings import Readings, Shown, readings_within
from rubricate.judging.material.token_cuts import Measure
from rubricate.judging.material.transcript import Background, escape_for_judge, join_turns, turns_of
from rubricate.models.prompts import render


class Comparison:
    """A group's rollouts as one shared `background` and a text for each.

    Rollouts that read the same to the judge are shown once. `places` has the index in `texts` of each rollout.
    """

    def __init__(self, rollouts: Sequence[Rollout], measure: Measure) -> None:
        """Splits the rollouts into the start that all share, and the distinct texts that follow it.

        `measure` counts a text's tokens.
        """
        self.measure: Measure = lru_cache(None)(measure)
        tools = _shared_value([rollout.tools for rollout in rollouts])
        reference = _shared_value([rollout.reference for rollout in rollouts])
        conversations = [
            (*_own_background(rollout, tools, reference), *rollout.prompt, *rollout.response) for rollout in rollouts
        ]
        shared_length = _shared_length(conversations, rollouts)
        shared_start = join_turns(turns_of(conversations[0][:shared_length], "user", shows_images=True))
        self.background = Background(escape_for_judge(tools), shared_start, escape_for_judge(reference.strip()))

        remainders = [turns_of(messages[shared_length:], "assistant", shows_images=True) for messages in conversations]
        distinct = dict.fromkeys(remainders)
        place_of = {turns: place for place, turns in enumerate(distinct)}
        self.places = [place_of[turns] for turns in remainders]
        self._turns = list(distinct)
        self.texts = [join_turns(turns) for turns in self._turns]

    @property
    def size(self) -> int:
        """The tokens that showing all of it takes."""
        return sum(map(self.measure, (*self.background, *self.texts)))

    def within(self, room: int | None) -> Readings:
        """Returns the group as one or more showings, in each of which the shared start and any two texts fit `room`.

        `room` is in tokens, and None is no limit.
        """
        if room is None:
            return Readings([Shown(self.background, self.texts)])
        return readings_within(room, self.background, self._turns, self.measure)


def _shared_value(values: list[str]) -> str:
    """Returns the value that all have, or "" if they differ."""
    return values[0] if len(set(values)) == 1 else ""


def _own_background(rollout: Rollout, shared_tools: str, shared_reference: str) -> tuple[Message, ...]:
    """Returns a system message with the rollout's tools and reference where the group does not share them, if any."""
    tools = "" if shared_tools else rollout.tools
    reference = "" if shared_reference else rollout.reference
    text = render("own_background", tools=tools, reference=reference)
    return (Message("system", text),) if text else ()


def _shared_length(conversations: Sequence[tuple[Message, ...]], rollouts: Sequence[Rollout]) -> int:
    """Returns how many leading messages are sent once. Each rollout keeps its last assistant turn, to be judged by."""
    as_shown = []
    for messages in conversations:
        as_shown.append([turns_of((message,), "", shows_images=True) for message in messages])
    if all(shown == as_shown[0] for shown in as_shown):
        return len(conversations[0]) - len(rollouts[0].response)

    alike_count = 0
    for column in zip(*as_shown, strict=False):
        if len(set(column)) != 1:
            break
        alike_count += 1
    return min(alike_count, *map(_last_assistant_index, conversations))


def _last_assistant_index(messages: tuple[Message, ...]) -> int:
    return max(index for index, message in enumerate(messages) if message.role == "assistant")
