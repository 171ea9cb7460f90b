"""Finds out what form a rubric is in, and reads it."""

import json
import os
import re
from contextlib import suppress
from functools import cache
from math import isclose
from pathlib import Path
from typing import Any

from rubricate.core import InputError, Rubric, located, logger, quoted
from rubricate.inputs.formats.table import TOTAL, table_rows
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rubrics.criteria import WEIGHT_KEYS, check_no_blank_weight, parse_rubric
from rubricate.inputs.rubrics.published import published_entries
from rubricate.inputs.rubrics.rubric_text import parse_text_rubric
from rubricate.inputs.text import MIB, file_errors, read_text
from rubricate.inputs.values import as_number, unique_keys

MAX_RUBRIC_BYTES = 1 * MIB

_JSON_START = re.compile(r"\s*(\{|\[\s*[\"{\]])")
_YAML_KEY = re.compile(
    r"^((criteria|tasks):\s*$|[ \t]*- (criterion|requirement|check): |[ \t]+(weight|points): )", re.MULTILINE
)
_TABLE_HEADER = re.compile(
    r'^("?\w+"?[\t;,] *)*"?(criterion|requirement)"?([\t;,] *"?\w+"?)+\s*$', re.MULTILINE | re.IGNORECASE
)
_PATH_WITH_SPACES = re.compile(r"\.(ya?ml|jsonl?|[ct]sv|txt|md)$|^\S*[/\\].*[^.!?]$", re.IGNORECASE)
_THOUSANDS_POINT = re.compile(r"[-+\u2212]?[1-9]\d{0,2}\.\d{3}")
_TEXT_COLUMNS = ({"criterion"}, {"requirement"}, {"check"})


@cache
def ready_rubrics() -> dict[str, Path]:
    """Returns the files of the rubrics that come with rubricate, by their names."""
    return {path.stem: path for path in sorted(Path(__file__).with_name("ready_rubrics").glob("*.yaml"))}


def rubric_path(source: Any) -> Path | None:
    """Returns the file that `source` names, if it names one. A file of the user's comes before a ready rubric."""
    if isinstance(source, str) and source in ready_rubrics() and not Path(source).is_file():
        return ready_rubrics()[source]
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not _is_prose(source)):
        return Path(os.path.expanduser(source))  # noqa: PTH111 - pathlib's raises for an unknown user
    return None


def looks_like_a_path(text: str) -> bool:
    """Returns whether text is one line that has a rubric file's suffix or a path's slashes, and is not JSON."""
    return "\n" not in text and not _JSON_START.match(text) and bool(_PATH_WITH_SPACES.search(text))


def load_rubric(source: Any, reading: ReadOptions | None = None) -> Rubric:
    """Reads the user's own rubric from a file, a sentence, or data."""
    path = rubric_path(source)
    if path:
        with file_errors(path), located(str(path)):
            source = read_text(path, MAX_RUBRIC_BYTES)
    elif isinstance(source, str):
        logger.info("The rubric names no file, so it is read as text: %s", quoted(source))
    with located(str(path or "rubric")):
        suffix = path.suffix.lower() if path else ""
        rubric = inline_rubric(source, suffix, reading)
        if not rubric.criteria:
            raise InputError("there are no criteria in it")
        return rubric


