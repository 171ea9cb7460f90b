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
    """The parts of a chat completion that matter here. `tokens` are the entries of its logprobs."""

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
        """Returns the reply in a decoded chat completion. Raises `FilteredError` if the model or a filter declined."""
        try:
            if cause := _why_declined(completion):
                raise FilteredError(f"the judge or its content filter declined to answer: {quoted(cause)}")
            choice = completion["choices"][0]
            usage = completion.get("usage") or {}
            message = choice["message"]
            content = message.get("content") or ""
            if isinstance(content, list):
                content = "".join(part.get("text") or "" for part in content)
            tokens = (choice.get("logprobs") or {}).get("content") or []
            return cls(
                content=str(content),
                reasoning=str(message.get("reasoning") or message.get("reasoning_content") or ""),
                was_cut=choice.get("finish_reason") == "length",
                tokens=[token for token in tokens if isinstance(token, dict) and isinstance(token.get("token"), str)],
                prompt_tokens=_positive_count(usage.get("prompt_tokens")),
                completion_tokens=_positive_count(usage.get("completion_tokens")),
                finish=str(choice.get("finish_reason")),
                total_tokens=_positive_count(usage.get("total_tokens")),
                counts_cached_tokens="cached_tokens" in (usage.get("prompt_tokens_details") or {}),
            )
        except (LookupError, TypeError, AttributeError):
            raise UnreadableError(f"the server's answer is not a chat completion: {quoted(completion)}") from None

    @property
    def has_logprobs(self) -> bool:
        return any(token.get("top_logprobs") and not is_one_hot(token["top_logprobs"]) for token in self.tokens)

    @property
    def shows_thinking(self) -> bool:
        """Whether there is any sign that the model thought.

        Some servers hide the thinking, and only count its tokens.
        """
        has_marks = after_thinking(self.content) != self.content
        # Gemini counts it in the total alone.
        written = max(self.completion_tokens or 0, (self.total_tokens or 0) - (self.prompt_tokens or 0))
        has_unseen_tokens = written > len(self.content) + _FEW_TOKENS
        return bool(self.reasoning) or has_marks or self.is_thinking or has_unseen_tokens

    @property
    def is_thinking(self) -> bool:
        """Whether the reply begins with thinking, or holds nothing else."""
        if self.content.lstrip().startswith(("<think", "[THINK]", "<|channel")):
            return True
        return not self.content.strip() and bool(self.reasoning)


def _positive_count(count: object) -> int | None:
    return count if isinstance(count, int) and count > 0 else None


def is_one_hot(top: Any) -> bool:
    """Returns whether only one of several `top_logprobs` is possible, so that they say nothing of the odds.

    DeepSeek's logprobs are those after sampling: 0 for the chosen token, and -9999 for every other.
    """
    try:
        return len(top) > 1 and sum(candidate["logprob"] > _IMPOSSIBLE for candidate in top) == 1
    except (LookupError, TypeError):
        return False


def _why_declined(completion: Any) -> str:
    """Returns why the model or a filter declined to answer, or "" if neither did."""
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
    return _ESCAPE.sub(lambda match: match[0] if match[1] else "\\\\", text)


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
