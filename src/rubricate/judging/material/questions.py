"""Puts criteria and transcripts into the questions and the form that the judge reads."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from string import ascii_uppercase
from typing import Any

from rubricate.core import Criterion, cached_property, quoted
from rubricate.judging.material.transcript import Background, escape_for_judge
from rubricate.models.prompts import RenderedPrompt, Templates, render
from rubricate.models.protocol import YES_NO, Form, Labels, MultipleChoice, UnreadableError, parse_score, strict_object

_GRADES: Labels = (("None", 0.0), ("Some", 0.25), ("Half", 0.5), ("Most", 0.75), ("All", 1.0))
# Unlike YES_NO, it is a scale: a judge that has to write its verdict gives a score.
_NO_TO_YES: Labels = (("No", 0.0), ("Yes", 1.0))
_SECOND_OR_FIRST: Labels = (("B", 0.0), ("A", 1.0))
# Room to write an entry, and to write around the list.
TOKENS_PER_ENTRY = 96
_TOKENS_AROUND = 64
_EXPLANATION_KEPT = 1000
_MOST_IDS_NAMED = 8


class Questions:
    """Words every question in one set of templates, for a chat model or for an encoder-decoder."""

    def __init__(self, templates: Templates, is_chat: bool) -> None:
        self.is_chat = is_chat
        self._templates = templates
        preface = self._render("preface")
        self._preface = f"{preface}\n\n" if preface else ""
        self.about_criterion = lru_cache(4096)(self._about_criterion)
        self._about_all = lru_cache(1024)(self._about_criteria)

    @cached_property
    def on_the_prompt(self) -> "Questions":
        """The questions that ask whether a condition holds of the prompt, in the same templates."""
        return _Conditions(self._templates, self.is_chat)

    def material(self, background: Background, response: str) -> str:
        """Returns the text that comes before a question about one response.

        What a group shares comes first, then the response, so that prefix caches hit.
        """
        return self._render_material("material", background, response=response) + "\n\n"

    def about_whole(self, criteria: tuple[Criterion, ...]) -> MultipleChoice:
        """Returns one question about all of `criteria` or, with none, about how good the response is."""
        if criteria:
            return self._about_all("whole", _GRADES, criteria)
        return self._about_all("overall", _NO_TO_YES, ())

    def about_pair(
        self, background: Background, first: str, second: str, criteria: tuple[Criterion, ...]
    ) -> MultipleChoice:
        """Returns the question which of two texts is better. Its answer is the chance that `first` is."""
        material = self._render_material("pair", background, first=first, second=second) + "\n\n"
        return replace(self._about_all("which", _SECOND_OR_FIRST, criteria), material=material)

    def listing(self, background: Background, texts: list[str], criteria: tuple[Criterion, ...]) -> Form:
        """Returns the prompt and the JSON schema with which the judge scores all the responses, `texts`, in one call.

        Its answer is a [score, explanation] for each. `background` is the tools, prompt and reference that they share.
        """
        ids = [str(number) for number in range(1, len(texts) + 1)]
        score = {"type": "number", "minimum": 0, "maximum": 1}
        entry = strict_object(id={"type": "string", "enum": ids}, explanation={"type": "string"}, score=score)
        shown = self._render_material("listing", background, replies=texts, criteria=self._as_lines(criteria))
        prompt = f"{shown}\n{self._render('ask_scores', count=len(ids))}"
        schema = strict_object(scores={"type": "array", "items": entry, "minItems": len(ids), "maxItems": len(ids)})
        most_tokens = _TOKENS_AROUND + TOKENS_PER_ENTRY * len(ids)
        return Form(prompt, schema, most_tokens, partial(_read_scores, ids))

    def _render(self, name: str, **values: object) -> str:
        return self._templates.word(name, values, self.is_chat).text

    def _render_material(self, name: str, background: Background, **values: object) -> str:
        """Returns the preface, followed by the template `name` filled with the background and the values."""
        return self._preface + self._render(name, **background._asdict(), **values)

    def _as_lines(self, criteria: tuple[Criterion, ...]) -> str:
        return self._render("criteria_list", criteria=criteria_rows(criteria))

    def _about_criterion(self, criterion: Criterion) -> MultipleChoice:
        """Returns the question about one criterion, still without the rollout. Scoring levels become letters."""
        if criterion.is_guard:
            return self._question("guard", YES_NO)
        text = escape_for_judge(criterion.text)
        if not criterion.levels:
            examples = [(escape_for_judge(response), met) for response, met in criterion.examples]
            about = {"criterion": text, "has_examples": bool(examples), "is_bad": criterion.weight < 0}
            return self._question("criterion", YES_NO, examples, (), **about)
        levels = [(letter, *level) for letter, level in zip(ascii_uppercase, _levels(criterion), strict=False)]
        labels = tuple((letter, value) for letter, value, _ in levels)
        return self._question("levels", labels, levels=levels, criterion=text)

    def _about_criteria(self, kind: str, labels: Labels, criteria: tuple[Criterion, ...]) -> MultipleChoice:
        """Returns the question in the template `kind` about several criteria at once, still without its material."""
        return self._question(kind, labels, criteria=self._as_lines(criteria))

    def _question(
        self,
        kind: str,
        labels: Labels,
        examples: Sequence[object] = (),
        levels: Sequence[object] = (),
        **values: object,
    ) -> MultipleChoice:
        """Returns the question in the template `kind`, filled with the values, whose answer is one of `labels`.

        A label here is an answer that the judge may give, such as "Yes", with its value. `examples` are the criterion's
        sample responses, and `levels` its scoring levels.
        """
        worded = self._templates.word(kind, values, self.is_chat)
        return self._with_instructions(worded, kind, labels, examples, levels)

    def _with_instructions(
        self, question: RenderedPrompt, kind: str, labels: Labels, examples: Sequence[object], levels: Sequence[object]
    ) -> MultipleChoice:
        """Returns the question with instructions for each way to answer it: by a label, in writing and in a list.

        `kind` names the question's template, and `labels` are the answers that the judge may give, such as "Yes", with
        their values. `examples` are the criterion's sample responses, and `levels` its scoring levels.
        """
        if question.is_graded:
            labels = _GRADES
        answer_kind = "grades" if labels == _GRADES else kind
        parts = {"question": question.text, "answer_with": question.answer_with, "examples": examples, "levels": levels}
        ask = partial(self._render, "ask", kind=answer_kind, **parts)
        in_writing = ask(in_writing=True, in_a_list=False)
        in_a_list = ask(in_writing=True, in_a_list=True)
        return MultipleChoice(
            material="",
            ask=ask(in_writing=False, in_a_list=False),
            ask_in_writing=in_writing,
            labels=labels,
            temperature=question.temperature,
            # A run keeps the templates that it began with, which may know of no lists.
            ask_in_a_list="" if in_a_list == in_writing else in_a_list,
        )


class _Conditions(Questions):
    """Asks whether a statement holds of the prompt. Each has a call of its own, as a list speaks of a reply."""

    def material(self, background: Background, response: str) -> str:
        return render("condition", prompt=background.prompt, tools=background.tools).strip() + "\n\n"

    def _about_criterion(self, criterion: Criterion) -> MultipleChoice:
        text = render("condition_question", statement=escape_for_judge(criterion.text), is_chat=self.is_chat).strip()
        answer_with = "" if self.is_chat else "Answer Yes or No."
        question = RenderedPrompt(text, answer_with, is_graded=False, temperature=1)
        return replace(self._with_instructions(question, "criterion", YES_NO, (), ()), ask_in_a_list="")


questions_in = lru_cache(32)(Questions)


def criteria_rows(criteria: tuple[Criterion, ...]) -> list[tuple[str, str, list[tuple[float, str]]]]:
    """Returns each criterion's text, its share of the weight unless all are equal, and its levels."""
    weights = [criterion.weight for criterion in criteria]
    total = sum(weights)
    are_equal = len(set(weights)) <= 1
    lines = []
    for criterion in criteria:
        share = "" if are_equal else f"{criterion.weight / total:.0%}"
        lines.append((escape_for_judge(criterion.text), share, _levels(criterion)))
    return lines


