"""Messages from text to which a chat template has been applied."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from rubricate.core.marks import GAP, MOST_NAMES, NO_MARKS
from rubricate.core.thinking import Policy, parts_of, policy_of
from rubricate.inputs.conversations import xml_calls
from rubricate.inputs.values import decode_structure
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
    """Returns the `name` and `arguments` of a call that is written as JSON, or None if the block is no such call."""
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
    policy = policy_of(names=None, prompt_end=prompt, instructions=prompt)
    mark_names = None
    if policy.opened:
        prompt = prompt.rstrip().removesuffix(policy.opened.opening)
        # Marks whose opening the template writes are named as in "...</think>".
        mark_names = [GAP + policy.opened.closing]
    elif policy.marks is not None:
        mark_names = [marks.name for marks in policy.marks][:MOST_NAMES] or [NO_MARKS]
    messages = []
    for role, text in _split_into_turns(prompt, _turn_header_of(prompt)):
        content = without_control_tokens(text).strip()
        if content:
            messages.append({"role": "assistant" if role == "model" else role, "content": content})
    return messages, mark_names


def _turn_header_of(prompt: str) -> re.Pattern[str]:
    """Returns the pattern that begins each turn of a prompt: a template's token, or a role on a line of its own."""
    is_bare = _BARE_TURN.match(prompt) and not _TURN.search(prompt)
    if not is_bare:
        return _TURN
    return _BARE_GEMMA_TURN if prompt.endswith("\nmodel\n") else _BARE_TURN


def _split_into_turns(text: str, header: re.Pattern[str]) -> list[tuple[str, str]]:
    """Returns the role and the text of each turn. What comes before the first header is the user's."""
    pieces = ["user", *header.split(text)]
    return list(zip(pieces[::2], pieces[1::2], strict=True))


def turns_between(text: str, has_history: bool = False) -> list[dict[str, Any]]:
    """Returns what an environment wrote between two of the policy's turns, from text with the template's tokens.

    With `has_history`, the text is the whole conversation so far, and only what follows the policy's last turn is new.
    """
    turns: list[dict[str, Any]] = []
    for role, turn_text in _split_into_turns(text, _TURN):
        words = without_control_tokens(turn_text).strip()
        if role in ("assistant", "model"):
            if has_history and words:
                turns = []
        elif "<tool_response>" in turn_text:
            turns += tool_messages_in(turn_text)
        elif words:
            turns.append({"role": "user", "content": words})
    return turns


def split_bare_response(response: str) -> list[str]:
    """Returns the turns of a ChatML response that was decoded without special tokens, the policy's at even places."""
    turns: list[str] = []
    start = 0
    for change in _BARE_CHANGE.finditer(response):
        is_users_turn = len(turns) % 2 == 1
        next_role = "assistant" if is_users_turn else "user"
        # The assistant's header may be the last thing in the text, but the user's needs its newline.
        has_newline = change.end() > change.end(1)
        if change[1] == next_role and (is_users_turn or has_newline):
            turns.append(response[start : change.start()])
            start = change.end()
    return [*turns, response[start:]]


def messages_of(turn_texts: list[str], policy: Policy, read_call: CallReader = json_call) -> list[dict[str, Any]]:
    """Returns the turns from `split_bare_response` as messages, with the calls and results of Qwen's tool format.

    `turn_texts` alternate between the policy and the environment, the policy first. `policy` says how it marks its
    thinking, and `read_call` parses the inside of a `<tool_call>` block.
    """
    messages: list[dict[str, Any]] = []
    for index, text in enumerate(turn_texts):
        is_environments = index % 2 == 1
        is_last = index == len(turn_texts) - 1
        if is_environments and "<tool_response>" in text:
            messages += tool_messages_in(text)
        elif is_environments:
            messages.append({"role": "user", "content": text})
        elif not is_last:
            messages.append(parse_assistant_turn(text, read_call))
        elif text.strip() or index == 0:
            messages.append(with_final_calls_read(text, policy, read_call))
    return messages


def tools_in(system: str) -> list[Any] | None:
    """Returns the tools' definitions that Qwen's template writes into `system`, the system turn's text, or None."""
    listed = _TOOLS.search(system)
    if listed is None:
        return None
    lines = map(decode_structure, listed[1].split("\n"))
    json_definitions = [line for line in lines if isinstance(line, Mapping)]
    return json_definitions or xml_calls.definitions_in(listed[1]) or None


def with_final_calls_read(text: str, policy: Policy, read_call: CallReader = json_call) -> dict[str, Any]:
    """Returns the assistant's last message, with the calls in its answer.

    Nothing ran the calls of a last turn, so one that it only drafts in its thinking is none.
    The answer is `text` less its thinking, and `policy` says how that is marked. `read_call` parses the inside of a
    `<tool_call>` block.
    """
    answer = parts_of(text, policy).answer
    message = parse_assistant_turn(answer if text.endswith(answer) else "", read_call)
    if not message["tool_calls"]:
        return message | {"content": text}
    before_answer = text.removesuffix(answer)
    return message | {"content": before_answer + message["content"]}


def parse_assistant_turn(text: str, read_call: CallReader = json_call) -> dict[str, Any]:
    """Returns an assistant's message, with the calls in its `<tool_call>` blocks. Other blocks stay text.

    `read_call` takes the inside of a block, and returns its call, or None if it holds none.
    """
    calls = []

    def take_call(block: re.Match[str]) -> str:
        """Collects a block's call, and returns what is left of the block in the text."""
        is_closed = bool(block[2])
        call = read_call(block[1]) if is_closed else None
        if call is None:
            return block[0]
        calls.append(call)
        return ""

    rest = _CALL.sub(take_call, text)
    return {"role": "assistant", "content": rest.rstrip() if calls else rest, "tool_calls": calls}


def tool_messages_in(text: str) -> list[dict[str, Any]]:
    """Returns a tool's message for each `<tool_response>` block, or one for all the text if it has none."""
    results = _RESULT.findall(text) or [text]
    return [{"role": "tool", "content": result} for result in results]
