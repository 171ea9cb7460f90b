"""Sends requests that hold images, and finds out whether the server's model can see them."""

import asyncio
import base64
import re
import uuid
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

from rubricate.core import Image, JudgmentError, SettingsError
from rubricate.core.images import has_marks, pieces_of
from rubricate.models.protocol import cannot_see
from rubricate.models.served.transport.connection import Connection
from rubricate.models.served.transport.failures import RefusalError

Body = dict[str, Any]

# Each request under way holds a copy of its images.
_UPLOADS_AT_ONCE = 64
_IMAGES_REMEMBERED = 4096
_MISSES_IN_A_ROW = 8
_ABOUT_IMAGES = re.compile(r"image|vision|modal", re.IGNORECASE)
_QUESTION = {"type": "text", "text": "Is water wet?"}
# A white square of 64 pixels.
_SQUARE = (
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAATUlEQVR42u3PQQ0AAAgEILV/5zOFDzdoQCepz6aeExAQEBAQEBAQEBAQEBAQ"
    "EBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQELi3cqoDfaKuZM4AAAAASUVORK5CYII="
)


class ServedSight:
    """vLLM keeps an image under the `uuid` that it came with, so later requests need only name it."""

    def __init__(self, connection: Connection, model: str, send: Callable[[Body], Awaitable[Any]]) -> None:
        self._connection, self._model, self._send = connection, model, send
        self._uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)
        self._looking = asyncio.Lock()
        self._keeps_images: bool | None = None
        self._has_seen = False
        self._misses = 0
        # Each is set once the request that brought the image has ended.
        self._sent: OrderedDict[str, asyncio.Event] = OrderedDict()

    async def post(self, body: Body) -> Any:
        """Posts a request whose last message may have the marks of images."""
        content = body["messages"][-1]["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not any(has_marks(part["text"]) for part in parts):
            return await self._send(body)
        pieces = [piece for part in parts for piece in _split(part)]
        await self._look(body)
        try:
            answer = await self._post_once_each(body, pieces)
        except (JudgmentError, SettingsError) as failure:
            if not self._has_seen and await self._is_blind(body, failure):
                raise cannot_see(self._model, str(failure)) from None
            raise
        self._has_seen = True
        return answer

    async def _post_once_each(self, body: Body, pieces: list[Body | Image]) -> Any:
        digests = {piece.digest for piece in pieces if isinstance(piece, Image)}
        if not self._keeps_images:
            return await self._upload(body, pieces, ())
        earlier = {digest: self._sent[digest] for digest in digests if digest in self._sent}
        has_ended = asyncio.Event()
        self._sent.update(dict.fromkeys(digests - earlier.keys(), has_ended))
        while len(self._sent) > _IMAGES_REMEMBERED:
            self._sent.popitem(last=False)
        try:
            for event in earlier.values():
                await event.wait()
            if earlier:
                with suppress(JudgmentError):
                    answer = await self._upload(body, pieces, earlier)
                    self._misses = 0
                    return answer
            answer = await self._upload(body, pieces, ())
            # Behind a load balancer, or with a small cache, the server may seldom have what it was sent.
            self._misses += bool(earlier)
            self._keeps_images &= self._misses < _MISSES_IN_A_ROW
            return answer
        finally:
            has_ended.set()

    async def _upload(self, body: Body, pieces: list[Body | Image], named: Collection[str]) -> Any:
        if all(piece.digest in named for piece in pieces if isinstance(piece, Image)):
            return await self._send(_with_content(body, [self._part(piece, named) for piece in pieces]))
        async with self._uploads:
            return await self._send(_with_content(body, [self._part(piece, named) for piece in pieces]))

    def _part(self, piece: Body | Image, named: Collection[str]) -> Body:
        if not isinstance(piece, Image):
            return piece
        part: Body = {"type": "image_url", "image_url": None if piece.digest in named else {"url": piece.url}}
        return part | {"uuid": piece.digest} if self._keeps_images or piece.digest in named else part

    async def _look(self, body: Body) -> None:
        async with self._looking:
            if self._keeps_images is not None:
                return
            owner = await self._connection.owner()
            about = await self._connection.look("/../get_model_info") if owner == "sglang" else None
            # SGLang leaves out what its model cannot read, and answers all the same.
            if isinstance(about, dict) and about.get("has_image_understanding") is False:
                raise cannot_see(self._model, "Its server says so")
            # An older vLLM would leave out an image that it does not have, where a newer one refuses the request.
            unknown = {"type": "image_url", "image_url": None, "uuid": uuid.uuid4().hex}
            self._keeps_images = owner == "vllm" and not await self._accepts(body, [unknown, _QUESTION])

    async def _is_blind(self, body: Body, failure: Exception) -> bool:
        """It is, if it answers a harmless question, and refuses the same with a harmless image."""
        if not (isinstance(failure, RefusalError) or _ABOUT_IMAGES.search(str(failure))):
            return False
        square = {"type": "image_url", "image_url": {"url": Image.of(base64.b64decode(_SQUARE), "image/png").url}}
        if await self._accepts(body, [square, _QUESTION]):
            self._has_seen = True
            return False
        return await self._accepts(body, _QUESTION["text"])

    async def _accepts(self, body: Body, content: str | list[Body]) -> bool:
        try:
            await self._connection.post(_with_content(body, content))
        except (JudgmentError, SettingsError):
            return False
        return True


def _split(part: Body) -> list[Body | Image]:
    """What else the part has, such as a mark for the prompt cache, stays at its end."""
    *earlier, last = pieces_of(part["text"])
    pieces: list[Body | Image] = [own if isinstance(own, Image) else {"type": "text", "text": own} for own in earlier]
    return [*pieces, last if isinstance(last, Image) else part | {"text": last}]


def _with_content(body: Body, content: str | list[Body]) -> Body:
    return body | {"messages": [*body["messages"][:-1], {"role": "user", "content": content}]}
