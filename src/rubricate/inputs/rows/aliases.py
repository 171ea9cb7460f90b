"""The other names and places under which data sets keep a prompt or a rubric."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rubricate.inputs.conversations.image_placing import IMAGE_COLUMNS
from rubricate.inputs.tasks import task_in
from rubricate.inputs.values import decode_structure, is_blank

PROMPT_COLUMNS = ("question", "query", "problem")
# HealthBench's, WritingBench's, Prometheus's, and that of Rubrics as Rewards which has no weights.
RUBRIC_COLUMNS = ("rubric", "rubrics", "checklist", "score_rubric", "rubric_list")
# verl's layout keeps a row's own data in these.
HOLDERS = ("reward_model", "extra_info", "ground_truth")

_OTHER_FIELDS = ("reference", "tools", "outcome", "thinking_marks")


def rubrics_in(columns: Mapping[str, Any], place: str = "", depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Yields the dotted path and the value of each rubric among a row's columns, the one to be read first.

    `place` is the dotted path that leads to `columns`, and `depth` is how many more nested levels are searched.
    """
    for name in RUBRIC_COLUMNS:
        value = columns.get(name)
        if name == "checklist":
            value = decode_structure(value)
            # A checklist that is plain text is more likely a remark.
            if isinstance(value, str):
                continue
        is_empty_alias = name != "rubric" and isinstance(value, list) and not value
        if not (is_blank(value) or is_empty_alias):
            yield place + name, value
    if not depth:
        return
    for name in HOLDERS:
        nested = decode_structure(columns.get(name))
        if isinstance(nested, Mapping):
            yield from rubrics_in(nested, f"{place}{name}.", depth - 1)


def images_in(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the field `images`, from a trainer's column of either name."""
    for name in IMAGE_COLUMNS:
        if columns.get(name) is not None:
            return {"images": columns[name]}
    return {}


def fields_among(sources: Iterable[Any]) -> dict[str, Any]:
    """Returns a row's rubric, reference, tools, outcome, thinking marks, images and task, where it has them.

    Each comes from the first of the `sources` that has it. A source is a mapping, or JSON text of one.
    """
    fields: dict[str, Any] = {}
    mappings = [source for source in map(decode_structure, sources) if isinstance(source, Mapping)]
    for source in mappings:
        source_fields = {name: source[name] for name in _OTHER_FIELDS if not is_blank(source.get(name))}
        source_fields |= images_in(source)
        if first_rubric := next(rubrics_in(source), None):
            _, rubric = first_rubric
            source_fields["rubric"] = rubric
        fields = source_fields | fields
    if task := task_in(ChainMap(*map(dict, mappings))):
        fields["task"] = task
    return fields


def fields_of_truth(truth: Any) -> dict[str, Any]:
    """Returns the fields that a trainer's label brings. One that brings only a task or an image is the reference."""
    fields = {name: value for name, value in fields_among([truth]).items() if name != "outcome"}
    if fields.keys() <= {"task", "images"}:
        fields["reference"] = truth
    return fields
