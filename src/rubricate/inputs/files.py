"""The files that a path, a folder or a glob names."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from rubricate.core import InputError

Source = Path | Sequence[Path]

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv", ".eval", ".traj")


class Listing:
    """The `files` of a source as they are now, and its `name` for messages."""

    def __init__(self, source: Source) -> None:
        paths = [source] if isinstance(source, Path) else source
        self.name = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        self.files = _files_at(paths)


def _files_at(paths: Sequence[Path]) -> dict[Path, bool]:
    """Returns each file once, with whether it was named rather than found in a folder.

    Those of one folder or glob are in natural order, so that step 2 comes before step 10.
    """
    files, spellings = dict[Path, bool](), dict[str, Path]()
    for path in paths:
        is_glob = bool(re.search(r"[*?\[]", str(path))) and not os.path.lexists(path)
        # pathlib's own glob takes no absolute pattern.
        matches = list(map(Path, glob.glob(str(path), recursive=True))) if is_glob else [path]  # noqa: PTH207
        if not matches:
            raise InputError(f"{path}: no file matches it")
        for match in sorted(matches, key=_natural):
            found = _in_folder(match) if os.path.isdir(match) else {match: True}  # noqa: PTH112 - pathlib's can raise
            if not (found or is_glob):
                raise InputError(f"{path}: the folder has no file that ends in {', '.join(_SUFFIXES)}")
            for file, is_named in found.items():
                first = spellings.setdefault(os.path.realpath(file), file)
                files[first] = is_named or files.get(first, False)
    return files


def _in_folder(folder: Path) -> dict[Path, bool]:
    files = (
        file
        for file in folder.rglob("*")
        if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and file.is_file()
    )
    shown = (each for each in files if not any(part.startswith(".") for part in each.relative_to(folder).parts))
    return dict.fromkeys(sorted(shown, key=_natural), False)


def _natural(path: Path) -> list[str | int]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", str(path)))]
