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

# A cache is a database too, as a run is. SQLite makes and removes the files beside a database as it goes.
_DATABASE = re.compile(r".*\.sqlite(-wal|-shm|-journal)?")
_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class ResultWriter:
    """Writes results as JSON lines, in the order of the input's rows.

    It holds back the lines of a group whose rows were mixed with those of groups not yet scored.
    """

    def __init__(self, file: BinaryIO, keeps_columns: bool) -> None:
        self._file = file
        self._keeps_columns = keeps_columns
        self._waiting_lines: dict[int, bytes] = {}
        self._next_position = 0

    def write(self, placed: PlacedGroup, scores: Sequence[Score], is_named: bool) -> None:
        """Queues a line for each of a group's rollouts, and writes every line whose turn has come.

        `placed` is the group with each rollout's position in the input. `is_named` says that the group's name came from
        its rows, and is not just its number in the file.
        """
        lines = result_lines(placed.group, scores, is_named=is_named)
        for index, (position, line) in enumerate(zip(placed.positions, lines, strict=True)):
            if self._keeps_columns:
                # A table can hold dates and NaN, which JSON lacks.
                row = readable_json(placed.group.rollouts[index].row or {})
                line["row"] = json.loads(row, parse_constant=lambda _: None)
            self._waiting_lines[position] = _as_json_line(line)
        while self._next_position in self._waiting_lines:
            self._file.write(self._waiting_lines.pop(self._next_position))
            self._next_position += 1
        self._file.flush()

    def write_line(self, line: dict[str, Any]) -> None:
        """Writes one line at once, without waiting for any other."""
        self._file.write(_as_json_line(line))
        self._file.flush()


def result_lines(group: Group, scores: Sequence[Score], is_named: bool = False) -> list[dict[str, Any]]:
    """Returns the line of output for each of a group's rollouts.

    Unless the group is known to be named, a number in place of its name may be only its place in a file. Such a group's
    lines get its prompt's digest, by which `compare` can pair it.

    `is_named` says that the name is known to come from the group's rows.
    """
    group_fields: dict[str, Any] = {}
    if group.step is not None:
        group_fields["step"] = group.step
    if group.task is not None:
        group_fields["task"] = group.task
    if group.name is None or (group.name.isdecimal() and not is_named):
        group_fields["prompt_digest"] = prompt_digest(group)
    lines = []
    for index, (rollout, score) in enumerate(zip(group.rollouts, scores, strict=True)):
        id_field = {} if rollout.id is None else {"id": rollout.id}
        lines.append({"group": group.name, "index": index, **score.to_dict(), **id_field, **group_fields})
    return lines


def _as_json_line(line: dict[str, Any]) -> bytes:
    return f"{_ENCODER.encode(line)}\n".encode(errors="replace")


def check_destination(path: Path | None, inputs: Iterable[Path], kind: OutputKind = SCORES) -> None:
    """Raises if JSON lines should not go to `path`, before anything is paid for. None is standard output."""
    if path and path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{path}: results are written as JSON lines, so name the file .jsonl")
    check_destroys_nothing(path, inputs, kind)


def check_page_destination(path: Path, inputs: Iterable[Path]) -> None:
    """Raises if a report would destroy something at `path`, or if that is not a web page's name."""
    check_destroys_nothing(path, inputs, PAGE)
    if path.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"{path}: the report is a web page, so name the file .html")


