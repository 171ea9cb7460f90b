"""Checks on what an agent did. Each returns how badly it fails: 0 passes, 1 is the worst."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NoReturn

from rubricate.core import ContentError, JudgmentError, ToolCall, no_fork, quoted
from rubricate.judging.checks.patterns import is_found

# A call that the trainer or the server could not read stays in the text, and was never made.
_UNREAD_CALL = re.compile(r"<tool_call>\s*(?:[{\[]|<function=)")
_REFERENCE = re.compile(r'"\$ref": ?("[^"]*")')


class RowError(JudgmentError):
    """The row lacks what the check needs. Only some rollouts bring that to light, so it unscores their whole group."""


def outcome(outcome: float | None) -> float:
    """Returns how far the environment's outcome falls short of 1. Raises `JudgmentError` if it is not from 0 to 1."""
    if outcome is None:
        raise JudgmentError("the rubric checks the 'outcome', and this rollout has none")
    if not 0 <= outcome <= 1:
        raise JudgmentError("the rubric checks the 'outcome', and this rollout's is not from 0 to 1")
    return 1 - outcome


def calls_tool(calls: list[ToolCall], tool: str, before: str | None = None) -> float:
    """Returns 0 if `tool` is called, and earlier than any call of the tool `before`, and else 1."""
    first = next((call.name for call in calls if call.name in (tool, before)), None)
    return float(first != tool)


def max_tool_calls(calls: list[ToolCall], limit: int) -> float:
    """Returns the calls beyond the limit, as a share of the limit, and at most 1."""
    return min(1.0, max(0, len(calls) - limit) / max(limit, 1))


def no_repeated_calls(calls: list[ToolCall]) -> float:
    """Returns 1/2 for one repeat of an earlier call, 2/3 for two, and so on. Other calls do not dilute that."""
    distinct = {(call.name, _in_one_spelling(call.arguments)) for call in calls}
    repeats = len(calls) - len(distinct)
    return repeats / (repeats + 1)


def valid_tool_calls(text: str, calls: list[ToolCall], tools: list[Any]) -> float:
    """Returns 1 if any call names no tool of the row's, or does not fit its schema."""
    if calls and not tools:
        raise RowError("valid_tool_calls needs the row's 'tools', and there are none")
    schemas = dict(map(_name_and_schema, tools))
    # Every tool's is built, or a rollout could get itself unscored by calling a tool whose schema is broken.
    validators = {name: _validator_for(name, schema) for name, schema in schemas.items()}
    # A tool of the provider's own has only a type, which begins with its name. An MCP server's tools are not listed.
    kinds = [tool["type"] for tool in tools if tool.get("type") in schemas and "name" not in tool]

    def is_valid(call: ToolCall) -> bool:
        if call.name in validators:
            return _arguments_fit(call, validators[call.name])
        return any(kind == "mcp" or kind.startswith(call.name or "?") for kind in kinds)

    has_unread_call = bool(_UNREAD_CALL.search(text))
    return float(has_unread_call or not all(map(is_valid, calls)))


def _in_one_spelling(arguments: str) -> str:
    """Returns the arguments with one order of keys, spacing and form of numbers, so that equal calls compare equal."""
    try:
        return json.dumps(json.loads(arguments.strip() or "{}", parse_float=_int_if_whole), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments.strip()


def _int_if_whole(spelled: str) -> float:
    value = float(spelled)
    return int(value) if value.is_integer() else value


def _name_and_schema(tool: Any) -> tuple[str, Any]:
    """Returns a tool's name and the schema of its arguments, which is None for a tool that takes free text.

    It reads a definition of OpenAI's, in either API, or of Anthropic's or MCP's.
    """
    definition: Any = None
    if isinstance(tool, Mapping):
        definition = tool.get("function") or tool.get("custom") or tool
    name = None
    if isinstance(definition, Mapping):
        name = definition.get("name") or definition.get("type")
    if not isinstance(name, str):
        raise JudgmentError(f"one of the row's 'tools' has no name: {quoted(tool)}")
    schema = definition.get("parameters") or definition.get("input_schema") or definition.get("inputSchema") or {}
    if tool.get("type") in ("custom", name) and not schema:
        return name, None
    return name, schema


def _arguments_fit(call: ToolCall, validator: Any) -> bool:
    """Returns whether the call's arguments are a JSON object that the validator accepts. With none, anything fits."""
    if validator is None:
        return True
    try:
        arguments = json.loads(call.arguments.strip() or "{}", parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return False
    try:
        return isinstance(arguments, dict) and validator.is_valid(arguments)
    except JudgmentError:
        raise
    except Exception as error:  # such as a number that overflows, or nesting too deep to follow
        raise ContentError(f"the arguments of {quoted(call.name)} cannot be checked: {_cause(error)}") from None


def _validator_for(name: str, schema: Any) -> Any:
    """Returns the validator of a tool's schema, or None if it has none. Raises `JudgmentError` for a broken schema."""
    if schema is None:
        return None
    try:
        return _build_validator(schema if isinstance(schema, str) else json.dumps(schema))
    except Exception as error:  # a broken schema fails in many ways
        raise JudgmentError(f"the schema of the tool {quoted(name)} cannot be used: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    """Returns the start of an error's message, which from jsonschema can be very long."""
    return (getattr(error, "message", None) or str(error))[:200]


@lru_cache(1024)
def _build_validator(schema_json: str) -> Any:
    """Returns a validator for a schema in JSON. It fetches no reference, and its patterns have a time limit."""
    with no_fork:
        import jsonschema
        import referencing.jsonschema

    def pattern(_: Any, wanted: str, value: Any, __: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not is_found(wanted, value):
            yield jsonschema.ValidationError("no match")

    schema = json.loads(schema_json, object_pairs_hook=_without_nulls)
    validator_class = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    validator_class.check_schema(schema)
    references = [json.loads(spelled) for spelled in _REFERENCE.findall(schema_json)]
    # With an empty registry, a schema's references are never fetched.
    registry: Any = referencing.Registry()
    resolver = registry.resolver_with_root(referencing.jsonschema.DRAFT202012.create_resource(schema))
    # A broken reference is found now, and not only by the rollouts whose arguments reach it.
    for reference in references:
        resolver.lookup(reference)
    return jsonschema.validators.extend(validator_class, {"pattern": pattern})(schema, registry=registry)


def _without_nulls(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Returns an object of a schema without its null values, and with `nullable` put in JSON Schema's terms.

    A table gives every tool the parameters of all, as nulls. transformers writes an optional one as `nullable`.
    """
    schema = {key: value for key, value in pairs if value is not None or key == "const"}
    if schema.get("nullable") is True and "type" in schema:
        return {"anyOf": [{"type": "null"}, schema]}
    return schema


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
