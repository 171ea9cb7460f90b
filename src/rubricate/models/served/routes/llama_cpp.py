"""llama.cpp: a text completion with a list of prompts, in the chat template that the server has shown."""

import zlib
from typing import Self

from rubricate.models.protocol import Labels
from rubricate.models.served.chat import Chat
from rubricate.models.served.routes.protocol import PLACEHOLDER, Route, Tops, decoded, tops_in
from rubricate.models.served.transport.dialect import Asked


class LlamaCppRoute(Route):
    """llama.cpp's batch route. `before` and `after` are the chat template's text around a prompt.

    All the prompts of a batch go to one slot, since each slot would otherwise compute their shared text.
    """

    name = "llama.cpp"

    def __init__(self, chat: Chat, slots: int, before: str, after: str) -> None:
        self._chat = chat
        self._slots = slots
        self._before = before
        self._after = after

    @classmethod
    async def opened(cls, chat: Chat) -> Self:
        """Returns the batch route, once the server has shown its chat template and how many slots it has."""
        properties = await chat.connection.look("/../props")
        slots = int(properties["total_slots"])
        request = chat.dialect.request(Asked(PLACEHOLDER), 1)
        applied = await chat.connection.look("/../apply-template", request)
        before, after = applied["prompt"].split(PLACEHOLDER)
        return cls(chat, max(slots, 1), before, after)

    def lane(self, material: str) -> int:
        """Returns the slot of the material's group, whose responses differ in the last quotation alone."""
        shared_start = material.rsplit('"""', 2)[0]
        return zlib.crc32(shared_start.encode()) % self._slots

    async def tops(self, prompts: list[str], labels: set[Labels], lane: int) -> Tops:
        """Returns the `top_logprobs` of the first token after each prompt, from one request to the slot `lane`."""
        body = self._chat.dialect.request(Asked(""), 1)
        del body["messages"]
        body["prompt"] = [f"{self._before}{prompt}{self._after}" for prompt in prompts]
        body["id_slot"] = lane
        body["logprobs"] = body.pop("top_logprobs", 20)
        answer = await self._chat.connection.post(body, "/completions", len(prompts), decoded)
        # Its usage counts the first prompt alone.
        return Tops(tops_in(answer["choices"], len(prompts)), tokens=None)
