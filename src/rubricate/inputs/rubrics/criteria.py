"""A rubric from plain data: sentences, mappings and functions."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Self
from unicodedata import normalize

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StrictStr,
    create_model,
    field_validator,
    model_validator,
)

from rubricate.core import Check, Criterion, InputError, Rubric, fingerprint, located, quoted, validated
from rubricate.core.rubric import Reads, check_criteria_count
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rubrics.published import published_entries
from rubricate.inputs.tasks import parse_task
from rubricate.inputs.values import as_list, as_number, encodable, is_blank, unique_keys, with_plain_keys
from rubricate.judging.checks.catalog import CHECKS, TOOL_CHECKS, settings_in, settings_of
from rubricate.judging.checks.check_files import FileFunction
from rubricate.judging.checks.words import bare_words

MAX_LEVELS = 20
MAX_CRITERIA_OF_ALL_TASKS = 4096
MAX_WEIGHT = 1e6
MAX_EXAMPLES = 16
MAX_EXAMPLE_CHARACTERS = 10_000
MAX_PHRASE_CHARACTERS = 500
MAX_PATTERN_CHARACTERS = 10_000

_SETTINGS = {key: parameter.annotation for name in CHECKS for key, parameter in settings_of(name).items()}
_SYNONYMS = {"points": "weight", "requirement": "criterion"}
WEIGHT_KEYS = ("weight", "points", "penalty")
_IGNORED_KEYS = ("id", "name", "tags")
# Other tools use these to say how much a criterion counts or how it is decided, so skipping one could change a reward.
_DECISIVE_KEY = re.compile(
    r"weight|point|score|mark|value|importan|priorit|severit|negat|positiv|polarit|penal|sign$|invert|mandator|must"
    r"|critical|level|scale|option|threshold|judge|example"
)
_DECISIVE_VALUE = re.compile(r"true|false|yes|no|neg\w*|penal\w+|pitfall|bad|avoid|forbidden", re.IGNORECASE)
# These mean something only beside another key, so a sentence may begin with one and a colon.
_NEVER_ALONE = ("tool", "before", "reads", "per_turn", "examples", "judge", "for_task", "applies_if")


def _clean_sentence(text: str) -> str:
    """Returns a criterion's text, stripped and normalized. Raises `InputError` if it is empty."""
    if not text.strip():
        raise InputError("the criterion is empty")
    # Word processors and web pages put in no-break spaces and split accents unasked.
    return normalize("NFC", encodable(text.strip().replace("\u00a0", " ")))


def _number_not_boolean(value: object) -> float:
    """Returns a value as a number, but refuses a boolean, which would otherwise pass for 0 or 1."""
    if isinstance(value, bool):
        raise InputError("expected a number")
    return as_number(value)


_Number = Annotated[float, BeforeValidator(_number_not_boolean)]


class _Example(BaseModel, extra="forbid", defer_build=True):
    response: str = Field(min_length=1, max_length=MAX_EXAMPLE_CHARACTERS, coerce_numbers_to_str=True)
    met: bool


