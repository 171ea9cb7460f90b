"""An inspect_ai log: a `.eval` archive with a file for each sample, or one JSON document. Each sample is a row."""

import json
import re
import sys
import zipfile
from collections.abc import Iterator
from typing import Any

from rubricate.core import InputError, require_extra
from rubricate.inputs.formats.protocol import InputFile, Record
from rubricate.inputs.text import MAX_UNSTREAMED_BYTES, MIB, read_bytes

_ZSTANDARD = 93


def matches(file: InputFile) -> bool:
    """Returns whether the file is inspect_ai's zip archive, or JSON that begins as its log does."""
    if file.start.startswith(b"PK\x03\x04"):
        return file.path.suffix == ".eval" or any(name in file.start for name in (b"_journal/", b"header.json"))
    return bool(re.match(r'\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":', file.opening))


def records(file: InputFile) -> Iterator[Record]:
    """Yields a row for each sample, with the name of the log's task."""
    try:
        samples = _samples_in_archive(file) if file.start.startswith(b"PK") else _samples_in_document(file)
        for task, sample in samples:
            yield Record(f"sample {sample['id']}, epoch {sample['epoch']}", {"task": task, **sample})
    except (
        zipfile.BadZipFile,
        EOFError,
        LookupError,
        TypeError,
        json.JSONDecodeError,
        UnicodeError,
        RecursionError,
    ) as error:
        raise InputError(f"not a readable inspect_ai log ({type(error).__name__}: {error})") from None


def _samples_in_document(file: InputFile) -> Iterator[tuple[str, Any]]:
    """Returns the task's name with each sample of a log that is one JSON document."""
    log = json.loads(read_bytes(file.path))
    return ((log["eval"].get("task"), sample) for sample in log.get("samples") or ())


def _samples_in_archive(file: InputFile) -> Iterator[tuple[str, Any]]:
    """Yields the task's name with each sample of a `.eval` archive."""
    with zipfile.ZipFile(file.path) as archive:
        # A sample that was logged again replaces its earlier entry.
        entries = {entry.filename: entry for entry in archive.infolist()}
        if sys.version_info < (3, 14) and any(entry.compress_type == _ZSTANDARD for entry in entries.values()):
            require_extra("inspect", "Reading a .eval log", "zipfile_zstd")
            import zipfile_zstd  # noqa: F401 - it teaches zipfile that compression

        def read_json(name: str) -> Any:
            if entries[name].file_size > MAX_UNSTREAMED_BYTES:
                raise InputError(f"{name} is over the limit of {MAX_UNSTREAMED_BYTES // MIB:,} MiB")
            return json.loads(archive.read(entries[name]))

        header_names = [name for name in ("header.json", "_journal/start.json") if name in entries]
        header = read_json(header_names[0]) if header_names else {}
        for name in entries:
            if name.startswith("samples/") and name.endswith(".json"):
                yield header.get("eval", {}).get("task"), read_json(name)
