"""A chat completion, reduced to what a verdict is read from."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from rubricate.core import quoted
from rubricate.core.thinking import Policy, parts_of
from rubricate.models.protocol import UnreadableError
from rubricate.models.served.transport.failures import FilteredError, names_a_filter

_ESCAPE = re.compile(r'\\(["\\/nrt]|[bf](?![a-z])|u[0-9a-fA-F]{4})?')
_THINKING_ENDS = re.compile(r"</think(?:ing)?>")
_THINKING_STARTS = re.compile(r"<think(?:ing)?>")
_FEW_TOKENS = 8
_IMPOSSIBLE = -1000
# OpenAI's, Anthropic's, Zhipu's, Bedrock's and Gemini's. Gemini also writes "content_filter: PROHIBITED_CONTENT".
_FILTERED_FINISH = re.compile(
    r"content_filter|refusal|sensitive|guardrail|safety|recitation|blocklist|prohibited|spii", re.IGNORECASE
)


class CutShortError(UnreadableError):
    def __init__(self) -> None:
        super().__init__("the reply was cut short at the token cap")


class Reply(NamedTuple):
    content: str
    reasoning: str
    was_cut: bool
    tokens: list[dict[str, Any]]
    prompt_tokens: int | None
    completion_tokens: int | None
    finish: str = ""
    total_tokens: int | None = None
    counts_cached_tokens: bool = False

    @classmethod
    def parse(cls, completion: Any) -> "Reply":
        """Raises `FilteredError` if the model or a filter declined to answer."""
        try:
            if cause := _why_declined(completion):
                raise FilteredError(f"the judge or its content filter declined to answer: {quoted(cause)}")
            choice, usage = completion["choices"][0], completion.get("usage") or {}
            message = choice["message"]
            counts = [usage.get(name) for name in ("prompt_tokens", "completion_tokens", "total_tokens")]
            read, written, total = (count if isinstance(count, int) and count > 0 else None for count in counts)
            content = message.get("content") or ""
            if isinstance(content, list):
                content = "".join(part.get("text") or "" for part in content)
            tokens = (choice.get("logprobs") or {}).get("content") or []
            return cls(
                str(content),
                str(message.get("reasoning") or message.get("reasoning_content") or ""),
                choice.get("finish_reason") == "length",
                [token for token in tokens if isinstance(token, dict) and isinstance(token.get("token"), str)],
                read,
                written,
                str(choice.get("finish_reason")),
                total,
                "cached_tokens" in (usage.get("prompt_tokens_details") or {}),
            )
        except (LookupError, TypeError, AttributeError):
            raise UnreadableError(f"the server's answer is not a chat completion: {quoted(completion)}") from None

    @property
    def has_logprobs(self) -> bool:
        return any(token.get("top_logprobs") and not is_one_hot(token["top_logprobs"]) for token in self.tokens)

    @property
    def shows_thinking(self) -> bool:
        """Some servers keep the thinking to themselves, and only count its tokens."""
        has_marks = after_thinking(self.content) != self.content
        # Gemini counts it in the total alone.
        written = max(self.completion_tokens or 0, (self.total_tokens or 0) - (self.prompt_tokens or 0))
        has_unseen_tokens = written > len(self.content) + _FEW_TOKENS
        return bool(self.reasoning) or has_marks or self.is_thinking or has_unseen_tokens

    @property
    def is_thinking(self) -> bool:
        return self.content.lstrip().startswith(("<think", "[THINK]", "<|channel")) or (
            not self.content.strip() and bool(self.reasoning)
        )


def is_one_hot(top: Any) -> bool:
    """DeepSeek's logprobs are those after sampling: 0 for the chosen token, and -9999 for every other."""
    try:
        return len(top) > 1 and sum(candidate["logprob"] > _IMPOSSIBLE for candidate in top) == 1
    except (LookupError, TypeError):
        return False


def _why_declined(completion: Any) -> str:
    if not completion.get("choices"):
        # Gemini counts the tokens of a prompt that it blocks, and gives no choice.
        return "no choices" if completion.get("usage") or completion.get("promptFeedback") else ""
    choice = completion["choices"][0]
    # OpenRouter keeps its provider's own reason beside the usual one.
    for finish in (choice.get("finish_reason"), choice.get("native_finish_reason")):
        if finish not in ("stop", "length", None) and _FILTERED_FINISH.search(str(finish)):
            return str(finish)
    if choice.get("error") and names_a_filter(str(choice["error"])):
        return str(choice["error"])
    return str(choice["message"].get("refusal") or "")


def with_valid_escapes(text: str) -> str:
    r"""Returns JSON in which the backslashes of LaTeX, as in \( or \underline, stand for themselves."""
    return _ESCAPE.sub(lambda found: found[0] if found[1] else "\\\\", text)


def after_thinking(text: str) -> str:
    """Returns what follows the last thinking, or nothing if that is never closed."""
    # A reason may well mention a thinking tag.
    with suppress(ValueError, RecursionError):
        json.loads(with_valid_escapes(text).strip().strip("`").removeprefix("json"), strict=False)
        return text
    if text.lstrip().startswith(("<|", "[THINK]", "<seed:", "<mm:", "analysis")):
        text = parts_of(text, Policy()).answer
    final = _THINKING_ENDS.split(text)[-1]
    return "" if _THINKING_STARTS.search(final) else final
