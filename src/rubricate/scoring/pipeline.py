"""The one way from a group to its rewards: settle its marks, write a rubric, pick the version, judge, and record."""

import asyncio
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rubricate.core import Criterion, Group, Job, Known, Plan, Rubric, Score, logger, plan_for, quoted
from rubricate.core.score import NONE_APPLIES
from rubricate.core.tally import FIRST_ROLLOUTS, MarksTally, with_marks
from rubricate.judging.checks.text_checks import NEGATION
from rubricate.judging.grader import VERDICTS_UNDER_WAY, Grader
from rubricate.judging.judges.opening import JudgeChoice
from rubricate.models.background import both, finished, in_order, result_of, submit
from rubricate.models.settings import DEFAULT_JUDGE
from rubricate.scoring.conditions import Decisions
from rubricate.scoring.policy_marks import PolicyMarks
from rubricate.scoring.recorder import Recorder
from rubricate.scoring.run_student import StandIn
from rubricate.scoring.settings import Settings
from rubricate.scoring.versions_in_force import Assignment
from rubricate.store.groups import Receipt
from rubricate.writing.writer import GROUPS_UNDER_WAY, RubricWriter, Written

if TYPE_CHECKING:
    from rubricate.store.run_store import RunStore

T = TypeVar("T")
# Work that is under way, and about how many verdicts or rubrics it is.
Stage = tuple[Future[list[Any]], int]

# A group that is already under way gains nothing from what the student learns meanwhile.
_UNDER_WAY_WITH_A_STUDENT = 512
_MISSING_RUBRIC = Rubric((Criterion("A written rubric"),))
_UNSCORABLE = Rubric((Criterion("The rubric"),))


class Request(NamedTuple):
    """A group to score, with any verdicts already `known`, `notes` for its scores and `receipts` to store with it.

    `conditions` has the statements of `applies_if` that are already decided.
    """

    group: Group
    known: tuple[Known, ...] = ()
    notes: tuple[str, ...] = ()
    receipts: Sequence[Receipt] = ()
    conditions: Decisions = Decisions()

    def marked(self, inferred: tuple[str, ...]) -> "Request":
        """Returns it with the policy's marks. Known verdicts are dropped if the marks change what is to be judged."""
        group = with_marks(self.group, inferred)
        is_stale = any(self.known) and _answers(group) != _answers(self.group)
        return self._replace(group=group, known=() if is_stale else self.known)


class Scored(NamedTuple):
    job: Job
    scores: list[Score]


class Workers(NamedTuple):
    """Says who starts the work on a list of items, and who uses the run. Under a trainer, processes share it."""

    shared: Callable[[list[Any], Any], Future[list[Any]]] = lambda items, start: start(items)
    on_first: Callable[[Callable[[], Any]], Any] = lambda work: work()
    number: int = 1


