"""The folders and URLs from which images may be loaded. Only the person who starts the process names them."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from rubricate.core import Image, JudgmentError, Message, SettingsError, no_fork, quoted
from rubricate.inputs.conversations.image_parts import MAX_IMAGE_BYTES, TOO_LARGE, image_from_bytes
from rubricate.models import background
from rubricate.models.retry import TransientError, Tries, with_backoff
from rubricate.models.settings import DEFAULT_RETRIES, is_http_url, origin_of

_SECONDS_TO_FETCH = 30


@dataclass(frozen=True)
class ImageSources:
    """The sources are the folders, and the beginnings of URLs, under which a row may name an image."""

    folders: tuple[Path, ...] = ()
    urls: tuple[str, ...] = ()

    @classmethod
    def of(cls, images_from: Any) -> "ImageSources":
        """Returns the sources that `images_from` names. Raises `SettingsError` for one that is no folder or URL."""
        places = [images_from] if isinstance(images_from, str | os.PathLike) else (images_from or [])
        if not isinstance(places, list | tuple) or not all(isinstance(place, str | os.PathLike) for place in places):
            raise SettingsError(f"'images_from' is {quoted(images_from)}: expected folders or URLs")
        names = list(map(os.fspath, places))
        for name in names:
            if not (is_http_url(name) or (name and Path(name).expanduser().is_dir())):
                raise SettingsError(f"'images_from' has {quoted(name)}, which is no folder and no URL")
        folders = (Path(name).expanduser().resolve() for name in names if not is_http_url(name))
        return cls(tuple(folders), tuple(filter(is_http_url, names)))

    def loaded(self, turns: Sequence[Message]) -> tuple[Message, ...]:
        """Returns the turns with the images that they name, as far as those are allowed."""
        return tuple(self._load_turn(turn) if turn.images else turn for turn in turns)

    def _load_turn(self, turn: Message) -> Message:
        images = tuple((offset, self._load_image(image)) for offset, image in turn.images)
        return replace(turn, images=images)

    def _load_image(self, image: Image) -> Image:
        """Returns an image fetched or read from its source, or the image as it is if it names none that is allowed."""
        if not image.source or image.source.startswith("data:"):
            return image
        if is_http_url(image.source):
            is_allowed = any(_is_under(image.source, url) for url in self.urls)
            return _fetch_with_retries(image.source) if is_allowed else image
        return self._read_file(image.source) if self.folders else image

    def _read_file(self, source: str) -> Image:
        """Returns the image in a file within one of the folders, or else an absent image.

        One message serves for every failure, so that a row cannot find out which other files there are.
        `source` is the path or `file://` URL that a row gives. An absent image is a stand-in that holds the reason.
        """
        name = unquote(urlsplit(source).path) if source.startswith("file://") else source
        for folder in self.folders:
            try:
                file = (folder / name).resolve()
                if file.is_relative_to(folder) and file.is_file():
                    with file.open("rb") as opened:
                        return image_from_bytes(opened.read(MAX_IMAGE_BYTES + 1), source)
            except (OSError, ValueError, RuntimeError):
                continue
        return Image.absent(source, f"the image {quoted(source)} is no readable file in a folder of --images-from")


def _is_under(url: str, allowed: str) -> bool:
    """Returns whether a URL is at or below the `allowed` one. A URL with ".." or a user's name in it never is."""
    path = unquote(urlsplit(url).path).replace("\\", "/")
    allowed_path = unquote(urlsplit(allowed).path).rstrip("/")
    is_plain = ".." not in path.split("/") and "@" not in urlsplit(url).netloc
    return is_plain and origin_of(url) == origin_of(allowed) and f"{path}/".startswith(f"{allowed_path}/")


def _fetch_with_retries(url: str) -> Image:
    """Returns the image at a URL, with retries. If they all fail, the image is absent and marked as an outage."""
    try:
        download = with_backoff(lambda: _download(url), Tries(DEFAULT_RETRIES).spend)
        return background.result_of(background.submit(download))
    except JudgmentError as outage:
        return Image.absent(url, f"the image {quoted(url)} could not be fetched: {outage}", is_outage=True)


async def _download(url: str) -> Image:
    """Requests an image once, and raises `TransientError` if another try may succeed.

    A redirect is not followed, since it could lead anywhere.
    """
    with no_fork:
        import aiohttp

    try:
        async with (
            asyncio.timeout(_SECONDS_TO_FETCH),
            aiohttp.ClientSession(trust_env=True) as session,
            session.get(url, allow_redirects=False) as reply,
        ):
            if reply.status == 429 or reply.status >= 500:
                raise TransientError(f"HTTP {reply.status}")
            if reply.status != 200:
                return Image.absent(url, f"the image {quoted(url)} is not there: HTTP {reply.status}")
            content = bytearray()
            async for chunk in reply.content.iter_any():
                content += chunk
                if len(content) > MAX_IMAGE_BYTES:
                    return Image.absent(url, TOO_LARGE)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise TransientError(str(error) or "no answer in time") from None
    return image_from_bytes(bytes(content), url)
