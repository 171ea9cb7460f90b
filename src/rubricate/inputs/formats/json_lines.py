"""JSONL: a JSON row on each line. It is streamed."""

import io
import json
from collections.abc import Iterator
from typing import Any

from rubricate.core import InputError
from rubricate.inputs.formats.protocol import InputFile, Record
from rubricate.inputs.text import MAX_ROW_CHARACTERS, ROW_TOO_LARGE, check_is_text, open_bytes
from rubricate.inputs.values import unique_keys

_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)


def matches(file: InputFile) -> bool:
    """Returns whether the file begins with a JSON object, or is named as JSON is."""
    return file.opening.startswith("{") or file.name.endswith((".jsonl", ".ndjson", ".json"))


def records(file: InputFile) -> Iterator[Record]:
    """Yields the row on each line that is not blank."""
    check_is_text(file.opening)
    try:
        with open_bytes(file.path) as opened, io.TextIOWrapper(opened, file.encoding) as stream:
            lines = iter(lambda: stream.readline(MAX_ROW_CHARACTERS + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line) > MAX_ROW_CHARACTERS:
                    raise InputError(f"line {number}: {ROW_TOO_LARGE}")
                # Files joined end to end carry a byte-order mark in the middle.
                content = line.lstrip("\ufeff").strip()
                if not content:
                    continue
                row, end = decode_json_at(content, start=0, line=number)
                if end < len(content):
                    raise InputError(f"line {number}: not valid JSON (more text after column {end})")
                yield Record(f"line {number}", row)
    except UnicodeError:
        raise encoding_error(file) from None


def decode_json_at(text: str, start: int, line: int) -> tuple[Any, int]:
    """Returns the JSON value that begins at `start`, which is on that `line` of the file, and where it ends."""
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        line += text.count("\n", start, error.pos)
        raise InputError(f"line {line}: not valid JSON ({error.msg}: column {error.colno})") from None
    except RecursionError:
        raise InputError(f"line {line}: too deeply nested") from None
    except ValueError as error:
        raise InputError(f"line {line}: {error}") from None


def encoding_error(file: InputFile) -> InputError:
    """Returns the error for a file that cannot be decoded, which names the first line at fault."""
    with open_bytes(file.path) as opened, io.TextIOWrapper(opened, file.encoding, "replace") as lines:
        line = next((number for number, text in enumerate(lines, 1) if "\ufffd" in text), 1)
    name = file.encoding.upper().replace("_", "-")
    return InputError(f"line {line}: not valid {name}, which JSON has to be; save the file as UTF-8")
