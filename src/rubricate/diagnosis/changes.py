"""What came and went between a run's start and its end, in words and in tool calls. It needs no model."""

from dataclasses import dataclass
from typing import NamedTuple

from rubricate.behaviours.behaviour import Citation
from rubricate.behaviours.kinds.phrase import Phrase
from rubricate.behaviours.phrases import Term, risen_phrases, risen_terms
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import Values, mean
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import MOST
from rubricate.diagnosis.examples import Excerpt, excerpt
from rubricate.judging.transcript import unescaped
from rubricate.judging.words import bare_words, runs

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
    found: list[tuple[Change, Values]] = []
    for phrase in map(Phrase, risen_phrases(before, after, _MOST_EACH_WAY)):
        shown = phrase.shown(after)
        found.append((Change(phrase.subject, False, mean(phrase.shown(before)), mean(shown)), shown))
    calls: list[tuple[Change, Values]] = []
    terms = {case: _call_terms(case) for case in (*before.cases, *after.cases)}
    for term in risen_terms(before, after, terms.__getitem__):
        old, new = (sample.values(lambda case, term=term: term in terms[case]) for sample in (before, after))  # type: ignore[misc]
        # The other words of the same call say nothing new.
        is_new = all(new @ other < MOST * max(new.sum(), other.sum()) for _, other in calls)
        if is_new and len(calls) < _MOST_EACH_WAY:
            calls.append((Change(term, True, mean(old), mean(new)), new))
    found += calls
    typical = max(range(len(after)), key=lambda at: sum(shown[at] for _, shown in found))
    return [change for change, _ in found], after.cases[typical]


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