class _KnownKeys(BaseModel, defer_build=True):
    """The model validates the keys of one criterion that is written as a mapping."""

    criterion: str | None = None
    weight: _Number = Field(1, ge=-MAX_WEIGHT, le=MAX_WEIGHT)
    required: bool = False
    scoring_levels: dict[Annotated[_Number, Field(ge=0, le=1)], str] | None = Field(
        None, min_length=2, max_length=MAX_LEVELS
    )
    check: Any = None
    batch: bool = False
    reads: Reads = "answer"
    per_turn: bool = False
    examples: list[_Example] = Field([], max_length=MAX_EXAMPLES)
    judge: str | None = Field(None, min_length=1, max_length=MAX_PHRASE_CHARACTERS)
    for_task: Annotated[str, BeforeValidator(parse_task)] | None = None
    applies_if: Annotated[StrictStr, AfterValidator(_clean_sentence)] | None = None
    tool: str | None = Field(None, min_length=1, max_length=MAX_PHRASE_CHARACTERS)
    before: str | None = Field(None, min_length=1, max_length=MAX_PHRASE_CHARACTERS)
    limit: Annotated[int, BeforeValidator(_number_not_boolean), Field(ge=0)] | None = None
    pattern: str | None = Field(None, min_length=1, max_length=MAX_PATTERN_CHARACTERS)
    phrase: str | None = Field(None, max_length=MAX_PHRASE_CHARACTERS)
    words: str | None = Field(None, max_length=MAX_PHRASE_CHARACTERS)
    penalty: Annotated[_Number, Field(gt=0, le=MAX_WEIGHT)] | None = None

    @field_validator("scoring_levels", mode="before")
    @classmethod
    def _distinct_levels(cls, levels: Any) -> Any:
        """Returns the levels that have a description. It refuses a level that is given twice, as by "1" and "1.0"."""
        if not isinstance(levels, Mapping):
            return levels
        described = [(str(as_number(level)), text) for level, text in levels.items() if text is not None]
        return unique_keys(described)

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        """Refuses a pattern that does not compile, or whose word boundary has become a backspace."""
        if "\b" in pattern:
            raise ValueError(r"\b became a backspace; in YAML use single quotes, and in JSON write \\b")
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"not a regular expression ({error})") from None
        return pattern

    @field_validator("words", mode="before")
    @classmethod
    def _may_be_a_list(cls, words: Any) -> Any:
        return " ".join(map(str, words)) if isinstance(words, list | tuple) else words

    @field_validator("phrase", "words")
    @classmethod
    def _has_words(cls, phrase: str) -> str:
        if not bare_words(phrase):
            raise ValueError("it holds no word")
        return encodable(phrase)

    @model_validator(mode="after")
    def _keys_belong_together(self) -> Self:
        self._check_kind()
        self._check_combinations()
        self._check_settings()
        return self

    def _check_kind(self) -> None:
        """Raises `ValueError` unless the entry is a judged criterion or a known check, with no key of the other."""
        if self.check is None:
            if self.criterion is None:
                raise ValueError("needs 'criterion' or 'check'")
            if self.penalty is not None:
                raise ValueError("'penalty' is for checks; give a judged criterion a negative 'weight'")
        elif not callable(self.check) and str(self.check) not in CHECKS:
            raise ValueError(
                f"unknown check {quoted(self.check)}; the checks are {', '.join(CHECKS)}, "
                "and the functions of --checks FILE.py"
            )
        elif self.scoring_levels:
            raise ValueError("a check has no 'scoring_levels'")
        elif self.examples or self.judge:
            raise ValueError("code decides a check, so it has no 'examples' and no 'judge'")

    def _check_combinations(self) -> None:
        """Raises `ValueError` for keys or values that cannot go together."""
        if self.examples and self.scoring_levels:
            raise ValueError("'examples' say met or not, so they do not go with 'scoring_levels'")
        if {"penalty", "weight"} <= self.model_fields_set:
            raise ValueError("give 'weight' or 'penalty', not both")
        if self.batch and not callable(self.check):
            raise ValueError("'batch' is for a check that is a Python function")
        is_tool_check = isinstance(self.check, str) and self.check in TOOL_CHECKS
        if "reads" in self.model_fields_set and (self.check is None or is_tool_check):
            raise ValueError("'reads' is for a check of text")
        if self.reads == "calls" and self.check == "valid_json":
            raise ValueError("calls are not read as JSON; valid_tool_calls checks their arguments")
        if self.per_turn and is_tool_check:
            raise ValueError(f"the check {self.check} is about the whole rollout, so it has no 'per_turn'")
        if self.limit == 0 and self.check != "max_tool_calls":
            raise ValueError(f"'limit' is '0', and {self.check} needs at least 1")
        if self.tool is not None and self.tool == self.before:
            raise ValueError("'tool' and 'before' name the same tool")

    def _check_settings(self) -> None:
        """Raises `ValueError` if a setting that the check needs is missing, or one that it does not take is given."""
        parameters = settings_of(self.check) if isinstance(self.check, str) else {}
        for key in _SETTINGS:
            is_given = getattr(self, key) is not None
            if not is_given and key in parameters and parameters[key].default is Parameter.empty:
                raise ValueError(f"the check {self.check} needs '{key}'")
            if is_given and key not in parameters:
                raise ValueError(f"'{key}' has no meaning here")

    def build(self) -> Criterion:
        """Returns the criterion that the entry describes, as yet without its task and its condition."""
        if self.check is None:
            return self._judged_criterion()
        name, check = self._function_check() if callable(self.check) else self._built_in_check()
        if self.criterion:
            name = self.criterion
        elif self.reads != "answer":
            name = f"{name} (reads {self.reads})"
        if self.penalty is None:
            criterion = Criterion(name, _int_if_whole(self.weight), self.required, check=check)
        else:
            criterion = Criterion.penalty(name, check, _int_if_whole(self.penalty), self.required)
        return replace(criterion, per_turn=True) if self.per_turn else criterion

    def _judged_criterion(self) -> Criterion:
        """Returns the entry as a criterion that the judge decides, with its scoring levels in rising order."""
        described_levels = sorted((self.scoring_levels or {}).items())
        return Criterion(
            _clean_sentence(self.criterion or ""),
            _int_if_whole(self.weight),
            required=self.required,
            levels=tuple((level, encodable(text)) for level, text in described_levels),
            per_turn=self.per_turn,
            examples=tuple((encodable(example.response), example.met) for example in self.examples),
            judge=self.judge,
        )

    def _function_check(self) -> tuple[str, Check]:
        """Returns the name and the check of a user's function, with digests of its code and its state.

        Its state is what its attributes and closures hold.
        """
        function = self.check
        if isinstance(function, FileFunction):
            name = function.name
            code = function.digest
            state = function.name
        else:
            name = getattr(function, "__name__", type(function).__name__)
            code = fingerprint(function, with_state=False)
            state = fingerprint(function, with_state=True, most=32)
        return name, Check(function, code=code, state=state, takes_batch=self.batch, reads=self.reads)

    def _built_in_check(self) -> tuple[str, Check]:
        """Returns the name and the check of a built-in check.

        The name has the first setting bare and any other after its key: `calls_tool search before book`.
        """
        settings = {key: getattr(self, key) for key in settings_of(self.check)}
        words = [self.check]
        for index, (key, value) in enumerate(settings.items()):
            if value is not None:
                words.append(str(value) if index == 0 else f"{key} {value}")
        values = tuple(settings.values())
        argument = values if len(values) > 1 else next(iter(values), None)
        return " ".join(words), Check(self.check, argument, reads=self.reads)