class Pipeline:
    """Scores groups under one `Settings`. Models and the run are opened when first needed, and again after `close`."""

    def __init__(
        self,
        settings: Settings,
        first_version: int | None = None,
        tally: MarksTally | None = None,
    ) -> None:
        self.settings, writing, run = settings, settings.writing, settings.run
        main = JudgeChoice(settings.roles.judge, settings.own_judge, settings.templates)
        self.grader = grader = Grader(main, settings.ranking, settings.show_thinking, settings.judges)
        self.usage = grader.usage
        self.writer = None
        if writing and settings.roles.writer:
            self.writer = RubricWriter(writing, settings.roles.writer, grader, settings.rubric, settings.mode)
        self._stand_in = StandIn(settings) if settings.student else None
        self.recorder = Recorder(run, settings, grader, first_version, self._stand_in) if run else None
        self._marks = PolicyMarks(self.recorder, tally)
        for criterion in settings.rubric.criteria if settings.roles.judge.name == DEFAULT_JUDGE else ():
            if not (criterion.check or criterion.judge) and NEGATION.search(criterion.text):
                said = "The default judge rates negated criteria low even when they are met: %s. "
                advice = "Say it without the negation, and flip the sign of its weight."
                logger.warning(said + advice, quoted(criterion.text))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a worker of the same job, never a restart of it. It has its own judge and token count."""
        return Pipeline, (self.settings, self.recorder and self.recorder.first_version, self._marks.tally)

    def score(self, requests: list[Request], workers: Workers | None = None, records: bool = True) -> list[Scored]:
        """Returns the scores of each request. Unless it `records`, the run gives nothing but the policy's marks."""
        workers = workers or Workers()
        marked = self._marked(requests, workers, records)
        with closing(self._stages(marked, workers, records)) as stages:
            *_, scored = (result_of(future) for future, _ in stages)
            return scored

    async def ascore(self, requests: list[Request], records: bool = True) -> list[Scored]:
        """Does what `score` does, without blocking the event loop."""
        marked = self._marked(requests, Workers(), records)
        stages = self._stages(marked, Workers(), records)

        def until_it_must_wait() -> Stage:
            return next((future, size) for future, size in stages if not (size and future.done()))

        try:
            while (stage := await asyncio.to_thread(until_it_must_wait))[1]:
                await asyncio.wrap_future(stage[0])
            return stage[0].result()
        finally:
            # After a cancellation a thread may still be inside it. It is then closed when that thread lets go of it.
            with suppress(ValueError):
                stages.close()

    def stream(
        self, items: Iterable[T], request_of: Callable[[T], Request], workers: Workers | None = None
    ) -> Generator[tuple[T, Scored], None, None]:
        """Yields each item with its scores, in order, while later ones are already under way.

        A group is stored before it is yielded, in place of any copy that an earlier command left in the run.
        """
        workers = workers or Workers()
        marked = self._marked_stream(items, request_of, workers)
        begun = ((item, self._stages([request], workers, replaces_copies=True)) for item, request in marked)
        stage = in_order(((each, *next(each[1])) for each in begun), GROUPS_UNDER_WAY * workers.number)
        with ExitStack() as stack:
            stack.enter_context(closing(stage))
            for most in [_UNDER_WAY_WITH_A_STUDENT] * 2 if self._stand_in else [VERDICTS_UNDER_WAY]:
                stage = in_order(((each, *next(each[1])) for each, _ in stage), most * workers.number)
                stack.enter_context(closing(stage))
            for (item, stages), _ in stage:
                [(recorded, _)] = stages
                yield item, recorded.result()[0]

    def close(self) -> None:
        with ExitStack() as stack:
            for part in (self.grader, self.writer, self.recorder):
                if part:
                    stack.callback(part.close)

    def _marked(self, requests: list[Request], workers: Workers, records: bool = True) -> Iterator[Request]:
        """Yields the requests with the policy's marks. It is lazy so that `ascore` reads the run off the event loop."""
        groups = [request.group for request in requests]
        inferred = workers.on_first(lambda: self._marks.inferred(groups, records))
        marked = [request.marked(inferred) for request in requests]
        self._marks.watch([request.group for request in marked])
        yield from marked

    def _marked_stream(
        self, items: Iterable[T], request_of: Callable[[T], Request], workers: Workers
    ) -> Iterator[tuple[T, Request]]:
        """The first groups are counted together, so that a file's first row is read as its later ones are."""
        rest, first_items, first_requests, count = iter(items), [], [], 0
        for item in rest:
            first_items.append(item)
            first_requests.append(request_of(item))
            count += len(first_requests[-1].group.rollouts)
            if count >= FIRST_ROLLOUTS:
                break
        yield from zip(first_items, self._marked(first_requests, workers), strict=True)
        for item in rest:
            [request] = self._marked([request_of(item)], workers)
            yield item, request

    def _stages(
        self, marked: Iterable[Request], workers: Workers, records: bool = True, replaces_copies: bool = False
    ) -> Generator[Stage, None, None]:
        """Yields the future and the size of each stage in turn: the rubric, judging, and last, of size 0, the scores.

        With a student, judging takes two. The caller waits for each in its own way before it asks for the next, so the
        sequence is written only here.
        """
        requests, recorder = list(marked), self.recorder if records else None
        groups, writer = [request.group for request in requests], self.writer
        writing = workers.shared(groups, writer.start) if writer else finished([*map(Written.as_given, groups)])
        deciding = self._decided(requests, [self.settings.rubric] * len(requests), workers)
        yield both(writing, deciding), len(groups) or 1

        written, requests, unrecorded = writing.result(), deciding.result(), [Assignment()] * len(groups)

        def job_of(at: int, assignment: Assignment) -> Job:
            return self._job(requests[at], written[at], assignment)

        assignments = workers.on_first(lambda: recorder.begin(groups, job_of)) if recorder else unrecorded
        with ExitStack() as stack:
            if recorder:
                stack.callback(recorder.end, assignments)
                if assignments:
                    recorder.follow(assignments[0])
                # An edit of the rubric may have brought conditions of its own.
                requests = result_of(self._decided(requests, list(map(self._rubric_under, assignments)), workers))
            jobs = [job_of(*each) for each in enumerate(assignments)]
            if self._stand_in and records:
                steps = (
                    [assignment.step for assignment in assignments] if recorder else [group.step for group in groups]
                )
                scores = yield from self._judged_with_a_student(jobs, next(iter(steps), None), workers)
            else:
                scores = yield from self._judged(jobs, workers)
            if recorder:
                rows = zip(jobs, scores, assignments, (request.receipts for request in requests), strict=True)
                workers.on_first(lambda: recorder.record(rows, replaces_copies))
        yield finished(list(map(Scored, jobs, scores))), 0

    def _judged(self, jobs: list[Job], workers: Workers) -> Generator[Stage, None, list[list[Score]]]:
        judging = workers.shared(jobs, self.grader.start)
        try:
            yield judging, sum(job.size for job in jobs) or 1
            return judging.result()
        finally:
            judging.cancel()

    def _judged_with_a_student(
        self, jobs: list[Job], step: int | None, workers: Workers
    ) -> Generator[Stage, None, list[list[Score]]]:
        stand_in = self._stand_in
        assert stand_in

        def store() -> "RunStore | None":
            return self.recorder.store if self.recorder else None

        # Only the first process has a student and a run, so only there is this ever called.
        sharing = cache(lambda: stand_in.sharing(jobs, step, store()))

        first = workers.on_first(lambda: sharing().first)
        scored_first = yield from self._judged([jobs[at] for at in first], workers)
        rest = workers.on_first(lambda: sharing().rest(scored_first))
        scored_rest = yield from self._judged([replace(jobs[at], known=known) for at, known in rest.items()], workers)

        by_place = dict(zip([*first, *rest], [*scored_first, *scored_rest], strict=True))
        scored = [by_place[at] for at in range(len(jobs))]
        marked: list[list[Score]] = workers.on_first(lambda: stand_in.finish(sharing(), scored, step, store()))
        return marked

    def _decided(self, requests: list[Request], rubrics: list[Rubric], workers: Workers) -> Future[list[Request]]:
        """Returns the future of the requests with each condition of these rubrics, and of their rows', decided."""
        asked = (request.conditions.job_for(request.group, own) for request, own in zip(requests, rubrics, strict=True))
        jobs = {at: job for at, job in enumerate(asked) if job and not _image_fault_in(job.group)}
        if not jobs:
            return finished(requests)
        judging = workers.shared(list(jobs.values()), self.grader.start)

        async def with_answers() -> list[Request]:
            decided = list(requests)
            for at, scores in zip(jobs, await asyncio.wrap_future(judging), strict=True):
                decided[at] = requests[at]._replace(conditions=requests[at].conditions.with_answers(scores))
            return decided

        return submit(with_answers())

    def _rubric_under(self, assignment: Assignment) -> Rubric:
        own = self.settings.rubric
        return (assignment.edited and assignment.edited.rubric_from(own)) or own

    def _job(self, request: Request, written: Written, assignment: Assignment) -> Job:
        own, mode, task = self._rubric_under(assignment), self.settings.mode, request.group.task
        decided, row = request.conditions.decided, written.rubric
        notes, error = written.remarks(own.for_task(task))
        plan = Plan(_MISSING_RUBRIC if error else _UNSCORABLE, None, mode, request.group.rubric, decided)
        error = error or _image_fault_in(request.group) or request.conditions.error
        if not error:
            applying = own.for_task(task).where(decided).criteria + row.where(decided).criteria
            if False in decided.values() and not any(criterion.weight for criterion in applying):
                error = NONE_APPLIES
            else:
                plan = plan_for(own, row, mode, assignment.learned, self.settings.guards_for(applying), task, decided)
        notes = request.notes + request.conditions.notes + notes
        return Job(request.group, plan, request.known, notes, written.failure, error, not self.settings.all_verdicts)


def _image_fault_in(group: Group) -> str | None:
    return next((image.fault for rollout in group.rollouts for image in rollout.images if image.is_outage), None)


def _answers(group: Group) -> list[str]:
    return [parts.answer for rollout in group.rollouts for parts in rollout.as_judged(False).parts]
