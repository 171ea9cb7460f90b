"""Every file that `-o` names is checked and written here, so that no command destroys anything.

A command replaces nothing but its own earlier output, and that only with a whole file. Where the new file has fewer
good results than the old one, both are kept.
"""

import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO

from rubricate.cli.output_kinds import PAGE, SCORES, Contents, OutputKind
from rubricate.core import Group, InputError, Score, SettingsError, logger
from rubricate.inputs.rows.rollout_file import PlacedGroup
from rubricate.inputs.text import file_errors
from rubricate.inputs.values import readable_json
from rubricate.store.encoding import prompt_digest
from rubricate.store.run_store import files_of

# A cache is one too. SQLite makes and removes the files beside a database as it goes.
_DATABASE = re.compile(r".*\.sqlite(-wal|-shm|-journal)?")
_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class ResultWriter:
    """Holds back the lines of a group whose rows were mixed with those of groups not yet scored."""

    def __init__(self, file: BinaryIO, keeps_columns: bool) -> None:
        self._file = file
        self._keeps_columns = keeps_columns
        self._waiting: dict[int, bytes] = {}
        self._written = 0

    def write(self, placed: PlacedGroup, scores: Sequence[Score], is_named: bool) -> None:
        lines = result_lines(placed.group, scores, is_named)
        for index, (position, line) in enumerate(zip(placed.positions, lines, strict=True)):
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


def result_lines(group: Group, scores: Sequence[Score], is_named: bool = False) -> list[dict[str, Any]]:
    """Unless the group is known to be named, a number in place of its name may be only its place in a file."""
    shared: dict[str, Any] = {}
    if group.step is not None:
        shared["step"] = group.step
    if group.task is not None:
        shared["task"] = group.task
    if group.name is None or (group.name.isdecimal() and not is_named):
        shared["prompt_digest"] = prompt_digest(group)
    lines = []
    for index, (rollout, score) in enumerate(zip(group.rollouts, scores, strict=True)):
        named = {} if rollout.id is None else {"id": rollout.id}
        lines.append({"group": group.name, "index": index, **score.to_dict(), **named, **shared})
    return lines


def _encoded(line: dict[str, Any]) -> bytes:
    return f"{_ENCODER.encode(line)}\n".encode(errors="replace")


def check_destination(path: Path | None, inputs: Iterable[Path], kind: OutputKind = SCORES) -> None:
    """Refuses a place for JSON lines, before anything is paid for. None is standard output."""
    if path and path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{path}: results are written as JSON lines, so name the file .jsonl")
    check_destroys_nothing(path, inputs, kind)


def check_page_destination(path: Path, inputs: Iterable[Path]) -> None:
    check_destroys_nothing(path, inputs, PAGE)
    if path.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"{path}: the report is a web page, so name the file .html")


def check_destroys_nothing(path: Path | None, inputs: Iterable[Path], kind: OutputKind) -> None:
    """Refuses an input, a run's file, or a file that is not of this kind, under any name."""
    for source in inputs:
        if _same_file(path, source):
            raise InputError(f"{path or 'standard output'}: this is the input {source}; results would overwrite it")
    if path is None or _is_stream(path):
        return
    target = _target(path)
    # By name, as these may be empty, or not there yet.
    name = target.name.lower()
    if _DATABASE.fullmatch(name) or name in (file.name for file in files_of(target.parent)):
        raise InputError(f"{path}: {target.name} is a file of a run or a cache; results would overwrite it")
    with file_errors(path):
        if target.is_dir():
            raise InputError(f"{path}: this is a directory; name a file")
        folder = next(parent for parent in target.parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{path}: {folder} is no folder that can be written to")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"{path}: the file is read-only")
        _replaceable_contents(target, kind)


@contextmanager
def open_results(path: Path | None, keeps_columns: bool = False, kind: OutputKind = SCORES) -> Iterator[ResultWriter]:
    """Standard output, or a file that takes its name only once it is complete. What a check prints stays out of it."""
    with _replacing(path, kind) if path else nullcontext(sys.stdout.buffer) as file, redirect_stdout(sys.stderr):
        yield ResultWriter(file, keeps_columns)


def write_whole(path: Path, text: str, kind: OutputKind = PAGE) -> None:
    with _replacing(path, kind) as file:
        file.write(text.encode(errors="replace"))


@contextmanager
def _replacing(path: Path, kind: OutputKind) -> Iterator[BinaryIO]:
    with file_errors(path):
        if _is_stream(path):
            with path.open("ab") as stream:
                yield stream
            return
        target = _target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = _beside(target, "partial")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                # Otherwise a power cut could leave the name on an empty file.
                file.flush()
                os.fsync(file.fileno())
            _put_in_place(partial, target, kind)
        finally:
            if partial.exists() and partial.stat().st_size:
                logger.warning("The results so far are in %s", partial)
            else:
                partial.unlink(missing_ok=True)


def _put_in_place(partial: Path, target: Path, kind: OutputKind) -> None:
    # Read again, since a job can take hours, and another may have used the name meanwhile.
    old = _replaceable_contents(target, kind)
    new = kind.contents(partial) if old.good else None
    if new is not None and new.good < old.good:
        if new.failed > new.good:
            failures = f"{new.failed:,} of the {new.good + new.failed:,} new results failed"
            cause = f": {new.cause}" if new.cause else ""
            raise InputError(f"{target} is left as it was, since {failures}{cause}")
        earlier = target.rename(_beside(target, "earlier"))
        logger.warning("The earlier %s had more results, and is kept as %s", target.name, earlier)
    partial.replace(target)


def _replaceable_contents(target: Path, kind: OutputKind) -> Contents:
    """Returns what would be lost with the file, or raises if it is not the command's to replace."""
    if not target.exists() or target.stat().st_size == 0:
        return Contents(0)
    contents = kind.contents(target)
    if contents is None:
        raise InputError(f"{target} is not {kind.name}, and -o would overwrite it; remove it, or name another file")
    return contents


def _target(path: Path) -> Path:
    """The file behind any links. `Path.resolve` would raise on a loop of them."""
    return Path(os.path.realpath(path))


def _beside(target: Path, ending: str) -> Path:
    return target.with_name(f"{target.name}.{secrets.token_hex(3)}.{ending}")


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or /dev/stdout where the shell has made that a file."""
    with file_errors(path):
        return path.exists() and not path.is_dir() and (not path.is_file() or path == Path("/dev/stdout"))


def _same_file(destination: Path | None, source: Path) -> bool:
    try:
        if destination and _target(destination) == _target(source):
            return True
        return os.path.samestat(destination.stat() if destination else os.fstat(sys.stdout.fileno()), source.stat())
    except (OSError, ValueError):
        return False