# A check's setting that has no rule above is held to the type of its parameter.
_OTHER_KEYS: Any = {key: (kind | None, None) for key, kind in _SETTINGS.items() if key not in _KnownKeys.model_fields}
_Entry = create_model("_Entry", __base__=_KnownKeys, **_OTHER_KEYS)


def parse_rubric(data: Any, lines: list[int] | None = None, reading: ReadOptions | None = None) -> Rubric:
    """Reads a rubric from a list of criteria, or from a mapping with `criteria` or `tasks`.

    `lines` has the line of each criterion in its file, for errors. `reading` holds the functions that may be named as
    checks, and gives the warnings.
    """
    written: Any = False
    tasks: Any = None
    reading = reading or ReadOptions()
    if isinstance(data, Mapping) and "description" not in data:
        published = published_entries(data, reading)
        if published:
            data = published
            lines = None
    if isinstance(data, Mapping):
        fields = with_plain_keys(data)
        if not fields.keys() & {"criteria", "tasks"}:
            raise InputError(f"expected a list of criteria or a mapping with 'criteria', got {quoted(data)}")
        unknown = sorted(fields.keys() - {"criteria", "tasks", "written", "description", "title", *_IGNORED_KEYS})
        if unknown:
            reading.warn_once(f"The rubric's {' and '.join(map(quoted, unknown))} is not read.")
        written = fields.get("written")
        tasks = fields.get("tasks")
        data = fields.get("criteria", [])
    criteria = _criteria_in(data, lines, reading)
    task_criteria = _criteria_of_tasks(tasks, reading)
    # `written` either lists the criteria that a model wrote, or says that all of `criteria` are such.
    if isinstance(written, list):
        with located("'written'"):
            written_criteria = parse_rubric(written, None, reading).criteria
            rubric = Rubric((*criteria, *task_criteria, *written_criteria), written=len(written))
    elif str(written).lower() in ("true", "yes", "1"):
        rubric = Rubric((*task_criteria, *criteria), written=len(criteria))
    else:
        rubric = Rubric((*criteria, *task_criteria))
    _, written_part = rubric.parts
    if written_part.conditions:
        raise InputError("a written criterion has no 'applies_if'")
    # Each task's criteria, with the shared ones, are held to a row's limit.
    rubric.for_task(None)
    return rubric


