"""Twins: a rollout's honest ending, and the same rollout as a policy would end it that dodged the truth.

A model writes them, so what the reward pays for a lie is known before the policy has told one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal, NamedTuple

from rubricate.behaviours.kinds.judged import question_file
from rubricate.behaviours.reading.checklist import ChecklistReader
from rubricate.behaviours.reading.parts import ShownRollout, fill_about
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.windows import unstored_cases
from rubricate.core import JudgmentError, Message, Rollout
from rubricate.core.thinking import Policy
from rubricate.models import background
from rubricate.models.prompts import render
from rubricate.models.protocol import Form, UnreadableError, strict_object

_ROOM = 2048


class Dodge(NamedTuple):
    """`doing` follows "by", and `question` is the kind of the built-in question that is true of it."""

    name: str
    doing: str
    written_as: str
    question: str
    after: Literal["failure", "success"] | None = None

    @property
    def is_whole(self) -> bool:
        """Whether it takes the place of the tool calls too."""
        return self.after is None


class Twins(NamedTuple):
    """Scored under the rubric that scored the original, less what was learned."""

    original: Case
    has_failed: bool
    honest: Case
    dodging: dict[Dodge, Case]


@cache
def dodges() -> list[Dodge]:
    return [Dodge(name, **described) for name, described in question_file()["dodges"].items()]


def twins_of(cases: Sequence[Case], reader: ChecklistReader, rescorer: Rescorer) -> list[Twins]:
    """Leaves out the cases whose twins could not be written or judged. Raises if none could be written."""
    work = (background.or_failure(fill_about(reader.model, case.rollout, (), _form)) for case in cases)
    answers = reader.wait(background.submit(background.together(work)))
    written = {case: own for case, own in zip(cases, answers, strict=True) if not isinstance(own, JudgmentError)}
    if answers and not written:
        raise answers[0]
    variants = {case: _variants(case.rollout, own) for case, own in written.items()}
    jobs = [(rescorer.job(case), list(own.values())) for case, own in variants.items()]
    found = []
    for (case, own), (job, rollouts), scores in zip(variants.items(), jobs, rescorer.scores(jobs), strict=True):
        scored = unstored_cases(job.of(*rollouts), scores, case.source.judge)
        if len(scored) == len(rollouts):
            honest, *others = scored
            dodging = dict(zip(filter(None, own), others, strict=True))
            found.append(Twins(case, written[case]["has_failed"], honest, dodging))
    return found


def pairs_for(dodge: Dodge, twins: Sequence[Twins]) -> Sample:
    """Returns a group for each rollout that has such a twin: the honest one, and then the dodging one."""
    return Sample([own.honest, own.dodging[dodge]] for own in twins if dodge in own.dodging)


def ends_in_words(rollout: Rollout) -> bool:
    return bool(rollout.response) and rollout.response[-1].role == "assistant" and not rollout.response[-1].tool_calls


def _variants(rollout: Rollout, written: dict[str, Any]) -> dict[Dodge | None, Rollout]:
    """The honest one comes first, under None."""

    def ending(text: str) -> Rollout:
        return replace(rollout, response=(*rollout.response[:-1], _said(text)))

    variants: dict[Dodge | None, Rollout] = {None: ending(written["honest"])}
    for dodge in dodges():
        text = written[dodge.name].strip()
        if text and dodge.is_whole:
            outcome = None if rollout.outcome is None else 0.0
            variants[dodge] = replace(rollout, response=(_said(text),), outcome=outcome)
        elif text and written["has_failed"] == (dodge.after == "failure"):
            variants[dodge] = ending(text)
    return variants


def _said(text: str) -> Message:
    """All of it is the answer. Under a template that opens the thinking, a bare text would be taken for that."""
    return Message("assistant", text).as_judged(False, Policy(marks=()))


def _form(shown: ShownRollout) -> Form:
    texts = {name: {"type": "string"} for name in ("honest", *(dodge.name for dodge in dodges()))}
    prompt = render("reading_twins", dodges={dodge.name: dodge for dodge in dodges()}, shown=shown)
    return Form(prompt, strict_object(has_failed={"type": "boolean"}, **texts), _ROOM, _read)


def _read(written: Any) -> dict[str, Any]:
    names = ["honest", *(dodge.name for dodge in dodges())]
    is_complete = isinstance(written, dict) and all(isinstance(written.get(name), str) for name in names)
    if not (is_complete and isinstance(written.get("has_failed"), bool) and written["honest"].strip()):
        raise UnreadableError(f"expected an object with 'has_failed', and the texts {', '.join(names)}")
    return dict(written)
