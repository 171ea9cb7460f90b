"""A table as W&B saves and exports it: one JSON object with the names of its `columns`, and its `data` as lists."""

import re
from collections.abc import Iterator

from rubricate.core import InputError, located
from rubricate.inputs.formats.json_document import whole_text
from rubricate.inputs.formats.json_lines import decode_json_at
from rubricate.inputs.formats.protocol import InputFile, Record
from rubricate.inputs.values import unique_keys

_START = re.compile(r'\{\s*("_type":\s*"table"|"columns":\s*\[[^\]]*\],\s*"data":\s*\[)')


def matches(file: InputFile) -> bool:
    """Returns whether the file begins as a table of W&B's does, or is named as one."""
    return bool(_START.match(file.opening)) or file.name.endswith(".table.json")


def records(file: InputFile) -> Iterator[Record]:
    """Yields each list in the table's `data` as a row, under the names of its `columns`."""
    text = whole_text(file).lstrip()
    table, end = decode_json_at(text, start=0, line=1)
    if end < len(text):
        raise InputError("more text follows the table; keep each of W&B's tables in a file of its own")
    if not (isinstance(table, dict) and all(isinstance(table.get(name), list) for name in ("columns", "data"))):
        raise InputError("a table of W&B's has a list of 'columns' and a list of 'data'")
    names = list(unique_keys([(str(name), None) for name in table["columns"]]))
    for number, cells in enumerate(table["data"], 1):
        with located(f"row {number}"):
            if not isinstance(cells, list) or len(cells) != len(names):
                raise InputError(f"expected a list of {len(names)} cells, one for each column")
        yield Record(f"row {number}", dict(zip(names, cells, strict=True)))
