"""`read_rollouts`, which gives a program what `rubricate score` reads."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from rubricate.core import Group, InputError, Message
from rubricate.core.marks import NO_MARKS
from rubricate.inputs.read_options import Reading
from rubricate.inputs.rows.rollout_file import RolloutFile
from rubricate.inputs.rubrics.criteria import rubric_data

Location = str | os.PathLike[str]


def read_rollouts(
    source: Location | Sequence[Location], fields: Mapping[str, str] | None = None
) -> Iterator[dict[str, Any]]:
    """Reads a file, a folder or a glob, or a list of them, and yields each group as a mapping for `score_groups`.

    `fields` maps a field's name to its column, as `--field` does. Every row is checked before this returns, and a
    bad one raises `InputError`. Conversations come out in OpenAI's chat format, with their thinking.
    """
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if not paths:
        raise InputError("no file was named")
    if not isinstance(fields, Mapping | None):
        raise InputError("'fields' maps a field's name to its column, as in {'outcome': 'reward'}")
    mappings = [f"{name}={column}" for name, column in (fields or {}).items()]
    files = [Path(os.path.expanduser(each)) for each in paths]  # noqa: PTH111 - pathlib's raises for an unknown user
    rollouts = RolloutFile(files, mappings, _check_shared, Reading(defers_checks=True))
    return (_mapping(placed.group) for placed in rollouts)


def _check_shared(group: Group) -> None:
    if len({(each.reference, each.tools, each.marks) for each in group.rollouts}) > 1:
        raise InputError(f"the rollouts of the group {group.name!r} have different references, tools or marks")


def _mapping(group: Group) -> dict[str, Any]:
    _check_shared(group)
    first, rollouts = group.rollouts[0], group.rollouts
    # Where an environment opened each rollout differently, what differs goes with its response.
    places = zip(*(each.prompt for each in rollouts), strict=False)
    shared = len(list(takewhile(lambda turns: len(set(turns)) == 1, places)))
    optional = {
        "id": first.id if len({each.id for each in rollouts}) == 1 else None,
        "step": group.step,
        "task": group.task,
        "rubric": rubric_data(group.rubric) if group.rubric.criteria else None,
        "rubric_error": group.rubric_error,
        "reference": first.reference or None,
        "tools": first.tool_schemas or None,
        "outcome": [each.outcome for each in rollouts] if any(each.outcome is not None for each in rollouts) else None,
        "thinking_marks": None if first.marks is None else list(first.marks) or NO_MARKS,
    }
    return {
        "group": group.name,
        "split": group.split,
        "prompt": list(map(_message, first.prompt[:shared])),
        "responses": [list(map(_message, each.prompt[shared:] + each.response)) for each in rollouts],
        "row": [each.row for each in rollouts],
        **{name: value for name, value in optional.items() if value is not None},
    }


def _message(turn: Message) -> dict[str, Any]:
    message = turn.to_dict() | ({"reasoning_content": turn.thinking} if turn.thinking else {})
    if turn.unsupported:
        unseen = [{"type": kind, "digest": turn.unsupported_digest} for kind in turn.unsupported]
        seen = message["content"] if turn.images else [{"type": "text", "text": turn.text}]
        message["content"] = [*seen, *unseen]
    return message
