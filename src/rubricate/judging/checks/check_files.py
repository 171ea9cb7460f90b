"""The functions of a Python file, for rubrics to name as checks. Only whoever starts the process names the file."""

import hashlib
import inspect
import sys
import traceback
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from rubricate.core import SettingsError
from rubricate.judging.checks.catalog import CHECKS


@dataclass(frozen=True)
class FileFunction:
    """A function by its file and its name, so that it can be pickled. `digest` is that of the file's content."""

    path: Path
    name: str
    digest: str

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return getattr(_load_module(self.path, self.digest), self.name)(*arguments, **named)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(getattr(_load_module(self.path, self.digest), self.name))


def functions_in(path: Path) -> dict[str, FileFunction]:
    """Runs the file, and returns the public functions that it defines. Raises `SettingsError` if that fails."""
    path = path.expanduser().absolute()
    digest = _digest(path)
    module = _load_module(path, digest)
    names = [
        name
        for name, value in vars(module).items()
        if name[0] != "_" and callable(value) and not isinstance(value, type) and _is_defined_in(module, value)
    ]
    if not names:
        raise SettingsError(f"{path}: it defines no function that a rubric could name")
    if taken := [name for name in names if name in CHECKS]:
        raise SettingsError(f"{path}: {taken[0]} is the name of a built-in check; give the function another")
    return {name: FileFunction(path, name, digest) for name in names}


def _is_defined_in(module: ModuleType, function: Any) -> bool:
    """Returns whether the module defines the function itself, perhaps under a decorator or a `partial`.

    What the file only imports, such as `eval` or `run`, must not become a check that a row can name.
    """
    inner = inspect.unwrap(getattr(function, "func", function))
    return getattr(inner, "__module__", None) == module.__name__


def _digest(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror or error}") from None


@cache
def _load_module(path: Path, digest: str) -> ModuleType:
    """Runs the file, once, and returns it as a module. Raises `SettingsError` if it fails or has another digest.

    `digest` is the hash that the file's content had when the job began.
    """
    if _digest(path) != digest:
        raise SettingsError(f"{path}: the file has changed since this job began")
    module = ModuleType(f"rubricate_checks_{digest}")
    sys.modules[module.__name__] = module
    module.__file__ = str(path)
    # As under `python FILE`, it can import the modules beside it.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"line {lines[-1]}: " if lines else ""
        raise SettingsError(f"{path}: {place}{type(error).__name__}: {error}") from None
    return module
