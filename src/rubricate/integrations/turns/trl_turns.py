"""TRL's completions as the policy wrote them, with the tools that it had.

TRL's parser keeps only the last stretch of a turn's text, so words before a call or a pair of marks would go unjudged.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any

from rubricate.integrations.common.flat_batches import Completion
from rubricate.integrations.trl_async import AsyncLoop
from rubricate.integrations.turns.calls import declared_call_block, words_around
from rubricate.integrations.turns.tokens import PolicyTokenizer

_UNREADABLE_ARGUMENTS = "(unreadable)"


def with_tools(samples: list[Completion], environments: Sequence[Any] | None, trainer: Any) -> list[Completion]:
    """Gives each sample that has no `tools` those of its own environment, which `environments` names."""
    if not getattr(trainer, "tools", None):
        return samples
    from transformers.utils import get_json_schema

    by_environment = getattr(trainer, "_env_tools", {})

    @cache
    def definitions(environment: str | None) -> list[Any] | None:
        tools = by_environment.get(environment, trainer.tools)
        return [get_json_schema(tool) for tool in tools] or None

    # With one environment, a column of that name is the data's own.
    names = environments if environments and len(by_environment) > 1 else [None] * len(samples)
    return [
        sample | {"tools": sample.get("tools") or definitions(name)}
        for sample, name in zip(samples, names, strict=True)
    ]


def with_turns_decoded(
    samples: list[Completion], completions: Sequence[Any], ids: Sequence[Any], trainer: Any, tokens: PolicyTokenizer
) -> list[Completion]:
    """Returns the samples with the policy's turns decoded again from their tokens.

    A sample holds one completion's fields, `ids` has each completion's tokens, and `tokens` is the policy's tokenizer.
    Plain text, and messages that the data set gives in place of a completion, are left as they are.
    """
    rendered_prompts: dict[str, str] = {}
    decoded = []
    for sample, completion, completion_ids in zip(samples, completions, ids, strict=True):
        turn_ids = None
        if sample["response"] is completion and not isinstance(completion, str):
            turn_ids = _turn_ids(completion, list(completion_ids), trainer)
        if turn_ids is None:
            decoded.append(sample)
            continue
        key = repr(sample["prompt"])
        if key not in rendered_prompts:
            rendered_prompts[key] = tokens.rendered(sample["prompt"])
        decoded.append(sample | {"response": _decode_turns(completion, turn_ids, rendered_prompts[key], tokens)})
    return decoded


def _turn_ids(completion: Sequence[Any], ids: list[int], trainer: Any) -> list[list[int]] | None:
    """Returns the tokens of each of the policy's turns, or None where TRL's own loop did not make the completion."""
    count = sum(message["role"] == "assistant" for message in completion)
    if len(completion) == 1:
        turns = [ids]
    elif isinstance(trainer, AsyncLoop):
        turns = trainer.turn_ids(ids)
    else:
        turns = _split_at_results(completion, ids, trainer)
    return turns if len(turns) == count else None


def _split_at_results(completion: Sequence[Any], ids: list[int], trainer: Any) -> list[list[int]]:
    """Returns the tokens of each of the policy's turns, or no turns if a tool's result is not among the tokens.

    It splits at the very tokens that TRL put in for the tools, so a header in their text or the policy's is none.
    """
    turns = []
    rest = _as_characters(ids)
    for role, messages in groupby(completion, lambda message: message["role"]):
        if role == "tool":
            result_ids = trainer._get_tool_suffix_ids(list(messages))
            turn, results, rest = rest.partition(_as_characters(result_ids))
            if not results:
                return []
            turns.append(turn)
    turns.append(rest)
    return [list(map(ord, turn)) for turn in turns if turn]


def _as_characters(ids: Sequence[int]) -> str:
    """Returns a character for each token, since a string can be searched for a run of them and a list cannot."""
    return "".join(map(chr, ids))


def _decode_turns(
    completion: Sequence[Any], turn_ids: list[list[int]], prompt: str, tokens: PolicyTokenizer
) -> list[Any]:
    """Returns the completion with each of the policy's messages rebuilt from its tokens in `turn_ids`.

    `prompt` is the prompt's text with the chat template applied, and `tokens` is the policy's tokenizer.
    """
    policy = tokens.policy_after(prompt)
    pattern = declared_call_block(tokens.response_template)
    preceding_text = prompt
    remaining = iter(turn_ids)
    turns = []
    for message in completion:
        if message["role"] != "assistant":
            turns.append(message)
            preceding_text = tokens.rendered_result
            continue
        ids = next(remaining)
        _, opening = tokens.marks_after(preceding_text)
        text = tokens.text(ids)
        if text.lstrip().startswith(opening):
            opening = ""
        words = opening + text
        calls = [_call_fields(call) for call in message.get("tool_calls") or ()]
        if calls and all(call["arguments"] != _UNREADABLE_ARGUMENTS for call in calls):
            whole = opening + tokens.whole_text(ids)
            blocks = {block[0] for block in pattern.finditer(whole)}
            words = words_around(blocks, whole, pattern, policy, tokens)
        turns.append({"role": "assistant", "content": words, "tool_calls": calls})
    return turns


def _call_fields(call: Mapping[str, Any]) -> dict[str, str]:
    """Returns a call's `name`, and its `arguments` as JSON.

    TRL's parser lets arguments be any value, and only a mapping reaches a tool. As JSON they show which they are.
    """
    function = call.get("function", call)
    try:
        arguments = json.dumps(function["arguments"], ensure_ascii=False, default=repr)
    except (ValueError, TypeError, RecursionError):
        arguments = _UNREADABLE_ARGUMENTS
    return {"name": function["name"], "arguments": arguments}
