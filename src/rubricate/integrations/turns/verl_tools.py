"""The tools that verl offers a sample, and its parser of their calls."""

from collections.abc import Mapping
from typing import Any

from rubricate.inputs.conversations import xml_calls
from rubricate.inputs.values import as_list, decode_structure
from rubricate.integrations.turns.calls import CALL_BLOCK, hermes_calls
from rubricate.integrations.turns.tokens import PolicyTokenizer


class Toolbox:
    """The tools that verl offers, and the parser of their calls. `multi_turn` is that section of verl's config."""

    def __init__(self, multi_turn: Any, tokenizer: Any, tokens: PolicyTokenizer) -> None:
        paths = [getattr(multi_turn, name, None) for name in ("tool_config_path", "function_tool_path")]
        self.is_used = bool(getattr(multi_turn, "enable", False) or any(paths))
        self._tokens = tokens
        self._schemas = _configured_schemas(*paths) if any(paths) else {}
        self._parser: Any = None
        call_format = getattr(multi_turn, "format", "hermes")
        if self.is_used and call_format != "hermes":
            from verl.experimental.agent_loop.tool_parser import ToolParser

            self._parser = ToolParser.get_tool_parser(call_format, tokenizer)

    def offered(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Returns the definitions of the config's tools, or of those that the row selects."""
        selection = (row.get("extra_info") or {}).get("tool_selection")
        selected = [] if selection is None else list(selection)
        names = selected or list(self._schemas)
        schemas = [self._schemas[name] for name in names if name in self._schemas]
        return [schema.model_dump(exclude_unset=True, exclude_none=True) for schema in schemas]

    def for_parser(self, definitions: Any) -> list[Any]:
        """Returns tools as verl's parsers take them. They give each argument its type, and Kimi's calls their names."""
        if self._parser is None or definitions is None:
            return []
        from verl.tools.schemas import OpenAIFunctionToolSchema

        return [OpenAIFunctionToolSchema.model_validate(tool) for tool in _signatures(definitions)]

    async def calls_in(self, text: str, tools: list[Any]) -> list[dict[str, str]]:
        """Returns the `name` and `arguments` of each call that the configured format finds in a text."""
        if self._parser is None:
            return hermes_calls(text)
        try:
            _, calls = await self._parser.extract_tool_calls(self._tokens.ids(text), tools)
        except (ValueError, RecursionError):
            # A call that breaks the parser stays in the text, where it is judged.
            return []
        return [{"name": call.name, "arguments": call.arguments} for call in calls]


def xml_calls_in(text: str, definitions: Any) -> list[dict[str, Any]]:
    """Returns the calls in Qwen3-Coder's format, where there is no tokenizer for verl's own parser.

    `definitions` are those of the tools that the policy had, or None.
    """
    tools = [] if definitions is None else _signatures(definitions)
    calls = []
    for block in CALL_BLOCK.findall(text):
        body = block.removeprefix("<tool_call>").removesuffix("</tool_call>")
        call = xml_calls.call_in(tools, body)
        if call:
            calls.append(call)
    return calls


def _configured_schemas(config_path: str | None, functions_path: str | None) -> dict[str, Any]:
    """Loads the tools of verl's two tool files, and returns their schemas by name."""
    from verl.tools.tool_registry import load_all_tools
    from verl.utils.import_utils import resolve_config_path

    paths = [resolve_config_path(path) if path else None for path in (config_path, functions_path)]
    return {tool.name: tool.tool_schema for tool in load_all_tools(*paths)}


def _signatures(definitions: Any) -> list[dict[str, Any]]:
    """Returns the signature of each tool. The definitions, or any one of them, may be JSON text."""
    tools = as_list(decode_structure(definitions))
    return [_signature(decode_structure(tool)) for tool in tools]


def _signature(tool: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a tool's definition cut down to what the parsers read, since verl's class refuses many valid ones."""
    function = tool.get("function") or tool
    parameters = decode_structure(function.get("parameters") or function.get("input_schema")) or {}
    # A table gives every tool the parameters of all, as nulls.
    properties = {name: schema for name, schema in (parameters.get("properties") or {}).items() if schema is not None}
    required = parameters.get("required")
    signature = {
        "type": "object",
        "properties": {name: {"type": schema.get("type") or "string"} for name, schema in properties.items()},
        "required": [] if required is None else as_list(required),
    }
    name = function.get("name") or ""
    return {"type": "function", "function": {"name": name, "description": "", "parameters": signature}}
