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
from rubricate.inputs.values import as_list, decode_structure, encodable, readable_json, with_plain_keys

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
    raw_items = [value] if is_one else as_list(value)
    items = list(map(_as_plain_data, raw_items))
    if items and all(map(_is_a_part, items)):
        items = [{"role": role, "content": items}]
    conversation = _Conversation()
    for number, item in enumerate(items, 1):
        with located("" if is_one else f"message {number}"):
            if not isinstance(item, Mapping):
                raise InputError(f"expected a message with 'role' and 'content', got {quoted(item)}")
            messages: list[Any] | None = plain_messages(item)
            if messages is None:
                messages = [item]
            for message in messages:
                conversation.add(message)
    return tuple(conversation.turns)


def _is_a_part(item: Any) -> bool:
    """Returns whether an item is a part of a message's content, rather than a message."""
    return isinstance(item, Mapping) and "role" not in item and item.get("type") in (*BLOCKS, *IMAGE_PARTS)


class _Conversation:
    """A conversation collects turns. It joins the pieces of one, and finds the call that each result answers."""

    def __init__(self) -> None:
        self.turns: list[Message] = []
        self._follows_a_piece = False
        self._unanswered: list[ToolCall] = []
        self._calls_by_id: dict[str, ToolCall] = {}

    def add(self, item: Any) -> None:
        """Adds a chat message as a turn, or joins it to the last turn if either is a piece of the assistant's.

        A piece is part of one turn, such as its thinking or one call, that a log keeps as a message of its own.
        """
        turn = _parse_message(item)
        is_piece = PIECE in item
        self._calls_by_id |= {call.id: call for call in turn.tool_calls if call.id}
        may_join = is_piece or self._follows_a_piece
        if may_join and self.turns and self.turns[-1].role == turn.role == "assistant":
            turn = _join_pieces(self.turns.pop(), turn)
        if turn.role == "assistant":
            self._unanswered = list(turn.tool_calls)
        elif turn.role == "tool":
            call_id = _label_or_empty(item.get("tool_call_id"))
            name = _label_or_empty(item.get("name"))
            turn = replace(turn, answers=self._take_answered_call(call_id, name))
        self.turns.append(turn)
        self._follows_a_piece = is_piece

    def _take_answered_call(self, call_id: str, name: str) -> ToolCall | None:
        """Returns the call that a result answers, and takes it off the unanswered ones.

        The call is found by its id, or else by its name, or else in the order of the calls.
        `call_id` and `name` are the call's id and the tool's name as the tool's result gives them, or else "".
        """
        if call_id in self._calls_by_id:
            for index, call in enumerate(self._unanswered):
                if call.id == call_id:
                    return self._unanswered.pop(index)
            return self._calls_by_id[call_id]
        for index, call in enumerate(self._unanswered):
            ids_differ = call_id and call.id
            if call.name == name or not (name or ids_differ):
                return self._unanswered.pop(index)
        return ToolCall(name, "", call_id) if name else None


def _join_pieces(first: Message, second: Message) -> Message:
    """Returns two pieces of the assistant's turn as one turn.

    A piece is part of a turn, such as its thinking or one call, that a log keeps as a message of its own.
    """
    text = "\n".join(filter(None, (first.text, second.text)))
    thinking = "\n".join(filter(None, (first.thinking, second.thinking)))
    second_start = len(text) - len(second.text)
    shifted_images = tuple((second_start + offset, image) for offset, image in second.images)
    return Message(
        "assistant",
        text,
        tool_calls=first.tool_calls + second.tool_calls,
        thinking=thinking,
        unsupported=first.unsupported + second.unsupported,
        unsupported_digest=first.unsupported_digest + second.unsupported_digest,
        images=first.images + shifted_images,
    )


def _as_plain_data(item: Any) -> Any:
    """Returns an item as plain data.

    It may be an SDK's object, or the JSON text that a table keeps where the items of a list differ in shape.
    """
    return item.model_dump() if hasattr(item, "model_dump") else decode_structure(item)


def _label_or_empty(value: Any) -> str:
    """Returns an id or a name as text, or "" if the value is neither text nor an integer."""
    return encodable(str(value)) if isinstance(value, str | int) else ""


