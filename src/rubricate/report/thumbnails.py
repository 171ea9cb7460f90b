"""The images of a page: each once, made small where Pillow is there to do that, within a bound on their size."""

import io
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any

from rubricate.core import Image
from rubricate.diagnosis.recording import Recording

MOST_BYTES_OF_IMAGES = 12_000_000
_LONGEST_SIDE = 512
# An SVG may hold a script.
_SHOWN_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def images_for(run: Recording, groups: Iterable[dict[str, Any]]) -> dict[str, str]:
    """Returns data URLs by digest, for the first groups' images until the room runs out."""
    urls: dict[str, str] = {}
    room = MOST_BYTES_OF_IMAGES
    for image in _images_in(run, groups):
        if image.digest not in urls and image.media_type in _SHOWN_TYPES:
            url = _thumbnail(image).url
            room -= len(url)
            if room < 0:
                break
            urls[image.digest] = url
    return urls


def _images_in(run: Recording, groups: Iterable[dict[str, Any]]) -> Iterator[Image]:
    """Yields the images of these groups, which are as the page holds them, by reading each again from the run."""
    for group in groups:
        if not group.get("hasImages"):
            continue
        for rollout in run.read(group["id"]).group.rollouts:
            yield from rollout.images


def _thumbnail(image: Image) -> Image:
    """Returns a small WebP copy of the image, or the image itself if none can be made or it would be no smaller."""
    if not find_spec("PIL"):
        return image
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(image.content)) as picture:
            picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            saved = io.BytesIO()
            picture.save(saved, "WEBP", exif=picture.getexif())
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        return image
    return Image.of(saved.getvalue(), "image/webp") if saved.tell() < len(image.content) else image
