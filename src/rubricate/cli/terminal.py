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


def safe_text(text: str, style: str = "") -> Text:
    """Returns a user's text on one line, with no way to act as markup or as a terminal's escape code."""
    one_line = re.sub(r"[\t\r\n]+", " ", text)
    return Text(_CONTROL_CHARACTERS.sub("\ufffd", one_line), style)


def indented(part: RenderableType) -> Padding:
    """Returns the part, indented by two columns. A string is made `safe_text` first."""
    if isinstance(part, str):
        part = safe_text(part)
    return Padding(part, (0, 0, 0, 2), expand=False)


def say(message: str, style: str = "") -> None:
    """Prints a message on standard error, as one line."""
    _console.print(safe_text(message, style), soft_wrap=True)


class LogHandler(logging.Handler):
    """Prints the library's log records as the command's own messages, with warnings in yellow."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"Warning: {record.getMessage()}", "yellow")
        else:
            say(record.getMessage())


@contextmanager
def progress(
    total: int, usage: Usage, doing: str = "Scoring", counted: str = "rollouts", answers: str = "verdicts"
) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar, and yields a function that advances it by a number of rollouts.

    Where standard error is no terminal, an occasional line takes the bar's place. `doing`, `counted` and `answers` are
    the words on the bar, as in "Scoring 5/40 rollouts, 12 verdicts".
    """
    # The count of answers moves all the time, while the bar waits for whole groups.
    answer_count = TextColumn(f"{counted}, {{task.fields[usage].judged:,}} {answers}")
    columns = (TextColumn(doing), BarColumn(), MofNCompleteColumn(), answer_count, TimeElapsedColumn())
    bar = Progress(*columns, console=_console, transient=True, redirect_stdout=False, disable=not _console.is_terminal)
    task = bar.add_task("", total=total, usage=usage)
    last_logged_at = time.monotonic()

    def advance(rollouts: int) -> None:
        nonlocal last_logged_at
        bar.advance(task, rollouts)
        if bar.disable and time.monotonic() - last_logged_at > _SECONDS_BETWEEN_LOG_LINES:
            last_logged_at = time.monotonic()
            say(f"{doing}: {bar.tasks[0].completed:,.0f} of {total:,} {counted}")

    with bar:
        yield advance


class Summary:
    """Counts scores as they arrive, for the lines with which a command ends."""

    def __init__(self) -> None:
        self.scored = 0
        self.unscored = 0
        self._group_count = 0
        self._groups_of_one = 0
        self._student_verdicts = 0
        self._errors: Counter[str] = Counter()
        self._notes: Counter[str] = Counter()

    def add(self, scores: Sequence[Score]) -> None:
        """Counts one group's scores, with their errors and the kinds of their notes.

        A note here is a remark on a score, such as that the response is empty.
        """
        self._group_count += 1
        if len(scores) == 1:
            self._groups_of_one += 1
        for score in scores:
            if score.error is None:
                self.scored += 1
            else:
                self.unscored += 1
                tally(self._errors, score.error)
            for verdict in score.verdicts:
                if verdict.by_student:
                    self._student_verdicts += 1
            for kind in set(map(kind_of, score.notes)):
                tally(self._notes, kind)

    def lines(self, usage: Usage) -> Iterator[str]:
        """Yields how many rollouts were scored, the commonest errors and notes, and what the judge used."""
        yield f"{self.scored:,} scored, {self.unscored:,} unscored, in {_with_noun(self._group_count, 'group')}."
        yield from commonest_lines(self._errors, "unscored")
        yield from commonest_lines(self._notes, "noted")
        if self._groups_of_one:
            yield f"  {_with_noun(self._groups_of_one, 'group')} of one rollout, whose advantage is always 0"
        tokens = _with_noun(usage.tokens, "token")
        verdicts = _with_noun(usage.judged, "verdict")
        yield f"{tokens} used for {verdicts}; {usage.reused:,} reused."
        if self._student_verdicts:
            yield f"The student gave {_with_noun(self._student_verdicts, 'verdict')} besides."


def written_line(usage: Usage) -> str:
    """Returns the line that says how many rubrics a writer wrote, and how many it reused."""
    return f"{_with_noun(usage.judged, 'rubric')} written; {usage.reused:,} reused."


def tally(counts: Counter[str], kind: str) -> None:
    """Counts one more of `kind`. Once `counts` is full, a new kind is counted under "other causes"."""
    if kind in counts or len(counts) < _KINDS_COUNTED:
        counts[kind] += 1
    else:
        counts["other causes"] += 1


def commonest_lines(counts: Counter[str], verb: str) -> Iterator[str]:
    """Yields a line for each of the commonest kinds, as in "3 unscored: CAUSE", and one line for all the rest."""
    shown = counts.most_common(_KINDS_SHOWN)
    for kind, count in shown:
        yield f"  {count:,} {verb}: {kind}"
    rest = counts.total() - sum(count for _, count in shown)
    if rest:
        yield f"  {rest:,} {verb} for other reasons"


def _with_noun(count: int, noun: str) -> str:
    """Returns the count with its noun, as in "1 group" or "2 groups"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"
