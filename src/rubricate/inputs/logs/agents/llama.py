"""Llama 3's turns, decoded without special tokens. Each role is joined to the end of the turn before it."""

import json
import re
from typing import Any

from rubricate.inputs.values import decode_structure

# The template trims each turn, so a role's name after a space is a word of the text.
_HEADER = re.compile(r"(?<! )(user|assistant|ipython)\n\n")
_OPENING = re.compile(r"(system|user)\n\n")
_BEFORE_TOOLS = "Do not use variables.\n\n"
_NEXT_ROLES = {"system": ("user",), "user": ("assistant",), "ipython": ("assistant", "ipython")}


def prompt_messages(prompt: str) -> list[dict[str, Any]] | None:
    """Returns the turns of a prompt, or None if it is not Llama 3's."""
    opening = _OPENING.match(prompt)
    if not (opening and prompt.endswith("assistant\n\n")):
        return None
    turns = _split_into_turns(opening[1], prompt[opening.end() :])
    return [_chat_message(role, text.strip(), has_tools=True) for role, text in turns if text.strip()]


def response_messages(response: str, has_tools: bool) -> list[dict[str, Any]]:
    """Returns the turns of a response, which begins with the assistant's. Calls are read only if it `has_tools`.

    `response` is Llama 3's text, decoded without special tokens. `has_tools` says whether the prompt offered any.
    """
    turns = _split_into_turns("assistant", response)
    # Without the assistant's header after it, a role's name is only something that the policy wrote.
    if turns[-1][0] != "assistant":
        last_assistant = max(index for index, (role, _) in enumerate(turns) if role == "assistant")
        _, last_text = turns[last_assistant]
        rest = "".join(f"{role}\n\n{text}" for role, text in turns[last_assistant + 1 :])
        turns[last_assistant:] = [("assistant", last_text + rest)]
    if len(turns) > 1 and not turns[-1][1].strip():
        turns.pop()
    return [_chat_message(role, text, has_tools) for role, text in turns]


def tools_in(prompt: str) -> list[Any] | None:
    """Returns the tools' definitions that Llama 3's template writes into the system's turn or the user's first."""
    _, _, listed = prompt.partition(_BEFORE_TOOLS)
    tools = []
    while listed.startswith("{\n"):
        definition, _, listed = listed.partition("\n}\n\n")
        try:
            tools.append(json.loads(definition + "}"))
        except (ValueError, RecursionError):
            break
    return tools or None


def _split_into_turns(role: str, text: str) -> list[tuple[str, str]]:
    """Returns the role and the text of each turn, the first being `role`'s. Only a role that may come next ends one."""
    turns = []
    start = 0
    for header in _HEADER.finditer(text):
        if header[1] in _NEXT_ROLES.get(role, ("user", "ipython")):
            turns.append((role, text[start : header.start()]))
            role = header[1]
            start = header.end()
    return [*turns, (role, text[start:])]


def _chat_message(role: str, text: str, has_tools: bool) -> dict[str, Any]:
    """Returns a turn as a chat message. An assistant's turn that is only a JSON `name` and `parameters` is a call.

    Calls are read only if `has_tools`, which says that tools were on offer. "ipython" is Llama 3's role for a tool.
    """
    if role == "ipython":
        return {"role": "tool", "content": _unquoted(text)}
    call = decode_structure(text) if role == "assistant" and has_tools else None
    if isinstance(call, dict) and call.keys() == {"name", "parameters"} and isinstance(call["name"], str):
        return {"role": role, "content": "", "tool_calls": [{"name": call["name"], "arguments": call["parameters"]}]}
    return {"role": role, "content": text}


def _unquoted(result: str) -> str:
    """Returns a tool's text, which the template writes as a JSON string."""
    try:
        return str(json.loads(result)) if result.startswith('"') else result
    except ValueError:
        return result
