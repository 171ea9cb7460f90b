"""Tells a turn's words from the markup of its tool calls.

Trainers' own parsers keep only the words before a call, or only those after it, though the user may see them all.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from rubricate.core.thinking import Policy, parts_of
from rubricate.integrations.turns.tokens import PolicyTokenizer

# What opens and closes a block of calls, in the formats that verl reads.
_DELIMITERS = (
    (r"<(?:\w+:)?tool_call>", r"</(?:\w+:)?tool_call>"),
    (r"<\|tool_call>", r"<tool_call\|>"),
    (r"<\|tool_calls_section_begin\|>", r"<\|tool_calls_section_end\|>"),
    (r"<｜DSML｜tool_calls>", r"</｜DSML｜tool_calls>"),
    (r"<\|start\|>assistant<\|channel\|>[^<]* to=functions\.", r"<\|call\|>"),
)
CALL_BLOCK = re.compile("|".join(rf"{opening}.*?(?:{closing}|\Z)" for opening, closing in _DELIMITERS), re.DOTALL)
_HERMES_CALL = re.compile(r"<tool_call>(.*?)(</tool_call>|\Z)", re.DOTALL)


def declared_call_block(response_template: Any) -> re.Pattern[str]:
    """Returns the pattern of a block of calls that a tokenizer's `response_template` gives, or else the usual one."""
    fields = response_template.get("fields", {}) if isinstance(response_template, Mapping) else {}
    field = fields.get("tool_calls", {})
    opening = _delimiter_pattern(field, "open")
    closing = _delimiter_pattern(field, "close")
    if not (opening and closing):
        return CALL_BLOCK
    try:
        return re.compile(rf"(?:{opening}).*?(?:{closing}|\Z)", re.DOTALL)
    except re.error:
        # transformers reads these with the `regex` package, which allows more.
        return CALL_BLOCK


def _delimiter_pattern(field: Mapping[str, Any], side: str) -> str:
    """Returns the pattern for the "open" or "close" side of a template's field. It is empty if the field has none."""
    literals = field.get(side) or []
    if isinstance(literals, str):
        literals = [literals]
    return field.get(f"{side}_pattern") or "|".join(map(re.escape, literals))


def hermes_calls(text: str) -> list[dict[str, str]]:
    """Returns the calls that verl's `hermes` format makes of a text. One that lacks a name or arguments is none."""
    calls = []
    for body, closing in _HERMES_CALL.findall(text):
        try:
            call = json.loads(body)
            name = call["name"]
            arguments = json.dumps(call["arguments"], ensure_ascii=False)
        except (ValueError, LookupError, TypeError, RecursionError):
            continue
        if closing and isinstance(name, str):
            calls.append({"name": name, "arguments": arguments})
    return calls


def words_around(
    blocks: Collection[str], text: str, pattern: re.Pattern[str], policy: Policy, tokens: PolicyTokenizer | None = None
) -> str:
    """Returns a turn's text without the markup of its tool calls and, given a tokenizer, without special tokens.

    `pattern` matches a block of calls, and `blocks` holds the text of those to remove. `policy` says how thinking is
    marked, and `tokens` is the policy's tokenizer. If removing the blocks would change which words are thinking, they
    are left in.
    """

    def without_blocks(whole: str) -> str:
        return pattern.sub(lambda block: "\n" if block[0] in blocks else block[0], whole).strip()

    words = without_blocks(text)
    if tokens:
        text = tokens.text(tokens.ids(text))
        words = tokens.text(tokens.ids(words)).strip()
    # A call may hold the mark that ends the thinking, or stand before one that would then open it.
    # Any family's marks are tried too, since the prompt may ask for some that the template does not know.
    for reading in (policy, Policy()):
        thinking_after = parts_of(words, reading).thinking
        thinking_before = without_blocks(parts_of(text, reading).thinking)
        if thinking_after.split() != thinking_before.split():
            return text
    return words
