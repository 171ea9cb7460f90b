"""verl's rollout and validation dumps, whose text was decoded without special tokens."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rubricate.core.marks import checked_names
from rubricate.core.thinking import policy_of
from rubricate.inputs.conversations import xml_calls
from rubricate.inputs.conversations.templated import (
    json_call,
    messages_of,
    prompt_messages,
    split_bare_response,
    tools_in,
)
from rubricate.inputs.logs.agents import llama
from rubricate.inputs.rows.aliases import fields_of_truth

# verl's key for a rollout is its prompt's uid, the rollout's number and the number of its output.
_ROLLOUT_NUMBERS = re.compile(r"_\d+_\d+\Z")
# verl fills a batch up with empty rows, so that it divides among the workers.
_PADDING = re.compile(r"pad[0-9a-f]{32}")


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    """Returns a dump's row with its texts as messages, no row for padding, or None for a row of another form."""
    prompt = row.get("input")
    output = row.get("output")
    has_verls_columns = "gts" in row or {"score", "step"} <= row.keys()
    if not (isinstance(prompt, str) and isinstance(output, str) and has_verls_columns):
        return None
    if any(name in row for name in ("prompt", "response", "responses", "completion", "messages")):
        return None
    group = row.get("uid")
    if isinstance(group, str):
        group = _ROLLOUT_NUMBERS.sub("", group)
        if _PADDING.fullmatch(group):
            return []
    fields = _llama_fields(prompt, output) or _chatml_fields(prompt, output)
    return [{"group": group, **fields, **fields_of_truth(row.get("gts")), **row}]


def _llama_fields(prompt: str, output: str) -> dict[str, Any] | None:
    """Returns the prompt, the response and the tools of a rollout in Llama 3's template, or None for another's."""
    turns = llama.prompt_messages(prompt)
    if turns is None:
        return None
    tools = llama.tools_in(prompt)
    return {"prompt": turns, "response": llama.response_messages(output, has_tools=bool(tools)), "tools": tools}


def _chatml_fields(prompt: str, output: str) -> dict[str, Any]:
    """Returns the prompt, the response, the tools and the thinking marks of a rollout in ChatML or the like.

    A response of one turn, with no tools on offer, stays text.
    """
    turns, marks = prompt_messages(prompt)
    system = turns[0]["content"] if turns and turns[0]["role"] == "system" else ""
    tools = tools_in(system)
    turn_texts = split_bare_response(output) if prompt.startswith(("system\n", "user\n")) else [output]
    response: Any = output
    if tools or len(turn_texts) > 1:
        policy = policy_of(checked_names(marks) if marks else None, "")
        read_call = (
            partial(xml_calls.call_in, tools or ()) if xml_calls.prompt_asks_for_xml_calls(system) else json_call
        )
        response = messages_of(turn_texts, policy, read_call)
    return {"prompt": turns, "response": response, "tools": tools, "thinking_marks": marks}
