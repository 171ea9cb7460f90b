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
    return True


def records(file: InputFile) -> Iterator[Record]:
    line, row = 0, dict[str, str]()
    for line, row in table_rows(read_text(file.path), file.headers, file.prompt_aliases):
        yield Record(f"line {line}", row, True)
    if _is_sum_row(row):
        raise InputError(f"line {line}: this is a spreadsheet's row of totals; remove it")


def _is_sum_row(row: dict[str, str]) -> bool:
    """It has a word such as "Total", sums, and blanks under the other text. It would pass for an empty response."""
    filled = [cell.strip() for cell in row.values() if cell.strip()]
    words = [cell for cell in filled if not _NUMBER.fullmatch(cell)]
    return len(words) == 1 and len(words) < len(filled) < len(row) and bool(TOTAL.fullmatch(words[0]))


def table_rows(
    text: str, headers: Sequence[set[str]], prompt_aliases: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row with the line it starts on. The header is the first line that holds one of `headers`."""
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
            if any(cell.strip() for cell in cells) and _names(cells) != columns:
                with located(f"line {line}"):
                    row = _row(columns, cells, separator)
                yield line, row
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        cause = ROW_TOO_LARGE if "field limit" in str(error) else f"a quote is not closed or not doubled ({error})"
        raise InputError(f"line {line}: {cause}") from None


def _find_header(
    lines: Iterator[str], headers: Sequence[set[str]], prompt_aliases: Sequence[str]
) -> tuple[int, str, list[str]]:
    first = ""
    for number, line in enumerate(islice(lines, _LINES_ABOVE_HEADER), 1):
        first = first or line.strip()
        for separator in _SEPARATORS if len(line) < MAX_ROW_CHARACTERS else "":
            columns = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            held = {*columns, *("prompt" for alias in prompt_aliases if alias in columns)}
            if any(header <= held for header in headers):
                return number, separator, columns
    if not first:
        raise InputError("the file is empty")
    wanted = ", or ".join(" and ".join(sorted(map(repr, header))) for header in headers)
    raise InputError(f"line 1: no header row with {wanted}; the file starts with {quoted(first)}")


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _row(columns: list[str], cells: list[str], separator: str) -> dict[str, str]:
    if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
        raise InputError(ROW_TOO_LARGE)
    named = max(at for at, column in enumerate(columns) if column) + 1
    if any(cell.strip() for cell in cells[named:]):
        raise InputError(f"{len(cells)} cells under {named} columns; text that holds {separator!r} needs quotes")
    if len(cells) < named:
        raise InputError(f"field '{columns[len(cells)]}' is missing: {len(cells)} cells under {named} columns")
    return {column: cell for column, cell in zip(columns, cells, strict=False) if column}
