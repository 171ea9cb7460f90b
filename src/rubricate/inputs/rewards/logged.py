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
from rubricate.inputs.tasks import parse_task
from rubricate.inputs.values import as_label, as_list, decode_structure, is_blank

# verl's dumps of validation look like those of training, and are only in another folder.
_EVALUATION_FOLDER = re.compile(r"(^|[/_-])(val|validation)([_-][a-z]+)*$", re.IGNORECASE)
_ROWS_KEPT_WHOLE = 256
_NO_REWARD = "the log has no reward for it"
_STAND_IN = "rubricate could not score it, and gave the trainer a stand-in."


class LoggedRow(NamedTuple):
    """A logged row is one row of a trainer's log, with the reward of each of its rollouts.

    The rows of one group have one `key`. `fields` are for `parse_row`, and `place` is for its errors.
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
    """This layout also reads the field `reward`. `has_reward` says whether any row so far had a column for it."""

    names = (*FIELDS, "reward")
    has_reward = False

    def __init__(self, mappings: Sequence[str], has_rubrics: bool) -> None:
        """Takes the `NAME=COLUMN`s of `--field` as `mappings`. A row's own rubric is read only with `has_rubrics`."""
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
            self._trl_rewards[folder] = self._infer_trl_reward(record.row, record.file)
        return self._trl_rewards[folder]

    def _infer_trl_reward(self, first_row: dict[str, Any], file: Path) -> TrlReward | None:
        """Returns what gives the rewards of the run that a file of TRL's is from, or None if no column can be one."""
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
        place = file.parent if len(tables) > 1 and file.suffix == ".parquet" else file
        with located(str(place)):
            return TrlReward(tables, names, header)

    def _aliased_fields(self, columns: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        """Returns the fields under other names, which here include a step under `global_step` and the reward.

        `columns` is the whole row, and `fields` has what was already found under its own name.
        """
        aliased = super()._aliased_fields(columns, fields)
        if "step" not in fields and "step" in self._unmapped and "global_step" in columns:
            aliased["step"] = columns["global_step"]
        if "reward" in self._mapped:
            self.has_reward = True
            return aliased
        for name in REWARD_COLUMNS:
            if name in columns:
                aliased["reward"] = columns[name]
                self.has_reward = True
                break
        return aliased

    def _mapped_value(self, name: str, columns: dict[str, Any], column: str) -> Any:
        """Returns the value of a mapped field, or `ABSENT`. The reward may also be a weighted sum of columns.

        `name` is the field, `column` is what `--field` gave for it, and `columns` is the row.
        """
        value = super()._mapped_value(name, columns, column)
        if name != "reward" or value is not ABSENT:
            return value
        cells = [Layout._mapped_value(self, name, columns, term.column) for term in self._terms]
        if any(cell is ABSENT and not term.is_optional for term, cell in zip(self._terms, cells, strict=True)):
            return ABSENT
        with located(field="reward"):
            return weighted_sum(self._terms, [None if cell is ABSENT else cell for cell in cells])


class _LogReader:
    """A log reader turns a log's records into `LoggedRow`s, and keeps what one pass has to remember."""

    def __init__(self, mappings: Sequence[str], has_rubrics: bool) -> None:
        self._layout = _LoggedLayout(mappings, has_rubrics)
        self._row_count = 0
        self._failure_count = 0
        self._other_columns: list[str] = []
        self._last_signature: object = None
        # Finding a file's folder asks the file system.
        self._folder_of = cache(_folder_of)
        self._last_group: tuple[int | None, str, bytes] = (None, "", b"")

    def rows(self, source: Listing) -> Iterator[LoggedRow]:
        """Yields the log's rows. Raises `InputError` at the end if it had no rows, or no rewards."""
        # A failed rollout with no step of its own goes with the next row, or else with the last.
        unplaced: list[LoggedRow] = []
        for record in self._layout.records(source):
            place = f"{record.file}: {record.place}"
            if isinstance(record.row, LeftOut):
                row = self._failed_row(record, place)
                if row.step is None:
                    unplaced.append(row)
                else:
                    yield row
                continue
            trl_reward = self._layout.trl_reward(record)
            with located(place):
                row = self._parse_record(record, place, trl_reward)
            yield row
            while unplaced:
                yield unplaced.pop()._replace(step=row.step, split=row.split)
        step, split, _ = self._last_group
        for row in unplaced:
            yield row._replace(step=step, split=split)
        self._check_whole_log(source)

    def _check_whole_log(self, source: Listing) -> None:
        """Raises `InputError` if the log had no rows, no column that `--field` named, or no reward."""
        if not (self._row_count or self._failure_count):
            raise InputError(f"{source.name}: there are no rows in it")
        if not self._row_count:
            return
        self._layout.check_mappings(source)
        if not self._layout.has_reward:
            others = f" The other columns are {quoted(self._other_columns)}." if self._other_columns else ""
            advice = f"--field reward=COLUMN names it.{others}"
            raise InputError(f"{source.name}: no row has a 'reward' or a 'score'; {advice}")

    def _failed_row(self, record: Record, place: str) -> LoggedRow:
        """Returns an unscored row for a rollout that failed, and warns of the first such.

        `place` names the file and the row, for messages.
        """
        failure = record.row
        if not self._failure_count:
            logger.warning("%s: %s. Such rollouts count as unscored.", place, failure.reason)
        self._failure_count += 1
        with located(place):
            fields = {"step": failure.step, "split": failure.split, "prompt": ""}
            step, split, key = _group_of(fields, self._folder_of(record.file), None)
        return LoggedRow(step, split, key, [None], [], {}, place, failure.reason)

    def _parse_record(self, record: Record, place: str, trl_reward: TrlReward | None) -> LoggedRow:
        """Returns a record's row, with its group, rewards and outcomes. Its responses are left unparsed.

        `place` names the file and the row, for messages. `trl_reward` adds up the reward of a row of TRL's tables.
        Without it, the reward is read from the row's field.
        """
        fields = self._layout.fields_in(record)
        other_columns = fields["row"]
        fields["row"] = None
        self._row_count += 1
        self._other_columns = self._other_columns or list(other_columns or ())
        is_whole = response_field(fields) == "responses"
        size = len(_parse_field(fields, "responses", as_list)) if is_whole else 1
        step, split, key = self._find_group(record, fields, is_whole=is_whole)
        rewards: list[float | None]
        cause = None
        if trl_reward:
            reward, cause = trl_reward.of(record.row, split)
            rewards = [reward]
        elif _is_marked_unscored(record.row):
            rewards = [None] * size
            cause = _STAND_IN
        else:
            rewards = _parse_field(fields, "reward", numbers_in, size, is_whole) or [None] * size
        outcomes = _parse_field(fields, "outcome", numbers_in, size, is_whole) or []
        task = _parse_field(fields, "task", parse_task)
        columns = record.row if self._row_count <= _ROWS_KEPT_WHOLE else None
        return LoggedRow(step, split, key, rewards, outcomes, fields, place, cause or _NO_REWARD, task, columns)

    def _find_group(self, record: Record, fields: dict[str, Any], *, is_whole: bool) -> tuple[int | None, str, bytes]:
        """Returns the step, the split and the key of a row's group. They are the last row's if its values are too.

        The split is "train" or "eval", and the key is a digest that a group's rows share. A row that `is_whole` lists
        all of a group's responses, and so shares its key with no other.
        """
        # Most logs have a group's rows together, and to place a row costs as much as to read it.
        signature = (record.file, *map(fields.get, ("step", "split", "task", "group", "images", "prompt")))
        if is_whole or fields.get("prompt") is None or signature != self._last_signature:
            self._last_signature = signature
            self._last_group = _group_of(fields, self._folder_of(record.file), self._row_count if is_whole else None)
        return self._last_group


def logged_rows(source: Listing, mappings: Sequence[str], has_rubrics: bool) -> Iterator[LoggedRow]:
    """Yields each row of a trainer's logs with its rewards. A row's own rubric is read only with `has_rubrics`."""
    return _LogReader(mappings, has_rubrics).rows(source)


def _is_marked_unscored(row: dict[str, Any]) -> bool:
    """Returns whether a row's `unscored` column is true.

    verl needs a number for every rollout, so rubricate's reward logs this column beside it.
    """
    mark = row.get("unscored")
    return bool(mark) and str(mark).strip().lower() in ("1", "1.0", "true")


class _LogFolder(NamedTuple):
    """A log's folder gives its rows a default `split`, and a `digest` that tells runs apart."""

    split: str
    digest: bytes


def _folder_of(file: Path | None) -> _LogFolder:
    """Returns the split that the name of a file's run folder suggests, with a digest of that name."""
    name = run_folder(file).as_posix() if file else ""
    split = "eval" if _EVALUATION_FOLDER.search(name) else "train"
    return _LogFolder(split, hashlib.blake2b(repr(name).encode(), digest_size=4).digest())


def _group_of(fields: dict[str, Any], folder: _LogFolder, number: int | None) -> tuple[int | None, str, bytes]:
    """Returns a row's step, its split ("train" or "eval"), and a key that the rows of its group share.

    A row that is a whole group goes by its `number` in the log, which is None for any other. `folder` gives the default
    split, and keeps the groups of different runs apart.
    """
    step = _parse_field(fields, "step", parse_step)
    split = _parse_field(fields, "split", parse_split) or folder.split
    identity = number or (step, split, _parse_field(fields, "group", as_label), _prompt_key(fields))
    key = repr(identity) + str(fields.get("task", "")) + str(fields.get("images") or "")
    # Groups are sampled in the order of their keys. The folder comes last, so that moving a log changes no sample.
    return step, split, hashlib.blake2b(key.encode(), digest_size=8).digest() + folder.digest


def _prompt_key(fields: dict[str, Any]) -> object:
    """Returns a row's prompt in a form to compare, or None if its group's name must do.

    Files may number their groups alike, so a name joins rows only for one prompt.
    """
    prompt = fields.get("prompt")
    if prompt is not None:
        return prompt.strip() if isinstance(prompt, str) else _roles_and_texts(prompt)
    # An agent's simulated user may open each rollout of a named group in other words.
    if fields.get("group") is not None:
        return None
    turns = _roles_and_texts(fields[response_field(fields)])
    for index, (role, _) in enumerate(turns):
        if role == "assistant":
            return turns[:index]
    return turns


def _roles_and_texts(messages: Any) -> list[tuple[Any, Any]]:
    """Returns the role and the content of each message. Plain chat messages are taken as they are, unparsed."""
    items = decode_structure(messages)
    if isinstance(items, list) and all(isinstance(item, dict) and "role" in item for item in items):
        return [(item["role"], item.get("content")) for item in items]
    return [(turn.role, turn.text) for turn in parse_messages(items, "user")]


def _parse_field(fields: dict[str, Any], name: str, parse: Any, *arguments: Any) -> Any:
    """Returns what `parse` makes of a field and any further `arguments`, or None if the field is blank."""
    value = fields.get(name)
    if is_blank(value):
        return None
    try:
        return parse(value, *arguments)
    except InputError:
        # To enter this for every field of every row would slow a large log down.
        with located(field=name):
            raise
