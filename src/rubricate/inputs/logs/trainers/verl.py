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
    spoken_without_tokens,
    tools_in,
)
from rubricate.inputs.logs.agents import llama
from rubricate.inputs.rows.aliases import fields_of_truth

# verl's key for a rollout is its prompt's uid, the rollout's number and the number of its output.
_ROLLOUT_NUMBERS = re.compile(r"_\d+_\d+\Z")
# verl fills a batch up with empty rows, so that it divides among the workers.
_PADDING = re.compile(r"pad[0-9a-f]{32}")


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    prompt, output = row.get("input"), row.get("output")
    if not (isinstance(prompt, str) and isinstance(output, str) and ("gts" in row or {"score", "step"} <= row.keys())):
        return None
    if any(name in row for name in ("prompt", "response", "responses", "completion", "messages")):
        return None
    group = row.get("uid")
    if isinstance(group, str):
        group = _ROLLOUT_NUMBERS.sub("", group)
        if _PADDING.fullmatch(group):
            return []
    fields = _of_llama(prompt, output) or _of_chatml(prompt, output)
    return [{"group": group, **fields, **fields_of_truth(row.get("gts")), **row}]


def _of_llama(prompt: str, output: str) -> dict[str, Any] | None:
    turns = llama.prompt_messages(prompt)
    if turns is None:
        return None
    tools = llama.tools_in(prompt)
    return {"prompt": turns, "response": llama.response_messages(output, bool(tools)), "tools": tools}


def _of_chatml(prompt: str, output: str) -> dict[str, Any]:
    turns, marks = prompt_messages(prompt)
    system = turns[0]["content"] if turns and turns[0]["role"] == "system" else ""
    tools = tools_in(system)
    spoken = spoken_without_tokens(output) if prompt.startswith(("system\n", "user\n")) else [output]
    response: Any = output
    if tools or len(spoken) > 1:
        policy = policy_of(checked_names(marks) if marks else None, "")
        read_call = partial(xml_calls.call_in, tools or ()) if xml_calls.is_asked_for(system) else json_call
        response = messages_of(spoken, policy, read_call)
    return {"prompt": turns, "response": response, "tools": tools, "thinking_marks": marks}
