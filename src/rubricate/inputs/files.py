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
    """A listing holds the `files` of a source as they are now, and the source's `name` for messages.

    `files` maps each file to whether it was named, rather than found in a folder.
    """

    def __init__(self, source: Source) -> None:
        paths = [source] if isinstance(source, Path) else source
        self.name = str(paths[0])
        if len(paths) > 1:
            self.name += f" and {len(paths) - 1} more"
        self.files = _files_at(paths)


def _files_at(paths: Sequence[Path]) -> dict[Path, bool]:
    """Returns each file once, with whether it was named rather than found in a folder.

    Those of one folder or glob are in natural order, so that step 2 comes before step 10.
    """
    files: dict[Path, bool] = {}
    first_spellings: dict[str, Path] = {}
    for path in paths:
        is_glob = bool(re.search(r"[*?\[]", str(path))) and not os.path.lexists(path)
        # pathlib's own glob takes no absolute pattern.
        matches = list(map(Path, glob.glob(str(path), recursive=True))) if is_glob else [path]  # noqa: PTH207
        if not matches:
            raise InputError(f"{path}: no file matches it")
        for match in sorted(matches, key=_natural_sort_key):
            is_folder = os.path.isdir(match)  # noqa: PTH112 - pathlib's can raise
            matched_files = _files_in_folder(match) if is_folder else {match: True}
            if not (matched_files or is_glob):
                raise InputError(f"{path}: the folder has no file that ends in {', '.join(_SUFFIXES)}")
            for file, is_named in matched_files.items():
                spelling = first_spellings.setdefault(os.path.realpath(file), file)
                files[spelling] = is_named or files.get(spelling, False)
    return files


def _files_in_folder(folder: Path) -> dict[Path, bool]:
    """Returns the data files at any depth of a folder, less the hidden ones. Each is marked as not named."""
    files = []
    for file in folder.rglob("*"):
        is_data_file = file.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and file.is_file()
        if is_data_file and not any(part.startswith(".") for part in file.relative_to(folder).parts):
            files.append(file)
    return dict.fromkeys(sorted(files, key=_natural_sort_key), False)


def _natural_sort_key(path: Path) -> list[str | int]:
    """Returns a path as its runs of text and of digits, so that the digits are compared as numbers."""
    runs = re.split(r"(\d+)", str(path))
    return [int(run) if index % 2 else run for index, run in enumerate(runs)]
