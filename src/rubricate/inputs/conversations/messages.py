"""Chat messages from OpenAI's format, or from any in `logs/`."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rubricate.core import Image, InputError, Message, ToolCall, located, quoted
from rubricate.inputs.conversations.image_parts import IMAGE_PARTS, image_in
from rubricate.inputs.logs import plain_messages
from rubricate.inputs.logs.agents.anthropic import BLOCKS
from rubricate.inputs.logs.agents.openai_responses import PIECE
from rubricate.inputs.values import as_list, encodable, readable_json, structure_in, with_plain_keys

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {"developer": "system", "function": "tool"}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_THINKING_KEYS = ("reasoning_content", "reasoning", "thinking")


def parse_messages(value: Any, role: str) -> tuple[Message, ...]:
    """Returns the turns in a message or a list of them. Plain text is one message from `role`."""
    if isinstance(value, str):
        return (Message(role, encodable(value)),)
    is_one = isinstance(value, Mapping) or hasattr(value, "model_dump")
    if not (is_one or hasattr(value, "__len__")):
        raise InputError(f"expected text or chat messages, got {quoted(value)}")
    items, conversation = list(map(_plain, [value] if is_one else as_list(value))), _Conversation()
    if items and all(map(_is_a_part, items)):
        items = [{"role": role, "content": items}]
    for number, item in enumerate(items, 1):
        with located("" if is_one else f"message {number}"):
            if not isinstance(item, Mapping):
                raise InputError(f"expected a message with 'role' and 'content', got {quoted(item)}")
            plain: list[Any] | None = plain_messages(item)
            for each in [item] if plain is None else plain:
                conversation.add(each)
    return tuple(conversation.turns)


def _is_a_part(item: Any) -> bool:
    return isinstance(item, Mapping) and "role" not in item and item.get("type") in (*BLOCKS, *IMAGE_PARTS)


class _Conversation:
    """Collects turns. It joins the pieces of one, and finds the call that each result answers."""

    def __init__(self) -> None:
        self.turns: list[Message] = []
        self._follows_a_piece = False
        self._unanswered: list[ToolCall] = []
        self._by_id: dict[str, ToolCall] = {}

    def add(self, item: Any) -> None:
        turn, is_piece = _message(item), PIECE in item
        self._by_id |= {call.id: call for call in turn.tool_calls if call.id}
        last = self.turns[-1] if self.turns and (is_piece or self._follows_a_piece) else None
        if last and last.role == turn.role == "assistant":
            turn = _joined(self.turns.pop(), turn)
        if turn.role == "assistant":
            self._unanswered = list(turn.tool_calls)
        elif turn.role == "tool":
            turn = replace(turn, answers=self._call_of(*(_label(item.get(key)) for key in ("tool_call_id", "name"))))
        self.turns.append(turn)
        self._follows_a_piece = is_piece

    def _call_of(self, call_id: str, name: str) -> ToolCall | None:
        """By its id, or else by its name, or else in the order of the calls."""
        if call_id in self._by_id:
            at = next((at for at, call in enumerate(self._unanswered) if call.id == call_id), None)
            return self._by_id[call_id] if at is None else self._unanswered.pop(at)
        fitting = (
            at for at, call in enumerate(self._unanswered) if call.name == name or not (name or (call_id and call.id))
        )
        if (at := next(fitting, None)) is not None:
            return self._unanswered.pop(at)
        return ToolCall(name, "", call_id) if name else None


def _joined(first: Message, second: Message) -> Message:
    text, thinking = (
        "\n".join(filter(None, (getattr(first, key), getattr(second, key)))) for key in ("text", "thinking")
    )
    unseen = first.unsupported + second.unsupported, first.unsupported_digest + second.unsupported_digest
    images = first.images + tuple((len(text) - len(second.text) + at, image) for at, image in second.images)
    return Message("assistant", text, first.tool_calls + second.tool_calls, thinking, *unseen, images=images)


def _plain(item: Any) -> Any:
    """An SDK's object, or the JSON text that a table keeps where the items of a list differ in shape."""
    return item.model_dump() if hasattr(item, "model_dump") else structure_in(item)


