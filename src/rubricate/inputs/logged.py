"""A trainer's logs with the rewards that they hold. Each row is read only as far as counting it takes."""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rubricate.core import InputError, located, logger, quoted
from rubricate.inputs.files import Listing
from rubricate.inputs.formats.protocol import Record
from rubricate.inputs.layout import Layout
from rubricate.inputs.messages import parse_messages
from rubricate.inputs.rows import FIELDS, parse_outcomes, parse_split, parse_step, response_field
from rubricate.inputs.values import as_label, as_list, is_blank, structure_in

_REWARD_COLUMNS = ("reward", "score", "rewards", "scores")
# verl's dumps of validation look like those of training, and are only in another folder.
_OF_EVALUATION = re.compile(r"(^|[/_-])(val|validation)([_-][a-z]+)*$", re.IGNORECASE)
_FLOAT = re.compile(r"\s*(-?\d+[.,]\d+(e-?\d+)?|nan)?\s*", re.IGNORECASE)
_TRL_COLUMNS = {"step", "prompt", "completion", "advantage"}


class LoggedRow(NamedTuple):
    """The rows of one group have one `key`. `fields` are for `parse_row`, and `place` is for its errors."""

    step: int | None
    split: str
    key: bytes
    rewards: list[float | None]
    outcomes: list[float | None]
    fields: dict[str, Any]
    place: str
    failures: int = 0


class _LoggedLayout(Layout):
    names = (*FIELDS, "reward")
    joinable = ("prompt", "reward")
    has_reward = False
    failures = 0

    def __init__(self, mappings: Sequence[str], has_rubrics: bool) -> None:
        super().__init__(mappings)
        self._functions: dict[tuple[str, ...], list[str]] = {}
        if not has_rubrics:
            self._unmapped.discard("rubric")

    def _under_other_names(self, columns: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        found = super()._under_other_names(columns, fields)
        if "step" not in fields and "step" in self._unmapped and "global_step" in columns:
            found["step"] = columns["global_step"]
        if "reward" in self._mapped:
            self.has_reward = True
        elif columns.keys() >= _TRL_COLUMNS and (functions := self._trl_functions(columns)):
            found["reward"], self.has_reward = [columns[name] for name in functions], True
        elif name := next((each for each in _REWARD_COLUMNS if each in columns), None):
            found["reward"], self.has_reward = columns[name], True
        return found

    def _trl_functions(self, columns: dict[str, Any]) -> list[str]:
        """TRL adds up a column of floats for each reward function. It may log extras too, which look the same."""
        if (header := tuple(columns)) not in self._functions:
            others = [name for name in header if name not in _TRL_COLUMNS and name not in FIELDS]
            self._functions[header] = names = [name for name in others if _is_a_float(columns[name])]
            self._columns_seen.update(others)
            if names and len(others) > 1:
                said = f"The reward is taken to be {' + '.join(map(quoted, names))}, of the columns {quoted(others)}."
                logger.info("%s If that is wrong, or they have weights, pass --field reward=advantage.", said)
        return self._functions[header]

    def _leave_out(self, place: str, reason: str) -> None:
        if not self.failures:
            logger.warning("%s: %s. Such rollouts count as unscored.", place, reason)
        self.failures += 1


def _is_a_float(value: Any) -> bool:
    """A function that skips a rollout gives null, and a table has only text."""
    return value is None or isinstance(value, float) or (isinstance(value, str) and bool(_FLOAT.fullmatch(value)))


def logged_rows(source: Listing, mappings: Sequence[str], has_rubrics: bool) -> Iterator[LoggedRow]:
    layout, count, first = _LoggedLayout(mappings, has_rubrics), 0, dict[str, Any]()

    last: tuple[object, tuple[int | None, str, bytes]] = (None, (None, "", b""))

    def parsed(fields: dict[str, Any], record: Record) -> LoggedRow:
        nonlocal count, first, last
        count, first, fields["row"] = count + 1, first or fields["row"] or {}, None
        is_whole = response_field(fields) == "responses"
        size = len(_field(fields, "responses", as_list)) if is_whole else 1
        rewards = _field(fields, "reward", _numbers, size, is_whole) or [None] * size
        outcomes = _field(fields, "outcome", _numbers, size, is_whole) or []
        # Most logs have a group's rows together, and to place a row costs as much as to read it.
        marks = record.file, fields.get("step"), fields.get("split"), fields.get("group"), fields.get("prompt")
        if is_whole or marks[-1] is None or marks != last[0]:
            last = marks, _group_of(fields, record, count if is_whole else None)
        return LoggedRow(*last[1], rewards, outcomes, fields, f"{record.file}: {record.place}")

    # A rollout that failed has no row, so it goes with the step of the next that has.
    counted, row = 0, None
    for row in layout.read(source, parsed):
        yield row._replace(failures=layout.failures - counted) if layout.failures > counted else row
        counted = layout.failures
    if row and layout.failures > counted:
        yield row._replace(rewards=[], outcomes=[], failures=layout.failures - counted)
    if not layout.has_reward:
        others = f" The other columns are {quoted(list(first))}." if first else ""
        raise InputError(f"{source.name}: no row has a 'reward' or a 'score'; --field reward=COLUMN names it.{others}")


def _group_of(fields: dict[str, Any], record: Record, number: int | None) -> tuple[int | None, str, bytes]:
    """Returns the step, the split and the key. A row that is a whole group goes by its `number`."""
    step, folder = _field(fields, "step", parse_step), str(record.file).rpartition("/")[0]
    split = _field(fields, "split", parse_split) or ("eval" if _OF_EVALUATION.search(folder) else "train")
    key = repr(number or (folder, step, split, _field(fields, "group", as_label), _asked(fields)))
    return step, split, hashlib.blake2b(key.encode(), digest_size=8).digest()


def _asked(fields: dict[str, Any]) -> object:
    """Files may number their groups alike, so a name joins rows only for one prompt."""
    if (prompt := fields.get("prompt")) is not None:
        return prompt.strip() if isinstance(prompt, str) else _texts(prompt)
    # An agent's simulated user may open each rollout of a named group in other words.
    return None if fields.get("group") is not None else _texts(fields[response_field(fields)], True)


def _texts(messages: Any, is_opening: bool = False) -> list[Any]:
    items = structure_in(messages)
    if isinstance(items, list) and all(isinstance(each, dict) and "role" in each for each in items):
        turns = [(each["role"], each.get("content")) for each in items]
    else:
        turns = [(each.role, each.text) for each in parse_messages(items, "user")]
    return turns[: next((at for at, each in enumerate(turns) if is_opening and each[0] == "assistant"), None)]


def _field(fields: dict[str, Any], name: str, parse: Any, *more: Any) -> Any:
    if is_blank(value := fields.get(name)):
        return None
    with located(field=name):
        return parse(value, *more)


def _numbers(value: Any, size: int, is_whole: bool) -> list[float | None]:
    """A group has a number for each rollout. Several numbers for one rollout are the parts of its reward."""
    if type(value) is float and size == 1 and math.isfinite(value):
        return [value]
    items = value if isinstance(value := structure_in(value), list) else [value]
    if is_whole and len(items) != size:
        raise InputError(f"{len(items)} values for {size} responses")
    try:
        numbers = parse_outcomes([None if is_blank(each) or each == "NaN" else each for each in items], len(items))
    except InputError as error:
        raise InputError(f"{error}; --field names another column, with dots to go deeper") from None
    parts = [each for each in numbers if each is not None]
    return numbers if is_whole else [sum(parts) if parts else None]
