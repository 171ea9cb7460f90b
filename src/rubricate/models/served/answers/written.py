"""Reads a verdict from what a model wrote out, or says what is wrong with it."""

import json
import re
from contextlib import suppress
from typing import Any

import json_repair

from rubricate.core import quoted
from rubricate.models.protocol import YES_NO, Answer, Labels, UnreadableError, parse_score, strict_object
from rubricate.models.served.answers.quoting import JudgedText, QuotedError
from rubricate.models.served.answers.replies import CutShortError, Reply, after_thinking, with_valid_escapes

VERDICT_KEY = re.compile(r"""["']?\b(?:verdict|score)\b["']?\s*:\s*["']?""", re.IGNORECASE)
_VERDICT_LINE = re.compile(r"[\W_]*(?:final )?(?:verdict|answer|score)[*_]*\s*:(.*)", re.IGNORECASE)
TAG = re.compile(r"<[^<>\s]+>|```")
_DRESSING = re.compile(r"<[^<>\s]+>|```(?:json)?")
_OPENING_ANSWER = re.compile(r"\W*(yes|no)\b\s*[.,:;!*—-]", re.IGNORECASE)
_REASON_KEPT = 1000


def schema_for(labels: Labels) -> dict[str, Any]:
    """Returns the JSON schema of a written verdict. The reason comes first, so that the verdict follows from it."""
    if labels == YES_NO:
        return strict_object(reason={"type": "string"}, verdict={"type": "string", "enum": ["yes", "no"]})
    return strict_object(reason={"type": "string"}, score={"type": "number", "minimum": 0, "maximum": 1})


def is_one_word(reply: Reply) -> bool:
    """Returns whether all that follows the thinking is one word, perhaps after "Answer:"."""
    final = after_thinking(reply.content).strip()
    labelled = _VERDICT_LINE.fullmatch(final)
    answer = labelled[1] if labelled else final
    return len(answer.strip("* ").split()) == 1


def read_written(reply: Reply, labels: Labels, judged: JudgedText) -> Answer:
    """Returns the final verdict as written. Thinking, drafts and quotations never count, and nothing is completed.

    `labels` are the possible answers, each with its value. `judged` is the text under review, which the reply may
    quote.
    """
    if reply.was_cut:
        raise CutShortError
    if _is_flat_object(reply.content):
        return _verdict_in(with_valid_escapes(reply.content), labels)
    written = reply.content if reply.content.strip() else _closing_object(reply.reasoning)
    text = after_thinking(written).strip()
    if not text:
        raise UnreadableError("the reply holds no final answer")
    text = with_valid_escapes(text)
    if follows_a_quoted_mark(reply, judged):
        raise QuotedError
    # An answer that is all of the reply quotes nothing, even if the judged text has foreseen it.
    if is_one_object(reply):
        return _verdict_in(text, labels)
    quotations = _quoted_objects(text, judged)
    if quotations:
        return _verdict_after_quotations(text, quotations, labels, judged)
    answer = _verdict_in(text, labels)
    if ends_in_a_quoted_line(text, judged):
        raise QuotedError
    return answer


def _verdict_after_quotations(
    text: str, quotations: list[tuple[int, int]], labels: Labels, judged: JudgedText
) -> Answer:
    """Returns the judge's own verdict in a text that also quotes some, at the spans in `quotations`.

    The judge's own has to come after what it quotes, and must be in no doubt. `labels` are the possible answers, each
    with its value. `judged` is the text under review. Raises `QuotedError` if the verdict may be a quotation from that.
    """
    _, last_end = quotations[-1]
    rest = text[last_end:]
    last_line = rest.strip().rpartition("\n")[2]
    if not _json_objects(rest) and judged.has_line(last_line):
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
    final = reply.content if _is_flat_object(reply.content) else _DRESSING.sub("", after_thinking(reply.content))
    return judged.holds_json(final) and is_one_object(reply)


