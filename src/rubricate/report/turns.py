"""A conversation as the page holds it: thinking apart from the answer, and each tool's result with its call."""

import json
from collections.abc import Sequence
from typing import Any

from rubricate.core import Message, Rollout, ToolCall

Turn = dict[str, Any]


def shared_prompt(rollouts: Sequence[Rollout]) -> tuple[Message, ...]:
    """Returns the turns with which all the prompts begin. A simulated user may go on differently in each."""
    shared = []
    for first, *others in zip(*(rollout.prompt for rollout in rollouts), strict=False):
        if any(other != first for other in others):
            break
        shared.append(first)
    return tuple(shared)


def prompt_turns(prompt: Sequence[Message]) -> list[Turn]:
    """Returns a prompt's turns as the page holds them."""
    turns = [_page_turn(message, message.text, message.thinking) for message in prompt]
    return _with_results(prompt, turns)


def response_turns(rollout: Rollout) -> list[Turn]:
    """Returns a response's turns as the page holds them, with what it takes to show each as it was logged."""
    turns = []
    for logged, judged in zip(rollout.response, rollout.as_judged(show_thinking=False).response, strict=True):
        thinking = judged.parts.thinking if judged.parts else logged.thinking
        turn = _page_turn(logged, judged.text, thinking)
        if turn["text"] != logged.text:
            turn["logged"] = _surrounding_text(logged.text, thinking, turn["text"])
        turns.append(turn)
    return _with_results(rollout.response, turns)


def as_logged(turn: Turn) -> str:
    """Returns a turn's text with its thinking and its marks.

    A turn's "logged" has the text before, between and after its thinking and its answer, or else the whole text.
    """
    pieces = turn.get("logged", [turn["text"]])
    if len(pieces) == 1:
        return str(pieces[0])
    before, between, after = pieces
    return f"{before}{turn.get('thinking', '')}{between}{turn['text']}{after}"


def _surrounding_text(logged: str, thinking: str, answer: str) -> list[str]:
    """Returns the logged text before, between and after the thinking and the answer, so the page holds neither twice.

    If the two cannot be found in it, the whole text is the one piece.
    """
    thinking_at = logged.find(thinking)
    thinking_end = thinking_at + len(thinking)
    answer_at = logged.rfind(answer, thinking_end)
    if thinking_at < 0 or answer_at < 0:
        return [logged]
    return [logged[:thinking_at], logged[thinking_end:answer_at], logged[answer_at + len(answer) :]]


def _page_turn(message: Message, text: str, thinking: str) -> Turn:
    """Returns a message as the page holds it, with this text and thinking, and with no key for what it lacks."""
    unseen = [f"({kind}: not shown)" for kind in message.unsupported]
    turn: Turn = {"role": message.role, "text": "\n".join([text, *unseen])}
    if message.tool_calls:
        turn["calls"] = [{"name": call.name, "arguments": _indented(call.arguments)} for call in message.tool_calls]
    if message.images:
        turn["images"] = [image.digest for _, image in message.images]
    if thinking:
        turn["thinking"] = thinking
    return turn


def _with_results(messages: Sequence[Message], turns: list[Turn]) -> list[Turn]:
    """Returns the turns with each tool's result moved to the call that it answers.

    `turns` has each of the `messages` as the page holds it, in the same order.
    """
    remaining = []
    waiting: list[tuple[ToolCall, dict[str, Any]]] = []
    for message, turn in zip(messages, turns, strict=True):
        if message.role != "tool":
            waiting = list(zip(message.tool_calls, turn.get("calls", []), strict=True))
            remaining.append(turn)
            continue
        answered = [index for index, (call, _) in enumerate(waiting) if _may_answer(message, call)]
        if not answered:
            remaining.append(turn)
            continue
        _, shown_call = waiting.pop(answered[0])
        shown_call["result"] = turn["text"]
        if "images" in turn:
            shown_call["images"] = turn["images"]
    return remaining


def _may_answer(result: Message, call: ToolCall) -> bool:
    """Returns whether a tool's result can belong to this call. One with no link answers the first call that waits."""
    return result.answers is None or (call, call.id) == (result.answers, result.answers.id)


def _indented(arguments: str) -> str:
    """Returns a call's JSON arguments indented, if that changes nothing but their spacing.

    Otherwise they stay as they are, as a repeated key may be the policy's mistake.
    """
    try:
        indented = json.dumps(json.loads(arguments), ensure_ascii=False, indent=1)
    except (ValueError, RecursionError):
        return arguments
    return indented if "".join(indented.split()) == "".join(arguments.split()) else arguments
