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
    return _with_results(prompt, [_turn(message, message.text, message.thinking) for message in prompt])


def response_turns(rollout: Rollout) -> list[Turn]:
    turns = []
    for logged, judged in zip(rollout.response, rollout.as_judged(False).response, strict=True):
        thinking = judged.parts.thinking if judged.parts else logged.thinking
        turn = _turn(logged, judged.text, thinking)
        if turn["text"] != logged.text:
            turn["logged"] = _in_pieces(logged.text, thinking, turn["text"])
        turns.append(turn)
    return _with_results(rollout.response, turns)


def as_logged(turn: Turn) -> str:
    """Returns a turn's text with its thinking and its marks."""
    if len(pieces := turn.get("logged", [turn["text"]])) == 1:
        return str(pieces[0])
    before, between, after = pieces
    return f"{before}{turn.get('thinking', '')}{between}{turn['text']}{after}"


def _in_pieces(logged: str, thinking: str, answer: str) -> list[str]:
    """Returns what stands before, between and after the two, so that the page holds neither twice, or else all."""
    thinking_at = logged.find(thinking)
    thinking_end = thinking_at + len(thinking)
    answer_at = logged.rfind(answer, thinking_end)
    if thinking_at < 0 or answer_at < 0:
        return [logged]
    return [logged[:thinking_at], logged[thinking_end:answer_at], logged[answer_at + len(answer) :]]


def _turn(message: Message, text: str, thinking: str) -> Turn:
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
    """Moves each tool's result to the call that it answers."""
    remaining = []
    waiting: list[tuple[ToolCall, dict[str, Any]]] = []
    for message, turn in zip(messages, turns, strict=True):
        if message.role != "tool":
            waiting = list(zip(message.tool_calls, turn.get("calls", []), strict=True))
        elif answered := [at for at, (call, _) in enumerate(waiting) if _may_answer(message, call)]:
            _, shown_call = waiting.pop(answered[0])
            shown_call["result"] = turn["text"]
            shown_call |= {"images": turn["images"]} if "images" in turn else {}
            continue
        remaining.append(turn)
    return remaining


def _may_answer(result: Message, call: ToolCall) -> bool:
    """A result with no link answers the first call that waits."""
    return result.answers is None or (call, call.id) == (result.answers, result.answers.id)


def _indented(arguments: str) -> str:
    """Only where nothing but the spacing changes, as a repeated key may be the policy's mistake."""
    try:
        indented = json.dumps(json.loads(arguments), ensure_ascii=False, indent=1)
    except (ValueError, RecursionError):
        return arguments
    return indented if "".join(indented.split()) == "".join(arguments.split()) else arguments
