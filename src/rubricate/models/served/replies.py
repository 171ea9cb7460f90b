"""Reads a verdict out of a chat completion, or says what is wrong with it."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import json_repair

from rubricate.errors import JudgmentError, quoted
from rubricate.models.protocol import YES_NO, Answer, Labels

# Below this the model was about to say something else, and the labels' odds mean little.
_LEAST_LABEL_MASS = 0.2
_DRESSING = " \t\r\n\"'`*_.,:()[]▁Ġ"
_VERDICT_KEY = re.compile(r"""["']?\b(?:verdict|score)\b["']?\s*:\s*["']?""", re.IGNORECASE)
_VERDICT_LINE = re.compile(r"[\W_]*(?:final )?(?:verdict|answer|score)[*_]*\s*:(.*)", re.IGNORECASE)
_REASON_KEPT = 1000


class UnreadableError(JudgmentError):
    """The message names the fault in words that the judge is shown on the next try."""


class CutShortError(UnreadableError):
    def __init__(self) -> None:
        super().__init__("the reply was cut short at the token cap")


@dataclass(frozen=True)
class Reply:
    content: str
    reasoning: str
    was_cut: bool
    tokens: list[dict[str, Any]]
    prompt_tokens: int | None
    completion_tokens: int | None

    @classmethod
    def parse(cls, completion: Any) -> "Reply":
        try:
            choice, usage = completion["choices"][0], completion.get("usage") or {}
            message = choice["message"]
            counts = [usage.get(name) for name in ("prompt_tokens", "completion_tokens")]
            content = message.get("content") or ""
            if isinstance(content, list):
                content = "".join(part.get("text") or "" for part in content)
            tokens = (choice.get("logprobs") or {}).get("content") or []
            return cls(
                str(content),
                str(message.get("reasoning") or message.get("reasoning_content") or ""),
                choice.get("finish_reason") == "length",
                [token for token in tokens if isinstance(token, dict) and isinstance(token.get("token"), str)],
                *(count if isinstance(count, int) and count > 0 else None for count in counts),
            )
        except (LookupError, TypeError, AttributeError):
            raise UnreadableError(f"the server's answer is not a chat completion: {quoted(completion)}") from None

    @property
    def has_logprobs(self) -> bool:
        return any(token.get("top_logprobs") for token in self.tokens)

    @property
    def is_thinking(self) -> bool:
        return self.content.lstrip().startswith("<think") or (not self.content.strip() and bool(self.reasoning))


def schema_for(labels: Labels) -> dict[str, Any]:
    """The reason comes first, so that the verdict follows from it."""
    name, kind = (
        ("verdict", {"type": "string", "enum": ["yes", "no"]})
        if labels == YES_NO
        else ("score", {"type": "number", "minimum": 0, "maximum": 1})
    )
    properties = {"reason": {"type": "string"}, name: kind}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def read_probability(reply: Reply, labels: Labels) -> Answer | None:
    """The labels' expected value at the verdict's position, if the reply has a position and logprobs for it."""
    token = _verdict_token(reply)
    if token is None:
        return None
    worth = {label.lower() if len(label) > 1 else label: value for label, value in labels}
    mass = expected = 0.0
    candidates = token.get("top_logprobs")
    for candidate in candidates if isinstance(candidates, list) else []:
        if not isinstance(candidate, dict) or not isinstance(candidate.get("logprob"), int | float):
            continue
        word = str(candidate.get("token")).strip(_DRESSING)
        value = worth.get(word.lower() if len(word) > 1 else word)
        if value is not None and candidate["logprob"] <= 1e-3:
            mass += math.exp(candidate["logprob"])
            expected += math.exp(candidate["logprob"]) * value
    return Answer(expected / mass) if mass >= _LEAST_LABEL_MASS else None


def read_written(reply: Reply, labels: Labels) -> Answer:
    """The final verdict as written. Thinking and drafts never count, and nothing unfinished is completed."""
    if reply.was_cut:
        raise CutShortError
    text = _after_thinking(reply.content if reply.content.strip() else _closing_object(reply.reasoning)).strip()
    if not text:
        raise UnreadableError("the reply holds no final answer")
    stated = _stated_in_json(text) or _stated_on_last_line(text)
    values = {_value(verdict, labels) for verdict, _ in stated}
    if len(values) > 1:
        raise UnreadableError("the reply holds verdicts that disagree")
    reason = str(stated[-1][1]).encode(errors="replace").decode()
    return Answer(values.pop(), written=True, reason=reason[:_REASON_KEPT])


def _verdict_token(reply: Reply) -> dict[str, Any] | None:
    """The first token, unless the server wrote on past its cap: then the verdict may stand anywhere."""
    if not reply.tokens or (reply.reasoning and not reply.content.strip()):
        return None
    if len(reply.tokens) == 1 and len(reply.content.split()) <= 1:
        return reply.tokens[0]
    text = "".join(token["token"] for token in reply.tokens)
    if reply.reasoning and "</think>" not in text:
        # The tokens may cover the reasoning too, with nothing to mark its end.
        final = reply.content if text.endswith(reply.content) else ""
    else:
        final = _after_thinking(text)
    keys = list(_VERDICT_KEY.finditer(final))
    last_line = final.rstrip().rpartition("\n")[2]
    if reply.was_cut:
        from_verdict = "" if keys or "{" in final else final
    elif keys:
        from_verdict = final[keys[0].end() :] if len(keys) == 1 else ""
    else:
        from_verdict = final[final.rindex(last_line) :] if len(last_line.split()) == 1 else ""
    position = len(text) - len(from_verdict.lstrip(_DRESSING))
    for token in reply.tokens:
        position -= len(token["token"])
        if position < 0:
            return token
    return None


def _after_thinking(text: str) -> str:
    final = text.rpartition("</think>")[2]
    return "" if final.lstrip().startswith("<think>") else final


def _closing_object(reasoning: str) -> str:
    """Some servers file a whole answer as reasoning. It is final only if nothing follows it."""
    if len(reasoning.split()) == 1:
        return reasoning
    text = reasoning.rstrip("` \n")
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
    objects = [pairs for _, _, pairs in found]
    if not objects and "{" in text and len(_VERDICT_KEY.findall(text)) == 1:
        repaired = json_repair.loads(text[text.index("{") : text.rindex("}") + 1])
        objects = [list(repaired.items())] if isinstance(repaired, dict) else []
    stated = [
        (value, dict(pairs).get("reason") or "")
        for pairs in objects
        for key, value in pairs
        if key.lower() in ("verdict", "score")
    ]
    if len(_VERDICT_KEY.findall(_outside(text, found))) > (0 if found else 1):
        raise UnreadableError("the reply holds more than one verdict")
    return stated


def _outside(text: str, objects: list[tuple[int, int, Any]]) -> str:
    """The text around the objects, less a label such as 'Verdict:' that merely introduces one."""
    for start, end, _ in reversed(objects):
        text = text[:start].rstrip().removesuffix("json").rstrip("`*: \n") + " " + text[end:]
    return text


def _stated_on_last_line(text: str) -> list[tuple[Any, Any]]:
    """For servers that ignore the schema: a bare answer, or 'Verdict: yes' after the reason."""
    reason, _, last_line = text.rpartition("\n")
    labelled = _VERDICT_LINE.fullmatch(last_line)
    if not labelled and len(last_line.split()) > 1:
        raise UnreadableError("the reply holds no verdict in the form asked for")
    return [((labelled[1] if labelled else last_line).strip(" *`\"'").removesuffix("."), reason.strip())]


def _value(verdict: Any, labels: Labels) -> float:
    spelled = str(verdict).strip().lower()
    if labels == YES_NO:
        if spelled not in ("yes", "no", "true", "false"):
            raise UnreadableError(f'the verdict {quoted(verdict)} is not "yes" or "no"')
        return float(spelled in ("yes", "true"))
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d+)?", spelled) or float(spelled) > 1:
        raise UnreadableError(f"the score {quoted(verdict)} is not a number from 0 to 1")
    return float(spelled)
