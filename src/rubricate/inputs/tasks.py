"""The name of a row's task: its environment or its data set."""

from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.inputs.values import encodable

TASK_COLUMNS = ("task", "data_source")
# So many are followed apart. A column of ids must not give each row a chart and a diagnosis.
MOST_TASKS = 64

_LONGEST_NAME = 100
_ENDS_OF_A_SENTENCE = (".", "?", "!", "。", "？", "！")


def task_in(columns: Mapping[str, Any]) -> str | None:
    """Returns the name of a row's task, or None if no column has one.

    Data sets also keep a number, an instruction or a whole record under `task`. Those name none.
    """
    for column in TASK_COLUMNS:
        value = columns.get(column)
        if _is_a_name(value):
            return parse_task(value)
    return None


def parse_task(value: Any) -> str:
    """Returns a value as a task's name. Raises `InputError` if it cannot be one."""
    if not _is_a_name(value):
        expected = (
            f"one line of up to {_LONGEST_NAME} characters that has a letter, and does not end as a sentence does"
        )
        raise InputError(f"{quoted(value)} cannot name a task; expected {expected}")
    return encodable(value.strip())


def _is_a_name(value: Any) -> bool:
    """Returns whether a value is one short line that has a letter, and does not end as a sentence does."""
    if not isinstance(value, str) or len(value) > _LONGEST_NAME or "\n" in value.strip():
        return False
    return any(map(str.isalpha, value)) and not value.rstrip().endswith(_ENDS_OF_A_SENTENCE)
