"""A JSON array of rows, or indented rows one after another."""

import io
import re
from collections.abc import Iterator

from rubricate.core import InputError
from rubricate.inputs.formats.json_lines import decode_json_at, encoding_error
from rubricate.inputs.formats.protocol import InputFile, Record
from rubricate.inputs.text import MAX_ROW_CHARACTERS, ROW_TOO_LARGE, read_bytes

_SPACE = re.compile(r"\s*")


def matches(file: InputFile) -> bool:
    """Returns whether the file begins as a JSON array does, or with a `{` on a line of its own."""
    return bool(re.match(r"\[\s*([\[{\]\"]|$)|\{\s*\n", file.opening))


def records(file: InputFile) -> Iterator[Record]:
    """Yields the document's rows. They are decoded one by one, so that each has its line."""
    text = whole_text(file)
    start = _skip_space(text, 0)
    in_array = text[start] == "["
    if in_array:
        start = _skip_space(text, start + 1)
    ending = "]" if in_array else ""
    line = text.count("\n", 0, start) + 1
    row_count = 0
    # Two characters are compared, so a "]" ends the rows only if nothing follows it.
    while text[start : start + 2] != ending:
        row, end = decode_json_at(text, start, line)
        row_count += 1
        if end - start > MAX_ROW_CHARACTERS:
            raise InputError(f"line {line}: {ROW_TOO_LARGE}")
        yield Record(f"line {line} (row {row_count})", row)
        end = _skip_space(text, end)
        if in_array and text.startswith(",", end):
            end = _skip_space(text, end + 1)
        elif in_array and text[end : end + 2] != "]":
            raise InputError(f"line {line}: not valid JSON (expected ',' or the final ']' after row {row_count})")
        line += text.count("\n", start, end)
        start = end


def whole_text(file: InputFile) -> str:
    """Returns all the text of a JSON file, less its byte-order mark and any space at its end."""
    try:
        stream = io.TextIOWrapper(io.BytesIO(read_bytes(file.path)), file.encoding)
        return stream.read().strip("\ufeff").rstrip()
    except UnicodeError:
        raise encoding_error(file) from None


def _skip_space(text: str, start: int) -> int:
    """Returns the position after any white space at `start`."""
    space = _SPACE.match(text, start)
    return space.end() if space else start
