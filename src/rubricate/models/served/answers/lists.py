"""Several written verdicts on one text, from one call. The text is then billed once, and not once for each."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rubricate.models.prompts import render
from rubricate.models.protocol import Answer, Form, MultipleChoice, UnreadableError, strict_object
from rubricate.models.served.answers.written import verdict_from

_TOKENS_PER_ENTRY = 48
_OPENING = re.compile(r".*\n\w+:(?= .*\Z)")
_ENTRY = strict_object(id={"type": "integer"}, reason={"type": "string"}, verdict={"type": "string"})
_SCHEMA = strict_object(verdicts={"type": "array", "items": _ENTRY})


def first_length(questions: Sequence[MultipleChoice], most: int) -> int:
    """Returns how many questions go into the first of the fewest lists, all of about one length, that hold them.

    A list is one request that asks several questions, and holds at most `most`. If any question cannot be asked in a
    list, the result is 1.
    """
    if not all(question.ask_in_a_list for question in questions):
        return 1
    list_count = math.ceil(len(questions) / most)
    return math.ceil(len(questions) / list_count)


def form_for(material: str, questions: Sequence[MultipleChoice]) -> Form:
    """Returns a request for JSON that asks all the questions about `material`, the judged text, as one numbered list.

    Filled in, it has an answer for each question, or None where that one has to be asked by itself.
    """
    # A question with no opening is keyed by its index, and so has a section to itself.
    by_opening: dict[str | int, list[int]] = defaultdict(list)
    for index, question in enumerate(questions):
        by_opening[_opening_of(question) or index].append(index)
    order = [index for indices in by_opening.values() for index in indices]
    numbers = {index: number for number, index in enumerate(order, 1)}

    sections = []
    for opening, indices in by_opening.items():
        shared = str(opening) if len(indices) > 1 else ""
        items = [(numbers[index], questions[index].ask_in_a_list[len(shared) :].strip()) for index in indices]
        sections.append((shared, items))
    prompt = material + render("ask_list", count=len(questions), sections=sections)
    return Form(prompt, _SCHEMA, _TOKENS_PER_ENTRY * len(questions), partial(_read_list, questions, order))


def _opening_of(question: MultipleChoice) -> str:
    """Returns the words that lead up to a criterion of one line. Questions that share them are sent them once."""
    match = _OPENING.match(question.ask_in_a_list)
    return match[0] if match else ""


def _read_list(questions: Sequence[MultipleChoice], order: Sequence[int], written: Any) -> list[Answer | None]:
    """Returns each question's answer in the written list, or None if it is missing, doubled or unreadable.

    `order` holds the indices of the questions, in the order in which the list numbered them. `written` is the judge's
    reply, as decoded JSON.
    """
    entries = written.get("verdicts") if isinstance(written, dict) else written
    if not isinstance(entries, list):
        raise UnreadableError('the reply holds no list of "verdicts"')
    entries = [entry for entry in entries if isinstance(entry, dict)]
    counts = Counter(map(_id_of, entries))
    index_by_id = {str(number): index for number, index in enumerate(order, 1)}
    unknown_ids = counts.keys() - index_by_id.keys()
    missing_ids = index_by_id.keys() - counts.keys()
    if unknown_ids and missing_ids:
        raise UnreadableError("the reply numbers its verdicts in its own way, so any of them may be shifted")

    answers: list[Answer | None] = [None] * len(questions)
    for entry in entries:
        index = index_by_id.get(_id_of(entry))
        if index is not None and counts[_id_of(entry)] == 1:
            with suppress(UnreadableError):
                answers[index] = verdict_from(entry.get("verdict"), entry.get("reason") or "", questions[index].labels)
    return answers


def _id_of(entry: dict[str, Any]) -> str:
    return str(entry.get("id")).strip()
