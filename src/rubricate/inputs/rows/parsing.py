"""One row, from a file or from Python, as the rollouts that it holds."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from rubricate.core import MAX_GROUP_SIZE, NO_RUBRIC, Group, InputError, Message, Rollout, field_error, located, quoted
from rubricate.core.marks import checked_names
from rubricate.inputs.conversations.image_placing import divide_images, with_column_images
from rubricate.inputs.conversations.policy_output import parse_turns
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rubrics.loading import inline_rubric
from rubricate.inputs.tasks import parse_task
from rubricate.inputs.values import as_label, as_list, as_number, decode_structure, encodable, is_blank, readable_json

T = TypeVar("T")
# A prompt and a response.
Conversation = tuple[tuple[Message, ...], tuple[Message, ...]]

RESPONSE_FIELDS = ("responses", "response", "completion", "messages")
OPTIONAL_FIELDS = (
    "id",
    "group",
    "rubric",
    "reference",
    "tools",
    "images",
    "step",
    "split",
    "task",
    "outcome",
    "labels",
    "thinking_marks",
    "row",
)
FIELDS = ("prompt", *RESPONSE_FIELDS, *OPTIONAL_FIELDS)
_COLUMNS_NAMED = 6
MAX_STEP = 10**12
# How the `rubric_error` column begins, before its cause.
RUBRIC_ERROR_PREFIX = "no rubric was written: "

_SPLITS = {"train": "train", "eval": "eval", "test": "eval", "val": "eval", "validation": "eval", "dev": "eval"}
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


# It raises `InputError` for a group that the caller could not score.
GroupCheck = Callable[[Group], object]


class Row(NamedTuple):
    """A parsed row is a whole group if it had `responses`. Any other holds one rollout, and joins rows like it."""

    group: Group
    is_whole: bool


def parse_row(fields: Mapping[str, Any], reading: ReadOptions | None = None) -> Row:
    """Returns the row whose values `fields` holds, by the names in `FIELDS`. Raises `InputError` for a bad one.

    The result is a group of the row's rollouts, and whether that is the whole group, as it is with `responses`.
    `reading` holds the options with which rows are read.
    """
    source = response_field(fields)
    reading = reading or ReadOptions()
    is_whole = source == "responses"
    rollouts = _parse_rollouts(fields, source, reading)
    task = _optional(fields, "task", parse_task)
    rubric = _optional(fields, "rubric", lambda value: inline_rubric(value, "", reading).for_task(task))
    name = _optional(fields, "group", as_label)
    if not name:
        name = rollouts[0].id if is_whole else None
    group = Group(
        rollouts,
        rubric=rubric or NO_RUBRIC,
        name=name,
        step=_optional(fields, "step", parse_step),
        split=_optional(fields, "split", parse_split) or "train",
        rubric_error=_optional(fields, "rubric_error", lambda value: as_label(value).removeprefix(RUBRIC_ERROR_PREFIX)),
        task=task,
    )
    return Row(group, is_whole)


def _parse_rollouts(fields: Mapping[str, Any], source: str, reading: ReadOptions) -> tuple[Rollout, ...]:
    """Returns a row's rollouts, of which there is at least one. `source` is the field that holds the responses.

    `reading` holds the options with which rows are read, such as the policy's marks and where images may come from.
    """
    is_whole = source == "responses"
    with located(field=source):
        cell = as_list(decode_structure(fields[source])) if source == "messages" else fields[source]
        responses = _parse_responses(cell, reading) if is_whole else [parse_turns(cell, "assistant", reading)]
    count = len(responses)
    prompt = _optional(fields, "prompt", lambda value: parse_turns(value, "user", reading)) or ()
    if fields.get("prompt") is None and not all(turns and turns[0].role != "assistant" for turns in responses):
        raise field_error("prompt", " is missing")

    outcomes = _optional(fields, "outcome", lambda value: parse_outcomes(_outcome_list(value, is_whole), count))
    other_columns = _optional(fields, "row", lambda value: _other_columns(value, count)) or [{}] * count
    marks = _optional(fields, "thinking_marks", checked_names)
    if reading.marks is not None:
        marks = tuple(dict.fromkeys(reading.marks + (marks or ())))
    reference = _optional(fields, "reference", _reference_text) or ""
    tools = _optional(fields, "tools", _tools_text) or ""
    row_id = _optional(fields, "id", as_label)

    conversations = [_split_at_first_assistant_turn(prompt, turns) for turns in responses]
    if fields.get("images") is not None or any(turn.images for turns in (prompt, *responses) for turn in turns):
        with located(field="images"):
            conversations = _with_images(conversations, fields.get("images"), reading)
    return tuple(
        Rollout(*conversation, reference, tools, outcome, row_id, marks=marks, row=columns)
        for conversation, outcome, columns in zip(conversations, outcomes or [None] * count, other_columns, strict=True)
    )


def _optional(fields: Mapping[str, Any], name: str, parse: Callable[[Any], T]) -> T | None:
    """Returns what `parse` makes of a field, or None if the field is blank. An error names the field."""
    if is_blank(fields.get(name)):
        return None
    with located(field=name):
        return parse(fields[name])


def check_group_size(size: int) -> None:
    if size > MAX_GROUP_SIZE:
        raise InputError(f"a group of more than {MAX_GROUP_SIZE:,} rollouts is over the limit")


def response_field(fields: Mapping[str, Any]) -> str:
    """Returns the name of the field that holds a row's responses. Raises `InputError` if none does, or two do."""
    present = [name for name in RESPONSE_FIELDS if fields.get(name) is not None]
    if not present:
        message = " is missing or null; a row needs 'responses', 'response' or 'messages'"
        other_columns = fields.get("row")
        if isinstance(other_columns, Mapping):
            names = list(other_columns)[:_COLUMNS_NAMED]
            message += f", and its columns are {', '.join(map(quoted, names))}"
            message += ". --field response=COLUMN chooses one; for pairs, name chosen and rejected"
        raise field_error("response", message)
    filled = [name for name in present if not is_blank(fields[name])]
    if len(filled) > 1:
        message = f"fields '{filled[0]}' and '{filled[1]}' are both given; keep one, or choose with --field"
        raise InputError(message, field=filled[0])
    return filled[0] if filled else present[-1]


