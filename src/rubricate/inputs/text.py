"""Bytes on disk to text, within the stated size limits."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from rubricate.core import InputError

MIB = 1024 * 1024
MAX_ROW_CHARACTERS = 16 * MIB
MAX_UNSTREAMED_BYTES = 1024 * MIB
ROW_TOO_LARGE = f"the row is over the limit of {MAX_ROW_CHARACTERS:,} characters"
_GZIP = b"\x1f\x8b"
UNICODE = ("utf_8", "utf_16")
_NOT_TEXT = "not text in UTF-8, UTF-16 with a byte-order mark, or Windows-1252; save the file as UTF-8"


@contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Reports the system's refusal to read or write `path` as bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (EOFError, zlib.error) as error:
        raise InputError(f"{path}: its gzip data is damaged or cut short ({error})") from None


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for reading, through gzip if it begins as such a file does."""
    with path.open("rb") as opened:
        # A rubric may come through a pipe, which can be opened only once.
        is_gzipped = opened.peek(len(_GZIP)).startswith(_GZIP)
        yield cast(IO[bytes], gzip.GzipFile(fileobj=opened)) if is_gzipped else opened


def read_bytes(path: Path, limit: int = MAX_UNSTREAMED_BYTES) -> bytes:
    """Returns a file's whole content, unpacked. Raises `InputError` if it is over `limit` bytes, packed or not."""
    too_large = InputError(f"the file is over the limit of {limit // MIB:,} MiB for its format")
    if path.stat().st_size > limit:
        raise too_large
    with open_bytes(path) as opened:
        data = bytearray()
        while chunk := opened.read(MIB):
            data += chunk
            if len(data) > limit:
                raise too_large
    return bytes(data)


def encoding_of(data: bytes, candidates: Sequence[str] = (*UNICODE, "cp1252")) -> str:
    """Returns the candidate that the bytes are valid in. If there is none it is UTF-8, whose error can be shown."""
    from charset_normalizer import from_bytes

    # Validity alone must decide. A model's output often looks like noise, or names a charset, so the library is
    # given no sample of the text to judge by its looks, and takes no hint from it.
    match = from_bytes(data, steps=1, chunk_size=0, cp_isolation=list(candidates), preemptive_behaviour=False).best()
    return "utf_8" if match is None else match.encoding


def read_text(path: Path, limit: int = MAX_UNSTREAMED_BYTES) -> str:
    """Returns the text of a table or rubric that was saved as UTF-8, UTF-16 or Windows-1252."""
    data = read_bytes(path, limit)
    try:
        text = data.decode(encoding_of(data))
    except UnicodeError:
        raise InputError(_NOT_TEXT) from None
    check_is_text(text)
    return text.removeprefix("\ufeff")


def check_is_text(opening: str) -> None:
    """Refuses a binary file, or UTF-16 with no mark. A NUL further on may be a model's own output."""
    if "\0" in opening[:8]:
        raise InputError(_NOT_TEXT)
