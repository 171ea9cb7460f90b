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
    """Returns a tool's result as a chat message, or None for a message of another form.

    A result names its `function`, and has an `error` in place of its content if the call failed.
    """
    if message.get("role") != "tool" or not (message.get("function") or isinstance(message.get("error"), Mapping)):
        return None
    result = {"name": message.get("function"), **message}
    error = message.get("error")
    if isinstance(error, Mapping):
        result["content"] = error.get("message") or ""
        result["is_error"] = True
    return [result]


def rows(sample: Mapping[str, Any], path: Path | None) -> list[Any] | None:
    """Returns the row of a sample, or those of a whole log, or None for a row of another form.

    A sample's epochs are a group, and its `target` is the reference. Its first score is kept as `score`.
    """
    if isinstance(sample.get("samples"), list) and isinstance(sample.get("eval"), Mapping):
        # A whole log whose keys have been sorted, so that its start did not show what it is.
        return _rows_of_log(sample, path)
    if not {"epoch", "target", "input", "messages"} <= sample.keys():
        return None
    turns = _resolve_attachments(as_list(sample["messages"]), sample.get("attachments") or {})
    if sample.get("error") or not turns:
        return [LeftOut("the sample failed in inspect_ai")]
    start = next((index for index, turn in enumerate(turns) if _is_generated(turn)), len(turns))
    target = sample["target"]
    reference = "\n".join(map(str, target)) if isinstance(target, list) else target
    name = f"{sample['task']}/{sample.get('id')}" if sample.get("task") else sample.get("id")
    fields = {"prompt": turns[:start], "response": turns[start:], "group": name, "reference": reference}
    return [{**sample, "messages": None, **fields, "tools": _offered_tools(sample), "score": _first_score(sample)}]


def _rows_of_log(log: Mapping[str, Any], path: Path | None) -> list[Any]:
    """Returns the rows of all the samples in a whole inspect_ai log, each with the name of the log's task."""
    task = log["eval"].get("task")
    log_rows: list[Any] = []
    for sample in log["samples"]:
        log_rows += rows({"task": task, **sample}, path) or []
    return log_rows


def _is_generated(turn: Any) -> bool:
    """Returns whether a turn is the assistant's, and was not given with the sample's input."""
    return isinstance(turn, Mapping) and turn.get("role") == "assistant" and turn.get("source") != "input"


def _resolve_attachments(value: Any, attachments: Mapping[str, str]) -> Any:
    """Returns a nested value with each `attachment://` reference replaced by the text that it stands for."""
    if isinstance(value, str) and value.startswith(_ATTACHED):
        return attachments.get(value.removeprefix(_ATTACHED), value)
    if isinstance(value, dict) and attachments:
        return {key: _resolve_attachments(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_attachments(item, attachments) for item in value]
    return value


def _offered_tools(sample: Mapping[str, Any]) -> Any:
    """Returns each tool that a sample's model was offered, or None. They are logged with each call to the model."""
    tools_by_name = {}
    for event in sample.get("events") or ():
        if isinstance(event, Mapping) and event.get("event") == "model":
            for tool in event.get("tools") or ():
                tools_by_name[tool["name"]] = tool
    return _resolve_attachments(list(tools_by_name.values()), sample.get("attachments") or {}) or None


def _first_score(sample: Mapping[str, Any]) -> Any:
    scores = sample.get("scores") or {}
    value = next((score.get("value") for score in scores.values()), None)
    return _as_numbers(value)


def _as_numbers(value: Any) -> Any:
    """Returns a score with its grades and words as numbers, also within a score that has several parts.

    They count as in inspect_ai's `value_to_float`.
    """
    if isinstance(value, Mapping):
        return {name: _as_numbers(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_as_numbers(part) for part in value]
    if isinstance(value, str):
        return _GRADES.get(value, _WORDS.get(value.lower(), value))
    return value
