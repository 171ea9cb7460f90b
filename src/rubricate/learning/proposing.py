"""Has a writer propose criteria from the differences within pairs."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rubricate.core import Criterion, Group, InputError, JudgmentError, logger, quoted
from rubricate.inputs.rubrics.criteria import parse_rubric
from rubricate.judging.checks.words import folded_words
from rubricate.judging.material.transcript import clipped
from rubricate.models import background
from rubricate.models.background import Handle, or_failure, result_of, together
from rubricate.models.prompts import render
from rubricate.models.protocol import Form, Model, UnreadableError, strict_object
from rubricate.writing.filters import without_idle
from rubricate.writing.request import REPLY_CHARACTERS, question_of, replies_of
from rubricate.writing.shape import MOST_CRITERIA, text_of
from rubricate.writing.writer import filled

REQUESTS, PAIRS_IN_A_REQUEST, PROPOSALS = 3, 4, 3

_ROOM = 256
_SUBJECT_WORDS = 2


def _schema(**on_criterion: str) -> dict[str, Any]:
    entry = strict_object(criterion=text_of(240) | on_criterion)
    return strict_object(criteria={"type": "array", "items": entry, "minItems": PROPOSALS, "maxItems": PROPOSALS})


class CriteriaProposer:
    """`failures` holds why requests failed."""

    def __init__(self, model: Handle[Model], is_served: bool, training: Sequence[Group]) -> None:
        prompts = {each.name: question_of(each) for each in training}
        self._prompts_with = Counter(word for each in prompts.values() for word in set(folded_words(each)))
        self._model = model
        # A small model would write of "the preferred replies", which a judge never sees. Servers differ on patterns.
        self._schema = _schema() if is_served else _schema(pattern="^The reply [a-z]")
        self.failures: list[str] = []

    def new_criteria(self, pairs: Sequence[Group], known: Sequence[Criterion]) -> list[Criterion]:
        """Returns criteria that are not vague, repeat no other, and suit more than one prompt."""
        model = self._model.get()
        batches = (pairs[at : at + PAIRS_IN_A_REQUEST] for at in range(0, len(pairs), PAIRS_IN_A_REQUEST))
        results = result_of(
            background.submit(together([or_failure(_ask(model, self._schema, each)) for each in batches]))
        )
        proposed: list[Criterion] = []
        for result in results:
            if isinstance(result, JudgmentError):
                logger.warning("The writer proposed nothing for some pairs: %s", result)
                self.failures.append(str(result))
            else:
                proposed += map(Criterion, result)
        old = [Criterion(each.text) for each in known]
        new = [each for each in without_idle(old + proposed)[0] if each not in old]
        for each in (narrow := [each for each in new if self._is_narrow(each, pairs)]):
            logger.info("%s is dropped, as it names the subject of one prompt.", quoted(each.text))
        return [each for each in new if each not in narrow]

    def _is_narrow(self, criterion: Criterion, shown: Sequence[Group]) -> bool:
        """Whether it names the subject of a prompt that was shown, by words that no other prompt has."""
        own = {word for word in folded_words(criterion.text) if self._prompts_with[word] == 1}
        return any(len(own.intersection(folded_words(question_of(each)))) >= _SUBJECT_WORDS for each in shown)


async def _ask(model: Model, schema: dict[str, Any], pairs: Sequence[Group]) -> list[str]:
    shown = [(question_of(pair), *replies_of(pair)) for pair in pairs]

    def form_of(characters: int) -> Form:
        cut = [[clipped(text, characters) for text in each] for each in shown]
        return Form(render("proposer", pairs=cut, most=PROPOSALS), schema, _ROOM, _statements)

    longest = max(len(text) for each in shown for text in each)
    statements: list[str] = (await filled(model, form_of, min(longest, REPLY_CHARACTERS)))[0]
    return statements


def _statements(written: Any) -> list[str]:
    """Only the text is taken, so that what a model wrote can never be a check, a veto or another judge's."""
    entries = written.get("criteria") if isinstance(written, dict) else written
    if not isinstance(entries, list) or len(entries) > MOST_CRITERIA:
        raise UnreadableError(f"'criteria' is not a list of up to {MOST_CRITERIA} criteria")
    texts = [each.get("criterion") if isinstance(each, dict) else each for each in entries]
    if not all(isinstance(each, str) and re.search(r"\w", each) for each in texts):
        raise UnreadableError("a criterion has no text")
    try:
        return [each.text for each in parse_rubric([{"criterion": text} for text in texts]).criteria]
    except InputError as fault:
        raise UnreadableError(str(fault)) from None