def _parse_message(item: Any) -> Message:
    """Returns the turn in one message of OpenAI's chat format. Raises `InputError` if it is malformed."""
    if not isinstance(item, Mapping):
        raise InputError(f"expected a message with 'role' and 'content', got {quoted(item)}")
    fields = with_plain_keys(item)
    role = _ROLES.get(str(fields.get("role")).strip().lower())
    if role is None:
        raise InputError(f"'role' is {quoted(fields.get('role'))}; expected one of {', '.join(_ROLES)}")
    calls = as_list(decode_structure(fields.get("tool_calls", [])))
    if "function_call" in fields:
        calls.append(fields["function_call"])
    thoughts = _thinking_in(fields)
    if not (calls or thoughts or "content" in fields or "content" in item or "refusal" in fields):
        raise InputError(f"it has neither 'content' nor 'tool_calls': {quoted(item)}")

    content = _content_in(fields, role)
    prefix = "(failed) " if role == "tool" and fields.get("is_error") else ""
    texts = []
    images: list[tuple[int, Image]] = []
    unsupported = []
    digest = hashlib.sha256()
    with located("'content'"):
        parts = [content] if isinstance(content, str) else as_list(content)
        for part in parts:
            kind, text = _parse_part(part)
            if kind in _TEXT_PARTS:
                texts.append(_unescape_json(text) if role == "tool" else text)
            elif kind in _THINKING_KEYS:
                thoughts.append(text)
            elif kind in IMAGE_PARTS:
                offset = len(prefix + "\n".join(texts))
                images.append((offset, image_in(part)))
            else:
                unsupported.append(kind)
                digest.update(repr(part).encode())
    return Message(
        role,
        prefix + encodable("\n".join(texts)),
        tool_calls=tuple(map(_parse_tool_call, calls)),
        thinking=encodable("\n".join(thoughts)),
        unsupported=tuple(unsupported),
        unsupported_digest=digest.hexdigest() if unsupported else "",
        images=tuple(images),
    )


def _thinking_in(fields: dict[str, Any]) -> list[str]:
    """Returns the thinking that a message keeps beside its content, as a list of one text or of none.

    Of several keys, the first that is not blank counts. Thinking that is there but empty is kept as a space.
    """
    candidates = [fields[key] or " " for key in _THINKING_KEYS if isinstance(fields.get(key), str)]
    blank_last = sorted(candidates, key=str.isspace)
    return blank_last[:1]


def _content_in(fields: dict[str, Any], role: str) -> Any:
    """Returns a message's content, or else its refusal. A tool's result that is other data becomes JSON text."""
    content = fields.get("content", "")
    if content == "":
        content = fields.get("refusal", "")
    if role == "tool" and not isinstance(content, str) and not _is_list_of_parts(content):
        items = content if isinstance(content, list) else [content]
        return items if _hold_a_picture(items) else readable_json(content)
    return content


def _is_list_of_parts(content: Any) -> bool:
    kinds = (*_TEXT_PARTS, *IMAGE_PARTS, "input_audio", "file", "input_file", "document")
    if not isinstance(content, list):
        return False
    return all(isinstance(part, Mapping) and part.get("type") in kinds for part in content)


def _hold_a_picture(items: list[Any]) -> bool:
    """Returns whether a tool's result is texts and parts, of which one holds an image.

    A result that only names an image is data like any other.
    """
    parts = [item for item in items if not isinstance(item, str)]
    return _is_list_of_parts(parts) and any(part["type"] in IMAGE_PARTS and not image_in(part).fault for part in parts)


def _parse_part(part: Any) -> tuple[str, str]:
    """Returns the type of a part of a message's content, and its text, which is "" if it has none."""
    if isinstance(part, str):
        return "text", part
    if isinstance(part, Mapping):
        kind = encodable(str(part.get("type") or "text"))
        text = part.get("text") if part.get("text") is not None else part.get(kind)
        if isinstance(text, str):
            return kind, text
        if kind not in _TEXT_PARTS:
            return kind, ""
    raise InputError(f"expected text or a part with 'type' and 'text', got {quoted(part)}")


def _parse_tool_call(call: Any) -> ToolCall:
    """Returns a tool call, whose name and arguments may be under `function`, under `custom`, or at its top level."""
    call = _as_plain_data(call)
    function = (call.get("function") or call.get("custom") or call) if isinstance(call, Mapping) else None
    if isinstance(function, str):
        function = {"name": function, "arguments": call.get("arguments")}
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InputError(f"'tool_calls': expected a function with a 'name', got {quoted(call)}")
    arguments = function.get("arguments") or function.get("input") or ""
    arguments_text = _unescape_json(arguments) if isinstance(arguments, str) else readable_json(arguments)
    return ToolCall(encodable(function["name"]), encodable(arguments_text), _label_or_empty(call.get("id")))


def _unescape_json(text: str) -> str:
    r"""Returns JSON text with its \uXXXX escapes as characters, and any other text as it is.

    Tools usually write non-ASCII text so, and a judge cannot read it.
    """
    try:
        return readable_json(json.loads(text)) if "\\u" in text else text
    except (ValueError, RecursionError):
        return text