def inline_rubric(source: Any, suffix: str = "", reading: ReadOptions | None = None) -> Rubric:
    """Reads a rubric given as data or as its text. Rows use this, so that a row can never name a file.

    `suffix` is that of the file which the text came from, such as ".yaml", or "" if there was none. The name of a
    rubric that comes with rubricate gives that rubric.
    """
    if isinstance(source, Rubric):
        return source
    reading = reading or ReadOptions()
    if not isinstance(source, str):
        return parse_rubric([source] if callable(source) else source, None, reading)
    if source in ready_rubrics():
        return _load_ready_rubric(source)
    if suffix in (".csv", ".tsv") or _TABLE_HEADER.search(source):
        return _parse_table_rubric(source, reading)
    if suffix == ".json" or _JSON_START.match(source):
        try:
            data = json.loads(source, object_pairs_hook=unique_keys)
            # With no suffix it is a row's text, which a program wrote.
            if suffix:
                check_no_blank_weight(data)
            return parse_rubric(data, None, reading)
        except RecursionError:
            raise InputError("too deeply nested") from None
        except json.JSONDecodeError as error:
            if suffix not in (".yaml", ".yml"):
                raise InputError(f"line {error.lineno}: not valid JSON ({error.msg})") from None
    if suffix in (".yaml", ".yml") or _YAML_KEY.search(source):
        from rubricate.inputs.rubrics.rubric_yaml import parse_yaml_rubric

        return parse_yaml_rubric(source, reading)
    if published := published_entries(source, reading):
        return parse_rubric(published, None, reading)
    return parse_text_rubric(source, reading)


@cache
def _load_ready_rubric(name: str) -> Rubric:
    return load_rubric(ready_rubrics()[name])


def _parse_table_rubric(text: str, reading: ReadOptions) -> Rubric:
    """Reads a rubric in CSV or the like, with a criterion in each row."""
    rows_by_line = _without_totals(dict(table_rows(text, _TEXT_COLUMNS)), reading)
    _check_one_decimal_mark(rows_by_line)
    lines = list(rows_by_line)
    rows = list(rows_by_line.values())
    check_no_blank_weight(rows, lines)
    entries = []
    for row in rows:
        entries.append({key: cell for key, cell in row.items() if cell})
    return parse_rubric(entries, lines, reading)


def _without_totals(rows: dict[int, dict[str, str]], reading: ReadOptions) -> dict[int, dict[str, str]]:
    """Returns the rows by line, less a spreadsheet's sum rows. A last row that only might be one is refused."""
    criterion_rows: dict[int, dict[str, str]] = {}
    weights: list[float] = []
    for line, row in rows.items():
        text = row.get("criterion") or row.get("requirement") or ""
        weight = row.get("weight") or row.get("points") or ""
        if _is_labelled_as_total(row, text):
            reading.warn_once(f"Line {line} of the rubric, {quoted(text or 'Total')}, is a sum and is left out.")
            continue
        criterion_rows[line] = row
        with suppress(InputError):
            weights.append(as_number(weight))
        is_short = 0 < len(text.split()) <= 2 and not text.rstrip().endswith((".", "。")) and not row.get("check")
        if is_short and line == max(rows):
            all_have_weights = len(weights) == len(criterion_rows)
            if all_have_weights and len(weights) > 2 and isclose(sum(weights), 2 * weights[-1]):
                raise InputError(
                    f"line {line}: {quoted(text)} weighs as much as all the rest. "
                    "Remove it if it is their sum, or else end it with a full stop"
                )
    return criterion_rows


def _is_labelled_as_total(row: dict[str, str], text: str) -> bool:
    """Returns whether a row has a word such as "Total" as its criterion's `text` or, if that is blank, elsewhere."""
    if row.get("check"):
        return False
    if text.strip():
        return bool(TOTAL.fullmatch(text.strip()))
    return any(TOTAL.fullmatch(cell) for key, cell in row.items() if key not in ("weight", "points", "check"))


def _check_one_decimal_mark(rows: dict[int, dict[str, str]]) -> None:
    """Refuses a weight such as 1.200 in a table that has decimal commas. Beside 2,5 it is probably 1200."""
    weights = [(line, row.get(key, "").strip()) for line, row in rows.items() for key in WEIGHT_KEYS]
    if not any("," in weight for _, weight in weights):
        return
    for line, weight in weights:
        if _THOUSANDS_POINT.fullmatch(weight):
            raise InputError(f"line {line}: {quoted(weight)} stands among decimal commas; write it with no point")


def _is_prose(source: str) -> bool:
    """Returns whether text is a rubric itself, not a path. A mistyped path must be an error, never a criterion."""
    if "\n" in source:
        return True
    return len(source.split()) >= 2 and not _PATH_WITH_SPACES.search(source) and not os.path.exists(source)  # noqa: PTH110
