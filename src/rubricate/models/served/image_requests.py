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
from rubricate.models.protocol import blind_judge_error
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
    """Puts images in the place of their marks in a request, and uploads each only once where the server allows.

    vLLM keeps an image under the `uuid` that it came with, so later requests need only name it.
    """

    def __init__(self, connection: Connection, model: str, send: Callable[[Body], Awaitable[Any]]) -> None:
        self._connection = connection
        self._model = model
        self._send = send
        self._uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)
        self._probing = asyncio.Lock()
        self._keeps_images: bool | None = None
        self._has_seen = False
        self._misses = 0
        # Each is set once the request that brought the image has ended.
        self._sent: OrderedDict[str, asyncio.Event] = OrderedDict()

    async def post(self, body: Body) -> Any:
        """Posts a request, with the real image in place of each placeholder for one in its last message."""
        content = body["messages"][-1]["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not any(has_marks(part["text"]) for part in parts):
            return await self._send(body)
        pieces = [piece for part in parts for piece in _split_at_images(part)]
        await self._probe_server(body)
        try:
            answer = await self._post_reusing_images(body, pieces)
        except (JudgmentError, SettingsError) as failure:
            if not self._has_seen and await self._is_blind(body, failure):
                raise blind_judge_error(self._model, str(failure)) from None
            raise
        self._has_seen = True
        return answer

    async def _post_reusing_images(self, body: Body, pieces: list[Body | Image]) -> Any:
        """Posts the pieces, and only names the images that the server was sent before. If that fails, it sends them.

        `pieces` are the texts and images that replace the last message of `body`. An image is named by its digest.
        """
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
            if earlier:
                self._misses += 1
            if self._misses >= _MISSES_IN_A_ROW:
                self._keeps_images = False
            return answer
        finally:
            has_ended.set()

    async def _upload(self, body: Body, pieces: list[Body | Image], named: Collection[str]) -> Any:
        """Posts the pieces as the last message. An image whose digest is in `named` goes without its data."""
        if all(piece.digest in named for piece in pieces if isinstance(piece, Image)):
            return await self._send(_with_content(body, [self._content_part(piece, named) for piece in pieces]))
        async with self._uploads:
            return await self._send(_with_content(body, [self._content_part(piece, named) for piece in pieces]))

    def _content_part(self, piece: Body | Image, named: Collection[str]) -> Body:
        """Returns the piece as a part of a message's content. An image has its data, its uuid or both.

        The piece is a text part or an image. `named` holds the digests of the images that the server should already
        have.
        """
        if not isinstance(piece, Image):
            return piece
        if piece.digest in named:
            return {"type": "image_url", "image_url": None, "uuid": piece.digest}
        part: Body = {"type": "image_url", "image_url": {"url": piece.url}}
        if self._keeps_images:
            part["uuid"] = piece.digest
        return part

    async def _probe_server(self, body: Body) -> None:
        """Finds out, once, whether the server keeps images. Raises if the server says that its model cannot see."""
        async with self._probing:
            if self._keeps_images is not None:
                return
            owner = await self._connection.owner()
            model_info = await self._connection.look("/../get_model_info") if owner == "sglang" else None
            # SGLang leaves out what its model cannot read, and answers all the same.
            if isinstance(model_info, dict) and model_info.get("has_image_understanding") is False:
                raise blind_judge_error(self._model, "Its server says so")
            # An older vLLM would leave out an image that it does not have, where a newer one refuses the request.
            unknown = {"type": "image_url", "image_url": None, "uuid": uuid.uuid4().hex}
            self._keeps_images = owner == "vllm" and not await self._accepts(body, [unknown, _QUESTION])

    async def _is_blind(self, body: Body, failure: Exception) -> bool:
        """Returns whether the model cannot see: it answers a harmless question, but not with a harmless image."""
        if not (isinstance(failure, RefusalError) or _ABOUT_IMAGES.search(str(failure))):
            return False
        image = Image.of(base64.b64decode(_SQUARE), "image/png")
        square = {"type": "image_url", "image_url": {"url": image.url}}
        if await self._accepts(body, [square, _QUESTION]):
            self._has_seen = True
            return False
        return await self._accepts(body, _QUESTION["text"])

    async def _accepts(self, body: Body, content: str | list[Body]) -> bool:
        """Returns whether the server answers the request with `content` as its last message."""
        try:
            await self._connection.post(_with_content(body, content))
        except (JudgmentError, SettingsError):
            return False
        return True


def _split_at_images(part: Body) -> list[Body | Image]:
    """Returns a text part as the texts and images that it holds.

    What else the part has, such as a mark for the prompt cache, stays at its end.
    """
    *earlier, last = pieces_of(part["text"])
    pieces: list[Body | Image] = []
    for piece in earlier:
        pieces.append(piece if isinstance(piece, Image) else {"type": "text", "text": piece})
    pieces.append(last if isinstance(last, Image) else part | {"text": last})
    return pieces


def _with_content(body: Body, content: str | list[Body]) -> Body:
    """Returns the request with a user's message of `content` in place of its last message."""
    return body | {"messages": [*body["messages"][:-1], {"role": "user", "content": content}]}
