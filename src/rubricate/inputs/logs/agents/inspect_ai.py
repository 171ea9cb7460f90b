"""A sample of an inspect_ai log. formats/inspect_log.py finds the samples in a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.inputs.logs.left_out import LeftOut
from rubricate.inputs.values import as_list

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_ATTACHED = "attachment://"


def messages(message: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """A result names its `function`, and has an `error` in place of its content if the call failed."""
    if message.get("role") != "tool" or not (message.get("function") or isinstance(message.get("error"), Mapping)):
        return None
    error = message.get("error")
    said = {"content": error.get("message") or "", "is_error": True} if isinstance(error, Mapping) else {}
    return [{"name": message.get("function"), **message, **said}]


def rows(sample: Mapping[str, Any], path: Path | None) -> list[Any] | None:
    """A sample's epochs are a group, and its `target` is the reference. Its first score is kept as `score`."""
    if isinstance(sample.get("samples"), list) and isinstance(sample.get("eval"), Mapping):
        # A whole log whose keys have been sorted, so that its start did not show what it is.
        return [
            row for each in sample["samples"] for row in rows({"task": sample["eval"].get("task"), **each}, path) or ()
        ]
    if not {"epoch", "target", "input", "messages"} <= sample.keys():
        return None
    turns = _resolved(as_list(sample["messages"]), sample.get("attachments") or {})
    if sample.get("error") or not turns:
        return [LeftOut("the sample failed in inspect_ai")]
    own = (
        isinstance(each, Mapping) and each.get("role") == "assistant" and each.get("source") != "input"
        for each in turns
    )
    start = next((at for at, is_own in enumerate(own) if is_own), len(turns))
    target = sample["target"]
    reference = "\n".join(map(str, target)) if isinstance(target, list) else target
    name = f"{sample['task']}/{sample.get('id')}" if sample.get("task") else sample.get("id")
    fields = {"prompt": turns[:start], "response": turns[start:], "group": name, "reference": reference}
    return [{**sample, "messages": None, **fields, "tools": _tools(sample), "score": _score(sample)}]


def _resolved(value: Any, attachments: Mapping[str, str]) -> Any:
    if isinstance(value, str) and value.startswith(_ATTACHED):
        return attachments.get(value.removeprefix(_ATTACHED), value)
    if isinstance(value, dict) and attachments:
        return {key: _resolved(item, attachments) for key, item in value.items()}
    return [_resolved(item, attachments) for item in value] if isinstance(value, list) else value


def _tools(sample: Mapping[str, Any]) -> Any:
    """They are logged with each call to the model."""
    events = (each for each in sample.get("events") or () if isinstance(each, Mapping) and each.get("event") == "model")
    tools = {tool["name"]: tool for each in events for tool in each.get("tools") or ()}
    return _resolved(list(tools.values()), sample.get("attachments") or {}) or None


def _score(sample: Mapping[str, Any]) -> Any:
    value = next((each.get("value") for each in (sample.get("scores") or {}).values()), None)
    return _as_numbers(value)


def _as_numbers(value: Any) -> Any:
    """Grades and words count as in inspect_ai's `value_to_float`, also within a score that has several parts."""
    if isinstance(value, Mapping):
        return {name: _as_numbers(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_as_numbers(part) for part in value]
    if isinstance(value, str):
        return _GRADES.get(value, _WORDS.get(value.lower(), value))
    return value
