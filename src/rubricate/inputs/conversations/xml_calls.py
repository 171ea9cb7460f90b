"""The tool format of Qwen3-Coder and Qwen3.5, in which a call is `<function=NAME>` around its `<parameter=NAME>`s."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

_CALL = re.compile(r"\s*<function=([^>\n]+)>(.*)</function>\s*", re.DOTALL)
_ARGUMENT = re.compile(r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_DEFINITION = re.compile(r"<function>\n<name>([^\n]*)</name>(.*?)<parameters>(.*?)</parameters>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter>\n<name>([^\n]*)</name>(.*?)</parameter>", re.DOTALL)
_KEY = re.compile(r"<(\w+)>(.*?)</\1>", re.DOTALL)


def prompt_asks_for_xml_calls(system: str) -> bool:
    """Returns whether a system prompt tells the policy to write its calls in this format."""
    return "<function=" in system and "<parameter=" in system


def call_in(tools: Sequence[Mapping[str, Any]], block: str) -> dict[str, Any] | None:
    """Returns the call that fills a `<tool_call>` block. A block with any other text is none, so no text is lost.

    `block` is the text inside the tags. `tools` are the tools' definitions, which give each argument's type.
    """
    call = _CALL.fullmatch(block)
    if call is None:
        return None
    name, body = call.groups()
    arguments = {}
    end = 0
    while argument := _ARGUMENT.match(body, end):
        key, written = argument.groups()
        if key in arguments:
            return None
        arguments[key] = _parse_argument(written, _parameter_type(tools, name, key))
        end = argument.end()
    if body[end:].strip():
        return None
    return {"name": name, "arguments": arguments}


def definitions_in(listed: str) -> list[dict[str, Any]]:
    """Returns the tools that Qwen3-Coder's template lists, in OpenAI's format.

    `listed` is the text inside the system turn's `<tools>` tags.
    """
    tools = []
    for name, description, parameters in _DEFINITION.findall(listed):
        properties = {key: _tagged_values(text) for key, text in _PARAMETER.findall(parameters)}
        schema = {"type": "object", "properties": properties, **_tagged_values(_PARAMETER.sub("", parameters))}
        tools.append(
            {"type": "function", "function": {"name": name, **_tagged_values(description), "parameters": schema}}
        )
    return tools


def _tagged_values(text: str) -> dict[str, Any]:
    """Returns each `<key>value</key>` of the text as an entry. Only the keys that hold prose or a pattern stay text."""
    keys = {}
    for key, written in _KEY.findall(text):
        keys[key] = written if key in ("description", "title", "pattern") else _parse_literal(written)
    return keys


def _parameter_type(tools: Sequence[Mapping[str, Any]], name: str, key: str) -> Any:
    """Returns the type that the tool `name` declares for its parameter `key`, or "string" if it declares none."""
    for tool in tools:
        function = tool.get("function", tool)
        with suppress(LookupError, TypeError):
            if function["name"] == name:
                return function["parameters"]["properties"][key]["type"]
    return "string"


def _parse_argument(written: str, kind: Any) -> Any:
    """Returns an argument's text as a value of `kind`, the JSON Schema type that its tool declares for it.

    Every argument is written as text. As in verl's parser, its definition says whether `1` is a number.
    """
    if written.lower() == "null":
        return None
    if kind == "string":
        return written
    return _parse_literal(written.lower() if kind == "boolean" else written)


def _parse_literal(written: str) -> Any:
    """Returns the value that the text spells in JSON or in Python, or else the text.

    The templates write lists and objects as JSON, and other values as Python does.
    """
    with suppress(ValueError, RecursionError):
        return json.loads(written)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(written)
    return written
