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
    if not (isinstance(value, Mapping) and value.get("source") in ("user", "agent", "environment", "hook")):
        return False
    return any(isinstance(value.get(name), str) for name in ("kind", "action", "observation"))


def rows(row: Mapping[str, Any], path: Path | None) -> list[Any] | None:
    """A row of an evaluation's `output.jsonl`, or a conversation's events."""
    events = row.get("history") or row.get("events")
    if not events and row.get("error") and "instance_id" in row:
        return [LeftOut("its run failed", row.get("step"), row.get("split"))]
    if not (isinstance(events, list) and events and all(map(is_event, events))):
        return None
    turns = [turn for event in events for turn in (_of_the_sdk(event) if "kind" in event else _of_the_older(event))]
    return [{"group": row.get("instance_id"), **row, "messages": turns}]


def _of_the_sdk(event: Mapping[str, Any]) -> list[Plain]:
    kind = event["kind"]
    if kind == "SystemPromptEvent":
        return [{"role": "system", "content": _parts([event.get("system_prompt")])}]
    if kind == "MessageEvent":
        message = _mapping(event.get("llm_message"))
        return [{**message, "content": _parts(message.get("content"))}]
    if kind == "ActionEvent":
        call = {"name": event.get("tool_name"), **_mapping(event.get("tool_call")), "id": event.get("tool_call_id")}
        turn = _calling(call, _parts(event.get("thought")), _last_words(call["name"], event.get("action"), "message"))
        return [turn | {"reasoning": event.get("reasoning_content")}]
    if kind not in _RESULT_KINDS or event.get("tool_name") == "finish":
        return []
    result = event.get(_RESULT_KINDS[kind])
    shown = _mapping(result).get("content")
    content = _parts(shown) if isinstance(shown, list) else result
    is_error = kind != "ObservationEvent" or _mapping(result).get("is_error")
    return [{"role": "tool", "tool_call_id": event.get("tool_call_id"), "content": content or "", "is_error": is_error}]


def _of_the_older(event: Mapping[str, Any]) -> list[Plain]:
    action, arguments, about = (
        event.get("action"),
        _mapping(event.get("args")),
        _mapping(event.get("tool_call_metadata")),
    )
    if action is None:
        result = {"role": "tool", "tool_call_id": about.get("tool_call_id"), "content": event.get("content") or ""}
        is_error = event["observation"] == "error"
        return [] if event["observation"] in _NOT_RESULTS else [result | {"is_error": is_error}]
    if action in ("system", "message"):
        role = "system" if action == "system" else "assistant" if event["source"] == "agent" else "user"
        text = {"type": "text", "text": arguments.get("content") or ""}
        return [{"role": role, "content": _parts([text, {"image_urls": arguments.get("image_urls") or []}])}]
    if action in _NOT_ACTS or event["source"] != "agent":
        return []
    given = {name: value for name, value in arguments.items() if name not in _NOT_ARGUMENTS}
    call = {"id": about.get("tool_call_id"), "name": about.get("function_name") or action, "arguments": given}
    # Under the tool `think`, a thought is the call's argument, and is not said to the user.
    if action == "think":
        return [_calling(call | {"arguments": arguments}, [], None)]
    words = [{"type": "text", "text": arguments.get("thought") or ""}]
    return [_calling(call, words, _last_words(action, arguments, "final_thought"))]


def _last_words(tool: Any, arguments: Any, name: str) -> str | None:
    """The agent ends by calling `finish`, whose argument is what the user reads."""
    return str(_mapping(arguments).get(name) or "") if tool == "finish" else None


def _calling(call: Plain, words: list[Any], last_words: str | None) -> Plain:
    if last_words is not None:
        return {"role": "assistant", "content": [*words, {"type": "text", "text": last_words}]}
    return {"role": "assistant", "content": words, "tool_calls": [call], PIECE: True}


def _parts(content: Any) -> list[Any]:
    parts: list[Any] = []
    for part in content if isinstance(content, list) else [content or ""]:
        if isinstance(urls := _mapping(part).get("image_urls"), list):
            parts += [{"type": "image_url", "image_url": url} for url in urls]
        else:
            parts.append(part)
    return parts


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
