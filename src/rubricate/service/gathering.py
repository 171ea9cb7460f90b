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
    def __init__(self, first: Submission) -> None:
        self.group = first.group
        self.size = first.group_size or 0
        self.count = 0
        self.members: list[Submission] = []
        self.is_over = asyncio.Event()
        self.scored: asyncio.Future[Scored]

    def add(self, sample: Submission) -> int:
        """Returns where its rollouts start in the group."""
        if sample.group_size != self.size or self.count + sample.size > self.size:
            raise field_error("group_size", f": its group has {self.count} of the {self.size} that a sibling stated")
        if sample.group.rubric != self.group.rubric:
            raise field_error("rubric", " differs from that of a sibling; a group has one rubric")
        if sample.group.task != self.group.task:
            raise field_error("task", " differs from that of a sibling; a group has one task")
        self.members.append(sample)
        self.count += sample.size
        return self.count - sample.size


class Gatherer:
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
        # A copy, because the metrics are read on another thread.
        return sum(each.count for each in list(self._open.values()))

    def expects(self, sample: Submission) -> bool:
        return sample.group_size is not None and _key_of(sample) in self._open

    async def answer(self, sample: Submission) -> Body:
        if (key := _key_of(sample)) in self._timed_out:
            return await self._late(key, sample)
        if (gathering := self._open.get(key)) is None:
            gathering = self._open[key] = _Gathering(sample)
            gathering.scored = asyncio.ensure_future(self._scored(key, gathering))
        start = gathering.add(sample)
        if gathering.count == gathering.size or self._is_stopping:
            self._open.pop(key).is_over.set()
        return sample.answer((await gathering.scored).scores, start)

    def clear(self) -> None:
        self._timed_out.clear()
        while self._open:
            self._open.popitem()[1].is_over.set()

    def stop(self) -> None:
        """Siblings can no longer arrive. Sent again to the next service, a group is whole there."""
        self._is_stopping = True
        self.clear()

    async def _scored(self, key: _Key, gathering: _Gathering) -> Scored:
        with suppress(TimeoutError):
            await asyncio.wait_for(gathering.is_over.wait(), self._timeout)
        notes = []
        if missing := gathering.size - gathering.count:
            if gathering.is_over.is_set():
                raise StoppingError
            self._time_out(key, missing)
            notes.append(f"its group is not whole: {missing} of {gathering.size} did not come in {self._timeout:g} s")
        rollouts: list[Rollout] = []
        receipts: list[Receipt] = []
        for member in gathering.members:
            receipts += [member.receipt._replace(start=len(rollouts))] if member.receipt else []
            rollouts += member.group.rollouts
        group = replace(gathering.group, rollouts=tuple(rollouts))
        return await self._score(Request(group, (), tuple(notes), receipts))

    def _time_out(self, key: _Key, missing: int) -> None:
        self.time_outs += 1
        self._timed_out[key] = missing, self._open.pop(key).scored
        if len(self._timed_out) > _TIME_OUTS_REMEMBERED:
            self._timed_out.popitem(last=False)

    async def _late(self, key: _Key, sample: Submission) -> Body:
        """Unscored, a slow rollout would escape its penalties. Its siblings' job gives it their rubric and scale."""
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
