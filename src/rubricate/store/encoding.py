"""Criteria, edits and messages as the plain data that the store keeps."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from rubricate.core import Check, Criterion, Edit, Group, Image, Message, ToolCall
from rubricate.core.rubric import STORED_FUNCTION

_LEAST_WORTH_PACKING = 512
_FIELDS_ALWAYS_STORED = ("text", "weight", "required", "levels")
_FIELDS_STORED_IF_SET = ("per_turn", "examples", "judge", "is_guard", "task", "applies_if")


def criteria_data(criteria: Iterable[Criterion]) -> list[dict[str, Any]]:
    """Returns criteria as data for JSON. Digests are taken of it, so the order of its keys matters."""
    entries = []
    for criterion in criteria:
        entry = {name: getattr(criterion, name) for name in _FIELDS_ALWAYS_STORED}
        entry["check"] = _check_data(criterion.check) if criterion.check else None
        for name in _FIELDS_STORED_IF_SET:
            if value := getattr(criterion, name):
                entry[name] = value
        entries.append(entry)
    return entries


def _check_data(check: Check) -> dict[str, Any]:
    """Returns a check as data for JSON. Of a Python function, only the digests of its code and state are stored."""
    data: dict[str, Any] = {
        "name": STORED_FUNCTION if callable(check.test) else check.test,
        "argument": check.argument,
        "is_penalty": check.is_penalty,
    }
    if check.code:
        data["code"] = check.code
        data["state"] = check.state
    if check.reads != "answer":
        data["reads"] = check.reads
    return data


def criteria_from(entries: Iterable[dict[str, Any]]) -> tuple[Criterion, ...]:
    """Returns the criteria that `criteria_data` encoded."""
    return tuple(
        Criterion(
            text=entry["text"],
            weight=entry["weight"],
            required=entry["required"],
            levels=tuple((level, text) for level, text in entry["levels"]),
            check=_check_from(entry["check"]) if entry["check"] else None,
            per_turn="per_turn" in entry,
            examples=tuple(map(tuple, entry.get("examples", ()))),
            judge=entry.get("judge"),
            is_guard="is_guard" in entry,
            task=entry.get("task"),
            applies_if=entry.get("applies_if"),
        )
        for entry in entries
    )


def _check_from(data: dict[str, Any]) -> Check:
    """Returns the check that `_check_data` encoded. The user's function comes back as digests, and cannot be run."""
    argument = tuple(data["argument"]) if isinstance(data["argument"], list) else data["argument"]
    return Check(
        test=data["name"],
        argument=argument,
        is_penalty=data["is_penalty"],
        code=data.get("code", ""),
        state=data.get("state", ""),
        reads=data.get("reads", "answer"),
    )


def edit_data(edit: Edit) -> dict[str, Any]:
    return {"operation": edit.operation, "removed": criteria_data(edit.removed), "added": criteria_data(edit.added)}


def edit_from(data: dict[str, Any]) -> Edit:
    return Edit(data["operation"], criteria_from(data["removed"]), criteria_from(data["added"]))


def messages_data(messages: Iterable[Message], with_links: bool = True) -> list[dict[str, Any]]:
    """Returns messages as data for JSON, without their empty fields.

    `with_links` keeps each tool call's id, and the call that each result answers. Those links are left out of digests,
    which must be those that the store's format 1 has.
    """
    entries = []
    for message in messages:
        optional = {
            "calls": [_call_data(call, with_id=with_links) for call in message.tool_calls],
            "thinking": message.thinking,
            "unsupported": message.unsupported,
            "digest": message.unsupported_digest,
            "images": [_image_data(position, image) for position, image in message.images],
        }
        if message.answers and with_links:
            optional["answers"] = _call_data(message.answers, with_id=True)
        present = {key: value for key, value in optional.items() if value}
        entries.append({"role": message.role, "text": message.text, **present})
    return entries


def _image_data(position: int, image: Image) -> list[Any]:
    """Returns an image's place in the text and its digest, and why it is absent if it could not be loaded."""
    if image.fault:
        return [position, image.digest, image.source, image.fault, image.is_outage]
    return [position, image.digest]


def _call_data(call: ToolCall, with_id: bool) -> list[str]:
    if with_id and call.id:
        return [call.name, call.arguments, call.id]
    return [call.name, call.arguments]


def messages_from(entries: Iterable[dict[str, Any]], image_of: Callable[[str], Image]) -> tuple[Message, ...]:
    """Returns the messages that `messages_data` encoded. `image_of` finds an image by its digest."""
    messages = []
    for entry in entries:
        images = []
        for position, image_digest, *absence in entry.get("images", ()):
            image = Image.absent(*absence) if absence else image_of(image_digest)
            images.append((position, image))
        message = Message(
            role=entry["role"],
            text=entry["text"],
            tool_calls=tuple(ToolCall(*call) for call in entry.get("calls", ())),
            thinking=entry.get("thinking", ""),
            unsupported=tuple(entry.get("unsupported", ())),
            unsupported_digest=entry.get("digest", ""),
            answers=ToolCall(*entry["answers"]) if "answers" in entry else None,
            images=tuple(images),
        )
        messages.append(message)
    return tuple(messages)


def prompt_digest(group: Group) -> str:
    """Returns the digest by which a group's prompt is known as the same one from step to step."""
    return digest(messages_data(group.rollouts[0].prompt, with_links=False)).hex()


def content_digest(group: Group) -> bytes:
    """Returns a digest of a group's responses, outcomes and ids, by which a copy of the group is known."""
    contents = [
        [messages_data(rollout.response, with_links=False), rollout.outcome, rollout.id] for rollout in group.rollouts
    ]
    return digest(contents)


def digest(data: object) -> bytes:
    return hashlib.blake2b(as_json(data).encode(), digest_size=8).digest()


def storable(text: str) -> str:
    """Returns the text with "?" for any half of a surrogate pair, which SQLite refuses."""
    return text.encode(errors="replace").decode()


def as_json(value: object) -> str:
    return storable(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def packed(value: object) -> str | bytes:
    """Returns a value as JSON, which is compressed if it is long."""
    text = as_json(value)
    return text if len(text) < _LEAST_WORTH_PACKING else zlib.compress(text.encode())


def unpacked(stored: str | bytes) -> Any:
    """Returns the value that `packed` encoded."""
    return json.loads(stored if isinstance(stored, str) else zlib.decompress(stored))