def check_destroys_nothing(path: Path | None, inputs: Iterable[Path], kind: OutputKind) -> None:
    """Raises if `path` is, under any name, an input, a run's file, a file of another kind, or not writable.

    `kind` is what the command writes, and so the only kind of file that it may replace. None is standard output.
    """
    for source in inputs:
        if _same_file(path, source):
            raise InputError(f"{path or 'standard output'}: this is the input {source}; results would overwrite it")
    if path is None or _is_stream(path):
        return
    target = _real_path(path)
    # A run's files and caches are known by name, as they may be empty, or not there yet.
    name = target.name.lower()
    if _DATABASE.fullmatch(name) or any(file.name == name for file in files_of(target.parent)):
        raise InputError(f"{path}: {target.name} is a file of a run or a cache; results would overwrite it")
    with file_errors(path):
        if target.is_dir():
            raise InputError(f"{path}: this is a directory; name a file")
        folder = next(parent for parent in target.parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{path}: {folder} is no folder that can be written to")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"{path}: the file is read-only")
        # This raises if the file is of another kind.
        _replaceable_contents(target, kind)


@contextmanager
def open_results(path: Path | None, keeps_columns: bool = False, kind: OutputKind = SCORES) -> Iterator[ResultWriter]:
    """Yields a writer to standard output, or to a file that takes its name only once it is complete.

    Meanwhile, what a check prints goes to standard error, so that it stays out of the results.

    With `keeps_columns`, each line also carries its input row. `kind` is the kind of file that may be replaced.
    """
    destination = _replacing(path, kind) if path else nullcontext(sys.stdout.buffer)
    with destination as file, redirect_stdout(sys.stderr):
        yield ResultWriter(file, keeps_columns=keeps_columns)


def write_whole(path: Path, text: str, kind: OutputKind = PAGE) -> None:
    """Writes the text to a file that takes its name only once it is complete."""
    with _replacing(path, kind) as file:
        file.write(text.encode(errors="replace"))


@contextmanager
def _replacing(path: Path, kind: OutputKind) -> Iterator[BinaryIO]:
    """Yields a new file that replaces `path` when the block ends. A pipe or a device is written to directly.

    If the block fails, `path` stays as it was, and whatever was written is kept beside it.
    """
    with file_errors(path):
        if _is_stream(path):
            with path.open("ab") as stream:
                yield stream
            return
        target = _real_path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = _new_name_beside(target, "partial")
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
    """Renames the finished `partial` file to `target`, without losing a file that has more good results.

    Such a file is kept under another name. If most of the new results failed, it stays in place, and this raises.

    `kind` is what the command writes, and counts the good and the failed results in such a file.
    """
    # The old file is read again, since a job can take hours, and another may have used the name meanwhile.
    old = _replaceable_contents(target, kind)
    new = kind.contents(partial) if old.good else None
    if new is not None and new.good < old.good:
        if new.failed > new.good:
            failures = f"{new.failed:,} of the {new.good + new.failed:,} new results failed"
            cause = f": {new.cause}" if new.cause else ""
            raise InputError(f"{target} is left as it was, since {failures}{cause}")
        earlier = target.rename(_new_name_beside(target, "earlier"))
        logger.warning("The earlier %s had more results, and is kept as %s", target.name, earlier)
    partial.replace(target)


def _replaceable_contents(target: Path, kind: OutputKind) -> Contents:
    """Returns what would be lost with the file, or raises if it is not the command's to replace."""
    if not target.exists() or target.stat().st_size == 0:
        return Contents(good=0)
    contents = kind.contents(target)
    if contents is None:
        raise InputError(f"{target} is not {kind.name}, and -o would overwrite it; remove it, or name another file")
    return contents


def _real_path(path: Path) -> Path:
    """Returns the file behind any links. `Path.resolve` would raise on a loop of them."""
    return Path(os.path.realpath(path))


def _new_name_beside(target: Path, ending: str) -> Path:
    return target.with_name(f"{target.name}.{secrets.token_hex(3)}.{ending}")


def _is_stream(path: Path) -> bool:
    """Returns whether the path is a pipe, a device, or /dev/stdout where the shell has made that a file."""
    with file_errors(path):
        if not path.exists() or path.is_dir():
            return False
        return not path.is_file() or path == Path("/dev/stdout")


def _same_file(destination: Path | None, source: Path) -> bool:
    """Returns whether the two are one file, through links of either kind. None is standard output."""
    try:
        if destination and _real_path(destination) == _real_path(source):
            return True
        destination_stat = destination.stat() if destination else os.fstat(sys.stdout.fileno())
        return os.path.samestat(destination_stat, source.stat())
    except (OSError, ValueError):
        return False
