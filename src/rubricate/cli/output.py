"""Writes a JSON line per rollout, in input order."""

import json
import os
import secrets
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO

from rubricate.core import Group, InputError, Score, SettingsError, logger
from rubricate.inputs.rollouts import PlacedGroup
from rubricate.inputs.text import file_errors
from rubricate.inputs.values import readable_json

_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class ResultWriter:
    """Holds back the lines of a group whose rows were mixed with those of groups not yet scored."""

    def __init__(self, file: BinaryIO, keeps_columns: bool) -> None:
        self._file = file
        self._keeps_columns = keeps_columns
        self._waiting: dict[int, bytes] = {}
        self._written = 0

    def write(self, placed: PlacedGroup, scores: Sequence[Score]) -> None:
        for index, (position, score) in enumerate(zip(placed.positions, scores, strict=True)):
            line = result_line(placed.group, index, score)
            if self._keeps_columns:
                # A table can hold dates and NaN, which JSON lacks.
                row = readable_json(placed.group.rollouts[index].row or {})
                line["row"] = json.loads(row, parse_constant=lambda _: None)
            self._waiting[position] = _encoded(line)
        while self._written in self._waiting:
            self._file.write(self._waiting.pop(self._written))
            self._written += 1
        self._file.flush()

    def write_line(self, line: dict[str, Any]) -> None:
        self._file.write(_encoded(line))
        self._file.flush()


def result_line(group: Group, index: int, score: Score) -> dict[str, Any]:
    line: dict[str, Any] = {"group": group.name, "index": index, **score.to_dict()}
    if group.rollouts[index].id is not None:
        line["id"] = group.rollouts[index].id
    if group.step is not None:
        line["step"] = group.step
    return line


def _encoded(line: dict[str, Any]) -> bytes:
    return f"{_ENCODER.encode(line)}\n".encode(errors="replace")


def check_not_an_input(path: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse a destination that is one of the inputs, under any name."""
    for source in inputs:
        if _same_file(path, source):
            raise InputError(f"{path or 'standard output'}: this is the input {source}; results would overwrite it")


def check_page_destination(path: Path, inputs: Iterable[Path]) -> None:
    check_not_an_input(path, inputs)
    if path.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"{path}: the report is a web page, so name the file .html")


def check_destination(path: Path | None, inputs: Iterable[Path]) -> None:
    check_not_an_input(path, inputs)
    if path and path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{path}: results are written as JSON lines, so name the file .jsonl")


@contextmanager
def open_results(path: Path | None, keeps_columns: bool = False) -> Iterator[ResultWriter]:
    """Standard output, or a file that takes its name only once it is complete. What a check prints stays out of it."""
    with _replacing(path) if path else nullcontext(sys.stdout.buffer) as file, redirect_stdout(sys.stderr):
        yield ResultWriter(file, keeps_columns)


def write_whole(path: Path, text: str) -> None:
    with _replacing(path) as file:
        file.write(text.encode(errors="replace"))


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    with file_errors(path):
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{target.name}.{secrets.token_hex(3)}.partial")
        try:
            with partial.open("xb") as file:
                yield file
            partial.replace(target)
        finally:
            if partial.exists() and partial.stat().st_size:
                logger.warning("The results so far are in %s", partial)
            else:
                partial.unlink(missing_ok=True)


def _same_file(destination: Path | None, source: Path) -> bool:
    try:
        if destination and destination.resolve() == source.resolve():
            return True
        return os.path.samestat(destination.stat() if destination else os.fstat(sys.stdout.fileno()), source.stat())
    except (OSError, ValueError):
        return False
