"""Gives TRL's completions back what its decoding loses: the marks of thinking, and whether the prompt opened it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from rubricate.integrations.common.flat_batches import Completion
from rubricate.integrations.turns.tokens import Tokens

_THINKING_KEYS = ("reasoning_content", "reasoning", "thinking")


def tokens_of(trainer: Any) -> Tokens | None:
    if (tokenizer := getattr(trainer, "processing_class", None)) is None:
        return None
    options = getattr(trainer, "chat_template_kwargs", None) or {}
    return Tokens(tokenizer, {"chat_template": getattr(trainer, "chat_template", None), **options})


def with_marks(
    samples: list[Completion], completions: Sequence[Any], ids: Sequence[Any] | None, tokens: Tokens
) -> list[Completion]:
    """Returns the samples with the policy's marks. Messages that stand in for a completion are left as they are."""
    prompts = {repr(sample["prompt"]): sample["prompt"] for sample in samples}
    marks_after = lru_cache(None)(lambda key: tokens.marks_after(tokens.rendered(prompts[key])))
    marked = []
    for at, sample in enumerate(samples):
        (names, opening), response = marks_after(repr(sample["prompt"])), sample["response"]
        if response is completions[at] and (tokens.marks or opening):
            response = _restored(response, None if ids is None else list(ids[at]), opening, tokens)
        marked.append(sample | {"response": response, "thinking_marks": sample.get("thinking_marks") or names})
    return marked


def _restored(completion: Any, ids: list[int] | None, opening: str, tokens: Tokens) -> Any:
    """TRL's parser takes some unfinished thinking for an answer, so a last turn with no call is decoded again."""
    if isinstance(completion, str):
        return _opened(completion if ids is None else tokens.text(ids), opening)
    last = completion[-1] if completion else None
    if not isinstance(last, Mapping) or last.get("role") != "assistant" or last.get("tool_calls"):
        return completion
    if ids is not None and len(completion) > 1:
        own = [span.ids for span in tokens.spans(ids) if span.is_policys]
        ids = own[-1] if len(own) == sum(turn.get("role") == "assistant" for turn in completion) else None
    is_parsed = any(key in last for key in _THINKING_KEYS) or not isinstance(last.get("content"), str)
    if ids is None and is_parsed:
        return completion
    text = last["content"] if ids is None else tokens.text(ids)
    return [*completion[:-1], {"role": "assistant", "content": _opened(text, opening)}]


def _opened(text: str, opening: str) -> str:
    return text if text.lstrip().startswith(opening) else opening + text
