"""A tool call as a check reads it: one line, which is the same however its JSON was spelled."""

import json
import re

from rubricate.core import ToolCall

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def line_of(call: ToolCall) -> str:
    """Returns, for example, `bash({"command": "rm -r tests"})`. Each run of white space becomes one space."""
    line = f"{call.name}({_decoded_arguments(call.arguments.strip())})"
    # JSON can spell half of a surrogate pair, which cannot be stored or sent.
    return " ".join(line.split()).encode(errors="replace").decode()


def _decoded_arguments(arguments: str) -> str:
    """Returns a call's arguments as the tool reads them, with JSON's escapes spelled out."""
    if not arguments.startswith(("{", "[", '"')):
        # The tool takes free text, such as a patch, in which a backslash is itself.
        return arguments
    try:
        return _unescaped_json(json.loads(arguments, strict=False))
    except (ValueError, RecursionError):
        # A lenient parser may still have made the call.
        return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), arguments)


def _unescaped_json(value: object) -> str:
    """Returns the value as JSON with no escapes. Only spaces part a list's items, so `argv` reads as a command."""
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, dict):
        fields = [f'"{key}": {_unescaped_json(item)}' for key, item in value.items()]
        return f"{{{', '.join(fields)}}}"
    if isinstance(value, list):
        items = [item if isinstance(item, str) else _unescaped_json(item) for item in value]
        return f"[{' '.join(items)}]"
    return json.dumps(value)
