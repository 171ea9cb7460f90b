"""What the commands write, and how each knows a file for its own earlier output."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rubricate.cli.rubrics.audit_text import rubric_text
from rubricate.inputs.rubrics.loading import MAX_RUBRIC_BYTES

_PAGE_TITLE_END = " · rubricate</title>".encode()
_PAGE_HEAD_BYTES = 4096
_CHECKSUM_DIGITS = 12
_NO_CHECKSUM = "0" * _CHECKSUM_DIGITS


class Contents(NamedTuple):
    """How many results in a file are good and how many failed, with the cause of one failure."""

    good: int
    failed: int = 0
    cause: str = ""


class OutputKind(Protocol):
    """A kind of file that a command writes, and may therefore replace."""

    @property
    def name(self) -> str:
        """What a file of this kind is, for messages."""

    def contents(self, path: Path) -> Contents | None:
        """Returns what the file holds, or None if anything in it is not of this kind."""


@dataclass(frozen=True)
class JsonLines:
    """A kind of output that has one JSON object a line.

    `is_own` says whether a line is of this kind, and `failure_in` gives a line's error, if it has one.
    """

    name: str
    is_own: Callable[[dict[str, Any]], bool]
    failure_in: Callable[[dict[str, Any]], str | None]

    def contents(self, path: Path) -> Contents | None:
        """Counts the good lines and the failed ones, or returns None if any line is not of this kind."""
        good = 0
        failed = 0
        cause = ""
        with path.open("rb") as file:
            for text in filter(bytes.strip, file):
                try:
                    line = json.loads(text)
                except (ValueError, RecursionError):
                    # A job that was killed leaves its last line cut short.
                    is_cut_short = good + failed > 0 and not text.endswith(b"\n")
                    return Contents(good, failed, cause) if is_cut_short else None
                if not (isinstance(line, dict) and self.is_own(line)):
                    return None
                if failure := self.failure_in(line):
                    failed += 1
                    cause = failure
                else:
                    good += 1
        return Contents(good, failed, cause)


class Page:
    """A report, which is known by the end of its title."""

    name = "a report of rubricate's"

    def contents(self, path: Path) -> Contents | None:
        with path.open("rb") as file:
            head = file.read(_PAGE_HEAD_BYTES)
        return Contents(good=1) if _PAGE_TITLE_END in head else None


@dataclass(frozen=True)
class SavedRubric:
    """A rubric that a command saved. It is stamped with a checksum, since one that someone has edited is theirs."""

    command: str

    @property
    def name(self) -> str:
        return f"a rubric just as `{self.command}` saved it"

    def text(self, rubric: dict[str, Any], suffix: str, scored: int, unscored: int) -> str:
        """Returns the file's text, as JSON or YAML by `suffix`, stamped with the counts and its own checksum."""
        stamp = f"Saved by rubricate {self.command} ({scored} scored, {unscored} unscored), checksum {_NO_CHECKSUM}"
        if suffix.lower() == ".json":
            text = json.dumps({"description": stamp, **rubric}, indent=1, ensure_ascii=False) + "\n"
        else:
            text = f"# {stamp}\n{rubric_text(rubric)}"
        return text.replace(_NO_CHECKSUM, _checksum(text), 1)

    def contents(self, path: Path) -> Contents | None:
        """Returns the counts in the file's stamp, or None if it has no stamp or has been edited since."""
        with path.open("rb") as file:
            text = file.read(MAX_RUBRIC_BYTES).decode(errors="replace")
        stamp = re.search(rf"Saved by rubricate {self.command} \((\d+) scored, (\d+) unscored\), checksum (\w+)", text)
        if stamp is None:
            return None
        scored, unscored, checksum = stamp.groups()
        if _checksum(text.replace(checksum, _NO_CHECKSUM, 1)) != checksum:
            return None
        return Contents(good=int(scored), failed=int(unscored))


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_CHECKSUM_DIGITS]


def _has_written_rubric(line: dict[str, Any]) -> bool:
    return isinstance(line.get("rubric"), dict) and "written" in line["rubric"]


def _is_writers_row(line: dict[str, Any]) -> bool:
    return _has_written_rubric(line) or "rubric_error" in line or "rubric_notes" in line


def _writers_failure(line: dict[str, Any]) -> str | None:
    """Returns why a row that `write` wrote has no rubric, or None if it has one."""
    if _has_written_rubric(line):
        return None
    return str(line.get("rubric_error") or "no rubric was written")


SCORES = JsonLines(
    name="the output of `score` or `rescore`",
    is_own=lambda line: {"group", "index", "reward", "advantage", "error", "verdicts"} <= line.keys(),
    failure_in=lambda line: line["error"],
)
FINDINGS = JsonLines(
    name="the output of `evolve`",
    is_own=lambda line: {"step", "kind", "evidence"} <= line.keys(),
    failure_in=lambda _: None,
)
WRITTEN_ROWS = JsonLines(name="the output of `write`", is_own=_is_writers_row, failure_in=_writers_failure)
PAGE = Page()
LEARNED_RUBRIC = SavedRubric("learn")
GUARDED_RUBRIC = SavedRubric("audit")
