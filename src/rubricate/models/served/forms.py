"""Finds a filled-in form in what a model wrote, or says what is wrong with it."""

import json
import re
from typing import Any

from rubricate.models.protocol import Form, UnreadableError
from rubricate.models.served.replies import CutShortError, Reply, after_thinking

_START = re.compile(r"""\{(?=\s*["'])|\[(?=\s*\{)""")
_TAG = re.compile(r"<[^<>\s]+>|```")


def read_form(reply: Reply, form: Form) -> Any:
    """Only the final answer counts, and nothing unfinished or malformed is repaired."""
    if reply.was_cut:
        raise CutShortError
    is_in_reasoning = not reply.content.strip()
    text = after_thinking(reply.reasoning if is_in_reasoning else reply.content)
    found = _documents(text)
    after = _TAG.sub("", text[found[-1][1] :]) if found else ""
    # Some servers file a whole answer as reasoning. It is final only if nothing follows it.
    if not text.strip() or (is_in_reasoning and (not found or after.strip())):
        raise UnreadableError("the reply holds no final answer")
    # JSON in mid-sentence may be the judge quoting a rollout.
    if not found or re.search(r"\w", after.partition("\n")[0]):
        raise UnreadableError("the reply holds no JSON object in the form asked for")
    documents = [document for document, _ in found]
    wanted = [each for each in documents if isinstance(each, dict) and each.keys() & set(form.schema["required"])]
    candidates = documents[-1:] if is_in_reasoning else wanted or documents[-1:]
    if any(each != candidates[-1] for each in candidates):
        raise UnreadableError("the reply holds answers that disagree")
    return form.read(candidates[-1])


def _documents(text: str) -> list[tuple[Any, int]]:
    """Each outermost JSON object or list of objects, and where it ends."""
    decoder = json.JSONDecoder(object_pairs_hook=_distinct, strict=False)
    found, at = [], 0
    while start := _START.search(text, at):
        try:
            document, at = decoder.raw_decode(text, start.start())
            found.append((document, at))
        except (ValueError, RecursionError) as error:
            if not _START.search(text, at := max(getattr(error, "pos", len(text)), start.end())):
                if "}" not in text[at:]:
                    raise CutShortError from None
                raise UnreadableError("the reply is not valid JSON") from None
    return found


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document = {key.lower(): value for key, value in pairs}
    if len(document) < len(pairs):
        raise UnreadableError("the reply gives a key twice")
    return document
