"""Finds out what form a rubric is in, and reads it."""

import json
import os
import re
from pathlib import Path
from typing import Any

from rubricate.errors import InputError, located
from rubricate.files.criteria import parse_rubric
from rubricate.files.rubric_text import parse_text_rubric
from rubricate.files.tables import table_rows
from rubricate.files.text import MIB, file_errors, read_text
from rubricate.files.values import unique_keys
from rubricate.rubric import Rubric

MAX_RUBRIC_BYTES = 1 * MIB

_JSON_START = re.compile(r"\s*(\{|\[\s*[\"{\]])")
_YAML_KEY = re.compile(r"^(criteria:\s*$|\s*- (criterion|requirement|check): |\s+(weight|points): )", re.MULTILINE)
_TEXT_COLUMNS = ({"criterion"}, {"requirement"}, {"check"})


def load_rubric(source: Any) -> Rubric:
    """The user's own rubric: a file, a sentence, or data."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not _is_prose(source)):
        path = Path(source).expanduser()
        with file_errors(path):
            text = read_text(path, MAX_RUBRIC_BYTES)
        place, suffix = str(path), path.suffix.lower()
    else:
        place, suffix, text = "rubric", "", source
    with located(place):
        rubric = inline_rubric(text, suffix)
        if not rubric.criteria:
            raise InputError("there are no criteria in it")
        return rubric


def inline_rubric(source: Any, suffix: str = "") -> Rubric:
    """A rubric given as data or as its text. Rows use this, so that a row can never name a file."""
    if not isinstance(source, str):
        return parse_rubric([source] if callable(source) else source)
    if suffix in (".csv", ".tsv"):
        rows = dict(table_rows(source, _TEXT_COLUMNS))
        return parse_rubric([{key: cell for key, cell in row.items() if cell} for row in rows.values()], list(rows))
    if suffix == ".json" or _JSON_START.match(source):
        try:
            return parse_rubric(json.loads(source, object_pairs_hook=unique_keys))
        except RecursionError:
            raise InputError("too deeply nested") from None
        except json.JSONDecodeError as error:
            if suffix not in (".yaml", ".yml"):
                raise InputError(f"line {error.lineno}: not valid JSON ({error.msg})") from None
    if suffix in (".yaml", ".yml") or _YAML_KEY.search(source):
        from rubricate.files.rubric_yaml import parse_yaml_rubric

        return parse_yaml_rubric(source)
    return parse_text_rubric(source)


def _is_prose(source: str) -> bool:
    """A mistyped path must be an error, never a criterion."""
    if "\n" in source:
        return True
    looks_like_path = re.search(r"\.\w{2,8}$|^\S*[/\\]", source)
    return len(source.split()) >= 2 and not looks_like_path and not os.path.exists(source)  # noqa: PTH110
