"""Criteria, edits and messages as the plain data that the store keeps."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from rubricate.core import Check, Criterion, Edit, Group, Image, Message, ToolCall
from rubricate.core.rubric import STORED_FUNCTION

_LEAST_WORTH_PACKING = 512
_PLAIN = ("text", "weight", "required", "levels")
_RARE = ("per_turn", "examples", "judge", "is_guard", "task", "applies_if")


def criteria_data(criteria: Iterable[Criterion]) -> list[dict[str, Any]]:
    entries = []
    for each in criteria:
        check = each.check and {
            "name": STORED_FUNCTION if callable(each.check.test) else each.check.test,
            "argument": each.check.argument,
            "is_penalty": each.check.is_penalty,
            **({"code": each.check.code, "state": each.check.state} if each.check.code else {}),
            **({"reads": each.check.reads} if each.check.reads != "answer" else {}),
        }
        rare = {name: value for name in _RARE if (value := getattr(each, name))}
        entries.append({name: getattr(each, name) for name in _PLAIN} | {"check": check} | rare)
    return entries


def criteria_from(entries: Iterable[dict[str, Any]]) -> tuple[Criterion, ...]:
    criteria = []
    for each in entries:
        check = each["check"] and _check_from(each["check"])
        levels = tuple((level, text) for level, text in each["levels"])
        rare = "per_turn" in each, tuple(map(tuple, each.get("examples", ()))), each.get("judge"), "is_guard" in each
        scope = each.get("task"), each.get("applies_if")
        criteria.append(Criterion(each["text"], each["weight"], each["required"], levels, check, *rare, *scope))
    return tuple(criteria)


def _check_from(data: dict[str, Any]) -> Check:
    argument = tuple(data["argument"]) if isinstance(data["argument"], list) else data["argument"]
    digests = data.get("code", ""), data.get("state", "")
    return Check(data["name"], argument, data["is_penalty"], *digests, reads=data.get("reads", "answer"))


def edit_data(edit: Edit) -> dict[str, Any]:
    return {"operation": edit.operation, "removed": criteria_data(edit.removed), "added": criteria_data(edit.added)}


def edit_from(data: dict[str, Any]) -> Edit:
    return Edit(data["operation"], criteria_from(data["removed"]), criteria_from(data["added"]))


def messages_data(messages: Iterable[Message], with_links: bool = True) -> list[dict[str, Any]]:
    """The links between calls and results are left out of digests, which must be those that format 1 has."""
    entries = []
    for each in messages:
        calls = [_call_data(call, with_links) for call in each.tool_calls]
        rare = {"calls": calls, "thinking": each.thinking, "unsupported": each.unsupported}
        rare["digest"] = each.unsupported_digest
        rare["images"] = [_image_data(*placed) for placed in each.images]
        if each.answers and with_links:
            rare["answers"] = _call_data(each.answers, True)
        entries.append({"role": each.role, "text": each.text} | {key: value for key, value in rare.items() if value})
    return entries


def _image_data(at: int, image: Image) -> list[Any]:
    return [at, image.digest, image.source, image.fault, image.is_outage] if image.fault else [at, image.digest]


def _call_data(call: ToolCall, with_id: bool) -> list[str]:
    return [call.name, call.arguments, *([call.id] if with_id and call.id else ())]


def messages_from(entries: Iterable[dict[str, Any]], image_of: Callable[[str], Image]) -> tuple[Message, ...]:
    messages = []
    for each in entries:
        calls = tuple(ToolCall(*call) for call in each.get("calls", ()))
        rare = each.get("thinking", ""), tuple(each.get("unsupported", ())), each.get("digest", "")
        answers = ToolCall(*each["answers"]) if "answers" in each else None
        images = tuple(
            (at, Image.absent(*absence) if absence else image_of(digest))
            for at, digest, *absence in each.get("images", ())
        )
        messages.append(Message(each["role"], each["text"], calls, *rare, answers, images=images))
    return tuple(messages)


def prompt_digest(group: Group) -> str:
    """Returns what makes a prompt the same one from step to step."""
    return digest(messages_data(group.rollouts[0].prompt, False)).hex()


def content_digest(group: Group) -> bytes:
    return digest([[messages_data(each.response, False), each.outcome, each.id] for each in group.rollouts])


def digest(data: object) -> bytes:
    return hashlib.blake2b(as_json(data).encode(), digest_size=8).digest()


def storable(text: str) -> str:
    """SQLite refuses half of a surrogate pair."""
    return text.encode(errors="replace").decode()


def as_json(value: object) -> str:
    return storable(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def packed(value: object) -> str | bytes:
    """Returns it as JSON, which is compressed if it is long."""
    text = as_json(value)
    return text if len(text) < _LEAST_WORTH_PACKING else zlib.compress(text.encode())


def unpacked(stored: str | bytes) -> Any:
    return json.loads(stored if isinstance(stored, str) else zlib.decompress(stored))
