"""The folder that training writes to, and resumes from."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rubricate.core import InputError, logger
from rubricate.inputs.text import file_errors
from rubricate.scoring.scorer import Scorer
from rubricate.scoring.templates import as_recorded, keep_recorded
from rubricate.store.migrations import marker_in_format_2

FORMAT = 2
_MARKER = "training.json"


class OutputFolder:
    """A training run's output folder, with a marker file that records what the run began with.

    `origin` holds what a resumed run must have in common with the one that began it. Of several processes, only the
    one that `is_writer` writes files.
    """

    def __init__(self, path: Path, origin: dict[str, Any], is_writer: bool) -> None:
        self.path = path
        self._origin = origin
        self._is_writer = is_writer
        # The marker of the run that is being resumed, if one is.
        self._resumed_marker: dict[str, Any] = {}

    def check(self) -> None:
        """Refuses a folder that training would damage, or whose checkpoints are another run's.

        The marker is the file that records the settings a run began with. If they are this run's, it is kept for
        resuming.
        """
        marker = self.marker()
        if marker is None:
            with file_errors(self.path):
                if self.path.exists() and any(self.path.iterdir()):
                    raise InputError(f"{self.path}: the folder holds other files; choose another output")
        elif not isinstance(marker, dict) or marker.get("format") != FORMAT:
            raise InputError(f"{self.path}: a newer rubricate wrote this folder; upgrade, or choose another output")
        elif any(path.is_dir() for path in self.path.iterdir()):
            if marker.get("command") != self._origin.get("command"):
                raise InputError(f"{self.path}: another command wrote this folder; choose another output")
            for key, value in self._origin.items():
                if marker.get(key) != value:
                    raise InputError(f"{self.path}: the run in it began with other {key}; choose another output")
            self._resumed_marker = marker

    def check_not_overwritten(self, *results: str) -> None:
        """Raises `InputError` if the folder already holds a file or subfolder with one of the names in `results`.

        This is for a run with no checkpoint to resume from, which would train afresh over what it finished with.
        """
        for name in results:
            if (self.path / name).exists():
                raise InputError(
                    f"{self.path}: the run in it has no checkpoint to resume from, and training afresh would replace "
                    f"{name}; choose another output"
                )

    def claim(self) -> None:
        """Writes the marker, which makes the folder this run's. A resumed run keeps the one that it had."""
        self.write(_MARKER, self._resumed_marker or {"format": FORMAT, **self._origin, "templates": {}, "guard": None})

    def pin_judge_settings(self, scorer: Scorer) -> None:
        """Has a resumed run keep the judge's prompt templates and the guard that it began with.

        Those of a new run are recorded in the marker, the output folder's file of the settings that a run began with.
        """
        templates = self._resumed_marker["templates"] if self._resumed_marker else {}
        keep_recorded(scorer._templates, templates)
        guard = scorer._pipeline.settings.guard_choice
        # A run folder has the first say, since a marker from format 1 has to assume that the guard was off.
        if self._resumed_marker and guard.kept is None:
            guard.kept = self._resumed_marker["guard"]
        judging = {"templates": as_recorded(scorer._templates) | templates, "guard": guard.is_on}
        self.write(_MARKER, {"format": FORMAT, **self._origin, **judging})

    def marker(self) -> Any:
        """Returns the contents of the marker file, brought up from format 1 if need be, or None if there is none."""
        marker = self.read(_MARKER)
        if isinstance(marker, dict) and marker.get("format") == 1:
            return marker_in_format_2(marker)
        return marker

    def read(self, name: str) -> Any:
        """Returns the value in one of the folder's JSON files, or None if there is no such file."""
        path = self.path / name
        with file_errors(path):
            try:
                return json.loads(path.read_bytes()) if path.exists() else None
            except ValueError as error:
                raise InputError(f"{path}: not valid JSON ({error})") from None

    def write(self, name: str, value: Any) -> None:
        """Writes a JSON file, which takes its name only once it is whole. Only the writing process does so."""
        if not self._is_writer:
            return
        partial = self.path / f"{name}.partial"
        with file_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            text = json.dumps(value, ensure_ascii=False, indent=1, default=str)
            partial.write_text(text, "utf-8", errors="replace")
            partial.replace(self.path / name)

    def remove(self, name: str) -> None:
        with file_errors(self.path):
            (self.path / name).unlink(missing_ok=True)


def marker_in(path: Path) -> dict[str, Any]:
    """Returns what the run in a folder began with. It is empty if nothing was trained there."""
    marker = OutputFolder(path, {}, is_writer=False).marker()
    if not isinstance(marker, dict) or marker.get("format") != FORMAT:
        return {}
    has_trained = any(entry.is_dir() for entry in path.iterdir())
    return marker if has_trained else {}


class Checkpoints:
    """The checkpoints that one trainer has written to `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def complete(self) -> dict[int, Path]:
        """Returns the folders of the complete checkpoints, by step.

        The trainer writes its state last, so a checkpoint that was cut short has none that parses.
        """
        complete = {}
        for state in self.path.glob("checkpoint-*/trainer_state.json"):
            with suppress(ValueError):
                complete[step_of(state.parent)] = state.parent
        return complete

    def last(self) -> Path | None:
        complete = self.complete()
        return complete[max(complete)] if complete else None

    def log(self) -> list[dict[str, Any]]:
        """Returns the trainer's log as of the last checkpoint. It is empty if there is none."""
        last = self.last()
        return _trainer_state(last)["log_history"] if last else []

    def set_aside_after(self, step: int) -> None:
        """Moves the checkpoints after `step` into a new subfolder.

        They belong to an abandoned course, which the next resumption must not return to.
        """
        later = [path for saved_step, path in self.complete().items() if saved_step > step]
        if not later:
            return
        with file_errors(self.path):
            aside = Path(tempfile.mkdtemp(prefix="set-aside-", dir=self.path))
            for path in later:
                path.rename(aside / path.name)
        logger.warning("The checkpoints after step %d are now in %s", step, aside)


def step_of(checkpoint: Path) -> int:
    return int(_trainer_state(checkpoint)["global_step"])


def _trainer_state(checkpoint: Path) -> Any:
    return json.loads((checkpoint / "trainer_state.json").read_bytes())


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """Yields a folder to fill, which takes this name only once it is whole."""
    partial = destination.with_name(f"{destination.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    shutil.rmtree(destination, ignore_errors=True)
    partial.rename(destination)