def check_count_of_all_tasks(count: int) -> None:
    if count > MAX_CRITERIA_OF_ALL_TASKS:
        raise InputError(f"{count:,} criteria in all tasks; the limit is {MAX_CRITERIA_OF_ALL_TASKS:,}")


def _criteria_in(data: Any, lines: list[int] | None, reading: ReadOptions) -> list[Criterion]:
    """Returns the criteria in `data`, a list of entries: sentences, mappings or functions.

    An entry in the format of a published data set may stand for several. `lines` has each entry's line, for errors.
    """
    entries = as_list(data)
    check_count_of_all_tasks(len(entries))
    check_criteria_count(sum(_is_shared(entry) for entry in entries))
    criteria: list[Criterion] = []
    shared_count = 0
    for index, entry in enumerate(entries):
        with located(_place_of_entry(index, lines)):
            plain_entries = published_entries(entry, reading) or [entry]
            if _is_shared(entry):
                shared_count += len(plain_entries)
            check_criteria_count(shared_count)
            criteria += (_parse_criterion(plain_entry, reading) for plain_entry in plain_entries)
    return criteria


def _place_of_entry(index: int, lines: list[int] | None) -> str:
    """Returns how an error names an entry: by its line if that is known, or else by its number."""
    return f"line {lines[index]}" if lines else f"criterion {index + 1}"


def _is_shared(entry: Any) -> bool:
    """Returns whether an entry is for every task, rather than for one."""
    return not (isinstance(entry, Mapping) and entry.get("for_task"))


def _criteria_of_tasks(tasks: Any, reading: ReadOptions) -> list[Criterion]:
    """Returns the criteria under a rubric's `tasks`, each marked with its task."""
    if tasks is None:
        return []
    if not isinstance(tasks, Mapping):
        raise InputError(f"'tasks' is {quoted(tasks)}: expected a mapping from each task's name to its criteria")
    criteria: list[Criterion] = []
    values_by_task = unique_keys([(parse_task(name), value) for name, value in tasks.items()])
    for task, value in values_by_task.items():
        with located(f"task {quoted(task)}"):
            task_criteria = _criteria_in(_entries_of_task(value), None, reading)
            if any(criterion.task not in (None, task) for criterion in task_criteria):
                raise InputError("one of its criteria is for another task")
        criteria += (replace(criterion, task=task) for criterion in task_criteria)
        check_count_of_all_tasks(len(criteria))
    return criteria


def _entries_of_task(value: Any) -> Any:
    """Returns a task's list of entries. The task may have a list, a mapping with `criteria`, or a single entry."""
    entries = value
    if isinstance(value, Mapping):
        entries = with_plain_keys(value).get("criteria", [value])
    if isinstance(entries, str):
        return [entries]
    return entries or []


