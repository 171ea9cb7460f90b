"""Holds samples that arrive one by one until their group is whole."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from rubricate.core import Rollout, field_error
from rubricate.judging.grader import Grader
from rubricate.scoring.pipeline import Request, Scored
from rubricate.service.submissions import Body, Submission
from rubricate.store.groups import Receipt

_Key = tuple[str | None, int | None, str]
_Scoring = Callable[[Request], Awaitable[Scored]]

_TIME_OUTS_REMEMBERED = 4096
_LATE = "it came after its group's time-out, so it was judged beside its siblings afterwards, and is not recorded"


class StoppingError(Exception):
    """The service stopped, or its run was rewound, before the group was whole. Nothing of it was recorded."""


class _Gathering:
    """The samples of one group that have arrived so far."""

    def __init__(self, first: Submission) -> None:
        self.group = first.group
        self.size = first.group_size or 0
        self.count = 0
        self.members: list[Submission] = []
        self.is_over = asyncio.Event()
        self.scored: asyncio.Future[Scored]

    def add(self, sample: Submission) -> int:
        """Adds a sample that agrees with its siblings, and returns the index at which its rollouts start.

        A sample is the part of a group that one request brings, and its siblings are the parts that have already come.
        """
        if sample.group_size != self.size or self.count + sample.size > self.size:
            raise field_error("group_size", f": its group has {self.count} of the {self.size} that a sibling stated")
        if sample.group.rubric != self.group.rubric:
            raise field_error("rubric", " differs from that of a sibling; a group has one rubric")
        if sample.group.task != self.group.task:
            raise field_error("task", " differs from that of a sibling; a group has one task")
        start = self.count
        self.members.append(sample)
        self.count += sample.size
        return start


class Gatherer:
    """Collects samples into groups, and has each group scored once it is whole or `timeout` seconds have passed."""

    def __init__(self, timeout: float, score: _Scoring, grader: Grader) -> None:
        self.time_outs = 0
        self._timeout = timeout
        self._score = score
        self._grader = grader
        self._open: dict[_Key, _Gathering] = {}
        # How many rollouts each still lacks, and the scores of the rest.
        self._timed_out: OrderedDict[_Key, tuple[int, asyncio.Future[Scored]]] = OrderedDict()
        self._is_stopping = False

    @property
    def waiting(self) -> int:
        """The number of rollouts that wait for their siblings."""
        # A copy, because the metrics are read on another thread.
        return sum(gathering.count for gathering in list(self._open.values()))

    def expects(self, sample: Submission) -> bool:
        """Returns whether the sample belongs to a group that is being gathered."""
        return sample.group_size is not None and _key_of(sample) in self._open

    async def answer(self, sample: Submission) -> Body:
        """Adds the sample to its group, waits for the group's scores, and returns the sample's part of them.

        A sample is the part of a group that one request brings.
        """
        key = _key_of(sample)
        if key in self._timed_out:
            return await self._answer_late(key, sample)
        gathering = self._open.get(key)
        if gathering is None:
            gathering = _Gathering(sample)
            self._open[key] = gathering
            gathering.scored = asyncio.ensure_future(self._wait_and_score(key, gathering))
        start = gathering.add(sample)
        if gathering.count == gathering.size or self._is_stopping:
            del self._open[key]
            gathering.is_over.set()
        scored = await gathering.scored
        return sample.answer(scored.scores, start)

    def clear(self) -> None:
        """Gives up every group that is not whole, so that its samples get `StoppingError`, and forgets time-outs."""
        self._timed_out.clear()
        while self._open:
            _, gathering = self._open.popitem()
            gathering.is_over.set()

    def stop(self) -> None:
        """Gives up the open groups and any later ones that are not whole, since siblings can no longer arrive.

        Sent again to the next service, a group is whole there.
        """
        self._is_stopping = True
        self.clear()

    async def _wait_and_score(self, key: _Key, gathering: _Gathering) -> Scored:
        """Waits until the group is whole or times out, and scores the rollouts that have come.

        `key` is the group's name, step and split, and `gathering` holds its parts so far. A receipt records which of
        the group's rollouts answer which request.
        """
        with suppress(TimeoutError):
            await asyncio.wait_for(gathering.is_over.wait(), self._timeout)
        notes = []
        missing = gathering.size - gathering.count
        if missing:
            if gathering.is_over.is_set():
                raise StoppingError
            self._time_out(key, missing)
            notes.append(f"its group is not whole: {missing} of {gathering.size} did not come in {self._timeout:g} s")
        rollouts: list[Rollout] = []
        receipts: list[Receipt] = []
        for member in gathering.members:
            if member.receipt:
                receipts.append(member.receipt._replace(start=len(rollouts)))
            rollouts += member.group.rollouts
        group = replace(gathering.group, rollouts=tuple(rollouts))
        return await self._score(Request(group, (), tuple(notes), receipts))

    def _time_out(self, key: _Key, missing: int) -> None:
        """Closes a group that lacks `missing` rollouts, and remembers it for any that come late."""
        self.time_outs += 1
        gathering = self._open.pop(key)
        self._timed_out[key] = missing, gathering.scored
        if len(self._timed_out) > _TIME_OUTS_REMEMBERED:
            self._timed_out.popitem(last=False)

    async def _answer_late(self, key: _Key, sample: Submission) -> Body:
        """Judges a sample that came after its group's time-out beside its siblings, and does not record it.

        A sample is the part of a group that one request brings, and `key` is the group's name, step and split.
        Unscored, a slow rollout would escape its penalties. The job under which its siblings were judged gives it their
        rubric and scale.
        """
        missing, scored = self._timed_out.pop(key)
        if missing > sample.size:
            self._timed_out[key] = missing - sample.size, scored
        job, _ = await scored
        siblings = job.group.rollouts
        late = [replace(rollout, marks=siblings[0].marks) for rollout in sample.group.rollouts]
        whole = replace(job.of(*siblings, *late), notes=(_LATE,))
        judging = await asyncio.to_thread(self._grader.start, [whole])
        [scores] = await asyncio.wrap_future(judging)
        return sample.answer(scores, len(siblings))


def _key_of(sample: Submission) -> _Key:
    return sample.group.name, sample.group.step, sample.group.split
