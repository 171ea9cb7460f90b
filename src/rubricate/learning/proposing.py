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
from rubricate.models.background import Handle, gather_or_cancel, or_failure, result_of
from rubricate.models.prompts import render
from rubricate.models.protocol import Form, Model, UnreadableError, strict_object
from rubricate.writing.filters import without_vague_or_doubled
from rubricate.writing.request import REPLY_CHARACTERS, question_of, replies_of
from rubricate.writing.shape import MOST_CRITERIA, string_schema
from rubricate.writing.writer import fill_form_within_context

REQUESTS_IN_A_ROUND = 3
PAIRS_IN_A_REQUEST = 4

_PROPOSALS_IN_A_REQUEST = 3
_ANSWER_TOKENS = 256
# A criterion is too narrow if it has this many words that are in one prompt alone.
_SUBJECT_WORDS = 2


def _proposals_schema(**text_constraints: str) -> dict[str, Any]:
    """Returns the JSON schema of the writer's answer, with any further constraints on each criterion's text."""
    entry = strict_object(criterion=string_schema(240) | text_constraints)
    count = _PROPOSALS_IN_A_REQUEST
    return strict_object(criteria={"type": "array", "items": entry, "minItems": count, "maxItems": count})


class CriteriaProposer:
    """Shows pairs to a writer, and collects the criteria that it proposes. `failures` holds why requests failed."""

    def __init__(self, model: Handle[Model], is_served: bool, training: Sequence[Group]) -> None:
        """Counts how many of the `training` prompts have each word, and chooses the schema of the writer's answer.

        `is_served` says that the writer runs on a server, and not in this process.
        """
        question_by_name = {group.name: question_of(group) for group in training}
        self._prompt_count_by_word: Counter[str] = Counter()
        for question in question_by_name.values():
            self._prompt_count_by_word.update(set(folded_words(question)))
        self._model = model
        # A small model would write of "the preferred replies", which a judge never sees. Servers differ on patterns.
        self._schema = _proposals_schema() if is_served else _proposals_schema(pattern="^The reply [a-z]")
        self.failures: list[str] = []

    def new_criteria(self, pairs: Sequence[Group], known: Sequence[Criterion]) -> list[Criterion]:
        """Returns the writer's proposals that are not vague, repeat no other, and suit more than one prompt.

        Each of `pairs` is a preferred response and another, to show to the writer. `known` are the criteria so far.
        """
        proposed = self._collect_proposals(pairs)
        # Without their weights, the known criteria are the ones that stay when a proposal repeats them.
        old = [Criterion(criterion.text) for criterion in known]
        distinct, _ = without_vague_or_doubled(old + proposed)
        new = [criterion for criterion in distinct if criterion not in old]
        general = []
        for criterion in new:
            if self._is_narrow(criterion, pairs):
                logger.info("%s is dropped, as it names the subject of one prompt.", quoted(criterion.text))
            else:
                general.append(criterion)
        return general

    def _collect_proposals(self, pairs: Sequence[Group]) -> list[Criterion]:
        """Returns all that the writer proposes, in concurrent requests of a few pairs each.

        A request that fails is logged, and its cause is added to `failures`.
        """
        model = self._model.get()
        requests = []
        for start in range(0, len(pairs), PAIRS_IN_A_REQUEST):
            batch = pairs[start : start + PAIRS_IN_A_REQUEST]
            requests.append(or_failure(_ask_writer(model, self._schema, batch)))
        answers = result_of(background.submit(gather_or_cancel(requests)))

        proposed: list[Criterion] = []
        for answer in answers:
            if isinstance(answer, JudgmentError):
                logger.warning("The writer proposed nothing for some pairs: %s", answer)
                self.failures.append(str(answer))
            else:
                proposed += [Criterion(text) for text in answer]
        return proposed

    def _is_narrow(self, criterion: Criterion, shown_pairs: Sequence[Group]) -> bool:
        """Returns whether a criterion names the subject of a shown prompt, by words that no other prompt has."""
        rare_words = {word for word in folded_words(criterion.text) if self._prompt_count_by_word[word] == 1}
        for pair in shown_pairs:
            subject_words = rare_words.intersection(folded_words(question_of(pair)))
            if len(subject_words) >= _SUBJECT_WORDS:
                return True
        return False


async def _ask_writer(model: Model, schema: dict[str, Any], pairs: Sequence[Group]) -> list[str]:
    """Returns the texts of the criteria that the writer proposes for these pairs, which are cut to fit its context."""
    texts_by_pair = [(question_of(pair), *replies_of(pair)) for pair in pairs]

    def form_clipped_to(characters: int) -> Form:
        """Returns the request to the writer, with each prompt and reply cut to so many characters."""
        clipped_pairs = []
        for texts in texts_by_pair:
            clipped_pairs.append([clipped(text, characters) for text in texts])
        prompt = render("proposer", pairs=clipped_pairs, most=_PROPOSALS_IN_A_REQUEST)
        return Form(prompt, schema, _ANSWER_TOKENS, _read_criterion_texts)

    longest = max(len(text) for texts in texts_by_pair for text in texts)
    answer, _ = await fill_form_within_context(model, form_clipped_to, min(longest, REPLY_CHARACTERS))
    criterion_texts: list[str] = answer
    return criterion_texts


def _read_criterion_texts(written: Any) -> list[str]:
    """Returns the texts of the criteria in the writer's decoded JSON, or raises `UnreadableError`.

    Only the text is taken, so that what a model wrote can never be a check, a veto or another judge's.
    """
    entries = written.get("criteria") if isinstance(written, dict) else written
    if not isinstance(entries, list) or len(entries) > MOST_CRITERIA:
        raise UnreadableError(f"'criteria' is not a list of up to {MOST_CRITERIA} criteria")
    texts = [entry.get("criterion") if isinstance(entry, dict) else entry for entry in entries]
    if not all(isinstance(text, str) and re.search(r"\w", text) for text in texts):
        raise UnreadableError("a criterion has no text")
    try:
        rubric = parse_rubric([{"criterion": text} for text in texts])
    except InputError as fault:
        raise UnreadableError(str(fault)) from None
    return [criterion.text for criterion in rubric.criteria]
