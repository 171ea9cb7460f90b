"""What a command says on standard error: messages, progress, and a summary at the end."""

import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from rubricate.core import Score, kind_of
from rubricate.models.usage import Usage

_SECONDS_BETWEEN_LOG_LINES = 30
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_console = Console(stderr=True)
_KINDS_SHOWN = 5
# Causes can differ for every rollout, and the tally must not grow with the file.
_KINDS_COUNTED = 1000


def plain(text: str, style: str = "") -> Text:
    """Users' text on one line, with no way to act as markup or as a terminal's escape code."""
    return Text(_CONTROL_CHARACTERS.sub("\ufffd", re.sub(r"[\t\r\n]+", " ", text)), style)


def indented(part: RenderableType) -> Padding:
    return Padding(plain(part) if isinstance(part, str) else part, (0, 0, 0, 2), expand=False)


def say(message: str, style: str = "") -> None:
    _console.print(plain(message, style), soft_wrap=True)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        say(f"{'Warning: ' if is_warning else ''}{record.getMessage()}", "yellow" if is_warning else "")


@contextmanager
def progress(
    total: int, usage: Usage, doing: str = "Scoring", counted: str = "rollouts", answers: str = "verdicts"
) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of rollouts done. In a log, the bar is an occasional line."""
    # The count of answers moves all the time, while the bar waits for whole groups.
    used = TextColumn(f"{counted}, {{task.fields[usage].judged:,}} {answers}")
    columns = (TextColumn(doing), BarColumn(), MofNCompleteColumn(), used, TimeElapsedColumn())
    bar = Progress(*columns, console=_console, transient=True, redirect_stdout=False, disable=not _console.is_terminal)
    task = bar.add_task("", total=total, usage=usage)
    last_line = time.monotonic()

    def advance(rollouts: int) -> None:
        nonlocal last_line
        bar.advance(task, rollouts)
        if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            say(f"{doing}: {bar.tasks[0].completed:,.0f} of {total:,} {counted}")

    with bar:
        yield advance


class Summary:
    def __init__(self) -> None:
        self.scored = 0
        self.unscored = 0
        self._groups = 0
        self._lone = 0
        self._by_student = 0
        self._errors: Counter[str] = Counter()
        self._notes: Counter[str] = Counter()

    def add(self, scores: Sequence[Score]) -> None:
        self._groups += 1
        self._lone += len(scores) == 1
        for score in scores:
            if score.error is None:
                self.scored += 1
            else:
                self.unscored += 1
                tally(self._errors, score.error)
            for verdict in score.verdicts:
                self._by_student += verdict.by_student
            for kind in set(map(kind_of, score.notes)):
                tally(self._notes, kind)

    def lines(self, usage: Usage) -> Iterator[str]:
        yield f"{self.scored:,} scored, {self.unscored:,} unscored, in {_counted(self._groups, 'group')}."
        yield from commonest(self._errors, "unscored")
        yield from commonest(self._notes, "noted")
        if self._lone:
            yield f"  {_counted(self._lone, 'group')} of one rollout, whose advantage is always 0"
        tokens, verdicts = _counted(usage.tokens, "token"), _counted(usage.judged, "verdict")
        yield f"{tokens} used for {verdicts}; {usage.reused:,} reused."
        if self._by_student:
            yield f"The student gave {_counted(self._by_student, 'verdict')} besides."


def written_line(usage: Usage) -> str:
    return f"{_counted(usage.judged, 'rubric')} written; {usage.reused:,} reused."


def tally(counts: Counter[str], kind: str) -> None:
    counts[kind if kind in counts or len(counts) < _KINDS_COUNTED else "other causes"] += 1


def commonest(counts: Counter[str], verb: str) -> Iterator[str]:
    shown = counts.most_common(_KINDS_SHOWN)
    yield from (f"  {count:,} {verb}: {kind}" for kind, count in shown)
    if rest := counts.total() - sum(count for _, count in shown):
        yield f"  {rest:,} {verb} for other reasons"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