def _label(value: Any) -> str:
    return encodable(str(value)) if isinstance(value, str | int) else ""


def _message(item: Any) -> Message:
    if not isinstance(item, Mapping):
        raise InputError(f"expected a message with 'role' and 'content', got {quoted(item)}")
    fields = with_plain_keys(item)
    role = _ROLES.get(str(fields.get("role")).strip().lower())
    if role is None:
        raise InputError(f"'role' is {quoted(fields.get('role'))}; expected one of {', '.join(_ROLES)}")
    calls = as_list(structure_in(fields.get("tool_calls", [])))
    if "function_call" in fields:
        calls.append(fields["function_call"])
    thoughts = sorted(
        (fields[key] or " " for key in _THINKING_KEYS if isinstance(fields.get(key), str)), key=str.isspace
    )[:1]
    if not (calls or thoughts or "content" in fields or "content" in item or "refusal" in fields):
        raise InputError(f"it has neither 'content' nor 'tool_calls': {quoted(item)}")

    content = fields.get("content", "")
    if content == "":
        content = fields.get("refusal", "")
    if role == "tool" and not isinstance(content, str) and not _is_list_of_parts(content):
        items = content if isinstance(content, list) else [content]
        content = items if _hold_a_picture(items) else readable_json(content)
    texts, unsupported, digest = [], [], hashlib.sha256()
    images: list[tuple[int, Image]] = []
    failed = "(failed) " if role == "tool" and fields.get("is_error") else ""
    with located("'content'"):
        for part in [content] if isinstance(content, str) else as_list(content):
            kind, text = _part(part)
            if kind in _TEXT_PARTS:
                texts.append(_unescaped(text) if role == "tool" else text)
            elif kind in _THINKING_KEYS:
                thoughts.append(text)
            elif kind in IMAGE_PARTS:
                images.append((len(failed + "\n".join(texts)), image_in(part)))
            else:
                unsupported.append(kind)
                digest.update(repr(part).encode())
    text, thinking = (encodable("\n".join(parts)) for parts in (texts, thoughts))
    unseen = tuple(unsupported), digest.hexdigest() if unsupported else ""
    return Message(role, failed + text, tuple(map(_tool_call, calls)), thinking, *unseen, images=tuple(images))


def _is_list_of_parts(content: Any) -> bool:
    kinds = (*_TEXT_PARTS, *IMAGE_PARTS, "input_audio", "file", "input_file", "document")
    return isinstance(content, list) and all(isinstance(p, Mapping) and p.get("type") in kinds for p in content)


def _hold_a_picture(items: list[Any]) -> bool:
    """A result that only names an image is data like any other."""
    parts = [item for item in items if not isinstance(item, str)]
    return _is_list_of_parts(parts) and any(part["type"] in IMAGE_PARTS and not image_in(part).fault for part in parts)


def _part(part: Any) -> tuple[str, str]:
    if isinstance(part, str):
        return "text", part
    if isinstance(part, Mapping):
        kind = encodable(str(part.get("type") or "text"))
        text = part.get("text") if part.get("text") is not None else part.get(kind)
        if isinstance(text, str) or kind not in _TEXT_PARTS:
            return kind, text if isinstance(text, str) else ""
    raise InputError(f"expected text or a part with 'type' and 'text', got {quoted(part)}")


def _tool_call(call: Any) -> ToolCall:
    call = _plain(call)
    function = (call.get("function") or call.get("custom") or call) if isinstance(call, Mapping) else None
    if isinstance(function, str):
        function = {"name": function, "arguments": call.get("arguments")}
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InputError(f"'tool_calls': expected a function with a 'name', got {quoted(call)}")
    arguments = function.get("arguments") or function.get("input") or ""
    written = _unescaped(arguments) if isinstance(arguments, str) else readable_json(arguments)
    return ToolCall(encodable(function["name"]), encodable(written), _label(call.get("id")))


def _unescaped(text: str) -> str:
    r"""Tools usually write non-ASCII text as \uXXXX, which a judge cannot read."""
    try:
        return readable_json(json.loads(text)) if "\\u" in text else text
    except (ValueError, RecursionError):
        return text
