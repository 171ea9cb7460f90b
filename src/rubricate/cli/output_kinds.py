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
    @property
    def name(self) -> str:
        """What a file of this kind is, for messages."""

    def contents(self, path: Path) -> Contents | None:
        """Returns what the file holds, or None if anything in it is not of this kind."""


@dataclass(frozen=True)
class JsonLines:
    """`failure_in` gives a line's error, if it has one."""

    name: str
    is_own: Callable[[dict[str, Any]], bool]
    failure_in: Callable[[dict[str, Any]], str | None]

    def contents(self, path: Path) -> Contents | None:
        good, failed, cause = 0, 0, ""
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
                    failed, cause = failed + 1, failure
                else:
                    good += 1
        return Contents(good, failed, cause)


class Page:
    name = "a report of rubricate's"

    def contents(self, path: Path) -> Contents | None:
        with path.open("rb") as file:
            return Contents(1) if _PAGE_TITLE_END in file.read(_PAGE_HEAD_BYTES) else None


@dataclass(frozen=True)
class SavedRubric:
    """It is stamped with a checksum, since a rubric that someone has edited is theirs."""

    command: str

    @property
    def name(self) -> str:
        return f"a rubric just as `{self.command}` saved it"

    def text(self, rubric: dict[str, Any], suffix: str, scored: int, unscored: int) -> str:
        stamp = f"Saved by rubricate {self.command} ({scored} scored, {unscored} unscored), checksum {_NO_CHECKSUM}"
        if suffix.lower() == ".json":
            text = json.dumps({"description": stamp, **rubric}, indent=1, ensure_ascii=False) + "\n"
        else:
            text = f"# {stamp}\n{rubric_text(rubric)}"
        return text.replace(_NO_CHECKSUM, _checksum(text), 1)

    def contents(self, path: Path) -> Contents | None:
        with path.open("rb") as file:
            text = file.read(MAX_RUBRIC_BYTES).decode(errors="replace")
        stamp = re.search(rf"Saved by rubricate {self.command} \((\d+) scored, (\d+) unscored\), checksum (\w+)", text)
        if stamp is None or _checksum(text.replace(stamp[3], _NO_CHECKSUM, 1)) != stamp[3]:
            return None
        return Contents(int(stamp[1]), int(stamp[2]))


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_CHECKSUM_DIGITS]


def _has_written_rubric(line: dict[str, Any]) -> bool:
    return isinstance(line.get("rubric"), dict) and "written" in line["rubric"]


def _is_writers_row(line: dict[str, Any]) -> bool:
    return _has_written_rubric(line) or "rubric_error" in line or "rubric_notes" in line


def _writers_failure(line: dict[str, Any]) -> str | None:
    return None if _has_written_rubric(line) else str(line.get("rubric_error") or "no rubric was written")


SCORES = JsonLines(
    "the output of `score` or `rescore`",
    lambda line: {"group", "index", "reward", "advantage", "error", "verdicts"} <= line.keys(),
    lambda line: line["error"],
)
FINDINGS = JsonLines("the output of `evolve`", lambda line: {"step", "kind", "evidence"} <= line.keys(), lambda _: None)
WRITTEN_ROWS = JsonLines("the output of `write`", _is_writers_row, _writers_failure)
PAGE = Page()
LEARNED_RUBRIC = SavedRubric("learn")
GUARDED_RUBRIC = SavedRubric("audit")
