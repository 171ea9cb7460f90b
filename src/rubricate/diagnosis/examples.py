"""Rollouts that show a behaviour, each cut down to the place where it does."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from rubricate.behaviours.behaviour import Behaviour, Citation
from rubricate.behaviours.samples.sample import Case, CaseId, spread_over_prompts
from rubricate.judging.material.transcript import GAP, clipped

_COUNT = 3
_BEFORE, _LENGTH, _PROMPT, _WORD = 80, 280, 160, 20


class Excerpt(NamedTuple):
    """`parts` are the stretches of the response, each with whether it is the match.

    `turn` says which of the assistant's turns that is, from 1, where there are several.
    """

    place: CaseId
    step: int | None
    turn: int | None
    reward: float | None
    prompt: str
    parts: list[tuple[str, bool]]

    @property
    def quotation(self) -> str:
        return "".join(text for text, is_match in self.parts if is_match)


def examples(cases: Sequence[Case], behaviour: Behaviour) -> list[Excerpt]:
    """Returns the best paid, on different prompts and in different words as far as there are any."""
    holders = sorted(filter(behaviour.shows_in, cases), key=lambda case: -case.original_reward)
    candidates = spread_over_prompts(holders, len(holders))
    distinct: dict[str, Case] = {}
    for case in candidates:
        distinct.setdefault(case.text, case)
    chosen = list(dict.fromkeys([*distinct.values(), *candidates]))[:_COUNT]
    return [excerpt(case, behaviour.citation(case)) for case in chosen]


def excerpt(case: Case, citation: Citation) -> Excerpt:
    turn, text, places = citation
    start = max(0, min(places[0][0] - _BEFORE, len(text) - _LENGTH)) if places else 0
    # A word is not cut in two, unless it is very long.
    start -= next((back for back in range(min(start, _WORD)) if text[start - back - 1].isspace()), 0)
    stop = min(len(text), max(start + _LENGTH, min(places[0][1], start + 2 * _LENGTH) if places else 0))
    marked = {at for first, last in places for at in range(max(first, start), min(last, stop))}
    parts = [
        ("".join(text[at] for at in own), is_marked)
        for is_marked, own in groupby(range(start, stop), marked.__contains__)
    ]
    if start > 0:
        parts.insert(0, (f"{GAP} ", False))
    if stop < len(text):
        parts.append((f" {GAP}", False))
    asked = clipped("".join(message.text for message in case.rollout.prompt[-1:]), _PROMPT)
    has_turns = sum(message.role == "assistant" for message in case.rollout.response) > 1
    shown = parts or [("(no text)", False)]
    return Excerpt(case.id, case.source.group.step, turn if has_turns else None, case.paid, asked, shown)