def _parse_responses(value: Any, reading: ReadOptions) -> list[tuple[Message, ...]]:
    """Returns the turns of each response in the field `responses`."""
    items = as_list(value)
    check_group_size(len(items))
    if not items:
        raise InputError("the list is empty")
    responses = []
    for number, item in enumerate(items, 1):
        with located(f"response {number}"):
            responses.append(parse_turns(item, "assistant", reading))
            if isinstance(item, Mapping) and responses[-1][0].role != "assistant":
                raise InputError("it is not the assistant's; a conversation goes in a list of its own")
    return responses


def _with_images(conversations: list[Conversation], column: Any, reading: ReadOptions) -> list[Conversation]:
    """Returns the conversations with the images of the row's `column` put in, and all their images loaded.

    A prompt that the responses share has its images loaded once.
    Each conversation is a prompt and a response. `reading` says where images may be loaded from, or to ignore them.
    """
    loaded_prompts = {}
    loaded = []
    for prompt, response in conversations:
        prompt_images, response_images = divide_images(column, prompt, response)
        if prompt not in loaded_prompts:
            loaded_prompts[prompt] = reading.with_images(with_column_images(prompt, prompt_images))
        loaded_response = reading.with_images(with_column_images(response, response_images))
        loaded.append((loaded_prompts[prompt], loaded_response))
    return loaded


def _split_at_first_assistant_turn(prompt: tuple[Message, ...], turns: tuple[Message, ...]) -> Conversation:
    """Returns a prompt and a response, with any `turns` before the assistant's first moved into the prompt.

    Logs often give the prompt both alone and within the whole conversation, where a system turn may join it.
    What is given twice is kept once.
    """
    if turns and turns[0].role == "assistant":
        return prompt, turns
    repeated_count = _length_of_repeated_prompt(prompt, turns)
    assistant_indices = (index for index in range(repeated_count, len(turns)) if turns[index].role == "assistant")
    start = next(assistant_indices, len(turns))
    opening = turns[:start]
    not_repeated = []
    for turn in prompt:
        is_repeated = turn in opening if turn.role == "system" else repeated_count > 0
        if not is_repeated:
            not_repeated.append(turn)
    return (*not_repeated, *opening), turns[start:]


def _length_of_repeated_prompt(prompt: tuple[Message, ...], turns: tuple[Message, ...]) -> int:
    """Returns how many of the first `turns` repeat the whole prompt, system turns aside, or 0 if they do not."""
    history = [turn for turn in prompt if turn.role != "system"]
    non_system_indices = [index for index, turn in enumerate(turns) if turn.role != "system"]
    compared_indices = non_system_indices[: len(history)]
    if history and [turns[index] for index in compared_indices] == history:
        return compared_indices[-1] + 1
    return 0


def parse_outcomes(value: Any, count: int) -> list[float | None]:
    """Returns a list of `count` outcomes as numbers, with None for an unknown one. True is 1, and false is 0."""
    items = as_list(value)
    if len(items) != count:
        raise InputError(f"{len(items)} outcomes for {count} responses")
    return [_parse_outcome(item) for item in items]


def _parse_outcome(value: Any) -> float | None:
    # Tables and environments write NaN for one that is unknown.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    word = str(value).strip().lower()
    return as_number(_TRUTH_VALUES.get(word, value))


def _outcome_list(outcome: Any, is_whole: bool) -> Any:
    """Returns a row's outcome as a list. A group has a list already, though for a group of one the number will do."""
    return outcome if is_whole and not isinstance(outcome, int | float) else [outcome]


def _other_columns(value: Any, count: int) -> list[Mapping[str, Any]]:
    """Returns the field `row` as a mapping for each of `count` responses. One mapping serves for all."""
    rows = [value] * count if isinstance(value, Mapping) else as_list(value)
    if len(rows) != count or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"expected a mapping, or one for each of the {count} responses")
    return rows


def _reference_text(value: Any) -> str:
    return encodable(value) if isinstance(value, str) else readable_json(value)


def _tools_text(value: Any) -> str:
    """Returns the definitions of tools as JSON, one to a line."""
    definitions = as_list(decode_structure(value))
    return "\n".join(readable_json(decode_structure(definition)) for definition in definitions)


def parse_step(value: Any) -> int:
    """Returns a step's number. Raises `InputError` unless it is a whole number from 0 to `MAX_STEP`."""
    step = as_number(value)
    if step < 0 or not step.is_integer():
        raise InputError(f"expected a whole number from 0, got {quoted(value)}")
    if step > MAX_STEP:
        raise InputError(f"{quoted(value)} is over the limit of {MAX_STEP:,}")
    return int(step)


def parse_split(value: Any) -> str:
    """Returns "train" or "eval". Other names of a held-out split, such as "test", count as "eval"."""
    split = _SPLITS.get(str(value).strip().lower())
    if split is None:
        raise InputError(f"expected 'train' or 'eval', got {quoted(value)}")
    return split