def check_no_blank_weight(entries: Any, lines: list[int] | None = None) -> None:
    """Refuses a weight that was left blank among others, as 1 may not even have the sign that was meant.

    This is for what a person has typed. In data that has passed through Arrow, null only says that a key is absent.
    `entries` is a list of criteria as plain data, or a whole rubric's mapping. `lines` has each one's line, for errors.
    """
    if isinstance(entries, Mapping):
        fields = with_plain_keys(entries)
        if isinstance(fields.get("tasks"), Mapping):
            for task, task_entries in fields["tasks"].items():
                with located(f"task {quoted(task)}"):
                    check_no_blank_weight(task_entries)
        entries = fields.get("criteria")
    if not isinstance(entries, list):
        return
    cells_by_entry = [_weight_cells(entry) for entry in entries]
    weights = [value for cells in cells_by_entry for key, value in cells.items() if key != "penalty"]
    if all(map(is_blank, weights)):
        return
    for index, cells in enumerate(cells_by_entry):
        if cells and all(map(is_blank, cells.values())):
            place = _place_of_entry(index, lines)
            column = next(iter(cells))
            raise InputError(f"{place}: its '{column}' is blank, though other criteria have a weight; fill it in")


def _weight_cells(entry: Any) -> dict[str, Any]:
    """Returns what an entry has under any of the `WEIGHT_KEYS`, blank values included."""
    if not isinstance(entry, Mapping):
        return {}
    cells = {str(key).strip().lower(): value for key, value in entry.items()}
    return {key: cells[key] for key in WEIGHT_KEYS if key in cells}


def rubric_data(rubric: Rubric) -> dict[str, Any]:
    """Returns a rubric as a file would give it."""
    users_part, written_part = rubric.parts
    users_entries = list(map(as_entry, users_part.criteria))
    written_entries = list(map(as_entry, written_part.criteria))
    if not written_entries:
        return {"criteria": users_entries}
    if not users_entries:
        return {"criteria": written_entries, "written": True}
    return {"criteria": users_entries, "written": written_entries}


def as_entry(criterion: Criterion) -> dict[str, Any]:
    """Returns a criterion as a rubric file would give it. A function from no file has only its name and weight."""
    if criterion.is_function and not isinstance(criterion.check and criterion.check.test, FileFunction):
        return {"criterion": criterion.text, "weight": criterion.weight}
    entry: dict[str, Any] = {"criterion": criterion.name}
    if criterion.check:
        entry |= _keys_of_check(criterion.check)
    if criterion.is_penalty:
        entry["penalty"] = -criterion.weight
    else:
        entry["weight"] = criterion.weight
    if criterion.required:
        entry["required"] = True
    if criterion.per_turn:
        entry["per_turn"] = True
    if criterion.examples:
        entry["examples"] = [{"response": response, "met": met} for response, met in criterion.examples]
    if criterion.judge:
        entry["judge"] = criterion.judge
    if criterion.task:
        entry["for_task"] = criterion.task
    if criterion.applies_if:
        entry["applies_if"] = criterion.applies_if
    if criterion.levels:
        entry["scoring_levels"] = {str(level): text for level, text in criterion.levels}
    return entry


def _keys_of_check(check: Check) -> dict[str, Any]:
    """Returns the keys of an entry that name a check and give its settings."""
    keys: dict[str, Any] = {"check": getattr(check.test, "name", check.test)}
    if not isinstance(check.test, FileFunction):
        keys |= settings_in(check)
    if check.takes_batch:
        keys["batch"] = True
    if check.reads != "answer":
        keys["reads"] = check.reads
    return keys