def follows_a_quoted_mark(reply: Reply, judged: JudgedText) -> bool:
    """Returns whether the end of the judge's thinking, with the answer after it, may be quoted from the judged text.

    The text under review, `judged`, could hold `</think>` and then a verdict, to pass for the judge's own answer.
    """
    closing_count = reply.content.count("</think")
    if not closing_count:
        return False
    closes_own_thinking = closing_count == 1 and reply.content.lstrip().startswith("<think")
    if closes_own_thinking or not judged.closes_thinking:
        return False
    final = after_thinking(reply.content)
    return final != reply.content and judged.holds(final)


def ends_in_a_quoted_line(text: str, judged: JudgedText) -> bool:
    """Returns whether a last line such as "Verdict: yes" is in the judged text, and the prose treats it as quoted.

    That it is in the text is not enough, as there are few such lines and a response could hold them all.
    """
    prose, _, line = text.strip().rpartition("\n")
    prose = prose.strip().removesuffix("```").strip()
    if not prose or not _is_line_held(line, judged):
        return False
    line_before = prose.rpartition("\n")[2]
    is_introduced = line_before.rstrip("*_ ").endswith(":") and not _VERDICT_LINE.fullmatch(line_before)
    is_marked = line.lstrip().startswith((">", '"', "'", "“", "`"))
    opening = _OPENING_ANSWER.match(prose)
    is_contradicted = opening is not None and opening[1].lower() not in line.lower()
    return is_introduced or is_marked or is_contradicted or judged.has_line(line_before)


def _is_line_held(line: str, judged: JudgedText) -> bool:
    """Returns whether the judged text holds a line like "Verdict: yes" anywhere, or a bare answer as a whole line."""
    if _VERDICT_LINE.fullmatch(line):
        return judged.holds(line)
    return len(line.split()) <= 2 and judged.has_line(line)


def _is_flat_object(content: str) -> bool:
    """Returns whether this is the usual reply, which needs no parsing: one flat object, with no tag in it."""
    return content.startswith("{") and content.endswith("}") and content.count("{") == 1 and "<" not in content


def is_one_object(reply: Reply) -> bool:
    """Returns whether the final answer is one JSON object or list, with only tags or code fences around it."""
    if _is_flat_object(reply.content):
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
    """Returns the span of each JSON object in the judge's `text` that may be quoted from the text under review.

    That is an object whose verdict, and whose reason if it has one, `judged` holds.
    """
    objects: list[tuple[int, int, Any]] = [(start, end, dict(pairs)) for start, end, pairs in _json_objects(text)]
    if not objects and "{" in text:
        start = text.find("{")
        end = text.rfind("}") + 1
        objects = [(start, end, json_repair.loads(text[start:end]))]
    spans = []
    for start, end, fields in objects:
        if not (isinstance(fields, dict) and VERDICT_KEY.search(text[start:end])):
            continue
        if judged.holds(text[start:end]) or all(judged.holds(f"{key} {value}") for key, value in fields.items()):
            spans.append((start, end))
    return spans


def _verdict_in(text: str, labels: Labels) -> Answer:
    """Returns the verdict that the text states, as JSON or on its last line.

    Raises if it states none, or several that differ. `labels` are the possible answers, each with its value.
    """
    stated = _stated_in_json(text)
    after_json = TAG.sub("", text.rpartition("}")[2])
    on_last_line = _stated_on_last_line(after_json if stated else text)
    # An object in mid-sentence may be the judge quoting the response, so the prose has to give the verdict too.
    if not on_last_line and (not stated or continues_the_sentence(after_json)):
        raise UnreadableError("the reply holds no verdict in the form asked for")
    stated += on_last_line
    values = {_value_of(verdict, labels) for verdict, _ in stated}
    if len(values) > 1:
        raise UnreadableError("the reply holds verdicts that disagree")
    verdict, reason = stated[0]
    return verdict_from(verdict, reason, labels)


def continues_the_sentence(after_json: str) -> bool:
    """Returns whether the text that follows some JSON has words on the same line."""
    return bool(re.search(r"\w", after_json.partition("\n")[0]))


def verdict_from(verdict: Any, reason: Any, labels: Labels) -> Answer:
    """Returns a written verdict and its reason as an `Answer`. Raises `UnreadableError` if it is no valid verdict."""
    readable = str(reason).encode(errors="replace").decode()
    return Answer(_value_of(verdict, labels), written=True, reason=readable[:_REASON_KEPT])


