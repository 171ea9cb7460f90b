"""`read_rollouts`, which gives a program what `rubricate score` reads."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from rubricate.core import Group, InputError, Message, Rollout
from rubricate.core.marks import NO_MARKS
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rows.rollout_file import RolloutFile
from rubricate.inputs.rubrics.criteria import rubric_data

Location = str | os.PathLike[str]


def read_rollouts(
    source: Location | Sequence[Location], fields: Mapping[str, str] | None = None
) -> Iterator[dict[str, Any]]:
    """Reads the rollout files that `rubricate score` reads, and yields each group as a mapping for `score_groups`.

    The files are read twice. Every row is checked before this returns, and the iterator then reads them again and
    yields each group once its last row has come. A rollout that a log marks as failed is left out with a warning,
    and so is a file that was found in a folder and does not begin with a rollout.

    Example:
        scores = scorer.score_groups(read_rollouts("trajectories/train", {"outcome": "reward"}))

    Args:
        source: A file, a folder or a glob, or a list of them. `~` is expanded. A folder is searched at any depth,
            less its hidden files, and its files are read in natural order: step 2 before step 10. A file may be
            JSONL, JSON, CSV, TSV, Parquet, or the log of a supported trainer or agent. Its content decides which,
            and text may be gzipped.
        fields: A mapping from a field's name to its column, as `--field NAME=COLUMN` gives it. Dots lead into a
            nested column, "a+b" joins two columns of text for `prompt`, and "-" leaves an optional field unread.
            By default, each field is read from the column of its own name.

    Yields:
        A dict for each group. Messages are in OpenAI's chat format, with any thinking that the file keeps apart from
        the text under `reasoning_content`. These keys are always there:

        - `group`: the group's name or, if it has none, its number from 0 as text.
        - `split`: "train" or "eval".
        - `prompt`: the opening messages that all of the group's rollouts share.
        - `responses`: for each rollout, a list of its messages after those.
        - `row`: for each rollout, a mapping of its row's other columns.

        These are there only if the rows give them:

        - `id`: the rows' id, if all of the group's rollouts have the same one.
        - `step`: the training step, an integer from 0.
        - `task`: the name of the environment or data set.
        - `rubric`: the group's own rubric, as a mapping with `criteria`.
        - `rubric_error`: why `rubricate write` could give the row no rubric.
        - `reference`: the reference answer, as text.
        - `tools`: the list of tool definitions.
        - `outcome`: for each rollout, a number, or None where it is unknown.
        - `thinking_marks`: a list of the names of the policy's thinking marks, or "none".

    Raises:
        InputError: `source` is an empty list, matches no file or holds no rows; a file cannot be read; a row is
            malformed or over a limit, in which case the message names its file and place; `fields` is not a
            mapping, or names a column that no row has; or the rows of one group differ in their rubric. Two faults
            show only during iteration: rollouts on separate rows of one group differ in their reference, tools or
            thinking marks, or a file has changed since it was checked.
        SettingsError: `fields` has an unknown field, a field twice or a blank column; or the file needs an extra
            that is not installed, which is `parquet` for Parquet and `inspect` for a zstd-compressed `.eval` log.
    """
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if not paths:
        raise InputError("no file was named")
    if not isinstance(fields, Mapping | None):
        raise InputError("'fields' maps a field's name to its column, as in {'outcome': 'reward'}")
    mappings = [f"{name}={column}" for name, column in (fields or {}).items()]
    files = [Path(os.path.expanduser(path)) for path in paths]  # noqa: PTH111 - pathlib's raises for an unknown user
    rollouts = RolloutFile(files, mappings, _check_shared_fields, ReadOptions(defers_checks=True))
    return (_group_as_mapping(placed.group) for placed in rollouts)


def _check_shared_fields(group: Group) -> None:
    """Raises `InputError` if a group's rollouts differ in a field that its mapping holds only once."""
    if len({(rollout.reference, rollout.tools, rollout.marks) for rollout in group.rollouts}) > 1:
        raise InputError(f"the rollouts of the group {group.name!r} have different references, tools or marks")


def _group_as_mapping(group: Group) -> dict[str, Any]:
    """Returns a group in the form that `read_rollouts` yields."""
    _check_shared_fields(group)
    rollouts = group.rollouts
    # Where an environment opened each rollout differently, what differs goes with its response.
    shared_count = _count_shared_prompt_turns(rollouts)
    shared_prompt = rollouts[0].prompt[:shared_count]
    responses = [rollout.prompt[shared_count:] + rollout.response for rollout in rollouts]
    optional_fields = _optional_fields(group)
    return {
        "group": group.name,
        "split": group.split,
        "prompt": list(map(_chat_message, shared_prompt)),
        "responses": [list(map(_chat_message, response)) for response in responses],
        "row": [rollout.row for rollout in rollouts],
        **optional_fields,
    }


def _count_shared_prompt_turns(rollouts: Sequence[Rollout]) -> int:
    turns_by_position = zip(*(rollout.prompt for rollout in rollouts), strict=False)
    shared = takewhile(lambda turns: len(set(turns)) == 1, turns_by_position)
    return len(list(shared))


def _optional_fields(group: Group) -> dict[str, Any]:
    """Returns the optional fields of a group's mapping, less those that the group has no value for."""
    first = group.rollouts[0]
    ids = {rollout.id for rollout in group.rollouts}
    outcomes = [rollout.outcome for rollout in group.rollouts]
    has_outcome = any(outcome is not None for outcome in outcomes)
    fields = {
        "id": first.id if len(ids) == 1 else None,
        "step": group.step,
        "task": group.task,
        "rubric": rubric_data(group.rubric) if group.rubric.criteria else None,
        "rubric_error": group.rubric_error,
        "reference": first.reference or None,
        "tools": first.tool_schemas or None,
        "outcome": outcomes if has_outcome else None,
        "thinking_marks": None if first.marks is None else (list(first.marks) or NO_MARKS),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _chat_message(turn: Message) -> dict[str, Any]:
    """Returns a turn in OpenAI's chat format, with its thinking, and a stand-in part for any unsupported content."""
    message = turn.to_dict()
    if turn.thinking:
        message["reasoning_content"] = turn.thinking
    if turn.unsupported:
        stand_ins = [{"type": kind, "digest": turn.unsupported_digest} for kind in turn.unsupported]
        supported_parts = message["content"] if turn.images else [{"type": "text", "text": turn.text}]
        message["content"] = [*supported_parts, *stand_ins]
    return message
