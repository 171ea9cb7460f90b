"""vLLM 0.19 and later: a chat completion whose `messages` are many conversations."""

from typing import Any, Self

from rubricate.models.protocol import Labels
from rubricate.models.served.chat import Chat
from rubricate.models.served.routes.protocol import TRIAL, Route, Tops, decoded, tops_in
from rubricate.models.served.transport.dialect import Asked

_PATH = "/chat/completions/batch"


class VllmRoute(Route):
    """vLLM's /chat/completions/batch route."""

    name = "vLLM"

    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    @classmethod
    async def opened(cls, chat: Chat) -> Self:
        """Returns the batch route, if two test questions get logprobs on it.

        Otherwise it raises `LookupError` or the like.
        """
        route = cls(chat)
        answer = await chat.connection.look(_PATH, route._body([TRIAL, TRIAL]))
        if not all(tops_in(answer["choices"], 2)):
            raise LookupError
        return route

    async def tops(self, prompts: list[str], labels: set[Labels], lane: int) -> Tops:
        answer = await self._chat.connection.post(self._body(prompts), _PATH, len(prompts), decoded)
        tops = tops_in(answer["choices"], len(prompts))
        usage = answer.get("usage") or {}
        return Tops(tops, usage.get("prompt_tokens"))

    def _body(self, prompts: list[str]) -> dict[str, Any]:
        """Returns the usual request for one token, with a conversation for each prompt as its `messages`."""
        body = self._chat.dialect.request(Asked(""), 1)
        body.pop("prompt_cache_key", None)
        return body | {"messages": [[{"role": "user", "content": prompt}] for prompt in prompts]}
