"""Finds out which format a file is in, and reads its rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rubricate.core import InputError, located
from rubricate.inputs.formats import event_folder, inspect_log, json_document, json_lines, parquet, table, wandb_table
from rubricate.inputs.formats.protocol import Format, InputFile, Record
from rubricate.inputs.formats.regrouping import as_rows
from rubricate.inputs.nesting import characters_in
from rubricate.inputs.text import MAX_ROW_CHARACTERS, ROW_TOO_LARGE, UNICODE, encoding_of, file_errors, open_bytes

# The first that matches reads the file. A table has no mark of its own, so it comes last.
FORMATS: list[Format] = [parquet, inspect_log, wandb_table, event_folder, json_document, json_lines, table]

# The first bytes of zip, a second gzip, zstd, xz and bzip2.
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY")
_TAR_MARK_AT = 257


def read_records(path: Path, headers: Sequence[set[str]], prompt_aliases: Sequence[str] = ()) -> Iterator[Record]:
    """Yields the rows of a file. Its content decides the format, whatever the file is called.

    A table's header row is the first that has all the column names of one set in `headers`. Any of the `prompt_aliases`
    may stand there for "prompt".
    """
    with file_errors(path), located(str(path)):
        file = _peek_at(path, headers, prompt_aliases)
        is_archive = file.start.startswith(_ARCHIVES) or file.start[_TAR_MARK_AT:].startswith(b"ustar")
        if is_archive and not inspect_log.matches(file):
            raise InputError("a workbook or a compressed file other than gzip; save it as CSV, or unpack it")
        reader = next(candidate for candidate in FORMATS if candidate.matches(file))
        for record in as_rows(reader.records(file)):
            # The readers of text check a row as they come to it. A Parquet file can unpack to any size.
            if reader is parquet and characters_in(record.row) > MAX_ROW_CHARACTERS:
                raise InputError(f"{record.place}: {ROW_TOO_LARGE}")
            yield record


def _peek_at(path: Path, headers: Sequence[set[str]], prompt_aliases: Sequence[str]) -> InputFile:
    """Returns the file with its first bytes and their text, from which its format is told.

    `headers` and `prompt_aliases` are only passed on: they are the column names by which a table's header is known.
    """
    if path.exists() and not path.is_file():
        raise InputError("not a regular file. Rows are checked before they are scored, so it is read twice")
    with open_bytes(path) as opened:
        start = opened.read(4096)
    # JSON is Unicode, so a byte-order mark is all that there is to go by. A table is read whole, and decoded then.
    encoding = encoding_of(start[:2], UNICODE)
    opening = start.decode(encoding, errors="ignore").removeprefix("\ufeff").lstrip()
    return InputFile(path, start, opening, encoding, headers, prompt_aliases)
