"""Rubrics in YAML. Every value is read as the text that was typed, since most of them are English."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from rubricate.core import InputError, Rubric, located, quoted
from rubricate.core.rubric import check_criteria_count
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rubrics.criteria import (
    check_count_of_all_tasks,
    check_no_blank_weight,
    is_criterion_key,
    parse_rubric,
)
from rubricate.inputs.values import unique_keys

# An entry, its levels, a level's text. Stopping there also keeps nested aliases from multiplying.
_DEEPEST = 2
_WIDEST = 100
_TEXT_KEYS = ("criterion", "requirement", "pattern")
_HASH_IN_SENTENCE = re.compile(r"(?<![.!?]) #\S| +#\d")


@contextmanager
def yaml_errors() -> Iterator[None]:
    """Reports a YAML error as bad input, with its line where that is known."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"line {line}: not valid YAML ({error.problem}). A sentence with a colon or a leading quote needs quotes"
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"not valid YAML ({str(error).splitlines()[0]})") from None


def parse_yaml_rubric(text: str, reading: ReadOptions) -> Rubric:
    with yaml_errors():
        root = yaml.compose(text, yaml.BaseLoader)
    return Rubric() if root is None else rubric_at(root, text, reading)


def rubric_at(root: yaml.Node, text: str, reading: ReadOptions) -> Rubric:
    """Returns the rubric at one node of the document `text`."""
    fields = {"criteria": root}
    if isinstance(root, yaml.MappingNode):
        fields = unique_keys([(str(key.value).lower(), value) for key, value in root.value])
    if "score1_description" in fields:
        return parse_rubric(_plain_value(root, text), None, reading)
    if "sub_tasks" in fields:
        raise InputError("a tree of tasks is read from JSON, as PaperBench gives it")
    data = {key: node.value for key, node in fields.items()}
    data["criteria"] = []
    lines = None
    if "criteria" in fields or "tasks" not in fields:
        data["criteria"], lines = _entries_and_lines(fields.get("criteria"), text)
    if "tasks" in fields:
        data["tasks"] = _entries_by_task(fields["tasks"], text)
    written = fields.get("written")
    if isinstance(written, yaml.SequenceNode):
        check_criteria_count(len(written.value))
        data["written"] = [_sentence_with_colon(node, text) or _plain_value(node, text) for node in written.value]
    return parse_rubric(data, lines, reading)


def _entries_and_lines(sequence: yaml.Node | None, text: str) -> tuple[list[Any], list[int]]:
    """Returns a list of criteria as plain data, and the line of each.

    `sequence` is the list's node in the YAML document `text`.
    """
    if not isinstance(sequence, yaml.SequenceNode):
        raise InputError("expected a list of criteria, each starting with '- ', or a mapping with 'criteria'")
    check_count_of_all_tasks(len(sequence.value))
    lines = [node.start_mark.line + 1 for node in sequence.value]
    entries = []
    for line, node in zip(lines, sequence.value, strict=True):
        with located(f"line {line}"):
            entries.append(_sentence_with_colon(node, text) or _plain_value(node, text))
    check_no_blank_weight(entries, lines)
    return entries, lines


def _entries_by_task(mapping: yaml.Node, text: str) -> dict[str, list[Any]]:
    """Returns each task's criteria as plain data, by the task's name.

    `mapping` is the node under `tasks` in the YAML document `text`.
    """
    if not isinstance(mapping, yaml.MappingNode):
        raise InputError(f"line {mapping.start_mark.line + 1}: 'tasks' must map each task's name to its criteria")
    tasks = []
    count = 0
    for name, node in mapping.value:
        if isinstance(node, yaml.MappingNode) and [key.value for key, _ in node.value] == ["criteria"]:
            [(_, node)] = node.value
        with located(f"task {quoted(name.value)}"):
            entries, _ = _entries_and_lines(node, text)
        tasks.append((_plain_value(name, text, _DEEPEST), entries))
        count += len(entries)
        check_count_of_all_tasks(count)
    return unique_keys(tasks)


def _sentence_with_colon(node: yaml.Node, text: str) -> str | None:
    """Returns the sentence that YAML has read as a mapping of one key, or None if the node is no such thing.

    `- It says that: x` is a mapping to YAML, and a sentence to its author.
    """
    if not isinstance(node, yaml.MappingNode) or len(node.value) != 1:
        return None
    [(key, value)] = node.value
    if not (isinstance(key, yaml.ScalarNode) and isinstance(value, yaml.ScalarNode)) or is_criterion_key(key.value):
        return None
    if re.fullmatch(r"[-+]?[\d.]+", value.value):
        raise InputError(
            f"'{key.value}: {value.value}' could be a sentence or a weight. "
            "Put the sentence in quotes, or use 'criterion' and 'weight'"
        )
    _refuse_cut_sentence(value, text)
    return " ".join(text[key.start_mark.index : value.end_mark.index].split())


def _plain_value(node: yaml.Node, text: str, depth: int = 0, is_text: bool = True) -> Any:
    """Returns a node as plain data, with every scalar but null as text. It refuses a node too deep or too wide.

    A scalar that `is_text` is also refused if a comment seems to have cut it short.
    `text` is the whole YAML document, and `depth` is how far inside a criterion the node is.
    """
    if isinstance(node, yaml.ScalarNode):
        if is_text:
            _refuse_cut_sentence(node, text)
        is_null = node.style is None and node.value in ("null", "~")
        return None if is_null else node.value
    if depth >= _DEEPEST or len(node.value) > _WIDEST:
        raise InputError("too deeply nested or too large for a criterion")
    if isinstance(node, yaml.SequenceNode):
        return [_plain_value(item, text, depth + 1) for item in node.value]
    pairs = [(_plain_value(key, text, _DEEPEST), value) for key, value in node.value]
    return unique_keys([(key, _field_value(str(key).lower(), value, text, depth)) for key, value in pairs])


def _field_value(key: str, node: yaml.Node, text: str, depth: int) -> Any:
    """Returns the value under one key of a mapping at `depth`, as plain data.

    A criterion's `examples` are a list of mappings, so they may go one level deeper than the rest.
    """
    is_examples = depth == 0 and key == "examples" and isinstance(node, yaml.SequenceNode)
    value_depth = depth if is_examples else depth + 1
    return _plain_value(node, text, value_depth, is_text=depth > 0 or key in _TEXT_KEYS)


def _refuse_cut_sentence(node: yaml.ScalarNode, text: str) -> None:
    """Refuses unquoted text that a comment seems to cut short: `Mentions ticket #5` would silently lose its number."""
    if node.style is None and _HASH_IN_SENTENCE.match(text, node.end_mark.index):
        raise InputError("YAML takes ' #' as the start of a comment. Put the sentence in quotes, or a space after '#'")
