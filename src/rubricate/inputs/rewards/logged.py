"""A trainer's logs with the rewards that they hold. Each row is read only as far as counting it takes."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rubricate.core import InputError, located, logger, quoted
from rubricate.inputs.conversations.messages import parse_messages
from rubricate.inputs.files import Listing
from rubricate.inputs.formats.protocol import Record
from rubricate.inputs.logs.left_out import LeftOut
from rubricate.inputs.logs.trainers import trl
from rubricate.inputs.logs.trainers.prime_rl import run_folder
from rubricate.inputs.logs.trainers.trl_reward import TrlReward
from rubricate.inputs.rewards.logged_numbers import REWARD_COLUMNS, numbers_in, terms_in, weighted_sum
from rubricate.inputs.rows.layout import ABSENT, Layout
from rubricate.inputs.rows.parsing import FIELDS, parse_split, parse_step, response_field
from rubricate.inputs.rows.tasks import parse_task
from rubricate.inputs.values import as_label, as_list, is_blank, structure_in

# verl's dumps of validation look like those of training, and are only in another folder.
_OF_EVALUATION = re.compile(r"(^|[/_-])(val|validation)([_-][a-z]+)*$", re.IGNORECASE)
_ROWS_KEPT_WHOLE = 256
_NO_REWARD = "the log has no reward for it"
_STAND_IN = "rubricate could not score it, and gave the trainer a stand-in."


class LoggedRow(NamedTuple):
    """The rows of one group have one `key`. `fields` are for `parse_row`, and `place` is for its errors.

    `cause` says why a reward is None. A rollout that failed before it could be scored has no `fields`.
    Only the first rows keep all their `columns`.
    """

    step: int | None
    split: str
    key: bytes
    rewards: list[float | None]
    outcomes: list[float | None]
    fields: dict[str, Any]
    place: str
    cause: str
    task: str | None = None
    columns: Mapping[str, Any] | None = None


class _LoggedLayout(Layout):
    names = (*FIELDS, "reward")
    has_reward = False

    def __init__(self, mappings: Sequence[str], has_rubrics: bool) -> None:
        super().__init__(mappings)
        self._trl_rewards: dict[Path, TrlReward | None] = {}
        self._terms = terms_in(self._mapped.get("reward", ""))
        if not has_rubrics:
            self._unmapped.discard("rubric")

    def trl_reward(self, record: Record) -> TrlReward | None:
        """Returns what gives the reward of a row of TRL's, unless the user has named its columns."""
        if not self._trl_tables or "reward" in self._mapped or record.file is None or not trl.is_row(record.row):
            return None
        folder = run_folder(record.file)
        if folder not in self._trl_rewards:
            self._trl_rewards[folder] = self._settled(record.row, record.file)
        return self._trl_rewards[folder]

    def _settled(self, first_row: dict[str, Any], file: Path) -> TrlReward | None:
        tables = list(self._trl_tables[file.parent].values())
        header = [name for name in first_row if name not in FIELDS or name == "task"]
        self._columns_seen.update(name.lower() for name in header)
        names = [name for name in tables[0].columns if name != "advantage"] if tables else []
        if file.suffix == ".parquet":
            # There, TRL writes NaN for a missing reward, so a column of nulls is an extra.
            names = [name for name in names if first_row.get(name) is not None or trl.is_ever_given(tables, name)]
        if not names:
            return None
        self.has_reward = True
        with located(str(file.parent if len(tables) > 1 and file.suffix == ".parquet" else file)):
            return TrlReward(tables, names, header)

    def _under_other_names(self, columns: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        found = super()._under_other_names(columns, fields)
        if "step" not in fields and "step" in self._unmapped and "global_step" in columns:
            found["step"] = columns["global_step"]
        if "reward" in self._mapped:
            self.has_reward = True
        elif name := next((name for name in REWARD_COLUMNS if name in columns), None):
            found["reward"], self.has_reward = columns[name], True
        return found

    def _value(self, name: str, columns: dict[str, Any], column: str) -> Any:
        value = super()._value(name, columns, column)
        if name != "reward" or value is not ABSENT:
            return value
        cells = [Layout._value(self, name, columns, term.column) for term in self._terms]
        if any(cell is ABSENT and not term.is_optional for term, cell in zip(self._terms, cells, strict=True)):
            return ABSENT
        with located(field="reward"):
            return weighted_sum(self._terms, [None if cell is ABSENT else cell for cell in cells])


class _LogReader:
    def __init__(self, mappings: Sequence[str], has_rubrics: bool) -> None:
        self._layout = _LoggedLayout(mappings, has_rubrics)
        self._count = self._failures = 0
        self._other_columns: list[str] = []
        self._last_marks: object = None
        # Finding a file's folder asks the file system.
        self._folder_of = cache(_folder_of)
        self._last_group: tuple[int | None, str, bytes] = (None, "", b"")

    def rows(self, source: Listing) -> Iterator[LoggedRow]:
        # A failed rollout with no step of its own goes with the next row, or else with the last.
        unplaced: list[LoggedRow] = []
        for record in self._layout.records(source):
            place = f"{record.file}: {record.place}"
            if isinstance(record.row, LeftOut):
                row = self._failed(record, place)
                if row.step is None:
                    unplaced.append(row)
                else:
                    yield row
                continue
            trl_reward = self._layout.trl_reward(record)
            with located(place):
                row = self._parsed(record, place, trl_reward)
            yield row
            while unplaced:
                yield unplaced.pop()._replace(step=row.step, split=row.split)
        step, split, _ = self._last_group
        for row in unplaced:
            yield row._replace(step=step, split=split)
        if not (self._count or self._failures):
            raise InputError(f"{source.name}: there are no rows in it")
        if self._count:
            self._layout.check_mappings(source)
        if self._count and not self._layout.has_reward:
            others = f" The other columns are {quoted(self._other_columns)}." if self._other_columns else ""
            advice = f"--field reward=COLUMN names it.{others}"
            raise InputError(f"{source.name}: no row has a 'reward' or a 'score'; {advice}")

    def _failed(self, record: Record, place: str) -> LoggedRow:
        failure = record.row
        if not self._failures:
            logger.warning("%s: %s. Such rollouts count as unscored.", place, failure.reason)
        self._failures += 1
        with located(place):
            fields = {"step": failure.step, "split": failure.split, "prompt": ""}
            step, split, key = _group_of(fields, self._folder_of(record.file), None)
        return LoggedRow(step, split, key, [None], [], {}, place, failure.reason)

    def _parsed(self, record: Record, place: str, trl_reward: TrlReward | None) -> LoggedRow:
        fields = self._layout.fields_in(record)
        others, fields["row"] = fields["row"], None
        self._count += 1
        self._other_columns = self._other_columns or list(others or ())
        is_whole = response_field(fields) == "responses"
        size = len(_field(fields, "responses", as_list)) if is_whole else 1
        # Most logs have a group's rows together, and to place a row costs as much as to read it.
        marks = record.file, *map(fields.get, ("step", "split", "task", "group", "images", "prompt"))
        if is_whole or marks[-1] is None or marks != self._last_marks:
            self._last_marks = marks
            self._last_group = _group_of(fields, self._folder_of(record.file), self._count if is_whole else None)
        step, split, key = self._last_group
        rewards: list[float | None]
        if trl_reward:
            reward, cause = trl_reward.of(record.row, split)
            rewards = [reward]
        elif _is_marked_unscored(record.row):
            rewards, cause = [None] * size, _STAND_IN
        else:
            rewards, cause = _field(fields, "reward", numbers_in, size, is_whole) or [None] * size, None
        outcomes = _field(fields, "outcome", numbers_in, size, is_whole) or []
        task = _field(fields, "task", parse_task)
        kept = record.row if self._count <= _ROWS_KEPT_WHOLE else None
        return LoggedRow(step, split, key, rewards, outcomes, fields, place, cause or _NO_REWARD, task, kept)


def logged_rows(source: Listing, mappings: Sequence[str], has_rubrics: bool) -> Iterator[LoggedRow]:
    return _LogReader(mappings, has_rubrics).rows(source)


def _is_marked_unscored(row: dict[str, Any]) -> bool:
    """verl needs a number for every rollout, so rubricate's reward logs this column beside it."""
    mark = row.get("unscored")
    return bool(mark) and str(mark).strip().lower() in ("1", "1.0", "true")


class _LogFolder(NamedTuple):
    split: str
    digest: bytes


def _folder_of(file: Path | None) -> _LogFolder:
    name = run_folder(file).as_posix() if file else ""
    split = "eval" if _OF_EVALUATION.search(name) else "train"
    return _LogFolder(split, hashlib.blake2b(repr(name).encode(), digest_size=4).digest())


def _group_of(fields: dict[str, Any], folder: _LogFolder, number: int | None) -> tuple[int | None, str, bytes]:
    """Returns the step, the split and the key. A row that is a whole group goes by its `number`."""
    step = _field(fields, "step", parse_step)
    split = _field(fields, "split", parse_split) or folder.split
    key = repr(number or (step, split, _field(fields, "group", as_label), _asked(fields))) + str(fields.get("task", ""))
    key += str(fields.get("images") or "")
    # Groups are sampled in the order of their keys. The folder comes last, so that moving a log changes no sample.
    return step, split, hashlib.blake2b(key.encode(), digest_size=8).digest() + folder.digest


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
    try:
        return parse(value, *more)
    except InputError:
        # To enter this for every field of every row would slow a large log down.
        with located(field=name):
            raise
