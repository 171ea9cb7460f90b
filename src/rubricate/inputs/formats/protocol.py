"""What a format of input has to offer."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class InputFile(NamedTuple):
    """An input file is a path to be read, with what is needed to tell its format.

    `start` is its first 4,096 bytes, once unpacked, and `opening` is their text, stripped. `headers` has the sets of
    column names by which a table's header row is known. In them, any of the `prompt_aliases` may stand for "prompt".
    """

    path: Path
    start: bytes
    opening: str
    encoding: str
    headers: Sequence[set[str]]
    prompt_aliases: Sequence[str] = ()

    @property
    def name(self) -> str:
        """Returns the file's name in lower case, as it would be once unpacked."""
        return self.path.name.lower().removesuffix(".gz")


class Record(NamedTuple):
    """A record is one row, with its `place` in the file for errors. A row `in_table` holds lists as JSON text."""

    place: str
    row: Any
    in_table: bool = False
    file: Path | None = None


class Format(Protocol):
    """A format reads one kind of input file. The modules beside this one are formats, and `FORMATS` lists them."""

    def matches(self, file: InputFile) -> bool:
        """Returns whether the file is in this format, judging by its start."""

    def records(self, file: InputFile) -> Iterator[Record]:
        """Yields the file's rows in order. Raises `InputError`, naming the line, for one that cannot be read."""
