"""Puts the images of a row's column into its conversation, or takes a conversation's images out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rubricate.core import Image, InputError, Message
from rubricate.inputs.conversations.image_parts import (
    EMPTY_PART,
    ENOUGH_TO_TELL,
    PICTURE_KEYS,
    image_in,
    type_of_base64,
)
from rubricate.inputs.values import decode_structure

IMAGE_COLUMNS = ("images", "image")

_PLACEHOLDER = "<image>"
_NAMES_AN_IMAGE = re.compile(r"^(data:|https?://|file://)|\.(png|jpe?g|gif|webp|bmp|tiff?)$", re.IGNORECASE)


def image_values_in(column: Any) -> list[Any]:
    """Returns the values in a row's column of images, which may hold one or a list, less any nulls."""
    column = decode_structure(column)
    is_sequence = isinstance(column, list | tuple) or getattr(column, "ndim", 0) == 1
    values = list(column) if is_sequence else [column]
    return [value for value in values if value is not None]


def divide_images(column: Any, prompt: Sequence[Message], response: Sequence[Message]) -> tuple[list[Any], list[Any]]:
    """Returns a column's images for the prompt, and those for the turns in which the user or a tool speaks later.

    `column` is the row's cell of images. A placeholder is an `<image>` in a turn's text, or an empty image part.
    """
    values = image_values_in(column)
    prompt_places = _count_placeholders(prompt)
    if prompt_places and len(values) == prompt_places + _count_placeholders(response):
        return values[:prompt_places], values[prompt_places:]
    if not prompt_places and _names_something_else(decode_structure(column)):
        return [], []
    # A prompt with no placeholder keeps them all, since a tool may echo a placeholder of the policy's.
    return values, []


def _names_something_else(column: Any) -> bool:
    """Returns whether a column holds something other than a picture. A coding task's `image` is its container's."""
    if isinstance(column, Mapping):
        return not any(key in column for key in PICTURE_KEYS)
    if isinstance(column, str):
        return not (_NAMES_AN_IMAGE.search(column[:ENOUGH_TO_TELL]) or type_of_base64(column))
    return isinstance(column, int | float)


def _count_placeholders(turns: Sequence[Message]) -> int:
    """Returns how many images the turns have a place for, the assistant's aside: empty parts, or else `<image>`s."""
    return sum(_count_empty_parts(turn) or turn.text.count(_PLACEHOLDER) for turn in turns if turn.role != "assistant")


def _count_empty_parts(turn: Message) -> int:
    """Returns how many of a turn's image parts hold no picture."""
    return sum(image.fault == EMPTY_PART.fault for _, image in turn.images)


def with_column_images(turns: tuple[Message, ...], values: list[Any]) -> tuple[Message, ...]:
    """Puts the images of a row's column where the turns have placeholders, or else before the user's first words.

    `values` are the column's images, not yet decoded. A placeholder is an `<image>` or an empty image part.
    """
    if not values:
        return turns
    placeholder_count = _count_placeholders(turns)
    if placeholder_count == len(values):
        images = map(image_in, values)
        return tuple(turn if turn.role == "assistant" else _fill_placeholders(turn, images) for turn in turns)
    present_count = sum(len(turn.images) - _count_empty_parts(turn) for turn in turns)
    # A trainer may have put them into the prompt already.
    if present_count >= len(values):
        return turns
    if placeholder_count or present_count:
        raise InputError(f"{len(values)} images for {placeholder_count + present_count} placeholders in the prompt")
    leading_images = tuple((0, image_in(value)) for value in values)
    for index, turn in enumerate(turns):
        if turn.role == "user":
            return (*turns[:index], replace(turn, images=leading_images), *turns[index + 1 :])
    return (*turns, Message("user", "", images=leading_images))


def _fill_placeholders(turn: Message, images: Iterator[Image]) -> Message:
    """Returns a turn with the next of `images` in each empty image part or, if it has none, for each `<image>`.

    An image part is empty if it holds no picture. Each image is kept with its offset in the turn's text.
    """
    placed = []
    if _count_empty_parts(turn):
        for offset, image in turn.images:
            is_empty = image.fault == EMPTY_PART.fault
            placed.append((offset, next(images) if is_empty else image))
        return replace(turn, images=tuple(placed))
    added = [(match.start(), next(images)) for match in re.finditer(_PLACEHOLDER, turn.text)]
    for offset, image in sorted([*turn.images, *added], key=lambda pair: pair[0]):
        text_before = turn.text[:offset].replace(_PLACEHOLDER, "")
        placed.append((len(text_before), image))
    return replace(turn, text=turn.text.replace(_PLACEHOLDER, ""), images=tuple(placed))


def without_images(turns: Sequence[Message]) -> tuple[Message, ...]:
    """Returns the turns with their images marked as unsupported content.

    The judge is told that there was an image, and each score has a note on it.
    """
    return tuple(_turn_without_images(turn) if turn.images else turn for turn in turns)


def _turn_without_images(turn: Message) -> Message:
    kinds = turn.unsupported + ("image",) * len(turn.images)
    digest = turn.unsupported_digest + "".join(image.digest for _, image in turn.images)
    return replace(turn, images=(), unsupported=kinds, unsupported_digest=digest)
