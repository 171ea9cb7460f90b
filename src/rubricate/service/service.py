"""Takes submissions in, and has each scored and recorded once."""

import asyncio
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from rubricate.core import InputError, Rubric, located, quoted
from rubricate.evolution import control
from rubricate.inputs.rubrics.loading import inline_rubric
from rubricate.integrations.common.monitor import Monitor
from rubricate.scoring.pipeline import Pipeline, Request, Scored
from rubricate.scoring.recorder import Recorder
from rubricate.service.errands import Errands
from rubricate.service.gathering import Gatherer
from rubricate.service.metrics import Metrics
from rubricate.service.pattern_limits import Patterns
from rubricate.service.submissions import Body, Submission, checked_fields, submission_of
from rubricate.store.run_store import RunStore

_ANSWERS_REMEMBERED = 4096


class OverloadError(Exception):
    """Nothing of the request was taken in."""


class ReusedIdError(InputError):
    def __init__(self, request_id: str) -> None:
        said = f"field 'request_id': {quoted(request_id)} was already used for another row"
        super().__init__(said, field="request_id")


class Service:
    """Answers requests from one pipeline, within a limit on what is pending. All its methods run on one event loop."""

    def __init__(self, pipeline: Pipeline, group_timeout: float, max_pending: int) -> None:
        self.pipeline = pipeline
        self.run = pipeline.recorder
        self._max_pending = max_pending
        self._pending = 0
        self.gatherer = Gatherer(group_timeout, self._score, pipeline.grader)
        self._patterns = Patterns(pipeline.settings.show_thinking, pipeline.settings.reading)
        self._monitor = Monitor()
        # Apart, since a look-up may have to wait for the run's lock.
        self._reading, self._looking_up = Errands(), Errands()
        self._tasks: set[asyncio.Task[Body]] = set()
        self._by_id: dict[str, tuple[bytes, asyncio.Task[Body]]] = {}
        self._answered: OrderedDict[str, None] = OrderedDict()
        self.metrics = Metrics(pipeline.usage, self.run, self.gatherer, lambda: self._pending)

    async def submission(self, row: Mapping[str, Any]) -> Submission:
        try:
            fields = await self._patterns.with_rubric_read(checked_fields(row))
            return await self._reading.run(partial(submission_of, fields, self.pipeline.settings))
        except RecursionError:
            raise InputError("the row is too deeply nested") from None

    async def answers(self, submissions: Sequence[Submission]) -> list[Body]:
        """The work goes on if the client hangs up, so that its next try finds the answer."""
        contents: dict[str, bytes] = {}
        for receipt in filter(None, (each.receipt for each in submissions)):
            if contents.setdefault(receipt.id, receipt.digest) != receipt.digest:
                raise ReusedIdError(receipt.id)
        # A group that has begun must get its siblings, or it would hold its place until the time-out.
        load = sum(each.size for each in submissions if not (self._known(each) or self.gatherer.expects(each)))
        if load and self._pending and self._pending + load > self._max_pending:
            raise OverloadError
        tasks = [self._known(each) or self._start(each) for each in submissions]
        return [await asyncio.shield(task) for task in tasks]

    async def resume_at(self, step: int) -> None:
        """What the stopped trainer left under way ends first, or it would be recorded after the rewind."""
        self.gatherer.clear()
        left = set(self._tasks)
        while left:
            _, left = await asyncio.wait(left, timeout=0.1)
            # A sample that was being looked up may have begun a group since.
            self.gatherer.clear()
        if self.run:
            await asyncio.to_thread(self.run.resume_at, step)
        while self._answered:
            del self._by_id[self._answered.popitem()[0]]

    async def set_rubric(self, given: Any) -> None:
        """It is read as a row's is, so it can name no file, and its patterns cannot hold up the service."""
        settings, read = self.pipeline.settings, (await self._patterns.with_rubric_read({"rubric": given}))["rubric"]

        def publish() -> None:
            with located(field="rubric"):
                rubric = read if isinstance(read, Rubric) else inline_rubric(read, "", settings.reading)
            settings.check_judges(rubric.criteria)
            control.set_rubric(self.store, rubric, settings.tasks)
            settings.later_tasks.update(rubric.tasks)

        try:
            await asyncio.to_thread(publish)
        except RecursionError:
            raise InputError("the rubric is too deeply nested") from None

    @property
    def store(self) -> RunStore:
        if self.run is None:
            raise InputError("the service has no run; start it with --run")
        return self.run.store

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def _known(self, submission: Submission) -> asyncio.Task[Body] | None:
        if (receipt := submission.receipt) is None or receipt.id not in self._by_id:
            return None
        content, task = self._by_id[receipt.id]
        if content != receipt.digest:
            raise ReusedIdError(receipt.id)
        return task

    def _start(self, submission: Submission) -> asyncio.Task[Body]:
        task = asyncio.create_task(self._answer(submission))
        self._pending += submission.size
        self._tasks.add(task)
        if receipt := submission.receipt:
            self._by_id[receipt.id] = receipt.digest, task
        task.add_done_callback(partial(self._end, submission))
        return task

    def _end(self, submission: Submission, task: asyncio.Task[Body]) -> None:
        self._pending -= submission.size
        self._tasks.remove(task)
        has_failed = task.cancelled() or task.exception()
        if submission.receipt and has_failed:
            del self._by_id[submission.receipt.id]
        elif submission.receipt:
            self._answered[submission.receipt.id] = None
            if len(self._answered) > _ANSWERS_REMEMBERED:
                del self._by_id[self._answered.popitem(last=False)[0]]

    async def _answer(self, submission: Submission) -> Body:
        if self.run and submission.receipt:
            stored = await self._looking_up.run(partial(_stored, self.run, submission))
            if stored:
                return stored
        if submission.group_size:
            return await self.gatherer.answer(submission)
        receipts = [submission.receipt] if submission.receipt else []
        _, scores = await self._score(Request(submission.group, receipts=receipts), submission.is_recorded)
        return submission.answer(scores)

    async def _score(self, request: Request, records: bool = True) -> Scored:
        task = request.group.task
        own = self.pipeline.settings.rubric.for_task(task).criteria
        if self.run:
            own += (await asyncio.to_thread(self.run.newest_version))[1].for_task(task).criteria
        known = await self._patterns.verdicts(request.group, own)
        [scored] = await self.pipeline.ascore([request._replace(known=known)], records)
        self._monitor.warn(scored.scores)
        self.metrics.count(scored.scores, task)
        return scored


def _stored(run: Recorder, submission: Submission) -> Body | None:
    if submission.receipt is None or (found := run.store.groups.answering(submission.receipt.id)) is None:
        return None
    receipt, stored = found
    if receipt.digest != submission.receipt.digest:
        raise ReusedIdError(receipt.id)
    return submission.answer(stored.scores, receipt.start)
