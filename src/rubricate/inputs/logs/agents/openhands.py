"""OpenHands' events: those of its SDK, which have a `kind`, and the older actions and observations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.inputs.logs.agents.openai_responses import PIECE
from rubricate.inputs.logs.left_out import LeftOut

Plain = dict[str, Any]

_RESULT_KINDS = {
    "ObservationEvent": "observation",
    "AgentErrorEvent": "error",
    "UserRejectObservation": "rejection_reason",
}
# The framework's own housekeeping, which no model wrote as a turn.
_NOT_ACTS = ("change_agent_state", "recall", "null", "condensation", "condensation_request")
_NOT_RESULTS = ("agent_state_changed", "null", "recall", "condense")
_NOT_ARGUMENTS = ("thought", "confirmation_state", "security_risk")


def is_event(value: Any) -> bool:
    """Returns whether a value is one of OpenHands' events, in either form."""
    if not (isinstance(value, Mapping) and value.get("source") in ("user", "agent", "environment", "hook")):
        return False
    return any(isinstance(value.get(name), str) for name in ("kind", "action", "observation"))


def rows(row: Mapping[str, Any], path: Path | None) -> list[Any] | None:
    """Returns a row with the events as `messages`, or None for a row of another form.

    It takes a row of an evaluation's `output.jsonl`, or a conversation's events.
    """
    events = row.get("history") or row.get("events")
    if not events and row.get("error") and "instance_id" in row:
        return [LeftOut("its run failed", row.get("step"), row.get("split"))]
    if not (isinstance(events, list) and events and all(map(is_event, events))):
        return None
    turns = []
    for event in events:
        turns += _sdk_event_messages(event) if "kind" in event else _older_event_messages(event)
    return [{"group": row.get("instance_id"), **row, "messages": turns}]


def _sdk_event_messages(event: Mapping[str, Any]) -> list[Plain]:
    """Returns the chat message that an event of OpenHands' SDK stands for, or none for one that is no turn."""
    kind = event["kind"]
    if kind == "SystemPromptEvent":
        return [{"role": "system", "content": _content_parts([event.get("system_prompt")])}]
    if kind == "MessageEvent":
        message = _mapping_or_empty(event.get("llm_message"))
        return [{**message, "content": _content_parts(message.get("content"))}]
    if kind == "ActionEvent":
        call = {
            "name": event.get("tool_name"),
            **_mapping_or_empty(event.get("tool_call")),
            "id": event.get("tool_call_id"),
        }
        last_words = _last_words(call["name"], event.get("action"), "message")
        turn = _assistant_turn(call, _content_parts(event.get("thought")), last_words)
        return [turn | {"reasoning": event.get("reasoning_content")}]
    if kind not in _RESULT_KINDS or event.get("tool_name") == "finish":
        return []
    result = event.get(_RESULT_KINDS[kind])
    shown = _mapping_or_empty(result).get("content")
    content = _content_parts(shown) if isinstance(shown, list) else result
    is_error = kind != "ObservationEvent" or _mapping_or_empty(result).get("is_error")
    return [{"role": "tool", "tool_call_id": event.get("tool_call_id"), "content": content or "", "is_error": is_error}]


def _older_event_messages(event: Mapping[str, Any]) -> list[Plain]:
    """Returns the chat message that an older OpenHands action or observation stands for, or none for housekeeping."""
    action = event.get("action")
    arguments = _mapping_or_empty(event.get("args"))
    metadata = _mapping_or_empty(event.get("tool_call_metadata"))
    call_id = metadata.get("tool_call_id")
    if action is None:
        if event["observation"] in _NOT_RESULTS:
            return []
        is_error = event["observation"] == "error"
        return [{"role": "tool", "tool_call_id": call_id, "content": event.get("content") or "", "is_error": is_error}]
    if action in ("system", "message"):
        speaker = "assistant" if event["source"] == "agent" else "user"
        role = "system" if action == "system" else speaker
        text = {"type": "text", "text": arguments.get("content") or ""}
        images = {"image_urls": arguments.get("image_urls") or []}
        return [{"role": role, "content": _content_parts([text, images])}]
    if action in _NOT_ACTS or event["source"] != "agent":
        return []
    call_arguments = {name: value for name, value in arguments.items() if name not in _NOT_ARGUMENTS}
    call = {"id": call_id, "name": metadata.get("function_name") or action, "arguments": call_arguments}
    # Under the tool `think`, a thought is the call's argument, and is not said to the user.
    if action == "think":
        return [_assistant_turn(call | {"arguments": arguments}, words=[], last_words=None)]
    words = [{"type": "text", "text": arguments.get("thought") or ""}]
    return [_assistant_turn(call, words, _last_words(action, arguments, "final_thought"))]


def _last_words(tool: Any, arguments: Any, name: str) -> str | None:
    """Returns the argument `name` of a call to `finish`, or None for a call to any other tool.

    The agent ends by calling `finish`, whose argument is what the user reads.
    """
    return str(_mapping_or_empty(arguments).get(name) or "") if tool == "finish" else None


def _assistant_turn(call: Plain, words: list[Any], last_words: str | None) -> Plain:
    """Returns the assistant's turn that makes a call or, if there are `last_words`, says them in its place."""
    if last_words is not None:
        return {"role": "assistant", "content": [*words, {"type": "text", "text": last_words}]}
    return {"role": "assistant", "content": words, "tool_calls": [call], PIECE: True}


def _content_parts(content: Any) -> list[Any]:
    """Returns content as a list of parts, with a part for each image in any list of `image_urls`."""
    items = content if isinstance(content, list) else [content or ""]
    parts: list[Any] = []
    for item in items:
        urls = _mapping_or_empty(item).get("image_urls")
        if isinstance(urls, list):
            parts += [{"type": "image_url", "image_url": url} for url in urls]
        else:
            parts.append(item)
    return parts


def _mapping_or_empty(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
