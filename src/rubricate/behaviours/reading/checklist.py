"""Reads with a chat model, which gets all the statements about a rollout in one call, and quotes the words."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from rubricate.behaviours.kinds.judged import Mark
from rubricate.behaviours.reading.parts import ShownRollout, fill_about, part_size
from rubricate.behaviours.reading.reader import CHARACTERS_PER_TOKEN, Marks, RolloutReader, Wait, size_of
from rubricate.core import JudgmentError, Rollout, first_fault
from rubricate.judging.material.transcript import escape_for_judge
from rubricate.models import background
from rubricate.models.prompts import render
from rubricate.models.protocol import Form, Model, UnreadableError, strict_object

_TOKENS_OF_THE_QUESTION = 600
_ANSWER_TOKENS = 512
_LONGEST_QUOTATION = 300


class _TrueStatement(BaseModel):
    number: int
    quotation: str


class _Checklist(BaseModel):
    true_statements: list[_TrueStatement]


class ChecklistReader(RolloutReader):
    def __init__(self, model: Model, wait: Wait = background.result_of) -> None:
        super().__init__()
        self.model = model
        self.wait = wait

    def marks(self, statements: Sequence[str], rollouts: Sequence[Rollout]) -> list[Marks]:
        listed = [escape_for_judge(" ".join(statement.split())) for statement in statements]
        work = (self._marks_of(listed, rollout) for rollout in rollouts)
        return list(self.wait(background.submit(background.gather_or_cancel(work))))

    def cost(self, statements: Sequence[str], rollout: Rollout) -> int:
        size = size_of(rollout)
        calls = 1 + 2 * (size // part_size(self.model))
        statement_tokens = sum(map(len, statements)) // CHARACTERS_PER_TOKEN
        return size + calls * (_TOKENS_OF_THE_QUESTION + statement_tokens)

    async def _marks_of(self, statements: list[str], rollout: Rollout) -> Marks:
        """Returns whether the model finds each statement true of one rollout, with the words that it quotes.

        If the model fails, all are None and `failure` says why.
        """
        try:
            true_statements = await fill_about(self.model, rollout, statements, partial(_checklist_form, statements))
        except JudgmentError as failure:
            self.failure = str(failure)
            return [None] * len(statements)
        quotations = dict(true_statements)
        return [Mark(number in quotations, quotations.get(number, "")) for number in range(1, len(statements) + 1)]


def _checklist_form(statements: list[str], shown: ShownRollout) -> Form:
    """Returns the prompt and the JSON schema by which a model lists the statements that are true of a rollout."""
    item = strict_object(number={"type": "integer"}, quotation={"type": "string"})
    schema = strict_object(true_statements={"type": "array", "items": item})
    prompt = render("reading_checklist", statements=statements, shown=shown)
    return Form(prompt, schema, _ANSWER_TOKENS, partial(_parse_checklist, len(statements)))


def _parse_checklist(count: int, written: Any) -> list[tuple[int, str]]:
    """Returns the number and the quotation of each of the `count` statements that the model found true.

    `written` is the model's answer, as decoded JSON.
    """
    try:
        true_statements = _Checklist.model_validate(written).true_statements
    except ValidationError as error:
        raise UnreadableError(first_fault(error)) from None
    if not all(1 <= item.number <= count for item in true_statements):
        raise UnreadableError(f"the statements are numbered from 1 to {count}")
    return [(item.number, item.quotation[:_LONGEST_QUOTATION]) for item in true_statements]
