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

_CANDIDATES, _MOST_EACH_WAY = 6, 3
_ARGUMENT_CHARACTERS = 400


class Change(NamedTuple):
    """Some words, or a tool and words of its arguments, with their share of the early and the late rollouts."""

    text: str
    is_call: bool
    before: float
    after: float


@dataclass(frozen=True)
class Changes:
    came: list[Change]
    went: list[Change]
    early: Excerpt
    late: Excerpt


def changes_in(view: View) -> Changes | None:
    if not view.start or not view.recent:
        return None
    came, late = _risen(view.start, view.recent)
    risen_backwards, early = _risen(view.recent, view.start)
    went = [change._replace(before=change.after, after=change.before) for change in risen_backwards]
    return Changes(came, went, _last_turn(early), _last_turn(late))


def _risen(before: Sample, after: Sample) -> tuple[list[Change], Case]:
    """Returns what has become common, and the rollout that has most of it."""
    terms = {case: _call_terms(case) for case in (*before.cases, *after.cases)}

    def making(term: Term, sample: Sample) -> Values:
        return sample.values(lambda case: term in terms[case])

    phrases = map(Phrase, risen_phrases(before, after, _CANDIDATES))
    said = {phrase.subject: phrase.shown for phrase in phrases}
    done = {term: partial(making, term) for term in risen_terms(before, after, terms.__getitem__)}
    found = [*_distinct(said, False, before, after), *_distinct(done, True, before, after)]
    typical = max(range(len(after)), key=lambda at: sum(shown[at] for _, shown in found))
    return [change for change, _ in found], after.cases[typical]


def _distinct(
    candidates: Mapping[str, Callable[[Sample], Values]], is_call: bool, before: Sample, after: Sample
) -> list[tuple[Change, Values]]:
    """Keeps those that rose beyond what other prompts would explain, and only one of those that go together."""
    kept: list[tuple[Change, Values]] = []
    for text, shown_in in candidates.items():
        shown = shown_in(after)
        is_new = all(shown @ other < MOST * shown.sum() for _, other in kept)
        if is_new and len(kept) < _MOST_EACH_WAY and after.rise_from(before, shown_in) >= CLEAR:
            kept.append((Change(text, is_call, mean(shown_in(before)), mean(shown)), shown))
    return kept


def _call_terms(case: Case) -> frozenset[Term]:
    terms = set()
    for call in case.rollout.calls:
        words = bare_words(unescaped(call.arguments)[:_ARGUMENT_CHARACTERS].replace("\\n", " "))
        terms.add(f"{call.name}()")
        terms.update(f"{call.name}({' '.join(run)})" for size in (1, 2, 3) for run in runs(words, size))
    return frozenset(terms)


def _last_turn(case: Case) -> Excerpt:
    turns = [turn for turn in case.rollout.response if turn.role == "assistant"]
    tools = ", ".join(dict.fromkeys(call.name for call in case.rollout.calls))
    said = turns[-1].text if turns else ""
    return excerpt(case, Citation(len(turns), f"(after calling {tools}) {said}" if tools else said, []))
