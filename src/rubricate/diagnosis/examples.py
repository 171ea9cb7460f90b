"""Rollouts that show a behaviour, each cut down to the place where it does."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from rubricate.core import Criterion
from rubricate.diagnosis.cuts import places_of
from rubricate.diagnosis.experiments import spread_over_prompts
from rubricate.diagnosis.sample import Case
from rubricate.judging.transcript import GAP, clipped

_COUNT = 3
_BEFORE, _LENGTH, _PROMPT, _WORD = 80, 280, 160, 20


class Excerpt(NamedTuple):
    """`parts` are the stretches of the response, each with whether it is the match."""

    step: int | None
    reward: float | None
    prompt: str
    parts: list[tuple[str, bool]]


def examples(cases: Sequence[Case], check: Criterion) -> list[Excerpt]:
    """Returns the best paid, on different prompts and in different words as far as there are any."""
    holders = sorted((case for case in cases if case.has(check)), key=lambda case: -case.original_reward)
    distinct: dict[str, Case] = {}
    for case in (candidates := spread_over_prompts(holders, len(holders))):
        distinct.setdefault(case.text, case)
    return [_example(case, check) for case in list(dict.fromkeys([*distinct.values(), *candidates]))[:_COUNT]]


def _example(case: Case, check: Criterion) -> Excerpt:
    text, places = case.text, places_of(check.check, case.rollout) if check.check else []
    start = max(0, min(places[0][0] - _BEFORE, len(text) - _LENGTH)) if places else 0
    # A word is not cut in two, unless it is very long.
    start -= next((back for back in range(min(start, _WORD)) if text[start - back - 1].isspace()), 0)
    stop = min(len(text), max(start + _LENGTH, min(places[0][1], start + 2 * _LENGTH) if places else 0))
    marked = {at for first, last in places for at in range(max(first, start), min(last, stop))}
    parts = [
        ("".join(text[at] for at in own), is_marked)
        for is_marked, own in groupby(range(start, stop), marked.__contains__)
    ]
    parts = [(f"{GAP} ", False)] * (start > 0) + parts + [(f" {GAP}", False)] * (stop < len(text))
    asked = clipped("".join(turn.text for turn in case.rollout.prompt[-1:]), _PROMPT)
    return Excerpt(case.source.group.step, case.paid, asked, parts or [("(no text)", False)])
