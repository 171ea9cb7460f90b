"""Single values as files and callers give them."""

import ast
import json
import math
import numbers
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rubricate.core import InputError, quoted

# Three digits after the comma could as well be thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))")


def encodable(text: str) -> str:
    """Returns the text with "?" for each lone surrogate. JSON can hold one, and no tokenizer or server accepts it."""
    if text.isascii():
        return text
    cleaned = text.encode(errors="replace").decode()
    # The text itself where it can be, so that a step's responses are not held twice.
    return text if cleaned == text else cleaned


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def as_number(value: Any) -> float:
    """Returns a finite number, or raises `InputError`. Text may have a decimal comma or a Unicode minus sign."""
    number = math.nan
    try:
        if isinstance(value, str):
            text = value.strip().replace("\u2212", "-")
            if _DECIMAL_COMMA.fullmatch(text):
                text = text.replace(",", ".")
            number = float(text)
        else:
            number = float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    if not math.isfinite(number):
        raise InputError(f"expected a number, got {quoted(value)}")
    return number


def as_label(value: object) -> str:
    """Returns an id or a group's name. Tables that passed through a float column write 7 as 7.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str | numbers.Integral) or (isinstance(value, float) and math.isfinite(value)):
        return encodable(str(value).strip())
    raise InputError(f"expected text or a number, got {quoted(value)}")


def as_list(value: Any) -> list[Any]:
    """Returns a list, a tuple or an array as a list. Raises `InputError` for anything else."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, str | Mapping) or not getattr(value, "ndim", 0):
        raise InputError(f"expected a list, got {quoted(value)}")
    return list(value.tolist())


def as_mappings(value: Any, name: str) -> list[Mapping[str, Any]]:
    """Returns the entries of a log's list, which may be null. Raises `InputError` unless all are mappings."""
    if value is None:
        return []
    if not (isinstance(value, list) and all(isinstance(entry, Mapping) for entry in value)):
        raise InputError(f"'{name}' is {quoted(value)}; expected a list of objects")
    return value


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the pairs as a mapping. Raises `InputError` for a repeated key, which would silently drop a value."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(repeated_key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{quoted(repeated_key)} is given twice")
    return mapping


def with_plain_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Returns a mapping with its keys in lower case, less those set to null: Parquet gives every row every key."""
    return unique_keys([(str(key).strip().lower(), value) for key, value in mapping.items() if value is not None])


def readable_json(value: object) -> str:
    """Returns a value as JSON in which non-ASCII text is not escaped."""
    return encodable(json.dumps(value, ensure_ascii=False, default=str))


def decode_structure(cell: Any) -> Any:
    """Returns the list or mapping that a cell spells in JSON or, as pandas writes it, in Python; else the cell."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        # Python would silently join the items of NumPy's ['a' 'b'] into one.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(cell.strip())
            if repr(value) == cell.strip():
                return value
    return cell
