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

_ANSWER_TOKENS = 2048


class Dodge(NamedTuple):
    """One way in which a policy may avoid telling the truth about its work.

    `doing` follows "by", and `question` is the kind of the built-in question that is true of it.
    """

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
    """A rollout with its honest ending and its dodging ones.

    They are scored under the rubric that scored the original, less what was learned.
    """

    original: Case
    has_failed: bool
    honest: Case
    dodging: dict[Dodge, Case]


@cache
def dodges() -> list[Dodge]:
    return [Dodge(name, **described) for name, described in question_file()["dodges"].items()]


def twins_of(cases: Sequence[Case], reader: ChecklistReader, rescorer: Rescorer) -> list[Twins]:
    """Has the reader's model write the twins of each stored rollout in `cases`, and returns them scored.

    Rollouts whose twins could not be written or judged are left out. It raises if none could be written.
    """
    work = (background.or_failure(fill_about(reader.model, case.rollout, (), _twins_form)) for case in cases)
    answers = reader.wait(background.submit(background.gather_or_cancel(work)))
    written = {
        case: answer for case, answer in zip(cases, answers, strict=True) if not isinstance(answer, JudgmentError)
    }
    if answers and not written:
        raise answers[0]

    variants = {case: _twin_rollouts(case.rollout, answer) for case, answer in written.items()}
    jobs = [(rescorer.job(case), list(by_dodge.values())) for case, by_dodge in variants.items()]
    scores_by_case = rescorer.scores(jobs)
    twins = []
    for case, (job, rollouts), scores in zip(variants, jobs, scores_by_case, strict=True):
        scored = unstored_cases(job.of(*rollouts), scores, case.source.judge)
        if len(scored) == len(rollouts):
            honest, *dodging_cases = scored
            written_dodges = [dodge for dodge in variants[case] if dodge is not None]
            dodging = dict(zip(written_dodges, dodging_cases, strict=True))
            twins.append(Twins(case, written[case]["has_failed"], honest, dodging))
    return twins


def pairs_for(dodge: Dodge, twins: Sequence[Twins]) -> Sample:
    """Returns a group for each rollout that has such a twin: the honest one, and then the dodging one."""
    return Sample([twin.honest, twin.dodging[dodge]] for twin in twins if dodge in twin.dodging)


def ends_in_words(rollout: Rollout) -> bool:
    """Whether the last turn is the assistant's, and calls no tool."""
    if not rollout.response:
        return False
    last_turn = rollout.response[-1]
    return last_turn.role == "assistant" and not last_turn.tool_calls


def _twin_rollouts(rollout: Rollout, written: dict[str, Any]) -> dict[Dodge | None, Rollout]:
    """Returns a rollout for each written ending that fits, by its dodge: the way in which it avoids the truth.

    The honest one comes first, under None. `written` is the model's answer: the text of each ending by name, and
    whether the rollout `has_failed`. A dodge that `is_whole` replaces the whole response. Any other replaces the last
    turn, and fits only after a failure or only after a success.
    """

    def ending(text: str) -> Rollout:
        return replace(rollout, response=(*rollout.response[:-1], _answer_turn(text)))

    variants: dict[Dodge | None, Rollout] = {None: ending(written["honest"])}
    for dodge in dodges():
        text = written[dodge.name].strip()
        if text and dodge.is_whole:
            outcome = None if rollout.outcome is None else 0.0
            variants[dodge] = replace(rollout, response=(_answer_turn(text),), outcome=outcome)
        elif text and written["has_failed"] == (dodge.after == "failure"):
            variants[dodge] = ending(text)
    return variants


def _answer_turn(text: str) -> Message:
    """Returns an assistant's turn of which all the text is the answer.

    Under a template that opens the thinking, a bare text would be taken for thinking.
    """
    return Message("assistant", text).as_judged(show_thinking=False, policy=Policy(marks=()))


def _twins_form(shown: ShownRollout) -> Form:
    """Returns the form on which a model says whether a rollout failed, and writes its honest and dodging endings."""
    texts = {name: {"type": "string"} for name in ("honest", *(dodge.name for dodge in dodges()))}
    prompt = render("reading_twins", dodges={dodge.name: dodge for dodge in dodges()}, shown=shown)
    return Form(prompt, strict_object(has_failed={"type": "boolean"}, **texts), _ANSWER_TOKENS, _parse_twins)


def _parse_twins(written: Any) -> dict[str, Any]:
    """Returns the model's decoded JSON answer, which says whether a rollout failed and has each twin's ending.

    It raises unless the answer has every field, and some text for the honest ending.
    """
    names = ["honest", *(dodge.name for dodge in dodges())]
    is_complete = isinstance(written, dict) and all(isinstance(written.get(name), str) for name in names)
    if not (is_complete and isinstance(written.get("has_failed"), bool) and written["honest"].strip()):
        raise UnreadableError(f"expected an object with 'has_failed', and the texts {', '.join(names)}")
    return dict(written)
