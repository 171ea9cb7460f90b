"""What whoever started the process adds to the reading of rubrics and rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rubricate.core import Message, logger
from rubricate.inputs.conversations.image_placing import without_images
from rubricate.inputs.conversations.image_sources import ImageSources

_MOST_WARNINGS = 50


@dataclass(frozen=True)
class ReadOptions:
    """A reading holds the options with which rubrics and rows are read.

    `functions` are those that a rubric may name as checks, and `marks` name the policy's thinking marks.
    A client of the service `defers_checks`, as only the service knows which functions there are.
    """

    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    marks: tuple[str, ...] | None = None
    defers_checks: bool = False
    images_from: ImageSources = field(default_factory=ImageSources)
    ignores_images: bool = False
    _logged_warnings: set[str] = field(default_factory=set, compare=False, repr=False)

    def with_images(self, turns: tuple[Message, ...]) -> tuple[Message, ...]:
        """Returns the turns with their images loaded where that is allowed, or left out if the text is enough."""
        if not any(turn.images for turn in turns):
            return turns
        return without_images(turns) if self.ignores_images else self.images_from.loaded(turns)

    def warn_once(self, message: str) -> None:
        """Logs a warning unless it was logged before. Every row may have the same fault, and a file is read twice."""
        if message not in self._logged_warnings and len(self._logged_warnings) < _MOST_WARNINGS:
            self._logged_warnings.add(message)
            logger.warning("%s", message)
