"""OpenHands' folder `events/`, with a numbered file for each event. Together they are one conversation."""

import re
from collections.abc import Iterator
from pathlib import Path

from rubricate.core import InputError
from rubricate.inputs.formats.json_lines import decode_json_at
from rubricate.inputs.formats.protocol import InputFile, Record
from rubricate.inputs.text import MAX_ROW_CHARACTERS, read_text

_NAME = re.compile(r"(?:event-)?(\d+)(?:-[\w-]+)?\.json")


def matches(file: InputFile) -> bool:
    """Returns whether the file is a numbered event in a folder named `events`."""
    return file.path.parent.name == "events" and bool(_NAME.fullmatch(file.path.name)) and '"source"' in file.opening


def records(file: InputFile) -> Iterator[Record]:
    """Yields one row with all of the folder's events for its first file, and nothing for any other."""
    event_numbers = {}
    for path in file.path.parent.iterdir():
        if match := _NAME.fullmatch(path.name):
            event_numbers[path] = int(match[1])
    paths = sorted(event_numbers, key=lambda path: event_numbers[path])
    if file.path == paths[0]:
        events = [_read_event(path) for path in paths]
        yield Record(f"with {len(paths) - 1} more events", {"events": events})


def _read_event(path: Path) -> object:
    """Returns the JSON value in the file of one OpenHands event. An error names the file."""
    try:
        text = read_text(path, MAX_ROW_CHARACTERS).strip()
        event, _ = decode_json_at(text, start=0, line=1)
    except InputError as fault:
        raise InputError(f"{path.name}: {fault}") from None
    return event
