"""Decodes an image from any of the forms in which APIs, data sets and trainers give one."""

import base64
import binascii
import io
import os
import re
from collections.abc import Mapping
from typing import Any

import filetype

from rubricate.core import Image, quoted
from rubricate.inputs.text import MIB

IMAGE_PARTS = ("image", "image_url", "input_image", "image_pil", "computer_screenshot")
MAX_IMAGE_BYTES = 20 * MIB
TOO_LARGE = f"an image is over the limit of {MAX_IMAGE_BYTES // MIB} MiB"
IGNORE_IMAGES_HINT = "If the text is enough, pass --ignore-images or ignore_images=True"

# A data set's image has its bytes beside the path that it once had, so the bytes come first.
PICTURE_KEYS = ("bytes", "data", "base64", "image_url", "image", "image_pil", "source", "url", "path", "value")
_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,")
ENOUGH_TO_TELL = 512
EMPTY_PART = Image.absent("", "an image part holds no picture, and the row's 'images' has none for it")


def image_in(value: Any) -> Image:
    """Returns the image in a message's part, in bytes, in a PIL image or in text.

    It reads no file and fetches nothing. A path or a URL gives an absent image, which `ImageSources` may load.
    """
    if isinstance(value, Mapping):
        pictures = (value[key] for key in PICTURE_KEYS if value.get(key) is not None)
        return image_in(next(pictures, None))
    if isinstance(value, bytes | bytearray):
        return image_from_bytes(bytes(value))
    if is_pil_image(value):
        # Any other mode, such as CMYK, has no PNG.
        picture = value if value.mode in ("RGB", "RGBA", "L", "P") else value.convert("RGB")
        png = io.BytesIO()
        picture.save(png, "PNG", compress_level=1)
        return image_from_bytes(png.getvalue())
    if isinstance(value, str | os.PathLike | None):
        return _image_in_text(str(value)) if value else EMPTY_PART
    return Image.absent("", f"a value of the type {type(value).__name__} is given as an image, and is none")


def is_pil_image(value: Any) -> bool:
    return hasattr(value, "save") and hasattr(value, "getpixel")


def image_from_bytes(content: bytes, source: str = "") -> Image:
    """Returns the image that the bytes hold, or an absent one if they are too many or are no image.

    An absent image is a stand-in that holds the reason. `source` is the path or URL that the bytes came from.
    """
    if len(content) > MAX_IMAGE_BYTES:
        return Image.absent(source, TOO_LARGE)
    if kind := filetype.image_match(content):
        return Image.of(content, kind.mime)
    return Image.absent(source, f"{quoted(source or content[:20])} is given as an image, and is none")


def _image_in_text(text: str) -> Image:
    """Returns the image in a data URL or in bare base64. Any other text gives an absent image with it as the source.

    An absent image is a stand-in that says why there is no picture, and may be loaded from its source later.
    """
    data_url = _DATA_URL.match(text)
    media_type = data_url[1] if data_url else type_of_base64(text)
    if not (media_type or text.startswith("data:")):
        return Image.absent(text, f"the image {quoted(text)} is not in the row. Allow its place with --images-from")
    decoded_size = len(text) * 3 // 4
    if decoded_size > MAX_IMAGE_BYTES + ENOUGH_TO_TELL:
        return Image.absent("", TOO_LARGE)
    try:
        content = base64.b64decode(text[data_url.end() :] if data_url else text)
    except ValueError:
        content = b""
    if not (content and media_type):
        return Image.absent(text[:ENOUGH_TO_TELL], f"{quoted(text)} is not the base64 of an image")
    return Image.of(content, media_type, text)


def type_of_base64(text: str) -> str:
    """Returns the media type of the image whose base64 the text begins with, or "" if it is no such thing."""
    try:
        kind = filetype.image_match(base64.b64decode(text[:ENOUGH_TO_TELL], validate=True))
    except (binascii.Error, ValueError):
        return ""
    return kind.mime if kind else ""
