"""OpenHands' folder `events/`, with a numbered file for each event. Together they are one conversation."""

import re
from collections.abc import Iterator
from pathlib import Path

from rubricate.core import InputError
from rubricate.inputs.formats.json_lines import decoded
from rubricate.inputs.formats.protocol import InputFile, Record
from rubricate.inputs.text import MAX_ROW_CHARACTERS, read_text

_NAME = re.compile(r"(?:event-)?(\d+)(?:-[\w-]+)?\.json")


def matches(file: InputFile) -> bool:
    return file.path.parent.name == "events" and bool(_NAME.fullmatch(file.path.name)) and '"source"' in file.opening


def records(file: InputFile) -> Iterator[Record]:
    """The first file stands for all of them."""
    numbered = {path: int(name[1]) for path in file.path.parent.iterdir() if (name := _NAME.fullmatch(path.name))}
    paths = sorted(numbered, key=numbered.__getitem__)
    if file.path == paths[0]:
        yield Record(f"with {len(paths) - 1} more events", {"events": list(map(_event_in, paths))})


def _event_in(path: Path) -> object:
    try:
        return decoded(read_text(path, MAX_ROW_CHARACTERS).strip(), 0, 1)[0]
    except InputError as fault:
        raise InputError(f"{path.name}: {fault}") from None
