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
_MESSAGE_FIELDS = {"content": "text", "refusal": "refusal"}
_FINISHES = {"max_output_tokens": "length"}


def is_pointed_to(complaint: str) -> bool:
    """Whether a refusal of a chat completion says to use this API."""
    return bool(_POINTS_HERE.search(complaint))


def request_for(chat: Body) -> Body:
    # The API would otherwise keep every rollout that it is shown.
    body: Body = {"store": False}
    for name, value in chat.items():
        if name == "messages":
            body["input"] = [{"role": message["role"], "content": _content(message["content"])} for message in value]
        elif name in _CAPS:
            body["max_output_tokens"] = max(value, _FEWEST_OUTPUT_TOKENS)
        elif name == "response_format":
            body["text"] = {**chat.get("text", {}), "format": {"type": value["type"], **value.get("json_schema", {})}}
        elif name == "reasoning_effort":
            body["reasoning"] = {"effort": value}
        elif name == "logprobs":
            body |= {"include": ["message.output_text.logprobs"]} if value else {}
        elif name not in (*_HAS_NO_SUCH_FIELD, *body.keys() - {"store"}):
            body[name] = value
    return body


def _content(content: str | list[Body]) -> str | list[Body]:
    if isinstance(content, str):
        return content
    return [
        {"type": "input_text", "text": part["text"]}
        if part["type"] == "text"
        else {"type": "input_image", "image_url": (part["image_url"] or {}).get("url"), "detail": "auto"}
        for part in content
    ]


def as_chat(answer: Any) -> Any:
    """Returns a response as a chat completion, and an error under the names that a chat request's fields have."""
    if not isinstance(answer, dict):
        return answer
    if isinstance(error := answer.get("error"), dict):
        param = "logprobs" if str(error.get("param")).startswith("include") else _renamed(error.get("param"))
        return {"error": error | {"message": _renamed(error.get("message")), "param": param}}
    try:
        return _completion(answer)
    except (LookupError, TypeError, AttributeError):
        return answer


def _renamed(words: Any) -> Any:
    for name, in_chat in _CHAT_NAMES.items() if isinstance(words, str) else ():
        words = words.replace(name, in_chat)
    return words


def _completion(response: Body) -> Body:
    parts = [part for item in response["output"] if item["type"] == "message" for part in item["content"]]
    thoughts = [item for item in response["output"] if item["type"] == "reasoning"]
    thinking = "\n".join(part["text"] for item in thoughts for part in item.get("content") or item.get("summary") or ())
    message = {name: "".join(part.get(key) or "" for part in parts) for name, key in _MESSAGE_FIELDS.items()}
    # OpenAI shows that there was thinking, and not what it was.
    message["reasoning"] = thinking or ("(not shown)" if thoughts else "")
    stopped_by = (response.get("incomplete_details") or {}).get("reason") or "stop"
    logprobs = [token for part in parts for token in part.get("logprobs") or ()]
    choice = {"message": message, "finish_reason": _FINISHES.get(stopped_by, stopped_by)}
    usage = response.get("usage") or {}
    counts = {"prompt_tokens": usage.get("input_tokens"), "completion_tokens": usage.get("output_tokens")}
    counts["prompt_tokens_details"] = usage.get("input_tokens_details")
    return {"choices": [choice | {"logprobs": {"content": logprobs}}], "usage": counts}
