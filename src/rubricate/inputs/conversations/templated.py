"""Messages from text to which a chat template has been applied."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from rubricate.core.marks import GAP, NO_MARKS
from rubricate.core.thinking import Policy, parts_of, policy_of
from rubricate.inputs.conversations import xml_calls
from rubricate.inputs.values import structure_in
from rubricate.models.control_tokens import without_control_tokens

_TURN = re.compile(r"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|<\|turn>)(system|user|assistant|model)\b")
# Decoded without special tokens, a ChatML turn begins with its role on a line of its own.
_BARE_TURN = re.compile(r"^(system|user|assistant)\n", re.MULTILINE)
_BARE_GEMMA_TURN = re.compile(r"^(user|model)\n", re.MULTILINE)
_BARE_CHANGE = re.compile(r"(?:\n|(?<=>))(user|assistant)(?:\n|\Z)")
_TOOLS = re.compile(r"<tools>\n(.*?)\n</tools>", re.DOTALL)
_CALL = re.compile(r"<tool_call>(.*?)(</tool_call>|\Z)", re.DOTALL)
_RESULT = re.compile(r"<tool_response>\n?(.*?)\n?(?:</tool_response>|\Z)", re.DOTALL)

# It takes what is inside a `<tool_call>` block, and returns its `name` and `arguments`, or None if it is no call.
CallReader = Callable[[str], dict[str, Any] | None]


def json_call(block: str) -> dict[str, Any] | None:
    try:
        call = json.loads(block)
    except (ValueError, RecursionError):
        return None
    if not (isinstance(call, Mapping) and isinstance(call.get("name"), str)):
        return None
    return {"name": call["name"], "arguments": call.get("arguments")}


def prompt_messages(prompt: str) -> tuple[list[dict[str, str]], list[str] | None]:
    """Returns the turns of a ChatML, Llama 3 or Gemma prompt, and the names of the thinking marks that it shows.

    Any other prompt is one message, less its control tokens.
    """
    policy, names = policy_of(None, prompt, prompt), None
    if policy.opened:
        prompt, names = prompt.rstrip().removesuffix(policy.opened.opening), [GAP + policy.opened.closing]
    elif policy.marks is not None:
        names = [each.name for each in policy.marks][:8] or [NO_MARKS]
    is_bare = _BARE_TURN.match(prompt) and not _TURN.search(prompt)
    bare_turn = _BARE_GEMMA_TURN if prompt.endswith("\nmodel\n") else _BARE_TURN
    pieces = ["user", *(bare_turn if is_bare else _TURN).split(prompt)]
    turns = zip(pieces[::2], (without_control_tokens(text).strip() for text in pieces[1::2]), strict=True)
    return [{"role": "assistant" if role == "model" else role, "content": text} for role, text in turns if text], names


def turns_between(text: str, has_history: bool = False) -> list[dict[str, Any]]:
    """Returns what an environment wrote between two of the policy's turns, from text with the template's tokens.

    With `has_history`, the text is the whole conversation so far, and only what follows the policy's last turn is new.
    """
    pieces = ["user", *_TURN.split(text)]
    turns: list[dict[str, Any]] = []
    for role, said in zip(pieces[::2], pieces[1::2], strict=True):
        words = without_control_tokens(said).strip()
        if role in ("assistant", "model"):
            turns = [] if has_history and words else turns
        elif "<tool_response>" in said:
            turns += results_in(said)
        elif words:
            turns.append({"role": "user", "content": words})
    return turns


def spoken_without_tokens(response: str) -> list[str]:
    """Returns the turns of a ChatML response that was decoded without special tokens, the policy's at even places."""
    turns, start = list[str](), 0
    for change in _BARE_CHANGE.finditer(response):
        if change[1] == ("assistant" if len(turns) % 2 else "user") and change.end() > change.end(1) - len(turns) % 2:
            turns.append(response[start : change.start()])
            start = change.end()
    return [*turns, response[start:]]


def messages_of(spoken: list[str], policy: Policy, read_call: CallReader = json_call) -> list[dict[str, Any]]:
    """Returns those turns as messages, with the calls and results of Qwen's tool format."""
    messages: list[dict[str, Any]] = []
    for at, text in enumerate(spoken):
        if at % 2:
            messages += results_in(text) if "<tool_response>" in text else [{"role": "user", "content": text}]
        elif at + 1 < len(spoken):
            messages.append(with_calls_read(text, read_call))
        elif text.strip() or not at:
            messages.append(with_final_calls_read(text, policy, read_call))
    return messages


def tools_in(system: str) -> list[Any] | None:
    """Returns the definitions that Qwen's template writes into the system turn."""
    listed = _TOOLS.search(system)
    if listed is None:
        return None
    lines = map(structure_in, listed[1].split("\n"))
    return [line for line in lines if isinstance(line, Mapping)] or xml_calls.definitions_in(listed[1]) or None


def with_final_calls_read(text: str, policy: Policy, read_call: CallReader = json_call) -> dict[str, Any]:
    """Nothing ran the calls of a last turn, so one that it only drafts in its thinking is none."""
    answer = parts_of(text, policy).answer
    message = with_calls_read(answer if text.endswith(answer) else "", read_call)
    return message | {"content": text.removesuffix(answer) + message["content"] if message["tool_calls"] else text}


def with_calls_read(text: str, read_call: CallReader = json_call) -> dict[str, Any]:
    """Returns an assistant's message, with the calls in its `<tool_call>` blocks. Other blocks stay text."""
    calls = []

    def taken(block: re.Match[str]) -> str:
        is_closed = bool(block[2])
        call = read_call(block[1]) if is_closed else None
        if call is None:
            return block[0]
        calls.append(call)
        return ""

    rest = _CALL.sub(taken, text)
    return {"role": "assistant", "content": rest.rstrip() if calls else rest, "tool_calls": calls}


def results_in(text: str) -> list[dict[str, Any]]:
    """Returns a tool's message for each `<tool_response>` block, or one for all the text if it has none."""
    return [{"role": "tool", "content": each} for each in _RESULT.findall(text) or [text]]
