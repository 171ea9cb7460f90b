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
    """Too many rollouts are pending, so nothing of the request was taken in."""


class ReusedIdError(InputError):
    """A `request_id` came again with another row."""

    def __init__(self, request_id: str) -> None:
        message = f"field 'request_id': {quoted(request_id)} was already used for another row"
        super().__init__(message, field="request_id")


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
        self._reading = Errands()
        self._looking_up = Errands()
        self._tasks: set[asyncio.Task[Body]] = set()
        self._tasks_by_request_id: dict[str, tuple[bytes, asyncio.Task[Body]]] = {}
        self._answered: OrderedDict[str, None] = OrderedDict()
        self.metrics = Metrics(pipeline.usage, self.run, self.gatherer, lambda: self._pending)

    async def submission(self, row: Mapping[str, Any]) -> Submission:
        """Checks and parses a request's row, and returns it as a `Submission`."""
        try:
            fields = await self._patterns.with_rubric_read(checked_fields(row))
            return await self._reading.run(partial(submission_of, fields, self.pipeline.settings))
        except RecursionError:
            raise InputError("the row is too deeply nested") from None

    async def answers(self, submissions: Sequence[Submission]) -> list[Body]:
        """Returns the answer to each submission, which is a request's parsed row: a group, or a part of one.

        If they would overload the service, none is taken in. The work goes on if the client hangs up, so that its next
        try finds the answer.
        """
        _check_request_ids(submissions)
        load = 0
        for submission in submissions:
            # A group that has begun must get its siblings, or it would hold its place until the time-out.
            if not (self._earlier_task(submission) or self.gatherer.expects(submission)):
                load += submission.size
        if load and self._pending and self._pending + load > self._max_pending:
            raise OverloadError
        tasks = [self._earlier_task(submission) or self._start(submission) for submission in submissions]
        return [await asyncio.shield(task) for task in tasks]

    async def resume_at(self, step: int) -> None:
        """Rewinds the run to `step`, and forgets the answers that were kept for repeated requests.

        What the stopped trainer left under way ends first, or it would be recorded after the rewind.
        """
        self.gatherer.clear()
        unfinished = set(self._tasks)
        while unfinished:
            _, unfinished = await asyncio.wait(unfinished, timeout=0.1)
            # A sample that was being looked up may have begun a group since.
            self.gatherer.clear()
        if self.run:
            await asyncio.to_thread(self.run.resume_at, step)
        while self._answered:
            request_id, _ = self._answered.popitem()
            del self._tasks_by_request_id[request_id]

    async def set_rubric(self, new_rubric: Any) -> None:
        """Gives the run a new rubric, from the next step.

        It is read as a row's is, so it can name no file, and its patterns cannot hold up the service.
        """
        settings = self.pipeline.settings
        row = await self._patterns.with_rubric_read({"rubric": new_rubric})

        def publish() -> None:
            with located(field="rubric"):
                rubric = row["rubric"]
                if not isinstance(rubric, Rubric):
                    rubric = inline_rubric(rubric, "", settings.reading)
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

    def _earlier_task(self, submission: Submission) -> asyncio.Task[Body] | None:
        """Returns the task of an earlier request with this id, or None. It raises if that was for another row.

        A submission is a request's parsed row. Its receipt, if it has one, holds its request id and a hash of its
        content.
        """
        receipt = submission.receipt
        if receipt is None or receipt.id not in self._tasks_by_request_id:
            return None
        digest, task = self._tasks_by_request_id[receipt.id]
        if digest != receipt.digest:
            raise ReusedIdError(receipt.id)
        return task

    def _start(self, submission: Submission) -> asyncio.Task[Body]:
        """Starts a task that answers the submission, and counts its rollouts as pending.

        A submission is a request's parsed row. If it has a receipt, which holds its request id, a repeat can find the
        task.
        """
        task = asyncio.create_task(self._answer(submission))
        self._pending += submission.size
        self._tasks.add(task)
        receipt = submission.receipt
        if receipt:
            self._tasks_by_request_id[receipt.id] = receipt.digest, task
        task.add_done_callback(partial(self._on_task_done, submission))
        return task

    def _on_task_done(self, submission: Submission, task: asyncio.Task[Body]) -> None:
        """Stops counting a request's rollouts as pending, once the task that answers it has ended.

        If the request has a receipt, which holds its id, its answer is kept for a repeat. A failure is not.
        """
        self._pending -= submission.size
        self._tasks.remove(task)
        has_failed = task.cancelled() or task.exception()
        receipt = submission.receipt
        if not receipt:
            return
        if has_failed:
            del self._tasks_by_request_id[receipt.id]
            return
        self._answered[receipt.id] = None
        if len(self._answered) > _ANSWERS_REMEMBERED:
            oldest_id, _ = self._answered.popitem(last=False)
            del self._tasks_by_request_id[oldest_id]

    async def _answer(self, submission: Submission) -> Body:
        """Returns the answer that the run has stored, or else scores the submission, alone or with its siblings.

        A submission is a request's parsed row. Only one with a receipt, which holds its request id, can have a stored
        answer.
        """
        if self.run and submission.receipt:
            stored = await self._looking_up.run(partial(_stored_answer, self.run, submission))
            if stored:
                return stored
        if submission.group_size:
            return await self.gatherer.answer(submission)
        receipts = [submission.receipt] if submission.receipt else []
        request = Request(submission.group, receipts=receipts)
        _, scores = await self._score(request, is_recorded=submission.is_recorded)
        return submission.answer(scores)

    async def _score(self, request: Request, is_recorded: bool = True) -> Scored:
        """Scores a whole group, with its regex checks run first, and adds it to the warnings and the metrics."""
        task = request.group.task
        criteria = self.pipeline.settings.rubric.for_task(task).criteria
        if self.run:
            _, newest_rubric = await asyncio.to_thread(self.run.newest_version)
            criteria += newest_rubric.for_task(task).criteria
        known = await self._patterns.verdicts(request.group, criteria)
        [scored] = await self.pipeline.ascore([request._replace(known=known)], is_recorded)
        self._monitor.warn(scored.scores)
        self.metrics.count(scored.scores, task)
        return scored


def _check_request_ids(submissions: Sequence[Submission]) -> None:
    """Raises `ReusedIdError` if two different rows among these have the same request id.

    A submission is a request's parsed row. Its receipt, if it has one, holds its request id and a hash of its content.
    """
    digests: dict[str, bytes] = {}
    for submission in submissions:
        receipt = submission.receipt
        if receipt:
            first_digest = digests.setdefault(receipt.id, receipt.digest)
            if first_digest != receipt.digest:
                raise ReusedIdError(receipt.id)


def _stored_answer(run: Recorder, submission: Submission) -> Body | None:
    """Returns the answer that the run has stored for this request id, or None. It raises if the row differs.

    A submission is a request's parsed row. Its receipt, if it has one, holds its request id and a hash of its content.
    """
    if submission.receipt is None:
        return None
    record = run.store.groups.answering(submission.receipt.id)
    if record is None:
        return None
    receipt, stored = record
    if receipt.digest != submission.receipt.digest:
        raise ReusedIdError(receipt.id)
    return submission.answer(stored.scores, receipt.start)
