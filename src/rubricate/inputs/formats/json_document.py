"""A JSON array of rows, or indented rows one after another."""

import io
import re
from collections.abc import Iterator

from rubricate.core import InputError
from rubricate.inputs.formats.json_lines import decoded, not_unicode
from rubricate.inputs.formats.protocol import InputFile, Record
from rubricate.inputs.text import MAX_ROW_CHARACTERS, ROW_TOO_LARGE, read_bytes

_SPACE = re.compile(r"\s*")


def matches(file: InputFile) -> bool:
    return bool(re.match(r"\[\s*([\[{\]\"]|$)|\{\s*\n", file.opening))


def records(file: InputFile) -> Iterator[Record]:
    """Decoding row by row gives each its line."""
    text = whole_text(file)
    at = _skip_space(text, 0)
    in_array = text[at] == "["
    at = _skip_space(text, at + in_array)
    line, count = text.count("\n", 0, at) + 1, 0
    while text[at : at + 2] != ("]" if in_array else ""):
        row, end = decoded(text, at, line)
        count += 1
        if end - at > MAX_ROW_CHARACTERS:
            raise InputError(f"line {line}: {ROW_TOO_LARGE}")
        yield Record(f"line {line} (row {count})", row)
        end = _skip_space(text, end)
        if in_array and text.startswith(",", end):
            end = _skip_space(text, end + 1)
        elif in_array and text[end : end + 2] != "]":
            raise InputError(f"line {line}: not valid JSON (expected ',' or the final ']' after row {count})")
        line, at = line + text.count("\n", at, end), end


def whole_text(file: InputFile) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(file.path)), file.encoding).read().strip("\ufeff").rstrip()
    except UnicodeError:
        raise not_unicode(file) from None


def _skip_space(text: str, at: int) -> int:
    return space.end() if (space := _SPACE.match(text, at)) else at
