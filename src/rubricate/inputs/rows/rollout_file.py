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
from rubricate.inputs.read_options import Reading
from rubricate.inputs.rows.layout import Layout
from rubricate.inputs.rows.parsing import GroupCheck, Row, check_group_size, parse_row


class PlacedGroup(NamedTuple):
    """A group, and where each of its rollouts comes among all those of the file."""

    group: Group
    positions: Sequence[int]


class RolloutFile:
    """Opening checks every row, so that a bad one is found before any judging is paid for.

    That pass also counts the rows of each group, so the second can hand a group on as soon as it is whole.
    With a `limit`, only so many groups are handed on: those that begin first.
    """

    layout_type = Layout

    def __init__(
        self,
        source: Source,
        mappings: Sequence[str],
        check_group: GroupCheck,
        reading: Reading | None = None,
        limit: int | None = None,
    ) -> None:
        # Listed once, so that a trainer which goes on writing to the folder cannot change the second pass.
        self._source = Listing(source)
        self.name = self._source.name
        self._reading = reading or Reading()
        self._layout = self.layout_type(mappings)
        self._sizes: Counter[bytes] = Counter()
        self._openings: dict[bytes, tuple[Path | None, bytes]] = {}
        self._rubrics: dict[bytes, bytes] = {}
        self._limit, self._group_count = limit, 0

        def counted(fields: dict[str, Any], record: Record) -> int:
            group, is_whole = self._parsed(fields, record)
            check_group(group)
            if (key := b"" if is_whole else self._key(group, record)) not in self._sizes:
                if self._group_count == limit:
                    return 0
                self._group_count += 1
            if not is_whole:
                self._count_in(key, group)
            return len(group.rollouts)

        self.rollout_count = sum(self._layout.read(self._source, counted))
        self._rubrics.clear()

    def __iter__(self) -> Iterator[PlacedGroup]:
        unfinished: dict[bytes, tuple[Group, list[Rollout], list[int]]] = {}
        position = groups_begun = 0
        rows = self._layout.read(self._source, lambda *row: (self._parsed(*row), row[1]), is_again=True)
        for (group, is_whole), record in rows:
            key = b"" if is_whole else self._key(group, record)
            if key not in unfinished:
                if groups_begun == self._limit:
                    continue
                unfinished[key] = replace(group, name=group.name or str(groups_begun)), [], []
                groups_begun += 1
            first, rollouts, positions = unfinished[key]
            rollouts += group.rollouts
            positions += range(position, position + len(group.rollouts))
            position += len(group.rollouts)
            if is_whole or len(rollouts) == self._sizes[key]:
                del unfinished[key]
                yield PlacedGroup(replace(first, rollouts=tuple(rollouts)), positions)
            if groups_begun == self._limit and not unfinished:
                break
        if unfinished or position != self.rollout_count:
            raise InputError(f"{self.name}: the file changed while it was being scored")

    def _key(self, group: Group, record: Record) -> bytes:
        """Two folders hold two runs. Files may number their groups alike, so a name joins them only for one prompt."""
        turns = group.rollouts[0].prompt
        prompt = [
            (turn.role, turn.text.strip(), turn.tool_calls, turn.unsupported_digest, turn.images) for turn in turns
        ]
        folder = record.file and run_folder(record.file)
        key = _digest((folder, group.step, group.split, group.task, group.name or prompt))
        if not group.name or len(self._source.files) == 1:
            return key
        file, first_prompt = self._openings.setdefault(key, (record.file, _digest(prompt)))
        return key if file == record.file or first_prompt == _digest(prompt) else _digest((key, record.file))

    def _count_in(self, key: bytes, group: Group) -> None:
        rubric = _digest(group.rubric)
        self._sizes[key] += 1
        with located(field="group"):
            check_group_size(self._sizes[key])
        if self._rubrics.setdefault(key, rubric) != rubric:
            raise InputError(
                "field 'rubric' differs from an earlier row of the same group; "
                "a group has one rubric, so repeat it or give the rows different 'group' values"
            )

    def _parsed(self, fields: dict[str, Any], record: Record) -> Row:
        return parse_row(fields, self._reading)


def _digest(value: object) -> bytes:
    """So that checking a file does not keep every prompt and rubric in memory."""
    return hashlib.blake2b(repr(value).encode(), digest_size=16).digest()


def steps_of(log: RolloutFile, groups_per_step: int) -> Iterator[tuple[int, list[Group]]]:
    """A log that is in order is read a step at a time. Any other is sorted in memory."""
    steps = [placed.group.step for placed in log]
    groups = (placed.group for placed in log)
    if None not in steps:
        is_sorted = all((earlier or 0) <= (later or 0) for earlier, later in pairwise(steps))
        return _by_step(groups if is_sorted else iter(sorted(groups, key=lambda group: group.step or 0)))
    if set(steps) != {None}:
        raise InputError(f"{log.name}: field 'step' is missing from some rows; give it in all of them, or in none")
    return _by_step(_numbered(groups, groups_per_step))


def _numbered(groups: Iterator[Group], groups_per_step: int) -> Iterator[Group]:
    trained = 0
    for group in groups:
        trained += group.split == "train"
        yield replace(group, step=max(trained - 1, 0) // groups_per_step)


def _by_step(groups: Iterator[Group]) -> Iterator[tuple[int, list[Group]]]:
    return ((step, list(each)) for step, each in groupby(groups, lambda group: group.step or 0))
