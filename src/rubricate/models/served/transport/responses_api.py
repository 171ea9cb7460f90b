"""OpenAI's Responses API, in and out of the shapes of chat completions, which the rest of the client speaks."""

import re
from typing import Any

Body = dict[str, Any]

ROUTE = "/responses"

_POINTS_HERE = re.compile(r"v1/responses|responses api", re.IGNORECASE)
_FEWEST_OUTPUT_TOKENS = 16
_CAPS = ("max_tokens", "max_completion_tokens")
_HAS_NO_SUCH_FIELD = ("seed", "chat_template_kwargs")
_CHAT_NAMES = {
    "max_output_tokens": "max_tokens",
    "text.format": "response_format",
    "reasoning.effort": "reasoning_effort",
    "message.output_text.logprobs": "logprobs",
}
_FINISHES = {"max_output_tokens": "length"}


def is_pointed_to(complaint: str) -> bool:
    """Returns whether a refusal of a chat completion says to use this API."""
    return bool(_POINTS_HERE.search(complaint))


def request_for(chat: Body) -> Body:
    """Returns the body of a chat completion as that of a request to the Responses API."""
    # The API would otherwise keep every rollout that it is shown.
    body: Body = {"store": False}
    for name, value in chat.items():
        if name == "messages":
            body["input"] = [
                {"role": message["role"], "content": _input_content(message["content"])} for message in value
            ]
        elif name in _CAPS:
            body["max_output_tokens"] = max(value, _FEWEST_OUTPUT_TOKENS)
        elif name == "response_format":
            text_format = {"type": value["type"], **value.get("json_schema", {})}
            body["text"] = {**chat.get("text", {}), "format": text_format}
        elif name == "reasoning_effort":
            body["reasoning"] = {"effort": value}
        elif name == "logprobs":
            if value:
                body["include"] = ["message.output_text.logprobs"]
        elif name in _HAS_NO_SUCH_FIELD:
            continue
        elif name == "store" or name not in body:
            body[name] = value
    return body


def _input_content(content: str | list[Body]) -> str | list[Body]:
    if isinstance(content, str):
        return content
    return [_input_part(part) for part in content]


def _input_part(part: Body) -> Body:
    """Returns a text or an image of a chat message in the shape that the Responses API takes."""
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    url = (part["image_url"] or {}).get("url")
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def as_chat(answer: Any) -> Any:
    """Returns a response as a chat completion, and an error under the names that a chat request's fields have."""
    if not isinstance(answer, dict):
        return answer
    error = answer.get("error")
    if isinstance(error, dict):
        param = "logprobs" if str(error.get("param")).startswith("include") else _with_chat_names(error.get("param"))
        return {"error": error | {"message": _with_chat_names(error.get("message")), "param": param}}
    try:
        return _as_completion(answer)
    except (LookupError, TypeError, AttributeError):
        return answer


def _with_chat_names(words: Any) -> Any:
    """Returns a text with this API's field names replaced by those of chat completions, and anything else as it is."""
    if not isinstance(words, str):
        return words
    for name, in_chat in _CHAT_NAMES.items():
        words = words.replace(name, in_chat)
    return words


def _as_completion(response: Body) -> Body:
    """Returns a successful response in the shape of a chat completion."""
    messages = [item for item in response["output"] if item["type"] == "message"]
    parts = [part for item in messages for part in item["content"]]
    message = {
        "content": "".join(part.get("text") or "" for part in parts),
        "refusal": "".join(part.get("refusal") or "" for part in parts),
        "reasoning": _reasoning_in(response),
    }
    stopped_by = (response.get("incomplete_details") or {}).get("reason") or "stop"
    logprobs = [token for part in parts for token in part.get("logprobs") or ()]
    choice = {
        "message": message,
        "finish_reason": _FINISHES.get(stopped_by, stopped_by),
        "logprobs": {"content": logprobs},
    }
    usage = response.get("usage") or {}
    counts = {
        "prompt_tokens": usage.get("input_tokens"),
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens_details": usage.get("input_tokens_details"),
    }
    return {"choices": [choice], "usage": counts}


def _reasoning_in(response: Body) -> str:
    """Returns the text of a response's reasoning, or "" if there was none."""
    thoughts = [item for item in response["output"] if item["type"] == "reasoning"]
    if not thoughts:
        return ""
    texts = []
    for thought in thoughts:
        parts = thought.get("content") or thought.get("summary") or ()
        texts += [part["text"] for part in parts]
    # OpenAI shows that there was thinking, and not what it was.
    return "\n".join(texts) or "(not shown)"