def _closing_object(reasoning: str) -> str:
    """Returns the answer at the end of the reasoning, which is a lone word or a JSON object, or else "".

    Some servers file a whole answer as reasoning. It is final only if nothing follows it.
    """
    if len(reasoning.split()) == 1:
        return reasoning
    text = with_valid_escapes(reasoning).rstrip("` \n")
    for start, end, _ in _json_objects(text):
        if end == len(text):
            return text[start:]
    return ""


def _json_objects(text: str) -> list[tuple[int, int, list[tuple[str, Any]]]]:
    """Returns the start, end and (key, value) pairs of each outermost JSON object. Pairs show a doubled key."""
    decoder = json.JSONDecoder(object_pairs_hook=list, strict=False)
    objects = []
    start = text.find("{")
    while start >= 0:
        try:
            pairs, end = decoder.raw_decode(text, start)
            objects.append((start, end, pairs))
        except (ValueError, RecursionError):
            end = start + 1
        start = text.find("{", end)
    return objects


def _stated_in_json(text: str) -> list[tuple[Any, Any]]:
    """Returns every (verdict, reason) that the text states as JSON."""
    objects = _json_objects(text)
    last_end = objects[-1][1] if objects else 0
    after_last_brace = text[last_end:].rpartition("}")[2]
    if "{" in after_last_brace:
        raise CutShortError
    # With no valid object, one verdict may stand in a malformed one.
    allowed_outside = 0 if objects else 1
    if len(VERDICT_KEY.findall(_text_outside(text, objects))) > allowed_outside:
        raise UnreadableError("the reply holds more than one verdict")
    if not objects:
        return _stated_in_sloppy_json(text)
    stated = []
    for _, _, pairs in objects:
        reason = dict(pairs).get("reason") or ""
        stated += [(value, reason) for key, value in pairs if key.lower() in ("verdict", "score")]
    return stated


def _stated_in_sloppy_json(text: str) -> list[tuple[Any, Any]]:
    """Returns the (verdict, reason) in a malformed JSON object, as a list of one or none.

    Only the reason is repaired. The verdict is taken as it was typed, or '1 out of 10' would become 1.
    """
    body = text[text.find("{") : text.rfind("}") + 1] if "{" in text else ""
    key = VERDICT_KEY.search(body)
    if not key:
        return []
    repaired = json_repair.loads(body)
    typed = re.split(r"}|,(?!\s*\d)", body[key.end() :])[0].strip(" \n\"'")
    reason = repaired.get("reason") if isinstance(repaired, dict) else None
    return [(typed, reason or "")]


def _text_outside(text: str, objects: list[tuple[int, int, Any]]) -> str:
    """Returns the text around the objects, less a label such as 'Verdict:' that merely introduces one."""
    for start, end, _ in reversed(objects):
        before = text[:start].rstrip().removesuffix("json").rstrip("`*: \n")
        text = before + " " + text[end:]
    return text


def _stated_on_last_line(text: str) -> list[tuple[Any, Any]]:
    """Returns the (verdict, reason) of a text that ends in a bare answer or 'Verdict: yes', as a list of one or none.

    Servers that ignore the schema answer in this way.
    """
    reason, _, last_line = text.strip().rpartition("\n")
    labelled = _VERDICT_LINE.fullmatch(last_line)
    if not labelled and not re.fullmatch(r"\W*(yes|no|true|false|\d\S*)\W*", last_line, re.IGNORECASE):
        return []
    typed = labelled[1] if labelled else last_line
    verdict = typed.strip(" *`\"'").removesuffix(".")
    return [(verdict, reason.strip())]


def _value_of(verdict: Any, labels: Labels) -> float:
    """Returns what a written verdict is worth: 1 or 0 for yes or no, and else a number in the labels' range.

    `labels` are the possible answers, each with its value. Unless they are yes and no, the lowest comes first.
    """
    spelled = str(verdict).strip().lower().removesuffix(".")
    if labels == YES_NO:
        if spelled not in ("yes", "no", "true", "false"):
            raise UnreadableError(f'the verdict {quoted(verdict)} is not "yes" or "no"')
        return float(spelled in ("yes", "true"))
    return parse_score(verdict, lowest=labels[0][1], highest=labels[-1][1])
