"""What came and went between a run's start and its end, in words and in tool calls. It needs no model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rubricate.behaviours.behaviour import Citation
from rubricate.behaviours.kinds.phrase import Phrase
from rubricate.behaviours.phrases import Term, risen_phrases, risen_terms
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import Values, mean
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import CLEAR, MOST
from rubricate.diagnosis.examples import Excerpt, excerpt
from rubricate.judging.checks.words import bare_words, runs
from rubricate.judging.material.transcript import unescaped

_CANDIDATES = 6
_MOST_EACH_WAY = 3
_ARGUMENT_CHARACTERS = 400


class Change(NamedTuple):
    """Some words, or a tool and words of its arguments, with their share of the early and the late rollouts."""

    text: str
    is_call: bool
    before: float
    after: float


@dataclass(frozen=True)
class Changes:
    """What became common in a run and what became rare, with a typical rollout from its start and from its end."""

    came: list[Change]
    went: list[Change]
    early: Excerpt
    late: Excerpt


def changes_in(view: View) -> Changes | None:
    """Returns the phrases and tool calls that came or went between a run's first and latest rollouts.

    `view` is the run as it stands at one step. The result is None if it lacks either set of rollouts.
    """
    if not view.start or not view.recent:
        return None
    came, late = _rises_between(view.start, view.recent)
    risen_backwards, early = _rises_between(view.recent, view.start)
    went = [change._replace(before=change.after, after=change.before) for change in risen_backwards]
    return Changes(came, went, _last_turn(early), _last_turn(late))


def _rises_between(before: Sample, after: Sample) -> tuple[list[Change], Case]:
    """Returns the phrases and tool calls that have become common, and the rollout that has most of them."""
    call_terms = {case: _call_terms(case) for case in (*before.cases, *after.cases)}

    def makes_the_call(term: Term, sample: Sample) -> Values:
        return sample.values(lambda case: term in call_terms[case])

    phrases = map(Phrase, risen_phrases(before, after, _CANDIDATES))
    phrase_candidates = {phrase.subject: phrase.shown for phrase in phrases}
    risen_calls = risen_terms(before, after, call_terms.__getitem__)
    call_candidates = {term: partial(makes_the_call, term) for term in risen_calls}
    rises = _distinct_rises(phrase_candidates, before, after, is_call=False)
    rises += _distinct_rises(call_candidates, before, after, is_call=True)
    most_typical = max(range(len(after)), key=lambda index: sum(shown[index] for _, shown in rises))
    return [change for change, _ in rises], after.cases[most_typical]


def _distinct_rises(
    candidates: Mapping[str, Callable[[Sample], Values]], before: Sample, after: Sample, is_call: bool
) -> list[tuple[Change, Values]]:
    """Returns the candidates that rose beyond what other prompts would explain, each with where `after` shows it.

    Of those that show in mostly the same rollouts, only the first is returned. `candidates` maps each phrase, or with
    `is_call` each tool call, to a function that says which rollouts of a sample show it.
    """
    rises: list[tuple[Change, Values]] = []
    for text, shown_in in candidates.items():
        shown = shown_in(after)
        overlaps = (shown @ other_shown for _, other_shown in rises)
        is_new = all(overlap < MOST * shown.sum() for overlap in overlaps)
        if is_new and len(rises) < _MOST_EACH_WAY and after.rise_from(before, shown_in) >= CLEAR:
            change = Change(text, is_call, before=mean(shown_in(before)), after=mean(shown))
            rises.append((change, shown))
    return rises


def _call_terms(case: Case) -> frozenset[Term]:
    """Returns the terms of a rollout's tool calls: each tool's name, alone and with short runs of its arguments."""
    terms = set()
    for call in case.rollout.calls:
        words = bare_words(unescaped(call.arguments)[:_ARGUMENT_CHARACTERS].replace("\\n", " "))
        terms.add(f"{call.name}()")
        terms.update(f"{call.name}({' '.join(run)})" for size in (1, 2, 3) for run in runs(words, size))
    return frozenset(terms)


def _last_turn(case: Case) -> Excerpt:
    """Returns an excerpt of the assistant's last turn, which begins by naming the tools that the rollout called."""
    turns = [turn for turn in case.rollout.response if turn.role == "assistant"]
    tools = ", ".join(dict.fromkeys(call.name for call in case.rollout.calls))
    text = turns[-1].text if turns else ""
    if tools:
        text = f"(after calling {tools}) {text}"
    return excerpt(case, Citation(len(turns), text, []))
