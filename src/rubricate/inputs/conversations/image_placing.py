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
from rubricate.inputs.values import structure_in

IMAGE_COLUMNS = ("images", "image")

_PLACEHOLDER = "<image>"
_NAMES_AN_IMAGE = re.compile(r"^(data:|https?://|file://)|\.(png|jpe?g|gif|webp|bmp|tiff?)$", re.IGNORECASE)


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
        return not any(key in column for key in PICTURE_KEYS)
    if isinstance(column, str):
        return not (_NAMES_AN_IMAGE.search(column[:ENOUGH_TO_TELL]) or type_of_base64(column))
    return isinstance(column, int | float)


def _places_in(turns: Sequence[Message]) -> int:
    others = (turn for turn in turns if turn.role != "assistant")
    return sum(_empty_parts(turn) or turn.text.count(_PLACEHOLDER) for turn in others)


def _empty_parts(turn: Message) -> int:
    return sum(image.fault == EMPTY_PART.fault for _, image in turn.images)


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
        filled = ((at, next(images) if image.fault == EMPTY_PART.fault else image) for at, image in turn.images)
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
