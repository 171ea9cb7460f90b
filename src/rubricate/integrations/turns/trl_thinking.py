"""Gives TRL's completions back what its decoding loses: the marks of thinking, and whether the prompt opened it."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from rubricate.integrations.common.flat_batches import Completion
from rubricate.integrations.turns.tokens import PolicyTokenizer

_THINKING_KEYS = ("reasoning_content", "reasoning", "thinking")


def tokens_of(trainer: Any) -> PolicyTokenizer | None:
    """Returns `PolicyTokenizer` for the trainer's tokenizer and chat template, or None if it has no tokenizer."""
    tokenizer = getattr(trainer, "processing_class", None)
    if tokenizer is None:
        return None
    options = getattr(trainer, "chat_template_kwargs", None) or {}
    return PolicyTokenizer(tokenizer, {"chat_template": getattr(trainer, "chat_template", None), **options})


def with_marks(
    samples: list[Completion], completions: Sequence[Any], ids: Sequence[Any] | None, tokens: PolicyTokenizer
) -> list[Completion]:
    """Returns the samples with the policy's thinking marks put back in each response, and named in `thinking_marks`.

    A sample holds one completion's fields, `ids` has each completion's tokens, and `tokens` is the policy's tokenizer.
    Messages that the data set gives in place of a completion are left as they are.
    """
    prompts = {repr(sample["prompt"]): sample["prompt"] for sample in samples}

    @cache
    def marks_after(prompt_key: str) -> tuple[list[str] | None, str]:
        return tokens.marks_after(tokens.rendered(prompts[prompt_key]))

    marked = []
    for index, sample in enumerate(samples):
        names, opening = marks_after(repr(sample["prompt"]))
        response = sample["response"]
        if response is completions[index] and (tokens.marks or opening):
            completion_ids = None if ids is None else list(ids[index])
            response = _restore_marks(response, completion_ids, opening, tokens)
        marked.append(sample | {"response": response, "thinking_marks": sample.get("thinking_marks") or names})
    return marked


def _restore_marks(completion: Any, ids: list[int] | None, opening: str, tokens: PolicyTokenizer) -> Any:
    """Returns the completion with the thinking marks back in its text, or in its last turn if that makes no call.

    TRL's parser takes some unfinished thinking for an answer, so that turn is decoded again.

    `ids` are the completion's tokens, if known. `opening` is the opening mark in which the prompt ends, or "".
    """
    if isinstance(completion, str):
        text = completion if ids is None else tokens.text(ids)
        return _with_opening(text, opening)
    last = completion[-1] if completion else None
    if not isinstance(last, Mapping) or last.get("role") != "assistant" or last.get("tool_calls"):
        return completion
    if ids is not None and len(completion) > 1:
        ids = _last_turn_ids(completion, ids, tokens)
    is_parsed = any(key in last for key in _THINKING_KEYS) or not isinstance(last.get("content"), str)
    if ids is None and is_parsed:
        return completion
    text = last["content"] if ids is None else tokens.text(ids)
    return [*completion[:-1], {"role": "assistant", "content": _with_opening(text, opening)}]


def _last_turn_ids(completion: Sequence[Any], ids: list[int], tokens: PolicyTokenizer) -> list[int] | None:
    """Returns the tokens of the policy's last turn, or None if tokens and messages differ in their number of turns."""
    turn_ids = [span.ids for span in tokens.spans(ids) if span.is_policys]
    turn_count = sum(turn.get("role") == "assistant" for turn in completion)
    return turn_ids[-1] if len(turn_ids) == turn_count else None


def _with_opening(text: str, opening: str) -> str:
    return text if text.lstrip().startswith(opening) else opening + text
