"""One row, from a file or from Python, as the rollouts that it holds."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from rubricate.core import MAX_GROUP_SIZE, NO_RUBRIC, Group, InputError, Message, Rollout, field_error, located, quoted
from rubricate.core.marks import checked_names
from rubricate.inputs.conversations.image_placing import shared_out, with_column
from rubricate.inputs.conversations.policy_output import parse_turns
from rubricate.inputs.read_options import Reading
from rubricate.inputs.rows.tasks import parse_task
from rubricate.inputs.rubrics.loading import inline_rubric
from rubricate.inputs.values import as_label, as_list, as_number, encodable, is_blank, readable_json, structure_in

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
UNWRITTEN = "no rubric was written: "

_SPLITS = {"train": "train", "eval": "eval", "test": "eval", "val": "eval", "validation": "eval", "dev": "eval"}


# It raises `InputError` for a group that the caller could not score.
GroupCheck = Callable[[Group], object]


class Row(NamedTuple):
    """A row with `responses` is a whole group. Any other holds one rollout, and joins rows like it."""

    group: Group
    is_whole: bool


def parse_row(fields: Mapping[str, Any], reading: Reading | None = None) -> Row:
    """Returns the row whose values `fields` holds, by the names in `FIELDS`. Raises `InputError` for a bad one."""

    def optional(name: str, parse: Callable[[Any], T]) -> T | None:
        if is_blank(fields.get(name)):
            return None
        with located(field=name):
            return parse(fields[name])

    source, reading = response_field(fields), reading or Reading()
    is_whole = source == "responses"
    with located(field=source):
        value = as_list(structure_in(fields[source])) if source == "messages" else fields[source]
        responses = _responses(value, reading) if is_whole else [parse_turns(value, "assistant", reading)]
    prompt = optional("prompt", lambda value: parse_turns(value, "user", reading)) or ()
    if fields.get("prompt") is None and not all(turns and turns[0].role != "assistant" for turns in responses):
        raise field_error("prompt", " is missing")
    outcomes = optional("outcome", lambda value: parse_outcomes(_one_each(value, is_whole), len(responses)))
    others = optional("row", lambda value: _other_columns(value, len(responses))) or [{}] * len(responses)
    marks = optional("thinking_marks", checked_names)
    marks = marks if reading.marks is None else tuple(dict.fromkeys(reading.marks + (marks or ())))
    reference = optional("reference", _reference) or ""
    tools = optional("tools", _tools) or ""
    row_id = optional("id", as_label)
    conversations = [_split_at_first_assistant_turn(prompt, turns) for turns in responses]
    if fields.get("images") is not None or any(turn.images for turns in (prompt, *responses) for turn in turns):
        with located(field="images"):
            conversations = _with_images(conversations, fields.get("images"), reading)
    rollouts = tuple(
        Rollout(*conversation, reference, tools, outcome, row_id, (), marks, row)
        for conversation, outcome, row in zip(conversations, outcomes or [None] * len(responses), others, strict=True)
    )
    task = optional("task", parse_task)
    group = Group(
        rollouts,
        optional("rubric", lambda value: inline_rubric(value, "", reading).for_task(task)) or NO_RUBRIC,
        optional("group", as_label) or (row_id if is_whole else None),
        optional("step", parse_step),
        optional("split", parse_split) or "train",
        optional("rubric_error", lambda said: as_label(said).removeprefix(UNWRITTEN)),
        task,
    )
    return Row(group, is_whole)


def check_group_size(size: int) -> None:
    if size > MAX_GROUP_SIZE:
        raise InputError(f"a group of more than {MAX_GROUP_SIZE:,} rollouts is over the limit")


def response_field(fields: Mapping[str, Any]) -> str:
    present = [name for name in RESPONSE_FIELDS if fields.get(name) is not None]
    filled = [name for name in present if not is_blank(fields[name])] or present[-1:]
    if not filled:
        said = " is missing or null; a row needs 'responses', 'response' or 'messages'"
        if isinstance(others := fields.get("row"), Mapping):
            said += f", and its columns are {', '.join(quoted(name) for name in list(others)[:_COLUMNS_NAMED])}"
            said += ". --field response=COLUMN chooses one"
        raise field_error("response", said)
    if len(filled) > 1:
        said = f"fields '{filled[0]}' and '{filled[1]}' are both given; keep one, or choose with --field"
        raise InputError(said, field=filled[0])
    return filled[0]


def _responses(value: Any, reading: Reading) -> list[tuple[Message, ...]]:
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


def _with_images(conversations: list[Conversation], column: Any, reading: Reading) -> list[Conversation]:
    """A prompt that the responses share has its images loaded once."""
    prompts, filled = {}, []
    for prompt, response in conversations:
        for_prompt, later = shared_out(column, prompt, response)
        if prompt not in prompts:
            prompts[prompt] = reading.with_images(with_column(prompt, for_prompt))
        filled.append((prompts[prompt], reading.with_images(with_column(response, later))))
    return filled


def _split_at_first_assistant_turn(prompt: tuple[Message, ...], turns: tuple[Message, ...]) -> Conversation:
    if turns and turns[0].role == "assistant":
        return prompt, turns
    # Logs often give the prompt both alone and within the whole conversation, where a system turn may join it.
    history = [turn for turn in prompt if turn.role != "system"]
    spoken = [at for at, turn in enumerate(turns) if turn.role != "system"][: len(history)]
    repeated = spoken[-1] + 1 if history and [turns[at] for at in spoken] == history else 0
    start = next((at for at in range(repeated, len(turns)) if turns[at].role == "assistant"), len(turns))
    opening = turns[:start]
    not_repeated = (turn for turn in prompt if (turn not in opening if turn.role == "system" else not repeated))
    return (*not_repeated, *opening), turns[start:]


def parse_outcomes(value: Any, count: int) -> list[float | None]:
    outcomes = as_list(value)
    if len(outcomes) != count:
        raise InputError(f"{len(outcomes)} outcomes for {count} responses")
    truth = {"true": 1.0, "false": 0.0}
    # Tables and environments write NaN for one that is unknown.
    known = [None if isinstance(item, float) and math.isnan(item) else item for item in outcomes]
    return [None if item is None else as_number(truth.get(str(item).strip().lower(), item)) for item in known]


def _one_each(outcome: Any, is_whole: bool) -> Any:
    """A group has a list, though for a group of one the number will do."""
    return outcome if is_whole and not isinstance(outcome, int | float) else [outcome]


def _other_columns(value: Any, count: int) -> list[Mapping[str, Any]]:
    rows = [value] * count if isinstance(value, Mapping) else as_list(value)
    if len(rows) != count or not all(isinstance(each, Mapping) for each in rows):
        raise InputError(f"expected a mapping, or one for each of the {count} responses")
    return rows


def _reference(value: Any) -> str:
    return encodable(value) if isinstance(value, str) else readable_json(value)


def _tools(value: Any) -> str:
    return "\n".join(map(_tool, as_list(structure_in(value))))


def _tool(definition: Any) -> str:
    return readable_json(structure_in(definition))


def parse_step(value: Any) -> int:
    step = as_number(value)
    if step < 0 or not step.is_integer():
        raise InputError(f"expected a whole number from 0, got {quoted(value)}")
    if step > MAX_STEP:
        raise InputError(f"{quoted(value)} is over the limit of {MAX_STEP:,}")
    return int(step)


def parse_split(value: Any) -> str:
    if (split := _SPLITS.get(str(value).strip().lower())) is None:
        raise InputError(f"expected 'train' or 'eval', got {quoted(value)}")
    return split
