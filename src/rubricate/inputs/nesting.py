"""Lists and mappings that may be nested more deeply than Python can recurse."""

import sys
from collections.abc import Iterator
from typing import Any

# More than any real call has, and far less than a JSON library can take.
_DEEPEST = 64
# Python refuses to spell a longer integer in decimal. A digit takes over three bits.
_MOST_BITS = 3 * sys.int_info.default_max_str_digits


def encodable_data(value: Any, depth: int = 0) -> Any:
    """Returns the value in a form that JSON can hold. What is too deep loses its nesting, and keeps its text."""
    if isinstance(value, int) and value.bit_length() > _MOST_BITS:
        return hex(value)
    if not isinstance(value, dict | list | tuple):
        return value
    if depth == _DEEPEST:
        return [encodable_data(leaf) for leaf in leaves(value)]
    if isinstance(value, dict):
        return {_key(key): encodable_data(item, depth + 1) for key, item in value.items()}
    return [encodable_data(item, depth + 1) for item in value]


def leaves(value: Any) -> Iterator[Any]:
    """Yields every key and every plain value, in order."""
    waiting, seen = [value], set[int]()
    while waiting:
        item = waiting.pop()
        if not isinstance(item, dict | list | tuple):
            yield item
        elif id(item) not in seen:
            seen.add(id(item))
            parts = [part for pair in item.items() for part in pair] if isinstance(item, dict) else item
            waiting += reversed(parts)


def characters_in(value: Any) -> int:
    return sum(len(leaf) for leaf in leaves(value) if isinstance(leaf, str))


def _key(key: Any) -> str:
    return key if isinstance(key, str) else str(encodable_data(key))