def _levels(criterion: Criterion) -> list[tuple[float, str]]:
    return [(value, escape_for_judge(description)) for value, description in criterion.levels]


def _read_scores(ids: list[str], written: Any) -> list[list[Any]]:
    """Returns a [score, explanation] for each id, from the list that the judge wrote. Raises `UnreadableError`.

    `written` is the judge's reply, parsed from JSON, and `ids` are the numbers of the responses that it was shown.
    One fault spoils the whole list: a judge that skipped an entry or used another scale may have shifted all.
    """
    entries = written.get("scores") if isinstance(written, dict) else written
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UnreadableError('the reply holds no list of "scores"')
    written_ids = [_id_of(entry) for entry in entries]
    _check_ids(written_ids, ids)
    entry_by_id = dict(zip(written_ids, entries, strict=True))
    ordered = [entry_by_id[text_id] for text_id in ids]
    return [[parse_score(entry.get("score"), 0, 1), _explanation(entry)] for entry in ordered]


def _check_ids(written_ids: list[str], ids: list[str]) -> None:
    """Raises `UnreadableError` unless the judge wrote each of the ids once, and no other."""
    counts = Counter(written_ids)
    ids_by_fault = {
        "no score for id": [text_id for text_id in ids if text_id not in counts],
        "more than one score for id": [text_id for text_id, count in counts.items() if count > 1 and text_id in ids],
        "a score for the unknown id": [quoted(text_id) for text_id in written_ids if text_id not in ids],
    }
    faults = [f"{fault} {', '.join(wrong[:_MOST_IDS_NAMED])}" for fault, wrong in ids_by_fault.items() if wrong]
    if faults:
        raise UnreadableError(f"the reply has {' and '.join(faults)}")


def _id_of(entry: dict[str, Any]) -> str:
    """Returns the id of an entry in the judge's list. "Reply 2" is read as "2"."""
    written_id = entry.get("id", entry.get("trajectory_id"))
    return re.sub(r"(?i)^reply\s*", "", str(written_id).strip())


def _explanation(entry: dict[str, Any]) -> str:
    """Returns the start of an entry's explanation, with any character that cannot be encoded replaced."""
    return str(entry.get("explanation") or "").encode(errors="replace").decode()[:_EXPLANATION_KEPT]
