"""Rollout files as a stream of groups, or of steps."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from rubricate.core import Group, InputError, Rollout, located
from rubricate.inputs.files import Listing, Source
from rubricate.inputs.formats.protocol import Record
from rubricate.inputs.logs.trainers.prime_rl import run_folder
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rows.layout import Layout
from rubricate.inputs.rows.parsing import GroupCheck, Row, check_group_size, parse_row

# The key of a row that is a whole group, and so waits for no other row.
_WHOLE_GROUP = b""


class PlacedGroup(NamedTuple):
    """A placed group comes with the position of each of its rollouts among all those of the file."""

    group: Group
    positions: Sequence[int]


class RolloutFile:
    """A rollout file yields its rows as groups, and is read twice to do so.

    Opening it checks every row, so that a bad one is found before any judging is paid for.
    That pass also counts the rows of each group, so the second can hand a group on as soon as it is whole.
    With a `limit`, only so many groups are handed on: those that begin first.
    """

    layout_type = Layout

    def __init__(
        self,
        source: Source,
        mappings: Sequence[str],
        check_group: GroupCheck,
        reading: ReadOptions | None = None,
        limit: int | None = None,
    ) -> None:
        """Checks every row of the files, and counts the rows of each group.

        `mappings` are the `NAME=COLUMN`s of `--field`, and `limit` is the most groups to hand on. `check_group` raises
        `InputError` for a group that the caller could not score.
        """
        # Listed once, so that a trainer which goes on writing to the folder cannot change the second pass.
        self._source = Listing(source)
        self.name = self._source.name
        self._reading = reading or ReadOptions()
        self._layout = self.layout_type(mappings)
        self._group_sizes: Counter[bytes] = Counter()
        # The file in which each named group was first seen, and the digest of its prompt there.
        self._openings: dict[bytes, tuple[Path | None, bytes]] = {}
        self._rubric_digests: dict[bytes, bytes] = {}
        self._limit = limit
        self._group_count = 0

        def check_and_count(fields: dict[str, Any], record: Record) -> int:
            """Checks a row, and returns how many of its rollouts will be handed on."""
            group, is_whole = self._parse_row(fields, record)
            check_group(group)
            key = _WHOLE_GROUP if is_whole else self._group_key(group, record)
            if key not in self._group_sizes:
                if self._group_count == limit:
                    return 0
                self._group_count += 1
            if not is_whole:
                self._count_row(key, group)
            return len(group.rollouts)

        self.rollout_count = sum(self._layout.read(self._source, check_and_count))
        self._rubric_digests.clear()

    def __iter__(self) -> Iterator[PlacedGroup]:
        """Reads the rows again, and yields each group once its last row has come. An unnamed one gets its number."""

        def parse(fields: dict[str, Any], record: Record) -> tuple[Row, Record]:
            return self._parse_row(fields, record), record

        unfinished: dict[bytes, tuple[Group, list[Rollout], list[int]]] = {}
        position = 0
        groups_begun = 0
        for (group, is_whole), record in self._layout.read(self._source, parse, is_again=True):
            key = _WHOLE_GROUP if is_whole else self._group_key(group, record)
            if key not in unfinished:
                if groups_begun == self._limit:
                    continue
                named_group = replace(group, name=group.name or str(groups_begun))
                unfinished[key] = (named_group, [], [])
                groups_begun += 1
            first, rollouts, positions = unfinished[key]
            rollouts += group.rollouts
            positions += range(position, position + len(group.rollouts))
            position += len(group.rollouts)
            if is_whole or len(rollouts) == self._group_sizes[key]:
                del unfinished[key]
                yield PlacedGroup(replace(first, rollouts=tuple(rollouts)), positions)
            if groups_begun == self._limit and not unfinished:
                break
        if unfinished or position != self.rollout_count:
            raise InputError(f"{self.name}: the file changed while it was being scored")

    def _group_key(self, group: Group, record: Record) -> bytes:
        """Returns a digest that the rows of one group share.

        Two folders hold two runs. Files may number their groups alike, so a name joins them only for one prompt.
        """
        turns = group.rollouts[0].prompt
        prompt = [
            (turn.role, turn.text.strip(), turn.tool_calls, turn.unsupported_digest, turn.images) for turn in turns
        ]
        folder = record.file and run_folder(record.file)
        key = _digest((folder, group.step, group.split, group.task, group.name or prompt))
        if not group.name or len(self._source.files) == 1:
            return key
        prompt_digest = _digest(prompt)
        first_file, first_prompt_digest = self._openings.setdefault(key, (record.file, prompt_digest))
        if first_file == record.file or first_prompt_digest == prompt_digest:
            return key
        return _digest((key, record.file))

    def _count_row(self, key: bytes, group: Group) -> None:
        """Counts a row into its group. Raises `InputError` if the group grows too large, or has another rubric.

        `key` is the digest that the rows of one group share, and `group` holds only this row's rollout.
        """
        rubric = _digest(group.rubric)
        self._group_sizes[key] += 1
        with located(field="group"):
            check_group_size(self._group_sizes[key])
        if self._rubric_digests.setdefault(key, rubric) != rubric:
            raise InputError(
                "field 'rubric' differs from an earlier row of the same group; "
                "a group has one rubric, so repeat it or give the rows different 'group' values"
            )

    def _parse_row(self, fields: dict[str, Any], record: Record) -> Row:
        return parse_row(fields, self._reading)


def _digest(value: object) -> bytes:
    """Returns a short hash of a value, so that checking a file does not keep every prompt and rubric in memory."""
    return hashlib.blake2b(repr(value).encode(), digest_size=16).digest()


def steps_of(log: RolloutFile, groups_per_step: int) -> Iterator[tuple[int, list[Group]]]:
    """Returns each step of a log with its groups, in order. A log with no steps gets one per `groups_per_step`.

    A log that is in order is read a step at a time. Any other is sorted in memory.
    """
    steps = [placed.group.step for placed in log]
    groups = (placed.group for placed in log)
    if None not in steps:
        is_sorted = all((earlier or 0) <= (later or 0) for earlier, later in pairwise(steps))
        if is_sorted:
            return _by_step(groups)
        return _by_step(iter(sorted(groups, key=lambda group: group.step or 0)))
    if set(steps) != {None}:
        raise InputError(f"{log.name}: field 'step' is missing from some rows; give it in all of them, or in none")
    return _by_step(_with_steps_assigned(groups, groups_per_step))


def _with_steps_assigned(groups: Iterator[Group], groups_per_step: int) -> Iterator[Group]:
    """Yields the groups with a step each. Only those of training count towards filling a step."""
    training_count = 0
    for group in groups:
        if group.split == "train":
            training_count += 1
        yield replace(group, step=max(training_count - 1, 0) // groups_per_step)


def _by_step(groups: Iterator[Group]) -> Iterator[tuple[int, list[Group]]]:
    """Returns each step with its groups, from groups that are in the order of their steps."""
    return ((step, list(step_groups)) for step, step_groups in groupby(groups, lambda group: group.step or 0))
