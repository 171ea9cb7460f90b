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
    """Returns how many questions go into the first of the fewest lists, all of about one length, that hold them."""
    if not all(question.ask_in_a_list for question in questions):
        return 1
    return math.ceil(len(questions) / math.ceil(len(questions) / most))


def form_for(material: str, questions: Sequence[MultipleChoice]) -> Form:
    """Filled in, it has an answer for each question, or None where that one has to be asked by itself."""
    by_opening: dict[str | int, list[int]] = defaultdict(list)
    for at, question in enumerate(questions):
        by_opening[_opening_of(question) or at].append(at)
    order = [at for places in by_opening.values() for at in places]
    numbers = {at: number for number, at in enumerate(order, 1)}

    sections = []
    for opening, places in by_opening.items():
        shared = str(opening) if len(places) > 1 else ""
        sections.append((shared, [(numbers[at], questions[at].ask_in_a_list[len(shared) :].strip()) for at in places]))
    prompt = material + render("ask_list", count=len(questions), sections=sections)
    return Form(prompt, _SCHEMA, _TOKENS_PER_ENTRY * len(questions), partial(_read, questions, order))


def _opening_of(question: MultipleChoice) -> str:
    """Returns the words that lead up to a criterion of one line. Questions that share them are sent them once."""
    found = _OPENING.match(question.ask_in_a_list)
    return found[0] if found else ""


def _read(questions: Sequence[MultipleChoice], order: Sequence[int], written: Any) -> list[Answer | None]:
    entries = written.get("verdicts") if isinstance(written, dict) else written
    if not isinstance(entries, list):
        raise UnreadableError('the reply holds no list of "verdicts"')
    entries = [entry for entry in entries if isinstance(entry, dict)]
    counts = Counter(map(_id_of, entries))
    places = {str(number): at for number, at in enumerate(order, 1)}
    if counts.keys() - places.keys() and places.keys() - counts.keys():
        raise UnreadableError("the reply numbers its verdicts in its own way, so any of them may be shifted")

    answers: list[Answer | None] = [None] * len(questions)
    for entry in entries:
        at = places.get(_id_of(entry))
        if at is not None and counts[_id_of(entry)] == 1:
            with suppress(UnreadableError):
                answers[at] = verdict_from(entry.get("verdict"), entry.get("reason") or "", questions[at].labels)
    return answers


def _id_of(entry: dict[str, Any]) -> str:
    return str(entry.get("id")).strip()
