"""llama.cpp: a text completion with a list of prompts, in the chat template that the server has shown."""

import zlib
from typing import Self

from rubricate.models.protocol import Labels
from rubricate.models.served.chat import Chat
from rubricate.models.served.routes.protocol import PLACEHOLDER, Route, Tops, decoded, tops_in
from rubricate.models.served.transport.dialect import Asked


class LlamaCppRoute(Route):
    """All the prompts of a batch go to one slot, since each slot would otherwise compute their shared text."""

    name = "llama.cpp"

    def __init__(self, chat: Chat, slots: int, before: str, after: str) -> None:
        self._chat, self._slots, self._before, self._after = chat, slots, before, after

    @classmethod
    async def opened(cls, chat: Chat) -> Self:
        slots = int((await chat.connection.look("/../props"))["total_slots"])
        applied = await chat.connection.look("/../apply-template", chat.dialect.request(Asked(PLACEHOLDER), 1))
        before, after = applied["prompt"].split(PLACEHOLDER)
        return cls(chat, max(slots, 1), before, after)

    def lane(self, material: str) -> int:
        """A group shares a slot. Its responses differ in the last quotation alone."""
        return zlib.crc32(material.rsplit('"""', 2)[0].encode()) % self._slots

    async def tops(self, prompts: list[str], labels: set[Labels], lane: int) -> Tops:
        body = self._chat.dialect.request(Asked(""), 1)
        del body["messages"]
        body |= {"prompt": [f"{self._before}{each}{self._after}" for each in prompts], "id_slot": lane}
        body["logprobs"] = body.pop("top_logprobs", 20)
        answer = await self._chat.connection.post(body, "/completions", len(prompts), decoded)
        # Its usage counts the first prompt alone.
        return Tops(tops_in(answer["choices"], len(prompts)), None)
