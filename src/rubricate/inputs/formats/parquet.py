"""Parquet, which is streamed, and needs the `parquet` extra."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from rubricate.core import InputError, require_extra
from rubricate.inputs.formats.protocol import InputFile, Record

_BATCH = 256


def matches(file: InputFile) -> bool:
    return file.start.startswith(b"PAR1")


def records(file: InputFile) -> Iterator[Record]:
    """Yields the file's rows, a batch at a time, with Arrow's changes to their values undone."""
    require_extra("parquet", "Reading Parquet", "pyarrow")
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file.path) as opened:
            rows = (row for batch in opened.iter_batches(_BATCH) for row in batch.to_pylist())
            restore = _restorer(pyarrow.struct(list(opened.schema_arrow)), "")
            for number, row in enumerate(rows, 1):
                yield Record(f"row {number}", restore(row) if restore else row)
    except (pyarrow.ArrowException, json.JSONDecodeError) as error:
        raise InputError(f"not a readable Parquet file ({error})") from None


def _restorer(arrow_type: Any, name: str) -> Callable[[Any], Any] | None:
    """Returns what undoes Arrow's changes to a value of this type, or None if it makes none.

    TRL's tables keep values of mixed types as JSON, and give each call the arguments of all calls, as nulls.
    `name` is that of the field which holds the value.
    """
    import pyarrow.types

    if getattr(arrow_type, "extension_name", None) == "arrow.json":
        return lambda text: None if text is None else json.loads(text)
    if pyarrow.types.is_list(arrow_type) or pyarrow.types.is_large_list(arrow_type):
        return _list_restorer(arrow_type, name)
    if pyarrow.types.is_struct(arrow_type):
        return _struct_restorer(arrow_type, name)
    return None


def _list_restorer(arrow_type: Any, name: str) -> Callable[[Any], Any] | None:
    """Returns a function that restores each item of a list, or None if the items need nothing.

    To restore is to undo what Arrow changed in storing a value. `name` is that of the field which holds the list.
    """
    restore_item = _restorer(arrow_type.value_type, name)
    if restore_item is None:
        return None

    def restore_list(items: Any) -> Any:
        return [restore_item(item) for item in items] if items else items

    return restore_list


def _struct_restorer(arrow_type: Any, name: str) -> Callable[[Any], Any] | None:
    """Returns a function that restores a struct's fields and drops a call's null arguments, or None if unneeded.

    To restore is to undo what Arrow changed in storing a value. `name` is that of the field which holds the struct, and
    shows whether it is a tool call's arguments.
    """
    field_restorers = {}
    for field in arrow_type:
        if restore := _restorer(field.type, field.name):
            field_restorers[field.name] = restore
    drops_nulls = name in ("arguments", "input")
    if not (field_restorers or drops_nulls):
        return None

    def restore_struct(fields: Any) -> Any:
        if not fields:
            return fields
        restored = {}
        for key, value in fields.items():
            if value is not None:
                restored[key] = field_restorers[key](value) if key in field_restorers else value
            elif not drops_nulls:
                restored[key] = None
        return restored

    return restore_struct
