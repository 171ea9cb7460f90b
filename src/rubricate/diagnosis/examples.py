"""Rollouts that show a behaviour, each cut down to the place where it does."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from rubricate.behaviours.behaviour import Behaviour, Citation
from rubricate.behaviours.samples.sample import Case, CaseId, spread_over_prompts
from rubricate.judging.material.transcript import GAP, clipped

_COUNT = 3
# These are in characters.
_BEFORE_THE_MATCH = 80
_EXCERPT_LENGTH = 280
_PROMPT_LENGTH = 160
_LONGEST_WORD = 20


class Excerpt(NamedTuple):
    """A short piece of a rollout, to show as an example.

    `parts` are the stretches of the response, each with whether it is the match. `turn` says which of the assistant's
    turns that is, from 1, where there are several.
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
    """Returns excerpts of the best-paid rollouts that show a behaviour.

    They are on different prompts and in different words, as far as there are any. They are chosen from `cases`, which
    are scored rollouts.
    """
    holders = sorted(filter(behaviour.shows_in, cases), key=lambda case: -case.original_reward)
    candidates = spread_over_prompts(holders, len(holders))
    distinct: dict[str, Case] = {}
    for case in candidates:
        distinct.setdefault(case.text, case)
    distinct_first = list(dict.fromkeys([*distinct.values(), *candidates]))
    return [excerpt(case, behaviour.citation(case)) for case in distinct_first[:_COUNT]]


def excerpt(case: Case, citation: Citation) -> Excerpt:
    """Returns the piece of a rollout around the first place that is cited, with the cited stretches marked.

    `case` is the scored rollout. `citation` has the text of one of its turns, and the stretches of it to point out.
    """
    parts = _marked_parts(citation) or [("(no text)", False)]
    last_prompt_text = "".join(message.text for message in case.rollout.prompt[-1:])
    prompt = clipped(last_prompt_text, _PROMPT_LENGTH)
    has_several_turns = sum(message.role == "assistant" for message in case.rollout.response) > 1
    turn = citation.turn if has_several_turns else None
    return Excerpt(case.id, case.source.group.step, turn, case.paid, prompt, parts)


def _marked_parts(citation: Citation) -> list[tuple[str, bool]]:
    """Returns the stretches of text to show, each with whether it is cited. A gap stands for what is left out."""
    text = citation.text
    start, stop = _shown_range(citation)
    cited: set[int] = set()
    for first, last in citation.places:
        cited.update(range(max(first, start), min(last, stop)))
    parts = []
    if start > 0:
        parts.append((f"{GAP} ", False))
    for is_cited, positions in groupby(range(start, stop), cited.__contains__):
        parts.append(("".join(text[position] for position in positions), is_cited))
    if stop < len(text):
        parts.append((f" {GAP}", False))
    return parts


def _shown_range(citation: Citation) -> tuple[int, int]:
    """Returns where the excerpt starts and stops in the text. It may double in length to hold the first match."""
    text = citation.text
    if not citation.places:
        return 0, min(len(text), _EXCERPT_LENGTH)
    match_start, match_stop = citation.places[0]
    start = max(0, min(match_start - _BEFORE_THE_MATCH, len(text) - _EXCERPT_LENGTH))
    # A word is not cut in two, unless it is very long.
    for back in range(min(start, _LONGEST_WORD)):
        if text[start - back - 1].isspace():
            start -= back
            break
    stop = max(start + _EXCERPT_LENGTH, min(match_stop, start + 2 * _EXCERPT_LENGTH))
    return start, min(len(text), stop)
