"""Reads turns in which a policy had a say, so that nothing it writes can stop the scoring of other rollouts."""

from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError, Message
from rubricate.inputs.conversations.messages import parse_messages
from rubricate.inputs.nesting import encodable_data
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.values import decode_structure, readable_json


def parse_turns(value: Any, role: str, reading: ReadOptions) -> tuple[Message, ...]:
    """Returns the turns in a message or a list of them, repairing any that the policy or a tool left malformed.

    Plain text is one message from `role`. It raises only for a caller's mistake, such as an unknown role.
    """
    value = encodable_data(value)
    try:
        return parse_messages(value, role)
    except InputError:
        if not isinstance(value, list):
            return parse_messages(_repair_message(value, reading), role)
        return parse_messages([_repair_message(message, reading) for message in value], role)


def _repair_message(message: Any, reading: ReadOptions) -> Any:
    """Returns a message in a form that can be parsed, if its fault may be the policy's or a tool's doing.

    A tool's result becomes JSON text, an empty turn gets empty content, and a malformed call gets an empty name.
    """
    message = decode_structure(message)
    if not isinstance(message, Mapping) or _is_readable(message):
        return message
    if message.get("role") == "tool" and "content" in message:
        return {**message, "content": readable_json(message["content"])}
    if message.get("role") != "assistant":
        return message
    if not any(value for key, value in message.items() if key != "role"):
        return {"role": "assistant", "content": ""}
    calls = decode_structure(message.get("tool_calls")) or []
    calls = calls if isinstance(calls, list) else [calls]
    return {**message, "tool_calls": [_repair_call(call, reading) for call in calls]}


def _repair_call(call: Any, reading: ReadOptions) -> Any:
    """Returns a call as it is if it can be parsed, or else as a nameless call whose arguments are all of it.

    A trainer passes on whatever JSON the policy wrote. The judge is shown all of it, and no tool has its name.
    """
    if _is_readable({"role": "assistant", "tool_calls": [call]}):
        return call
    reading.warn_once("A tool call has no function with a 'name', so it counts as a call to no tool.")
    call_id = call.get("id") if isinstance(call, Mapping) else None
    return {"id": call_id, "function": {"name": "", "arguments": readable_json(call)}}


def _is_readable(message: Mapping[str, Any]) -> bool:
    """Returns whether a chat message can be parsed without an error."""
    try:
        parse_messages([message], "assistant")
    except InputError:
        return False
    return True
