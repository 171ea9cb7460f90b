"""Lists and mappings that may be nested more deeply than Python can recurse."""

import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any

# More than any real call has, and far less than a JSON library can take.
_DEEPEST = 64
# Python refuses to spell a longer integer in decimal. A digit takes over three bits.
_MOST_BITS = 3 * sys.int_info.default_max_str_digits


def encodable_data(value: Any, depth: int = 0) -> Any:
    """Returns the value in a form that JSON can hold. What is too deep loses its nesting, and keeps its text.

    `depth` is how many lists or mappings the value is already inside.
    """
    if isinstance(value, int) and value.bit_length() > _MOST_BITS:
        return hex(value)
    if not isinstance(value, dict | list | tuple):
        return value
    if depth == _DEEPEST:
        return [encodable_data(leaf) for leaf in leaves(value)]
    if isinstance(value, dict):
        return {_text_key(key): encodable_data(item, depth + 1) for key, item in value.items()}
    return [encodable_data(item, depth + 1) for item in value]


def leaves(value: Any) -> Iterator[Any]:
    """Yields every key and every plain value, in order."""
    stack = [value]
    seen_ids: set[int] = set()
    while stack:
        item = stack.pop()
        if not isinstance(item, dict | list | tuple):
            yield item
        elif id(item) not in seen_ids:
            seen_ids.add(id(item))
            children = list(chain.from_iterable(item.items())) if isinstance(item, dict) else item
            stack += reversed(children)


def characters_in(value: Any) -> int:
    """Returns the total length of the strings in a nested value, its keys included."""
    return sum(len(leaf) for leaf in leaves(value) if isinstance(leaf, str))


def _text_key(key: Any) -> str:
    return key if isinstance(key, str) else str(encodable_data(key))
