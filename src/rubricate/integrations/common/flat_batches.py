"""Splits a trainer's flat batch of completions into groups."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from rubricate.core import SettingsError
from rubricate.inputs.conversations.image_placing import image_values_in
from rubricate.inputs.rows.aliases import images_in, rubrics_in
from rubricate.inputs.tasks import task_in
from rubricate.inputs.values import is_blank

Completion = dict[str, Any]

# Not `messages`: a data set often keeps its gold answer under that name.
_STANDS_FOR_COMPLETION = "judged_messages"
_ROW_FIELDS = ("rubric", "rubric_error", "reference", "tools", "thinking_marks")
_QUESTION_FIELDS = ("prompt", "task", "images", *_ROW_FIELDS)
# What TRL passes beside the data set's columns.
_TRAINERS_OWN = ("completion_ids", "environments")


def samples_in(
    prompts: Sequence[Any], completions: Sequence[Any], columns: Mapping[str, Any], with_others: bool
) -> list[Completion]:
    """Returns a mapping per completion, with the columns that scoring reads and, if asked, the others as `row`.

    `columns` holds the trainer's keyword arguments, among which are the data set's columns. `with_others` asks for the
    columns that scoring does not read.
    """
    data_columns = {
        name: values
        for name, values in columns.items()
        if _is_column(values, len(prompts)) and name not in _TRAINERS_OWN
    }
    samples = []
    for index, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        row = {name: values[index] for name, values in data_columns.items()}
        response = row.pop(_STANDS_FOR_COMPLETION, None) or completion
        sample = {"prompt": prompt, "response": response}
        for name in (*_ROW_FIELDS, "id", "outcome"):
            if name in row:
                sample[name] = row.pop(name)
        sample["task"] = task_in(row)
        sample |= images_in(row)
        if is_blank(sample.get("rubric")):
            first_rubric = next(rubrics_in(row), None)
            if first_rubric is not None:
                _, sample["rubric"] = first_rubric
        if with_others:
            sample["row"] = row
        samples.append(sample)
    return samples


def _is_column(values: Any, row_count: int) -> bool:
    """Returns whether this is a list, tuple or array with a value for each row."""
    is_sequence = isinstance(values, list | tuple) or bool(getattr(values, "ndim", False))
    return is_sequence and len(values) == row_count


def groups_in(samples: Sequence[Completion], size: int | None, is_certain: bool) -> list[dict[str, Any]]:
    """Splits samples, one for each completion, into consecutive groups of `size`, each merged into one mapping.

    With no size that divides the batch, a new prompt starts a group too. If the size `is_certain`, a batch that it does
    not divide raises `SettingsError`.
    """
    divides = size is not None and len(samples) % size == 0
    if size and is_certain and not divides:
        raise SettingsError(f"a batch of {len(samples)} completions does not divide into groups of {size}")
    runs = [samples] if divides else [list(run) for _, run in groupby(samples, _question_of)]
    size = size or len(samples) or 1
    groups = []
    for run in runs:
        for start in range(0, len(run), size):
            groups.append(group_of(run[start : start + size]))
    return groups


def _question_of(sample: Completion) -> list[Any]:
    return [sample.get(name) for name in _QUESTION_FIELDS]


def group_of(samples: Sequence[Completion]) -> dict[str, Any]:
    """Merges one group's samples into a row with `responses`. Their rubrics, tools and images must agree.

    A sample is the mapping of one completion's fields. Its own `row` holds the data set's other columns.
    """
    first = samples[0]
    group = {name: first.get(name) for name in _QUESTION_FIELDS}
    if any(sample.get(name) != group[name] for sample in samples for name in _ROW_FIELDS):
        raise SettingsError("the completions of one group have different rubrics, references, tools or marks")
    if any(image_values_in(sample.get("images")) != image_values_in(group["images"]) for sample in samples):
        raise SettingsError("the completions of one group have different images")
    group["responses"] = [sample["response"] for sample in samples]
    group["outcome"] = [sample.get("outcome") for sample in samples]
    if any(sample.get("row") for sample in samples):
        group["row"] = [sample.get("row") or {} for sample in samples]
    if isinstance(first.get("id"), str | int):
        group["id"] = first["id"]
    if any(sample["prompt"] != first["prompt"] for sample in samples):
        # An environment has given each rollout its own opening, which then goes with its response.
        prompts = [_as_messages(sample["prompt"], "user") for sample in samples]
        shared = _shared_turn_count(prompts)
        group["prompt"] = prompts[0][:shared]
        group["responses"] = [
            prompt[shared:] + _as_messages(sample["response"], "assistant")
            for prompt, sample in zip(prompts, samples, strict=True)
        ]
    return group


def _shared_turn_count(prompts: Sequence[list[Any]]) -> int:
    """Returns the number of opening turns that all the prompts have in common."""
    count = 0
    for turns in zip(*prompts, strict=False):
        if not all(turn == turns[0] for turn in turns):
            break
        count += 1
    return count


def arguments_for(samples: Sequence[Completion]) -> dict[str, Any]:
    """Returns one group's samples as the arguments of `Scorer.score`."""
    return {name: value for name, value in group_of(samples).items() if value is not None}


def _as_messages(value: Any, role: str) -> list[Any]:
    return [{"role": role, "content": value}] if isinstance(value, str) else list(value)