def is_criterion_key(key: str) -> bool:
    """Returns whether `key` is a key of a criterion, or a slip of the pen for 'criterion'."""
    key = key.strip().lower()
    is_known = key in _SYNONYMS or (key in _Entry.model_fields and key not in _NEVER_ALONE)
    return is_known or bool(get_close_matches(key, ["criterion"], cutoff=0.8))


def _parse_criterion(entry: Any, reading: ReadOptions) -> Criterion:
    """Returns the criterion in one entry, which is a sentence, a function or a mapping."""
    if isinstance(entry, str):
        name = entry.partition(":")[0].strip()
        if (name in CHECKS and name != "outcome") or entry.strip() in ("outcome", *reading.functions):
            raise InputError(f"{name} is a check, not a sentence; write it as a mapping with 'check: {name}'")
        return Criterion(_clean_sentence(entry))
    if callable(entry):
        entry = {"check": entry}
    if not isinstance(entry, Mapping):
        raise InputError(f"expected a sentence or a mapping, got {quoted(entry)}")
    checked = validated(_Entry, _fields_of_entry(entry, reading), InputError)
    criterion: Criterion = checked.build()
    return replace(criterion, task=checked.for_task, applies_if=checked.applies_if)


def _fields_of_entry(entry: Mapping[Any, Any], reading: ReadOptions) -> dict[str, Any]:
    """Returns an entry ready to be validated: under its standard keys, with a named function looked up.

    An unknown key gets a warning if it is harmless, and raises `InputError` if it may not be.
    """
    fields = unique_keys([(_SYNONYMS.get(key, key), value) for key, value in with_plain_keys(entry).items()])
    for key in fields:
        if key not in _Entry.model_fields and key not in _IGNORED_KEYS:
            _check_harmless(key, fields)
            reading.warn_once(f"A criterion's key {quoted(key)} is not read.")
    check = fields.get("check")
    if isinstance(check, str) and check not in CHECKS:
        # A client only checks the entry, or writes it out again, so a function with no file will do.
        fallback = FileFunction(Path(), check, "") if reading.defers_checks else check
        fields["check"] = reading.functions.get(check, fallback)
    for key in ("scoring_levels", "examples"):
        if isinstance(fields.get(key), str):
            fields[key] = _json_in(fields[key])
    # In a table, the criteria that always apply have a blank cell.
    if is_blank(fields.get("applies_if")):
        fields.pop("applies_if", None)
    return fields


def _check_harmless(key: str, fields: dict[str, Any]) -> None:
    """Raises `InputError` unless an unknown key of a criterion is surely a mere remark, which cannot change a reward.

    `fields` is the criterion's whole mapping, that key included.
    """
    known = [*_Entry.model_fields, *_SYNONYMS]
    if close := get_close_matches(key[:64], known, n=1, cutoff=0.75):
        raise InputError(f"unknown key {quoted(key)}; did you mean '{close[0]}'?")
    has_weight = "weight" in fields or "penalty" in fields
    is_an_id = re.search(r"(?:^|_)(?:id|index|no|number)$|#", key)
    may_be_its_weight = not has_weight and re.fullmatch(r"[-+]?[\d.,]+", str(fields[key])) and not is_an_id
    if not {"criterion", "check"} & fields.keys():
        raise InputError(
            f"unknown key {quoted(key)}, and no 'criterion'. In YAML, a sentence with a colon needs quotes"
        )
    is_a_switch = "check" in fields or _DECISIVE_VALUE.fullmatch(str(fields[key]))
    if is_a_switch or _DECISIVE_KEY.search(key) or may_be_its_weight:
        raise InputError(
            f"unknown key {quoted(key)}, which might change the reward; rename it to a known key, or remove it"
        )


def _json_in(cell: str) -> Any:
    """Returns the value that a cell spells in JSON, or else the cell."""
    try:
        return json.loads(cell, object_pairs_hook=unique_keys)
    except json.JSONDecodeError:
        return cell


def _int_if_whole(weight: float) -> float:
    return int(weight) if weight == int(weight) else weight
