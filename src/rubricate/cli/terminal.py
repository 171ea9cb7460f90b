"""Messages and progress, on standard error."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TextColumn, TimeElapsedColumn
from rich.text import Text

from rubricate.models.usage import Usage

_SECONDS_BETWEEN_LOG_LINES = 30
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_console = Console(stderr=True)


def plain(text: str, style: str = "") -> Text:
    """Users' text on one line, with no way to act as markup or as a terminal's escape code."""
    return Text(_CONTROL_CHARACTERS.sub("\ufffd", re.sub(r"[\t\r\n]+", " ", text)), style)


def say(message: str, style: str = "") -> None:
    _console.print(plain(message, style), soft_wrap=True)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        say(f"{'Warning: ' if is_warning else ''}{record.getMessage()}", "yellow" if is_warning else "")


class _UsageColumn(ProgressColumn):
    """Moves with every verdict, while the bar waits for whole groups."""

    def __init__(self, usage: Usage, counted: str, answers: str) -> None:
        super().__init__()
        self._counted = counted
        self._answers = answers
        self._usage = usage

    def render(self, task: Task) -> Text:
        return Text(f"{self._counted}, {self._usage.judged:,} {self._answers}")


@contextmanager
def progress(
    total: int, usage: Usage, doing: str = "Scoring", counted: str = "rollouts", answers: str = "verdicts"
) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of rollouts done. In a log, the bar is an occasional line."""
    used = _UsageColumn(usage, counted, answers)
    columns = (TextColumn(doing), BarColumn(), MofNCompleteColumn(), used, TimeElapsedColumn())
    bar = Progress(*columns, console=_console, transient=True, redirect_stdout=False, disable=not _console.is_terminal)
    task = bar.add_task("", total=total)
    last_line = time.monotonic()

    def advance(rollouts: int) -> None:
        nonlocal last_line
        bar.advance(task, rollouts)
        if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            say(f"{doing}: {bar.tasks[0].completed:,.0f} of {total:,} {counted}")

    with bar:
        yield advance
