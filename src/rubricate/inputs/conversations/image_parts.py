"""The images in a message's parts and in a row's column, in the forms that APIs, data sets and trainers give them."""

import base64
import binascii
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import filetype

from rubricate.core import Image, InputError, Message, quoted
from rubricate.inputs.text import MIB
from rubricate.inputs.values import structure_in

IMAGE_PARTS = ("image", "image_url", "input_image", "image_pil", "computer_screenshot")
IMAGE_COLUMNS = ("images", "image")
MAX_IMAGE_BYTES = 20 * MIB
TOO_LARGE = f"an image is over the limit of {MAX_IMAGE_BYTES // MIB} MiB"
IGNORING = "If the text is enough, pass --ignore-images or ignore_images=True"

# A data set's image has its bytes beside the path that it once had, so the bytes come first.
_KEYS = ("bytes", "data", "base64", "image_url", "image", "image_pil", "source", "url", "path", "value")
_PLACEHOLDER = "<image>"
_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,")
_NAMES_AN_IMAGE = re.compile(r"^(data:|https?://|file://)|\.(png|jpe?g|gif|webp|bmp|tiff?)$", re.IGNORECASE)
_ENOUGH_TO_TELL = 512
_EMPTY = Image.absent("", "an image part holds no picture, and the row's 'images' has none for it")


def image_in(value: Any) -> Image:
    """Reads no file and fetches nothing. A path or a URL gives an absent image, which `ImageSources` may load."""
    if isinstance(value, Mapping):
        return image_in(next((value[key] for key in _KEYS if value.get(key) is not None), None))
    if isinstance(value, bytes | bytearray):
        return image_from_bytes(bytes(value))
    if is_pil_image(value):
        # Any other mode, such as CMYK, has no PNG.
        picture = value if value.mode in ("RGB", "RGBA", "L", "P") else value.convert("RGB")
        picture.save(saved := io.BytesIO(), "PNG", compress_level=1)
        return image_from_bytes(saved.getvalue())
    if isinstance(value, str | os.PathLike | None):
        return _in_text(str(value)) if value else _EMPTY
    return Image.absent("", f"a value of the type {type(value).__name__} is given as an image, and is none")


def is_pil_image(value: Any) -> bool:
    return hasattr(value, "save") and hasattr(value, "getpixel")


def image_from_bytes(content: bytes, source: str = "") -> Image:
    if len(content) > MAX_IMAGE_BYTES:
        return Image.absent(source, TOO_LARGE)
    if kind := filetype.image_match(content):
        return Image.of(content, kind.mime)
    return Image.absent(source, f"{quoted(source or content[:20])} is given as an image, and is none")


def _in_text(text: str) -> Image:
    declared = _DATA_URL.match(text)
    media_type = declared[1] if declared else _type_of_base64(text)
    if not (media_type or text.startswith("data:")):
        return Image.absent(text, f"the image {quoted(text)} is not in the row. Allow its place with --images-from")
    if len(text) * 3 // 4 > MAX_IMAGE_BYTES + _ENOUGH_TO_TELL:
        return Image.absent("", TOO_LARGE)
    try:
        content = base64.b64decode(text[declared.end() :] if declared else text)
    except ValueError:
        content = b""
    if not (content and media_type):
        return Image.absent(text[:_ENOUGH_TO_TELL], f"{quoted(text)} is not the base64 of an image")
    return Image.of(content, media_type, text)


def _type_of_base64(text: str) -> str:
    try:
        kind = filetype.image_match(base64.b64decode(text[:_ENOUGH_TO_TELL], validate=True))
    except (binascii.Error, ValueError):
        return ""
    return kind.mime if kind else ""


def values_of(column: Any) -> list[Any]:
    column = structure_in(column)
    values = list(column) if isinstance(column, list | tuple) or getattr(column, "ndim", 0) == 1 else [column]
    return [value for value in values if value is not None]


def shared_out(column: Any, prompt: Sequence[Message], response: Sequence[Message]) -> tuple[list[Any], list[Any]]:
    """Returns a column's images for the prompt, and those for the turns in which the user or a tool speaks later."""
    values = values_of(column)
    prompt_places = _places_in(prompt)
    if prompt_places and len(values) == prompt_places + _places_in(response):
        return values[:prompt_places], values[prompt_places:]
    if not prompt_places and _names_something_else(structure_in(column)):
        return [], []
    # A prompt with no placeholder keeps them all, since a tool may echo a placeholder of the policy's.
    return values, []


def _names_something_else(column: Any) -> bool:
    """A coding task's `image` is that of its container."""
    if isinstance(column, Mapping):
        return not any(key in column for key in _KEYS)
    if isinstance(column, str):
        return not (_NAMES_AN_IMAGE.search(column[:_ENOUGH_TO_TELL]) or _type_of_base64(column))
    return isinstance(column, int | float)


def _places_in(turns: Sequence[Message]) -> int:
    others = (turn for turn in turns if turn.role != "assistant")
    return sum(_empty_parts(turn) or turn.text.count(_PLACEHOLDER) for turn in others)


def _empty_parts(turn: Message) -> int:
    return sum(image.fault == _EMPTY.fault for _, image in turn.images)


def with_column(turns: tuple[Message, ...], values: list[Any]) -> tuple[Message, ...]:
    """Puts the images of a row's column where the turns have placeholders, or else before the user's first words."""
    if not values:
        return turns
    places = _places_in(turns)
    if places == len(values):
        images = map(image_in, values)
        return tuple(turn if turn.role == "assistant" else _filled(turn, images) for turn in turns)
    held = sum(len(turn.images) - _empty_parts(turn) for turn in turns)
    # A trainer may have put them into the prompt already.
    if held >= len(values):
        return turns
    if places or held:
        raise InputError(f"{len(values)} images for {places + held} placeholders in the prompt")
    opening = tuple((0, image_in(value)) for value in values)
    for at, turn in enumerate(turns):
        if turn.role == "user":
            return (*turns[:at], replace(turn, images=opening), *turns[at + 1 :])
    return (*turns, Message("user", "", images=opening))


def _filled(turn: Message, images: Iterator[Image]) -> Message:
    if _empty_parts(turn):
        filled = ((at, next(images) if image.fault == _EMPTY.fault else image) for at, image in turn.images)
        return replace(turn, images=tuple(filled))
    added = [(found.start(), next(images)) for found in re.finditer(_PLACEHOLDER, turn.text)]
    in_order = sorted([*turn.images, *added], key=lambda pair: pair[0])
    placed = tuple((len(turn.text[:at].replace(_PLACEHOLDER, "")), image) for at, image in in_order)
    return replace(turn, text=turn.text.replace(_PLACEHOLDER, ""), images=placed)


def without_images(turns: Sequence[Message]) -> tuple[Message, ...]:
    """The judge is told that there was an image, and each score has a note on it."""
    return tuple(_without_images(turn) if turn.images else turn for turn in turns)


def _without_images(turn: Message) -> Message:
    kinds = turn.unsupported + ("image",) * len(turn.images)
    digest = turn.unsupported_digest + "".join(image.digest for _, image in turn.images)
    return replace(turn, images=(), unsupported=kinds, unsupported_digest=digest)
