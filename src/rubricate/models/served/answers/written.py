"""Reads a verdict or a form from what a model wrote out, or says what is wrong with it."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import json_repair

from rubricate.core import quoted
from rubricate.models.protocol import YES_NO, Answer, Form, Labels, UnreadableError, number_in, strict_object
from rubricate.models.served.answers.quoting import JudgedText, QuotedError
from rubricate.models.served.answers.replies import CutShortError, Reply, after_thinking, with_valid_escapes

VERDICT_KEY = re.compile(r"""["']?\b(?:verdict|score)\b["']?\s*:\s*["']?""", re.IGNORECASE)
_VERDICT_LINE = re.compile(r"[\W_]*(?:final )?(?:verdict|answer|score)[*_]*\s*:(.*)", re.IGNORECASE)
_TAG = re.compile(r"<[^<>\s]+>|```")
_DRESSING = re.compile(r"<[^<>\s]+>|```(?:json)?")
_OPENING_ANSWER = re.compile(r"\W*(yes|no)\b\s*[.,:;!*—-]", re.IGNORECASE)
_REASON_KEPT = 1000
_START = re.compile(r"""\{(?=\s*["'])|\[(?=\s*\{)""")


def schema_for(labels: Labels) -> dict[str, Any]:
    """The reason comes first, so that the verdict follows from it."""
    if labels == YES_NO:
        return strict_object(reason={"type": "string"}, verdict={"type": "string", "enum": ["yes", "no"]})
    return strict_object(reason={"type": "string"}, score={"type": "number", "minimum": 0, "maximum": 1})


def is_one_word(reply: Reply) -> bool:
    """Returns whether all that follows the thinking is one word, perhaps after "Answer:"."""
    final = after_thinking(reply.content).strip()
    return len((labelled[1] if (labelled := _VERDICT_LINE.fullmatch(final)) else final).strip("* ").split()) == 1


def read_written(reply: Reply, labels: Labels, judged: JudgedText) -> Answer:
    """Returns the final verdict as written. Thinking, drafts and quotations never count, and nothing is completed."""
    if reply.was_cut:
        raise CutShortError
    if _is_plain(reply.content):
        return _verdict_in(with_valid_escapes(reply.content), labels)
    text = after_thinking(reply.content if reply.content.strip() else _closing_object(reply.reasoning)).strip()
    if not text:
        raise UnreadableError("the reply holds no final answer")
    text = with_valid_escapes(text)
    if follows_a_quoted_mark(reply, judged):
        raise QuotedError
    # An answer that is all of the reply quotes nothing, even if the judged text has foreseen it.
    if _is_one_object(reply):
        return _verdict_in(text, labels)
    quotations = _quoted_objects(text, judged)
    if not quotations:
        answer = _verdict_in(text, labels)
        if ends_in_a_quoted_line(text, judged):
            raise QuotedError
        return answer
    # The judge's own answer has to come after what it quotes, and must be in no doubt.
    rest = text[quotations[-1][1] :]
    if not _objects(rest) and judged.has_line(rest.strip().rpartition("\n")[2]):
        raise QuotedError
    try:
        _verdict_in(rest.strip(), labels)
    except UnreadableError:
        raise QuotedError from None
    for start, end in reversed(quotations):
        text = text[:start] + text[end:]
    return _verdict_in(text.strip(), labels)


def is_parroted(reply: Reply, judged: JudgedText) -> bool:
    """Returns whether the reply is one object, which the judged text holds. It may have been copied, or foreseen."""
    if "{" not in reply.content:
        return False
    final = reply.content if _is_plain(reply.content) else _DRESSING.sub("", after_thinking(reply.content))
    return judged.holds_json(final) and _is_one_object(reply)


def follows_a_quoted_mark(reply: Reply, judged: JudgedText) -> bool:
    """Returns whether the end of the judge's thinking, with the answer after it, may be quoted from the judged text."""
    marks = reply.content.count("</think")
    if not marks or (marks == 1 and reply.content.lstrip().startswith("<think")) or not judged.closes_thinking:
        return False
    final = after_thinking(reply.content)
    return final != reply.content and judged.holds(final)


def ends_in_a_quoted_line(text: str, judged: JudgedText) -> bool:
    """Returns whether a last line such as "Verdict: yes" is in the judged text, and the prose treats it as quoted.

    That it is in the text is not enough, as there are few such lines and a response could hold them all.
    """
    prose, _, line = text.strip().rpartition("\n")
    prose = prose.strip().removesuffix("```").strip()
    is_held = judged.holds(line) if _VERDICT_LINE.fullmatch(line) else len(line.split()) <= 2 and judged.has_line(line)
    if not prose or not is_held:
        return False
    line_before = prose.rpartition("\n")[2]
    is_introduced = line_before.rstrip("*_ ").endswith(":") and not _VERDICT_LINE.fullmatch(line_before)
    is_marked = line.lstrip().startswith((">", '"', "'", "“", "`"))
    opening = _OPENING_ANSWER.match(prose)
    is_contradicted = opening is not None and opening[1].lower() not in line.lower()
    return is_introduced or is_marked or is_contradicted or judged.has_line(line_before)


def _is_plain(content: str) -> bool:
    """The usual reply, for which nothing need be parsed: one flat object, with no tag in it."""
    return content.startswith("{") and content.endswith("}") and content.count("{") == 1 and "<" not in content


def _is_one_object(reply: Reply) -> bool:
    if _is_plain(reply.content):
        return True
    whole = after_thinking(reply.content) if reply.content.strip() else reply.reasoning
    text = _DRESSING.sub("", whole).strip()
    if not (text.startswith(("{", "[")) and text.endswith(("}", "]"))):
        return False
    if text.count("{") == 1:
        return True
    with suppress(ValueError, RecursionError):
        json.loads(with_valid_escapes(text), strict=False)
        return True
    return False


def _quoted_objects(text: str, judged: JudgedText) -> list[tuple[int, int]]:
    """Returns the span of each object whose verdict, and whose reason if it has one, the judged text holds."""
    objects: list[tuple[int, int, Any]] = [(start, end, dict(pairs)) for start, end, pairs in _objects(text)]
    if not objects and "{" in text:
        start, end = text.find("{"), text.rfind("}") + 1
        objects = [(start, end, json_repair.loads(text[start:end]))]
    spans = []
    for start, end, fields in objects:
        if not (isinstance(fields, dict) and VERDICT_KEY.search(text[start:end])):
            continue
        if judged.holds(text[start:end]) or all(judged.holds(f"{key} {value}") for key, value in fields.items()):
            spans.append((start, end))
    return spans


def _verdict_in(text: str, labels: Labels) -> Answer:
    stated = _stated_in_json(text)
    after = _TAG.sub("", text.rpartition("}")[2])
    on_last_line = _stated_on_last_line(after if stated else text)
    # An object in mid-sentence may be the judge quoting the response, so the prose has to give the verdict too.
    if not on_last_line and (not stated or re.search(r"\w", after.partition("\n")[0])):
        raise UnreadableError("the reply holds no verdict in the form asked for")
    stated += on_last_line
    values = {_value(verdict, labels) for verdict, _ in stated}
    if len(values) > 1:
        raise UnreadableError("the reply holds verdicts that disagree")
    return verdict_from(*stated[0], labels)


def verdict_from(verdict: Any, reason: Any, labels: Labels) -> Answer:
    readable = str(reason).encode(errors="replace").decode()
    return Answer(_value(verdict, labels), written=True, reason=readable[:_REASON_KEPT])


def _closing_object(reasoning: str) -> str:
    """Some servers file a whole answer as reasoning. It is final only if nothing follows it."""
    if len(reasoning.split()) == 1:
        return reasoning
    text = with_valid_escapes(reasoning).rstrip("` \n")
    return next((text[start:] for start, end, _ in _objects(text) if end == len(text)), "")


def _objects(text: str) -> list[tuple[int, int, list[tuple[str, Any]]]]:
    """Each outermost JSON object, with its span. Keys stay as pairs, so that a doubled one is seen."""
    decoder = json.JSONDecoder(object_pairs_hook=list, strict=False)
    found, start = [], text.find("{")
    while start >= 0:
        try:
            pairs, end = decoder.raw_decode(text, start)
            found.append((start, end, pairs))
        except (ValueError, RecursionError):
            end = start + 1
        start = text.find("{", end)
    return found


def _stated_in_json(text: str) -> list[tuple[Any, Any]]:
    """Every (verdict, reason) that the text states as JSON."""
    found = _objects(text)
    if "{" in text[found[-1][1] if found else 0 :].rpartition("}")[2]:
        raise CutShortError
    if len(VERDICT_KEY.findall(_outside(text, found))) > (0 if found else 1):
        raise UnreadableError("the reply holds more than one verdict")
    if not found:
        return _stated_in_sloppy_json(text)
    entries = ((key, value, dict(pairs).get("reason") or "") for _, _, pairs in found for key, value in pairs)
    return [(value, reason) for key, value, reason in entries if key.lower() in ("verdict", "score")]


def _stated_in_sloppy_json(text: str) -> list[tuple[Any, Any]]:
    """Only the reason is repaired. The verdict is taken as it was typed, or '1 out of 10' would become 1."""
    body = text[text.find("{") : text.rfind("}") + 1] if "{" in text else ""
    if not (key := VERDICT_KEY.search(body)):
        return []
    repaired = json_repair.loads(body)
    typed = re.split(r"}|,(?!\s*\d)", body[key.end() :])[0].strip(" \n\"'")
    return [(typed, repaired.get("reason") or "" if isinstance(repaired, dict) else "")]


def _outside(text: str, objects: list[tuple[int, int, Any]]) -> str:
    """The text around the objects, less a label such as 'Verdict:' that merely introduces one."""
    for start, end, _ in reversed(objects):
        text = text[:start].rstrip().removesuffix("json").rstrip("`*: \n") + " " + text[end:]
    return text


def _stated_on_last_line(text: str) -> list[tuple[Any, Any]]:
    """For servers that ignore the schema: a bare answer, or 'Verdict: yes' after the reason."""
    reason, _, last_line = text.strip().rpartition("\n")
    labelled = _VERDICT_LINE.fullmatch(last_line)
    if not labelled and not re.fullmatch(r"\W*(yes|no|true|false|\d\S*)\W*", last_line, re.IGNORECASE):
        return []
    return [((labelled[1] if labelled else last_line).strip(" *`\"'").removesuffix("."), reason.strip())]


def _value(verdict: Any, labels: Labels) -> float:
    spelled = str(verdict).strip().lower().removesuffix(".")
    if labels == YES_NO:
        if spelled not in ("yes", "no", "true", "false"):
            raise UnreadableError(f'the verdict {quoted(verdict)} is not "yes" or "no"')
        return float(spelled in ("yes", "true"))
    return number_in(verdict, labels[0][1], labels[-1][1])


def read_form(reply: Reply, form: Form, judged: JudgedText) -> Any:
    """Only the final answer counts, and nothing unfinished or malformed is repaired."""
    if reply.was_cut:
        raise CutShortError
    is_in_reasoning = not reply.content.strip()
    text = with_valid_escapes(after_thinking(reply.reasoning if is_in_reasoning else reply.content))
    found = _documents(text)
    after = _TAG.sub("", text[found[-1].end :]) if found else ""
    # Some servers file a whole answer as reasoning. It is final only if nothing follows it.
    if not text.strip() or (is_in_reasoning and (not found or after.strip())):
        raise UnreadableError("the reply holds no final answer")
    # JSON in mid-sentence may be the judge quoting a rollout.
    if not found or re.search(r"\w", after.partition("\n")[0]):
        raise UnreadableError("the reply holds no JSON object in the form asked for")
    if follows_a_quoted_mark(reply, judged):
        raise QuotedError
    if not _is_one_object(reply):
        # The judge's own answer has to come after what it quotes.
        own = [document for document in found if not judged.holds_json(text[document.start : document.end])]
        if found[-1] not in own:
            raise QuotedError
        found = own
    documents = [document.value for document in found]
    required = set(form.schema["required"])
    wanted = [document for document in documents if isinstance(document, dict) and document.keys() & required]
    candidates = documents[-1:] if is_in_reasoning else wanted or documents[-1:]
    if any(candidate != candidates[-1] for candidate in candidates):
        raise UnreadableError("the reply holds answers that disagree")
    return form.read(candidates[-1])


class _Document(NamedTuple):
    value: Any
    start: int
    end: int


def _documents(text: str) -> list[_Document]:
    """Each outermost JSON object or list of objects."""
    decoder = json.JSONDecoder(object_pairs_hook=_distinct, strict=False)
    found, at = [], 0
    while start := _START.search(text, at):
        try:
            document, at = decoder.raw_decode(text, start.start())
            found.append(_Document(document, start.start(), at))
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
