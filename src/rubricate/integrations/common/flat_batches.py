"""A trainer's flat batch of completions as groups."""

from collections.abc import Mapping, Sequence
from itertools import groupby, takewhile
from typing import Any

from rubricate.core import SettingsError
from rubricate.inputs.conversations.image_placing import values_of
from rubricate.inputs.rows.aliases import images_in, rubrics_in
from rubricate.inputs.rows.tasks import task_in
from rubricate.inputs.values import is_blank

Completion = dict[str, Any]

# Not `messages`: a data set often keeps its gold answer under that name.
_STANDS_FOR_COMPLETION = "judged_messages"
_ROW_FIELDS = ("rubric", "rubric_error", "reference", "tools", "thinking_marks")
# What TRL passes beside the data set's columns.
_TRAINERS_OWN = ("completion_ids", "environments")


def samples_in(
    prompts: Sequence[Any], completions: Sequence[Any], columns: Mapping[str, Any], with_others: bool
) -> list[Completion]:
    """Returns a mapping per completion, with the columns that scoring reads and, if asked, the others as `row`."""
    lists = {
        name: each
        for name, each in columns.items()
        if isinstance(each, list | tuple) or bool(getattr(each, "ndim", False))
    }
    lists = {name: each for name, each in lists.items() if len(each) == len(prompts) and name not in _TRAINERS_OWN}
    samples = []
    for at, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        row = {name: each[at] for name, each in lists.items()}
        sample = {"prompt": prompt, "response": row.pop(_STANDS_FOR_COMPLETION, None) or completion}
        sample |= {name: row.pop(name) for name in (*_ROW_FIELDS, "id", "outcome") if name in row}
        sample |= {"task": task_in(row), **images_in(row)}
        if is_blank(sample.get("rubric")):
            sample |= next(({"rubric": rubric} for _, rubric in rubrics_in(row)), {})
        samples.append(sample | {"row": row} if with_others else sample)
    return samples


def groups_in(samples: Sequence[Completion], size: int | None, is_certain: bool) -> list[dict[str, Any]]:
    """Each `size` samples in a row are a group. With no size that divides the batch, a new prompt also starts one."""
    divides = size is not None and len(samples) % size == 0
    if size and is_certain and not divides:
        raise SettingsError(f"a batch of {len(samples)} completions does not divide into groups of {size}")
    runs = [samples] if divides else [list(run) for _, run in groupby(samples, _question)]
    size = size or len(samples) or 1
    return [group_of(run[start : start + size]) for run in runs for start in range(0, len(run), size)]


def _question(sample: Completion) -> list[Any]:
    return [sample.get(name) for name in ("prompt", "task", "images", *_ROW_FIELDS)]


def group_of(samples: Sequence[Completion]) -> dict[str, Any]:
    first = samples[0]
    group = {name: first.get(name) for name in ("prompt", "task", "images", *_ROW_FIELDS)}
    if any(sample.get(name) != group[name] for sample in samples for name in _ROW_FIELDS):
        raise SettingsError("the completions of one group have different rubrics, references, tools or marks")
    if any(values_of(sample.get("images")) != values_of(group["images"]) for sample in samples):
        raise SettingsError("the completions of one group have different images")
    group["responses"] = [sample["response"] for sample in samples]
    group["outcome"] = [sample.get("outcome") for sample in samples]
    if any(sample.get("row") for sample in samples):
        group["row"] = [sample.get("row") or {} for sample in samples]
    if isinstance(first.get("id"), str | int):
        group["id"] = first["id"]
    if any(sample["prompt"] != first["prompt"] for sample in samples):
        # An environment has given each rollout its own opening, which then goes with its response.
        prompts = [_messages(sample["prompt"], "user") for sample in samples]
        shared = len(list(takewhile(lambda turns: all(t == turns[0] for t in turns), zip(*prompts, strict=False))))
        group["prompt"] = prompts[0][:shared]
        group["responses"] = [
            prompt[shared:] + _messages(sample["response"], "assistant")
            for prompt, sample in zip(prompts, samples, strict=True)
        ]
    return group


def arguments_for(samples: Sequence[Completion]) -> dict[str, Any]:
    """Returns one group's samples as the arguments of `Scorer.score`."""
    return {name: value for name, value in group_of(samples).items() if value is not None}


def _messages(value: Any, role: str) -> list[Any]:
    return [{"role": role, "content": value}] if isinstance(value, str) else list(value)
