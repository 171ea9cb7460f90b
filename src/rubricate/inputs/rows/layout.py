"""Finds rubricate's fields among a row's columns."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from rubricate.core import InputError, SettingsError, located, logger, quoted
from rubricate.inputs.files import Listing
from rubricate.inputs.formats import read_records
from rubricate.inputs.formats.protocol import Record
from rubricate.inputs.logs import plain_rows
from rubricate.inputs.logs.left_out import LeftOut
from rubricate.inputs.logs.trainers import prime_rl, trl
from rubricate.inputs.read_options import Reading
from rubricate.inputs.rows.aliases import PROMPT_COLUMNS, RUBRIC_COLUMNS, rubrics_in
from rubricate.inputs.rows.parsing import FIELDS, OPTIONAL_FIELDS, RESPONSE_FIELDS, parse_row
from rubricate.inputs.rows.tasks import TASK_COLUMNS, task_in
from rubricate.inputs.values import is_blank, structure_in, unique_keys

T = TypeVar("T")

# The columns that `rubricate write` adds.
WRITER_REMARKS = ("rubric_error", "rubric_notes")

# `--field rubric=-` leaves a field unread.
_NO_COLUMN = "-"
ABSENT = object()
_ALWAYS_STRUCTURED = ("responses", "tools", "rubric", "outcome", "labels", "thinking_marks")
_TEXT_OR_MESSAGES = ("prompt", "response", "completion", "chosen", "rejected", "response_a", "response_b")


class Layout:
    """Each field is in the column of its own name, unless `mappings` (`NAME=COLUMN`) says otherwise."""

    names: tuple[str, ...] = FIELDS
    # The sets of fields that can hold a row's responses.
    shapes: tuple[tuple[str, ...], ...] = tuple((name,) for name in RESPONSE_FIELDS)
    # Those for which `COLUMN+COLUMN` gives a list of values.
    joinable: tuple[str, ...] = ("prompt",)

    def __init__(self, mappings: Sequence[str] = (), has_responses: bool = True, warns: bool = True) -> None:
        self._warns = warns
        self._has_responses = has_responses
        self._mapped: dict[str, str] = {}
        for mapping in mappings:
            name, _, column = (side.strip().lower() for side in mapping.partition("="))
            if name not in self.names or not column or name in self._mapped:
                names = ", ".join(self.names)
                raise SettingsError(f"--field {mapping}: expected NAME=COLUMN, once per name of {names}")
            self._mapped[name] = column
        # Naming the response's column settles which of several such columns is meant.
        self._response_fields = {name for shape in self.shapes for name in shape}
        meant = {name for shape in self.shapes if self._mapped.keys() & set(shape) for name in shape}
        settled = self._response_fields - meant if meant else set()
        self._unmapped = set(self.names) - settled - self._mapped.keys() - set(self._mapped.values()) - {"task"}
        self._task_columns = [] if "task" in self._mapped else [*set(TASK_COLUMNS) - set(self._mapped.values())]
        # TRL logs a reward under the name of its function, and ours is close to "rubric". verl's "uid" is no "id".
        self._columns_seen = {"rubricate", "uid"}
        self._never_found = {name: column for name, column in self._mapped.items() if column != _NO_COLUMN}
        # Whoever names these columns has said how the rows are to be read.
        self._reads_logs = has_responses and not (meant or "prompt" in self._mapped)
        # A check may read these as the row's other columns too.
        self._own_names = set(self.names) - {"row", "task", "images"}
        self._trl_tables: dict[Path, dict[int, trl.StepTable]] = {}

    @property
    def headers(self) -> list[set[str]]:
        """The sets of columns by which a table's header row is known."""
        shapes = [shape for shape in self.shapes if set(shape) <= self._mapped.keys() | self._unmapped]
        wanted = [{*shape} if shape == ("messages",) else {"prompt", *shape} for shape in shapes]
        wanted = wanted if self._has_responses else [{"prompt"}]
        headers = [set(map(self.column_of, header)) for header in wanted]
        # A dotted path is either a column's own name or leads into a cell that holds JSON.
        roots = [{re.split("[.+]", column)[0] for column in header} for header in headers]
        return headers + [header for header in roots if header not in headers]

    def column_of(self, name: str) -> str:
        return self._mapped.get(name, name)

    def fields_of(self, row: Any, in_table: bool = False) -> dict[str, Any]:
        if not isinstance(row, Mapping):
            raise InputError(f"expected a row with named fields, got {quoted(row)}")
        names = _plain_names(tuple(row))
        columns = dict(zip(names, row.values(), strict=True))
        fields = {name: value for name, value in columns.items() if name in self._unmapped}
        fields |= self._under_other_names(columns, fields)
        for name, column in self._mapped.items():
            if (value := self._value(name, columns, column)) is not ABSENT:
                fields[name] = value
                self._never_found.pop(name, None)
            elif name == "prompt" or name in self._response_fields:
                raise InputError(f"field '{name}': no column {column!r} among {quoted(list(columns))}")
        if is_blank(fields.get("rubric")) and not is_blank(columns.get("rubric_error")):
            fields["rubric_error"] = columns["rubric_error"]
        if self._warns:
            self._warn_of_near_misses(columns, fields)
        if "row" not in self._mapped and not _holds_columns(fields.get("row")):
            others = {key: row[key] for key, name in zip(row, names, strict=True) if name not in self._own_names}
            fields["row"] = others or None
        return {name: _from_cell(name, value) for name, value in fields.items()} if in_table else fields

    def read(
        self, source: Listing, parse: Callable[[dict[str, Any], Record], T], *headers: set[str], is_again: bool = False
    ) -> Iterator[T]:
        """Yields what `parse` makes of each row's fields. Errors name the row, and a file with no rows is one.

        A file that `is_again` read has already given its warnings.
        """
        count = 0
        for record in self.records(source, *headers, is_again=is_again):
            if isinstance(record.row, LeftOut):
                if not is_again:
                    logger.warning("%s: %s is left out: %s.", record.file, record.place, record.row.reason)
                continue
            with located(f"{record.file}: {record.place}"):
                parsed = parse(self.fields_in(record), record)
            count += 1
            yield parsed
        if not count:
            raise InputError(f"{source.name}: there are no rows in it")
        self.check_mappings(source)

    def check_mappings(self, source: Listing) -> None:
        for name, column in self._never_found.items():
            raise InputError(f"{source.name}: --field {name}={column}: no row has that column")

    def fields_in(self, record: Record) -> dict[str, Any]:
        fields = self.fields_of(record.row, record.in_table)
        return fields if record.in_table else _with_messages_decoded(fields)

    def records(self, source: Listing, *headers: set[str], is_again: bool = False) -> Iterator[Record]:
        """Yields each row in rubricate's own form, or a `LeftOut` in place of a rollout that failed."""
        wanted, placer = [*self.headers, *headers], trl.Placer()
        copies = prime_rl.copies_among(source.files)
        for file, is_named in source.files.items():
            if file in copies:
                continue
            folder = file.parent
            for record in self._records(file, is_named, wanted, is_again):
                if self._has_responses and trl.is_row(record.row):
                    if folder not in self._trl_tables:
                        self._trl_tables[folder] = trl.scan(self._records_in(folder, source, wanted), folder)
                    row = placer.placed(record.row, self._trl_tables[folder], folder)
                    yield Record(record.place, row, record.in_table, file)
                else:
                    yield record

    def _records_in(self, folder: Path, source: Listing, headers: list[set[str]]) -> Iterator[tuple[Path, Record]]:
        """Yields the rows of the files in a folder that begin as TRL's tables do."""
        for file in source.files:
            if file.parent == folder:
                records = read_records(file, headers, PROMPT_COLUMNS)
                for record in takewhile(lambda record: trl.is_row(record.row), records):
                    yield file, record

    def _records(self, file: Path, is_named: bool, headers: list[set[str]], is_again: bool) -> Iterator[Record]:
        """A folder holds settings and results too, so a file that was not named may turn out to have no rollouts."""
        is_first = not is_named
        for record in read_records(file, headers, PROMPT_COLUMNS if "prompt" in self._unmapped else ()):
            with located(f"{file}: {record.place}"):
                rows = self._rows_in(record.row, file) if self._reads_logs else [record.row]
            if is_first and rows and not self._may_be_a_row(rows[0]):
                if not is_again:
                    logger.warning("%s is left out, as it does not begin with a rollout.", file)
                return
            is_first = False
            for row in rows:
                yield Record(record.place, row, record.in_table, file)

    def _rows_in(self, row: Any, file: Path) -> list[Any]:
        return plain_rows(row, file)

    def _may_be_a_row(self, row: Any) -> bool:
        wanted = {re.split("[.+]", self.column_of(name))[0] for name in ("prompt", *self._response_fields)}
        wanted |= set(self._mapped.values())
        return isinstance(row, LeftOut) or (isinstance(row, Mapping) and any(str(k).lower() in wanted for k in row))

    def _under_other_names(self, columns: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        taken = self._mapped.values()
        named = {name: columns[name] for name in self._task_columns if name in columns}
        if named and (task := task_in(named)):
            found["task"] = task
        if "prompt" in self._unmapped and fields.get("prompt") is None and fields.get("messages") is None:
            names = (name for name in PROMPT_COLUMNS if name not in taken and isinstance(columns.get(name), str | list))
            if not _holds_prompts(fields) and (name := next(names, None)):
                found["prompt"] = columns[name]
        if "images" in self._unmapped and fields.get("images") is None and "image" in columns and "image" not in taken:
            found["images"] = columns["image"]
        rubrics = [each for each in rubrics_in(columns) if each[0] not in taken] if "rubric" in self._unmapped else []
        if rubrics:
            (first, found["rubric"]), *others = rubrics
            if first != "rubric" and self._warns and f"read {first}" not in self._columns_seen:
                self._columns_seen.add(f"read {first}")
                logger.info("Each row's %r is read as its rubric. --field rubric=- would leave it unread.", first)
            # Rubrics as Rewards gives each rubric twice, the second time without its weights.
            for place, _ in (each for each in others if each[0] != "rubric_list" and each[1] != found["rubric"]):
                if self._warns and f"also {place}" not in self._columns_seen:
                    self._columns_seen.add(f"also {place}")
                    logger.warning("The rubric in %r is read, and that in %r is not. --field chooses.", first, place)
        return found

    def _value(self, name: str, columns: dict[str, Any], column: str) -> Any:
        if (value := _follow(columns, column)) is not ABSENT or name not in self.joinable:
            return value
        parts = [_follow(columns, part) for part in column.split("+")]
        if any(part is ABSENT for part in parts):
            return ABSENT
        if name != "prompt":
            return parts
        if not all(isinstance(part, str | None) for part in parts):
            raise InputError(f"field 'prompt': only text can be joined, and {column} holds {quoted(parts)}")
        return "\n\n".join(part for part in parts if not is_blank(part))

    def _warn_of_near_misses(self, columns: dict[str, Any], fields: dict[str, Any]) -> None:
        """A column called `rubrics` would otherwise be ignored without a word."""
        for column in columns.keys() - self._columns_seen:
            self._columns_seen.add(column)
            if column in self.names or column in (*WRITER_REMARKS, *RUBRIC_COLUMNS) or column in self._mapped.values():
                continue
            unused = [
                name for name in self._own_names - self._response_fields - {"thinking_marks"} if name not in fields
            ]
            for name in get_close_matches(column, unused, n=1, cutoff=0.7):
                if _could_be(name, columns[column]):
                    advice = f"If it is the {name}, use --field {shlex.quote(f'{name}={column}')}"
                    logger.warning("The column %r is not read. %s", column, advice)


def _could_be(name: str, cell: Any) -> bool:
    """Whether a field could be read from this cell, so that a hint to do so would work."""
    if name not in OPTIONAL_FIELDS:
        return True
    try:
        value = _from_cell(name, cell)
        count = len(value) if name == "outcome" and isinstance(value, list) else 1
        parse_row({"prompt": "", "responses": [""] * count, name: value}, Reading(defers_checks=True))
    except InputError:
        return False
    return True


@lru_cache(64)
def _plain_names(keys: tuple[Any, ...]) -> tuple[str, ...]:
    """Returns the columns' names in lower case. A file's rows mostly have the same ones."""
    return tuple(unique_keys([(str(key).strip().lower(), None) for key in keys]))


def _holds_columns(value: Any) -> bool:
    """A caller may give the other columns as `row`. In a file, that is more likely a row's number."""
    return isinstance(value, Mapping) or (isinstance(value, list) and bool(value) and isinstance(value[0], Mapping))


def _holds_prompts(fields: dict[str, Any]) -> bool:
    """Whether the responses are whole conversations, which need no prompt beside them."""
    response = next((fields[name] for name in ("response", "completion", "chosen") if fields.get(name)), None)
    if isinstance(responses := fields.get("responses"), list) and responses:
        response = responses[0]
    return isinstance(response, list) and bool(response) and _role_of(response[0]) in ("system", "user")


def value_at(columns: Mapping[str, Any], path: str) -> Any:
    """Returns the value that `--field` would read from this column or dotted path, or None."""
    return None if (value := _follow(columns, path.strip().lower())) is ABSENT else value


def _follow(value: Any, path: str) -> Any:
    """The value at a dotted path. A column whose own name has dots wins."""
    if isinstance(value := structure_in(value), list):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return ABSENT
    keys = {str(key).lower(): item for key, item in value.items()}
    head, _, rest = path.partition(".")
    if path in keys:
        return keys[path]
    return _follow(keys[head], rest) if head in keys else ABSENT


def _with_messages_decoded(fields: dict[str, Any]) -> dict[str, Any]:
    """An export may keep messages as JSON text. It then does so with the prompt too.

    Beside any other prompt, a response that looks like messages is what the policy wrote, and stays text.
    """
    prompt = fields.get("prompt")
    if not isinstance(prompt, str) or not prompt.startswith("[") or _from_cell("prompt", prompt) is prompt:
        return fields
    decoded = {name: _from_cell(name, value) for name, value in fields.items()}
    if isinstance(decoded.get("responses"), list):
        decoded["responses"] = [_from_cell("response", response) for response in decoded["responses"]]
    return decoded


def _from_cell(name: str, cell: Any) -> Any:
    if not isinstance(cell, str) or name not in _ALWAYS_STRUCTURED + _TEXT_OR_MESSAGES:
        return cell
    value = structure_in(cell)
    if name == "rubric" and value is cell and cell.startswith("['"):
        raise InputError(f"field 'rubric': expected a JSON list, got {quoted(cell)}")
    if name in _ALWAYS_STRUCTURED:
        return value
    # A response can itself be JSON, even JSON that looks like a user's messages.
    roles = [_role_of(item) for item in value] if isinstance(value, list) else []
    return value if roles and all(roles) and (name == "prompt" or "assistant" in roles) else cell


def _role_of(item: Any) -> Any:
    return item.get("role") if isinstance(item, dict) and ("content" in item or "tool_calls" in item) else None
