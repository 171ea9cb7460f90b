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
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rows.aliases import PROMPT_COLUMNS, RUBRIC_COLUMNS, rubrics_in
from rubricate.inputs.rows.parsing import FIELDS, OPTIONAL_FIELDS, RESPONSE_FIELDS, parse_row
from rubricate.inputs.tasks import TASK_COLUMNS, task_in
from rubricate.inputs.values import decode_structure, is_blank, unique_keys

T = TypeVar("T")

# The columns that `rubricate write` adds.
WRITER_REMARKS = ("rubric_error", "rubric_notes")

# `--field rubric=-` leaves a field unread.
_NO_COLUMN = "-"
ABSENT = object()
_ALWAYS_STRUCTURED = ("responses", "tools", "rubric", "outcome", "labels", "thinking_marks")
_TEXT_OR_MESSAGES = ("prompt", "response", "completion", "chosen", "rejected", "response_a", "response_b")


class Layout:
    """A layout says which column holds each field, and reads rows accordingly.

    Each field is in the column of its own name, unless `mappings` (`NAME=COLUMN`) says otherwise.
    """

    names: tuple[str, ...] = FIELDS
    # The sets of fields that can hold a row's responses.
    shapes: tuple[tuple[str, ...], ...] = tuple((name,) for name in RESPONSE_FIELDS)
    # Those for which `COLUMN+COLUMN` gives a list of values.
    joinable: tuple[str, ...] = ("prompt",)

    def __init__(self, mappings: Sequence[str] = (), has_responses: bool = True, warns: bool = True) -> None:
        """Settles which column each field is read from. `mappings` are the `NAME=COLUMN`s of `--field`.

        Without `has_responses`, rows need only a prompt. With `warns`, the user is told of columns that are not read
        but seem meant to be.
        """
        self._warns = warns
        self._has_responses = has_responses
        self._mapped = _parse_mappings(mappings, self.names)
        mapped_columns = set(self._mapped.values())
        self._response_fields = {name for shape in self.shapes for name in shape}
        # Naming the response's column settles which of several such columns is meant.
        chosen_shapes = [shape for shape in self.shapes if self._mapped.keys() & set(shape)]
        chosen_fields = {name for shape in chosen_shapes for name in shape}
        ruled_out = self._response_fields - chosen_fields if chosen_fields else set()
        # These fields are read from the column of their own name.
        self._unmapped = set(self.names) - ruled_out - self._mapped.keys() - mapped_columns - {"task"}
        self._task_columns = [] if "task" in self._mapped else list(set(TASK_COLUMNS) - mapped_columns)
        # TRL logs a reward under the name of its function, and ours is close to "rubric". verl's "uid" is no "id".
        self._columns_seen = {"rubricate", "uid"}
        self._never_found = {name: column for name, column in self._mapped.items() if column != _NO_COLUMN}
        # Whoever names these columns has said how the rows are to be read.
        self._reads_logs = has_responses and not (chosen_fields or "prompt" in self._mapped)
        # A check may read the three that are left out as the row's other columns too.
        self._own_names = set(self.names) - {"row", "task", "images"}
        self._trl_tables: dict[Path, dict[int, trl.StepTable]] = {}

    @property
    def headers(self) -> list[set[str]]:
        """Returns the sets of columns by which a table's header row is known.

        There is a set for each way in which a row can give its prompt and its responses.
        """
        if self._has_responses:
            readable_fields = self._mapped.keys() | self._unmapped
            shapes = [shape for shape in self.shapes if set(shape) <= readable_fields]
            field_sets = [{*shape} if shape == ("messages",) else {"prompt", *shape} for shape in shapes]
        else:
            field_sets = [{"prompt"}]
        headers = [set(map(self.column_of, field_set)) for field_set in field_sets]
        # A dotted path is either a column's own name or leads into a cell that holds JSON.
        root_headers = [set(map(_root_column, header)) for header in headers]
        return headers + [header for header in root_headers if header not in headers]

    def column_of(self, name: str) -> str:
        return self._mapped.get(name, name)

    def fields_of(self, row: Any, in_table: bool = False) -> dict[str, Any]:
        """Returns a row's values by the names of their fields, with its other columns under `row`.

        A row `in_table` has text in every cell, so the lists and mappings in it are decoded.
        """
        if not isinstance(row, Mapping):
            raise InputError(f"expected a row with named fields, got {quoted(row)}")
        names = _plain_names(tuple(row))
        columns = dict(zip(names, row.values(), strict=True))
        fields = {name: value for name, value in columns.items() if name in self._unmapped}
        fields |= self._aliased_fields(columns, fields)
        for name, column in self._mapped.items():
            value = self._mapped_value(name, columns, column)
            if value is not ABSENT:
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
        if in_table:
            return {name: _decode_cell(name, value) for name, value in fields.items()}
        return fields

    def read(
        self, source: Listing, parse: Callable[[dict[str, Any], Record], T], *headers: set[str], is_again: bool = False
    ) -> Iterator[T]:
        """Yields what `parse` makes of each row's fields. Errors name the row, and a file with no rows is an error.

        `headers` are further sets of column names by which a table's header row is known. `is_again` says that the
        files were read before, and have already given their warnings.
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
        """Raises `InputError` if `--field` named a column that none of the rows read so far has."""
        for name, column in self._never_found.items():
            raise InputError(f"{source.name}: --field {name}={column}: no row has that column")

    def fields_in(self, record: Record) -> dict[str, Any]:
        """Returns the fields of a file's record, with any messages that it keeps as JSON text decoded."""
        fields = self.fields_of(record.row, record.in_table)
        return fields if record.in_table else _with_messages_decoded(fields)

    def records(self, source: Listing, *headers: set[str], is_again: bool = False) -> Iterator[Record]:
        """Yields each row in rubricate's own form, or a `LeftOut` in place of a rollout that failed.

        `headers` are further sets of column names by which a table's header row is known. `is_again` says that the
        files were read before, and have already given their warnings. TRL's rows gain their group and their split.
        """
        all_headers = [*self.headers, *headers]
        placer = trl.Placer()
        copies = prime_rl.copies_among(source.files)
        for file, is_named in source.files.items():
            if file in copies:
                continue
            folder = file.parent
            for record in self._file_records(file, all_headers, is_named=is_named, is_again=is_again):
                if self._has_responses and trl.is_row(record.row):
                    if folder not in self._trl_tables:
                        self._trl_tables[folder] = trl.scan(self._trl_records_in(folder, source, all_headers), folder)
                    row = placer.with_split_and_group(record.row, self._trl_tables[folder], folder)
                    yield Record(record.place, row, record.in_table, file)
                else:
                    yield record

    def _trl_records_in(self, folder: Path, source: Listing, headers: list[set[str]]) -> Iterator[tuple[Path, Record]]:
        """Yields the rows of the files in a folder that begin as TRL's tables do."""
        for file in source.files:
            if file.parent == folder:
                records = read_records(file, headers, PROMPT_COLUMNS)
                for record in takewhile(lambda record: trl.is_row(record.row), records):
                    yield file, record

    def _file_records(self, file: Path, headers: list[set[str]], *, is_named: bool, is_again: bool) -> Iterator[Record]:
        """Yields the rows of one file, with those of other tools' logs in rubricate's own form.

        A folder holds settings and results too, so a file that was not named may turn out to have no rollouts.
        `is_named` says that the user named the file, rather than its folder. `is_again` says that it was read before,
        and has given its warning. `headers` are the sets of column names by which a table's header row is known.
        """
        checks_first_row = not is_named
        prompt_aliases = PROMPT_COLUMNS if "prompt" in self._unmapped else ()
        for record in read_records(file, headers, prompt_aliases):
            with located(f"{file}: {record.place}"):
                rows = self._rows_in(record.row, file) if self._reads_logs else [record.row]
            if checks_first_row and rows and not self._may_be_a_row(rows[0]):
                if not is_again:
                    logger.warning("%s is left out, as it does not begin with a rollout.", file)
                return
            checks_first_row = False
            for row in rows:
                yield Record(record.place, row, record.in_table, file)

    def _rows_in(self, row: Any, file: Path) -> list[Any]:
        """Returns the rows that a row of some tool's log stands for. A subclass may know more forms."""
        return plain_rows(row, file)

    def _may_be_a_row(self, row: Any) -> bool:
        """Returns whether a value is a failed rollout, or has a column of a prompt, a response or a mapped field."""
        telling_columns = {_root_column(self.column_of(name)) for name in ("prompt", *self._response_fields)}
        telling_columns |= set(self._mapped.values())
        if isinstance(row, LeftOut):
            return True
        return isinstance(row, Mapping) and any(str(key).lower() in telling_columns for key in row)

    def _aliased_fields(self, columns: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        """Returns the fields that a row keeps under other names, such as a prompt under `question`.

        `columns` is the whole row, and `fields` has what was already found under its own name.
        """
        aliased: dict[str, Any] = {}
        mapped_columns = self._mapped.values()

        task_cells = {name: columns[name] for name in self._task_columns if name in columns}
        task = task_in(task_cells) if task_cells else None
        if task:
            aliased["task"] = task

        lacks_prompt = "prompt" in self._unmapped and fields.get("prompt") is None and fields.get("messages") is None
        if lacks_prompt and not _holds_prompts(fields):
            for name in PROMPT_COLUMNS:
                if name not in mapped_columns and isinstance(columns.get(name), str | list):
                    aliased["prompt"] = columns[name]
                    break

        lacks_images = "images" in self._unmapped and fields.get("images") is None
        if lacks_images and "image" in columns and "image" not in mapped_columns:
            aliased["images"] = columns["image"]

        if "rubric" in self._unmapped:
            rubrics = [(path, rubric) for path, rubric in rubrics_in(columns) if path not in mapped_columns]
            if rubrics:
                aliased["rubric"] = self._choose_rubric(rubrics)
        return aliased

    def _choose_rubric(self, rubrics: list[tuple[str, Any]]) -> Any:
        """Returns the first of a row's rubrics, which come with their paths, and logs once which one is read."""
        chosen_path, chosen_rubric = rubrics[0]
        if chosen_path != "rubric" and self._warns and f"read {chosen_path}" not in self._columns_seen:
            self._columns_seen.add(f"read {chosen_path}")
            logger.info("Each row's %r is read as its rubric. --field rubric=- would leave it unread.", chosen_path)
        for path, rubric in rubrics[1:]:
            # Rubrics as Rewards gives each rubric twice, the second time without its weights.
            is_another = path != "rubric_list" and rubric != chosen_rubric
            if is_another and self._warns and f"also {path}" not in self._columns_seen:
                self._columns_seen.add(f"also {path}")
                logger.warning("The rubric in %r is read, and that in %r is not. --field chooses.", chosen_path, path)
        return chosen_rubric

    def _mapped_value(self, name: str, columns: dict[str, Any], column: str) -> Any:
        """Returns the value of a mapped field, or `ABSENT`. `column` may be a dotted path, or several joined by "+".

        `name` is the field, `column` is what `--field` gave for it, and `columns` is the row.
        """
        value = _follow_path(columns, column)
        if value is not ABSENT or name not in self.joinable:
            return value
        parts = [_follow_path(columns, part) for part in column.split("+")]
        if any(part is ABSENT for part in parts):
            return ABSENT
        if name != "prompt":
            return parts
        if not all(isinstance(part, str | None) for part in parts):
            raise InputError(f"field 'prompt': only text can be joined, and {column} holds {quoted(parts)}")
        return "\n\n".join(part for part in parts if not is_blank(part))

    def _warn_of_near_misses(self, columns: dict[str, Any], fields: dict[str, Any]) -> None:
        """Warns once of each unread column whose name is close to that of a field which the row lacks.

        A column called `steps` would otherwise be ignored without a word.
        """
        for column in columns.keys() - self._columns_seen:
            self._columns_seen.add(column)
            if column in self.names or column in (*WRITER_REMARKS, *RUBRIC_COLUMNS) or column in self._mapped.values():
                continue
            candidates = self._own_names - self._response_fields - {"thinking_marks"}
            unused = [name for name in candidates if name not in fields]
            for name in get_close_matches(column, unused, n=1, cutoff=0.7):
                if _could_be_field(name, columns[column]):
                    advice = f"If it is the {name}, use --field {shlex.quote(f'{name}={column}')}"
                    logger.warning("The column %r is not read. %s", column, advice)


def _parse_mappings(mappings: Sequence[str], field_names: Sequence[str]) -> dict[str, str]:
    """Returns the column of each field that a `NAME=COLUMN` names. Raises `SettingsError` for a bad one."""
    columns: dict[str, str] = {}
    for mapping in mappings:
        name, _, column = (side.strip().lower() for side in mapping.partition("="))
        if name not in field_names or not column or name in columns:
            names = ", ".join(field_names)
            raise SettingsError(f"--field {mapping}: expected NAME=COLUMN, once per name of {names}")
        columns[name] = column
    return columns


def _root_column(path: str) -> str:
    """Returns the column with which a dotted path or a `COLUMN+COLUMN` begins."""
    return re.split("[.+]", path)[0]


def _could_be_field(name: str, cell: Any) -> bool:
    """Returns whether the field `name` could be read from this cell, so that a hint to do so would work."""
    if name not in OPTIONAL_FIELDS:
        return True
    try:
        value = _decode_cell(name, cell)
        count = len(value) if name == "outcome" and isinstance(value, list) else 1
        parse_row({"prompt": "", "responses": [""] * count, name: value}, ReadOptions(defers_checks=True))
    except InputError:
        return False
    return True


@lru_cache(64)
def _plain_names(keys: tuple[Any, ...]) -> tuple[str, ...]:
    """Returns the columns' names in lower case. A file's rows mostly have the same ones."""
    return tuple(unique_keys([(str(key).strip().lower(), None) for key in keys]))


def _holds_columns(value: Any) -> bool:
    """Returns whether a value under `row` holds the other columns, as a caller may give them.

    In a file, `row` is more likely a row's number.
    """
    return isinstance(value, Mapping) or (isinstance(value, list) and bool(value) and isinstance(value[0], Mapping))


def _holds_prompts(fields: dict[str, Any]) -> bool:
    """Returns whether the responses are whole conversations, which need no prompt beside them."""
    response = next((fields[name] for name in ("response", "completion", "chosen") if fields.get(name)), None)
    responses = fields.get("responses")
    if isinstance(responses, list) and responses:
        response = responses[0]
    return isinstance(response, list) and bool(response) and _role_of(response[0]) in ("system", "user")


def value_at(columns: Mapping[str, Any], path: str) -> Any:
    """Returns the value that `--field` would read from this column or dotted path, or None."""
    value = _follow_path(columns, path.strip().lower())
    return None if value is ABSENT else value


def _follow_path(value: Any, path: str) -> Any:
    """Returns the value at a dotted path, or `ABSENT`. A column whose own name has dots wins."""
    value = decode_structure(value)
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return ABSENT
    children = {str(key).lower(): item for key, item in value.items()}
    if path in children:
        return children[path]
    head, _, rest = path.partition(".")
    return _follow_path(children[head], rest) if head in children else ABSENT


def _with_messages_decoded(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields with their JSON text decoded, if the prompt is messages in JSON text.

    An export that keeps messages as JSON text does so with the prompt too. Beside any other prompt, a response that
    looks like messages is what the policy wrote, and stays text.
    """
    prompt = fields.get("prompt")
    if not isinstance(prompt, str) or not prompt.startswith("[") or _decode_cell("prompt", prompt) is prompt:
        return fields
    decoded = {name: _decode_cell(name, value) for name, value in fields.items()}
    if isinstance(decoded.get("responses"), list):
        decoded["responses"] = [_decode_cell("response", response) for response in decoded["responses"]]
    return decoded


def _decode_cell(name: str, cell: Any) -> Any:
    """Returns the list or mapping that a cell's text spells, if the field `name` takes one there, or else the cell."""
    if not isinstance(cell, str) or name not in _ALWAYS_STRUCTURED + _TEXT_OR_MESSAGES:
        return cell
    value = decode_structure(cell)
    if name == "rubric" and value is cell and cell.startswith("['"):
        raise InputError(f"field 'rubric': expected a JSON list, got {quoted(cell)}")
    if name in _ALWAYS_STRUCTURED:
        return value
    # A response can itself be JSON, even JSON that looks like a user's messages.
    roles = [_role_of(item) for item in value] if isinstance(value, list) else []
    is_messages = bool(roles) and all(roles)
    if is_messages and (name == "prompt" or "assistant" in roles):
        return value
    return cell


def _role_of(item: Any) -> Any:
    """Returns the role of a chat message, or None for anything that is not one."""
    is_message = isinstance(item, dict) and ("content" in item or "tool_calls" in item)
    return item.get("role") if is_message else None
