"""LLaMA-Factory's newer messages, each of whose parts has a `type` and a `value`."""

from collections.abc import Mapping
from typing import Any

from rubricate.inputs.values import decode_structure


def messages(message: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """Returns a message with such parts as a chat message, with its calls apart, or None for another form."""
    content = message.get("content")
    if not (isinstance(content, list) and content and all(map(_is_a_part, content))):
        return None
    parts = [{"type": part["type"], part["type"]: part["value"]} for part in content if part["type"] != "tool_call"]
    calls = [decode_structure(part["value"]) for part in content if part["type"] == "tool_call"]
    if message.get("role") == "tool":
        return [{**message, "content": parts}]
    return [{**message, "content": parts, "tool_calls": calls}]


def _is_a_part(part: Any) -> bool:
    kinds = ("text", "reasoning", "tool_call", "image_url", "video_url", "audio_url")
    return isinstance(part, Mapping) and part.get("type") in kinds and isinstance(part.get("value"), str)
