"""Reads a form from what a model wrote out, or says what is wrong with it."""

import json
import re
from typing import Any, NamedTuple

from rubricate.models.protocol import Form, UnreadableError
from rubricate.models.served.answers.quoting import JudgedText, QuotedError
from rubricate.models.served.answers.replies import CutShortError, Reply, after_thinking, with_valid_escapes
from rubricate.models.served.answers.written import TAG, continues_the_sentence, follows_a_quoted_mark, is_one_object

_DOCUMENT_START = re.compile(r"""\{(?=\s*["'])|\[(?=\s*\{)""")


class _Document(NamedTuple):
    """A decoded JSON value, and its span in the reply."""

    value: Any
    start: int
    end: int


def read_form(reply: Reply, form: Form, judged: JudgedText) -> Any:
    """Returns what `form.read` makes of the JSON in the reply.

    Only the final answer counts, and nothing unfinished or malformed is repaired. A form is a request for JSON that
    follows a schema. `judged` is the text under review: JSON that the reply quotes from it is no answer.
    """
    if reply.was_cut:
        raise CutShortError
    is_in_reasoning = not reply.content.strip()
    text = with_valid_escapes(after_thinking(reply.reasoning if is_in_reasoning else reply.content))
    documents = _documents_in(text)
    after_json = TAG.sub("", text[documents[-1].end :]) if documents else ""
    # Some servers file a whole answer as reasoning. It is final only if nothing follows it.
    ends_in_json = bool(documents) and not after_json.strip()
    if not text.strip() or (is_in_reasoning and not ends_in_json):
        raise UnreadableError("the reply holds no final answer")
    # JSON in mid-sentence may be the judge quoting a rollout.
    if not documents or continues_the_sentence(after_json):
        raise UnreadableError("the reply holds no JSON object in the form asked for")
    if follows_a_quoted_mark(reply, judged):
        raise QuotedError
    if not is_one_object(reply):
        documents = _without_quotations(documents, text, judged)
    values = [document.value for document in documents]
    required = set(form.schema["required"])
    answers = [value for value in values if isinstance(value, dict) and value.keys() & required]
    if is_in_reasoning or not answers:
        answers = values[-1:]
    if any(answer != answers[-1] for answer in answers):
        raise UnreadableError("the reply holds answers that disagree")
    return form.read(answers[-1])


def _without_quotations(documents: list[_Document], text: str, judged: JudgedText) -> list[_Document]:
    """Returns the documents that the judged text does not hold. The judge's own answer has to come last.

    `documents` are the JSON values found in `text`, which is the judge's reply.
    """
    unquoted = [document for document in documents if not judged.holds_json(text[document.start : document.end])]
    if documents[-1] not in unquoted:
        raise QuotedError
    return unquoted


def _documents_in(text: str) -> list[_Document]:
    """Returns each outermost JSON object or list of objects. Raises if the last one is unfinished or malformed."""
    decoder = json.JSONDecoder(object_pairs_hook=_dict_of_distinct_keys, strict=False)
    documents = []
    position = 0
    while opening := _DOCUMENT_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, opening.start())
            documents.append(_Document(value, opening.start(), position))
        except (ValueError, RecursionError) as error:
            position = max(getattr(error, "pos", len(text)), opening.end())
            if _DOCUMENT_START.search(text, position):
                continue
            if "}" not in text[position:]:
                raise CutShortError from None
            raise UnreadableError("the reply is not valid JSON") from None
    return documents


def _dict_of_distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the pairs as a dict with its keys in lower case. Raises `UnreadableError` if a key comes twice."""
    document = {key.lower(): value for key, value in pairs}
    if len(document) < len(pairs):
        raise UnreadableError("the reply gives a key twice")
    return document
