"""CSV and its relatives, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from rubricate.core import InputError, located, quoted
from rubricate.inputs.formats.protocol import InputFile, Record
from rubricate.inputs.text import MAX_ROW_CHARACTERS, ROW_TOO_LARGE, read_text
from rubricate.inputs.values import unique_keys

TOTAL = re.compile(
    r"(?:(?:grand|sub)[- ]?)?(?:totale?s?|sum|summe|gesamt|somme|suma|合計|合计|总计)"
    r"(?: (?:points|weights?|score))?[:.]?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+\u2212]?[\d.,]+")
_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50


def matches(file: InputFile) -> bool:
    """Returns True, since a table has no mark of its own and takes any file that no other format does."""
    return True


def records(file: InputFile) -> Iterator[Record]:
    """Yields the table's rows. Raises `InputError` at the end if the last of them is a row of totals."""
    line = 0
    row: dict[str, str] = {}
    for line, row in table_rows(read_text(file.path), file.headers, file.prompt_aliases):
        yield Record(f"line {line}", row, in_table=True)
    if _is_sum_row(row):
        raise InputError(f"line {line}: this is a spreadsheet's row of totals; remove it")


def _is_sum_row(row: dict[str, str]) -> bool:
    """Returns whether a row is a spreadsheet's totals, which would pass for an empty response.

    Such a row has a word such as "Total", sums, and blanks under the other text.
    """
    filled_cells = [cell.strip() for cell in row.values() if cell.strip()]
    text_cells = [cell for cell in filled_cells if not _NUMBER.fullmatch(cell)]
    has_numbers = len(text_cells) < len(filled_cells)
    has_blanks = len(filled_cells) < len(row)
    return len(text_cells) == 1 and has_numbers and has_blanks and bool(TOTAL.fullmatch(text_cells[0]))


def table_rows(
    text: str, headers: Sequence[set[str]], prompt_aliases: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row with the line it starts on. The header is the first line that holds one of `headers`.

    Each of `headers` is a set of column names. Any of the `prompt_aliases` may stand there for "prompt".
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = io.StringIO(text, newline=None)
    header_line, separator, columns = _find_header(lines, headers, prompt_aliases)
    with located(f"line {header_line}"):
        unique_keys([(column, None) for column in columns if column])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            # Files joined end to end repeat their header.
            if any(cell.strip() for cell in cells) and _as_column_names(cells) != columns:
                with located(f"line {line}"):
                    row = _cells_by_column(columns, cells, separator)
                yield line, row
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        cause = ROW_TOO_LARGE if "field limit" in str(error) else f"a quote is not closed or not doubled ({error})"
        raise InputError(f"line {line}: {cause}") from None


def _find_header(
    lines: Iterator[str], headers: Sequence[set[str]], prompt_aliases: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Reads `lines` up to the header row, and returns its line number, its separator and its column names.

    The header row is the first that has all the column names of one set in `headers`. Any of the `prompt_aliases` may
    stand there for "prompt".
    """
    first_text = ""
    for number, line in enumerate(islice(lines, _LINES_ABOVE_HEADER), 1):
        first_text = first_text or line.strip()
        if len(line) >= MAX_ROW_CHARACTERS:
            continue
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            columns = _as_column_names(cells)
            present = set(columns)
            if any(alias in columns for alias in prompt_aliases):
                present.add("prompt")
            if any(header <= present for header in headers):
                return number, separator, columns
    if not first_text:
        raise InputError("the file is empty")
    choices = [" and ".join(sorted(map(repr, header))) for header in headers]
    wanted = ", or ".join(choices)
    advice = "--field NAME=COLUMN reads a field from a column of another name"
    raise InputError(f"line 1: no header row with {wanted}; the file starts with {quoted(first_text)}. {advice}")


def _as_column_names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _cells_by_column(columns: list[str], cells: list[str], separator: str) -> dict[str, str]:
    """Returns a row's cells by their columns' names. Raises `InputError` if there are too many or too few."""
    if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
        raise InputError(ROW_TOO_LARGE)
    width = max(index for index, column in enumerate(columns) if column) + 1
    if any(cell.strip() for cell in cells[width:]):
        raise InputError(f"{len(cells)} cells under {width} columns; text that holds {separator!r} needs quotes")
    if len(cells) < width:
        raise InputError(f"field '{columns[len(cells)]}' is missing: {len(cells)} cells under {width} columns")
    return {column: cell for column, cell in zip(columns, cells, strict=False) if column}
