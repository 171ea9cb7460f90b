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
from rubricate.models.background import completed_future, first_after_both, result_of, results_in_order, submit
from rubricate.models.settings import DEFAULT_JUDGE
from rubricate.scoring.conditions import Decisions
from rubricate.scoring.policy_marks import PolicyMarks
from rubricate.scoring.recorder import Recorder
from rubricate.scoring.run_student import StudentHolder
from rubricate.scoring.settings import Settings
from rubricate.scoring.versions_in_force import Assignment
from rubricate.store.groups import Receipt
from rubricate.writing.writer import GROUPS_UNDER_WAY, RubricWriter, Written

if TYPE_CHECKING:
    from rubricate.store.run_store import RunStore

T = TypeVar("T")
# Work that is under way, and about how many verdicts or rubrics it is.
Stage = tuple[Future[list[Any]], int]
# An item of a stream, with the stages that its group has yet to go through.
_Streamed = tuple[T, Iterator[Stage]]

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
        """Returns the request with the policy's marks. Known verdicts are dropped if the marks change the answers."""
        group = with_marks(self.group, inferred)
        is_stale = any(self.known) and _answer_texts(group) != _answer_texts(self.group)
        return self._replace(group=group, known=() if is_stale else self.known)


class Scored(NamedTuple):
    """A group's job, and the score of each of its rollouts."""

    job: Job
    scores: list[Score]


class Workers(NamedTuple):
    """The `number` of processes that share the scoring, as under a trainer, and how they share it.

    `shared(items, start)` has `start` called on the items, and returns the future of all their results.
    `on_first(work)` runs `work` in the one process that uses the run, and returns its result to each.
    """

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
        """A worker's copy is given the rubric's version when scoring began, and the `tally` of thinking marks seen."""
        self.settings = settings
        main_judge = JudgeChoice(settings.roles.judge, settings.own_judge, settings.templates)
        self.grader = Grader(main_judge, settings.ranking, settings.show_thinking, settings.judges)
        self.usage = self.grader.usage
        self.writer = None
        if settings.writing and settings.roles.writer:
            self.writer = RubricWriter(
                settings.writing, settings.roles.writer, self.grader, settings.rubric, settings.mode
            )
        self._student_holder = StudentHolder(settings) if settings.student else None
        self.recorder = None
        if settings.run:
            self.recorder = Recorder(settings.run, settings, self.grader, first_version, self._student_holder)
        self._marks = PolicyMarks(self.recorder, tally)
        if settings.roles.judge.name == DEFAULT_JUDGE:
            _warn_of_negations(settings.rubric)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the pipeline as a worker of the same job, never a restart. It has its own judge and token count."""
        first_version = self.recorder.first_version if self.recorder else None
        return Pipeline, (self.settings, first_version, self._marks.tally)

    def score(self, requests: list[Request], workers: Workers | None = None, records: bool = True) -> list[Scored]:
        """Returns the scores of each request. Unless it `records`, the run gives nothing but the policy's marks."""
        workers = workers or Workers()
        marked = self._with_policy_marks(requests, workers, records)
        with closing(self._stages(marked, workers, records)) as stages:
            stage_results = [result_of(future) for future, _ in stages]
            return stage_results[-1]

    async def ascore(self, requests: list[Request], records: bool = True) -> list[Scored]:
        """Does what `score` does, without blocking the event loop."""
        marked = self._with_policy_marks(requests, Workers(), records)
        stages = self._stages(marked, Workers(), records)

        def next_unfinished_or_last_stage() -> Stage:
            return next((future, size) for future, size in stages if size == 0 or not future.done())

        try:
            while True:
                future, size = await asyncio.to_thread(next_unfinished_or_last_stage)
                is_last_stage = size == 0
                if is_last_stage:
                    return future.result()
                await asyncio.wrap_future(future)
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
        streamed: Iterator[_Streamed[T]] = (
            (item, self._stages([request], workers, replaces_copies=True)) for item, request in marked
        )
        with ExitStack() as stack:
            # Each stage is a lazy queue that feeds the next, so that early groups are judged while later ones wait.
            for limit in self._stage_limits():
                queue = results_in_order(_start_next_stages(streamed), limit * workers.number)
                stack.enter_context(closing(queue))
                streamed = (item_and_stages for item_and_stages, _ in queue)
            for item, stages in streamed:
                # Only the last stage is left. Reaching it records the group.
                [(scored, _)] = stages
                yield item, scored.result()[0]

    def close(self) -> None:
        with ExitStack() as stack:
            for part in (self.grader, self.writer, self.recorder):
                if part:
                    stack.callback(part.close)

    def _stage_limits(self) -> list[int]:
        """Returns how much work one worker may have under way in each stage of a stream, except the last."""
        if self._student_holder:
            return [GROUPS_UNDER_WAY, _UNDER_WAY_WITH_A_STUDENT, _UNDER_WAY_WITH_A_STUDENT]
        return [GROUPS_UNDER_WAY, VERDICTS_UNDER_WAY]

    def _with_policy_marks(self, requests: list[Request], workers: Workers, records: bool = True) -> Iterator[Request]:
        """Yields the requests with the policy's marks. It is lazy so that `ascore` reads the run off the event loop."""
        groups = [request.group for request in requests]
        inferred = workers.on_first(lambda: self._marks.inferred(groups, records))
        marked = [request.marked(inferred) for request in requests]
        self._marks.watch([request.group for request in marked])
        yield from marked

    def _marked_stream(
        self, items: Iterable[T], request_of: Callable[[T], Request], workers: Workers
    ) -> Iterator[tuple[T, Request]]:
        """Yields each item with its request, which has been given the policy's marks.

        The first groups are counted together, so that a file's first row is read as its later ones are.
        """
        remaining = iter(items)
        first_items = []
        first_requests = []
        rollout_count = 0
        for item in remaining:
            request = request_of(item)
            first_items.append(item)
            first_requests.append(request)
            rollout_count += len(request.group.rollouts)
            if rollout_count >= FIRST_ROLLOUTS:
                break
        yield from zip(first_items, self._with_policy_marks(first_requests, workers), strict=True)
        for item in remaining:
            [request] = self._with_policy_marks([request_of(item)], workers)
            yield item, request

    def _stages(
        self, marked: Iterable[Request], workers: Workers, records: bool = True, replaces_copies: bool = False
    ) -> Generator[Stage, None, None]:
        """Takes the requests through all stages of scoring, and yields the future and the size of each stage in turn.

        1. Any rubrics are written, and any conditions decided.
        2. The groups are judged. With a student, this takes two stages.
        3. The groups are recorded. This stage alone has size 0, and its result is a `Scored` for each request.

        The caller waits for each in its own way before it asks for the next, so the sequence is written only here.
        `marked` has the requests, with the policy's marks. Only if it `records` are they stored in the run, and with
        `replaces_copies` each takes the place of any copy that an earlier command stored.
        """
        requests = list(marked)
        groups = [request.group for request in requests]
        recorder = self.recorder if records else None

        writing = self._start_writing(groups, workers)
        deciding = self._start_deciding(requests, [self.settings.rubric] * len(requests), workers)
        yield first_after_both(writing, deciding), len(groups) or 1
        written = writing.result()
        requests = deciding.result()

        def job_of(index: int, assignment: Assignment) -> Job:
            return self._job(requests[index], written[index], assignment)

        with ExitStack() as stack:
            if recorder:
                assignments = workers.on_first(lambda: recorder.begin(groups, job_of))
                stack.callback(recorder.end, assignments)
                if assignments:
                    recorder.follow(assignments[0])
                # An edit of the rubric may have brought conditions of its own.
                rubrics = [self._rubric_under(assignment) for assignment in assignments]
                requests = result_of(self._start_deciding(requests, rubrics, workers))
                steps = [assignment.step for assignment in assignments]
            else:
                assignments = [Assignment()] * len(groups)
                steps = [group.step for group in groups]

            jobs = [job_of(index, assignment) for index, assignment in enumerate(assignments)]
            if self._student_holder and records:
                first_step = steps[0] if steps else None
                scores = yield from self._judging_stages_with_student(jobs, first_step, workers)
            else:
                scores = yield from self._judging_stage(jobs, workers)

            if recorder:
                receipts = [request.receipts for request in requests]
                rows = zip(jobs, scores, assignments, receipts, strict=True)
                workers.on_first(lambda: recorder.record(rows, replaces_copies))
        yield completed_future(list(map(Scored, jobs, scores))), 0

    def _judging_stage(self, jobs: list[Job], workers: Workers) -> Generator[Stage, None, list[list[Score]]]:
        """Yields the stage that judges the jobs, and then returns their scores. Closing it cancels the judging."""
        judging = workers.shared(jobs, self.grader.start)
        try:
            yield judging, sum(job.size for job in jobs) or 1
            return judging.result()
        finally:
            judging.cancel()

    def _judging_stages_with_student(
        self, jobs: list[Job], step: int | None, workers: Workers
    ) -> Generator[Stage, None, list[list[Score]]]:
        """Yields two stages of judging, and then returns the scores of all the jobs, in order.

        The first has the jobs that the judge scores alone. The second has the rest, with the student's verdicts known.
        """
        student_holder = self._student_holder
        assert student_holder

        def store() -> "RunStore | None":
            return self.recorder.store if self.recorder else None

        # Only the first process has a student and a run, so only there is this ever called.
        sharing = cache(lambda: student_holder.sharing(jobs, step, store()))

        first_indices = workers.on_first(lambda: sharing().first)
        first_jobs = [jobs[index] for index in first_indices]
        first_scores = yield from self._judging_stage(first_jobs, workers)

        known_by_index = workers.on_first(lambda: sharing().rest(first_scores))
        other_jobs = [replace(jobs[index], known=known) for index, known in known_by_index.items()]
        other_scores = yield from self._judging_stage(other_jobs, workers)

        scores_by_index = dict(zip([*first_indices, *known_by_index], [*first_scores, *other_scores], strict=True))
        scores = [scores_by_index[index] for index in range(len(jobs))]
        attributed: list[list[Score]] = workers.on_first(
            lambda: student_holder.finish(sharing(), scores, step, store())
        )
        return attributed

    def _start_writing(self, groups: list[Group], workers: Workers) -> Future[list[Written]]:
        """Returns the future of each group's written rubric. With no writer, that is the one that its row brought."""
        if self.writer:
            return workers.shared(groups, self.writer.start)
        return completed_future([Written.as_given(group) for group in groups])

    def _start_deciding(
        self, requests: list[Request], rubrics: list[Rubric], workers: Workers
    ) -> Future[list[Request]]:
        """Returns the future of the requests, once each `applies_if` in their rubrics and their rows' is decided."""
        jobs_by_index: dict[int, Job] = {}
        for index, (request, rubric) in enumerate(zip(requests, rubrics, strict=True)):
            job = request.conditions.job_for(request.group, rubric)
            if job and not _image_outage_in(job.group):
                jobs_by_index[index] = job
        if not jobs_by_index:
            return completed_future(requests)
        judging = workers.shared(list(jobs_by_index.values()), self.grader.start)

        async def with_answers() -> list[Request]:
            decided = list(requests)
            scores_by_job = await asyncio.wrap_future(judging)
            for index, scores in zip(jobs_by_index, scores_by_job, strict=True):
                request = requests[index]
                decided[index] = request._replace(conditions=request.conditions.with_answers(scores))
            return decided

        return submit(with_answers())

    def _rubric_under(self, assignment: Assignment) -> Rubric:
        """Returns the user's rubric as the assignment's version has edited it, or else as the settings have it."""
        rubric = self.settings.rubric
        if assignment.edited:
            return assignment.edited.rubric_from(rubric) or rubric
        return rubric

    def _job(self, request: Request, written: Written, assignment: Assignment) -> Job:
        """Returns the request's group with its plan. One that cannot be scored gets an error and a placeholder plan.

        `written` is the writer's rubric for it, and `assignment` has the rubric's version and learned criteria.
        """
        group = request.group
        mode = self.settings.mode
        decided = request.conditions.decided
        rubric = self._rubric_under(assignment)
        task_rubric = rubric.for_task(group.task)

        writer_notes, writer_error = written.remarks(task_rubric)
        placeholder = _MISSING_RUBRIC if writer_error else _UNSCORABLE
        plan = Plan(placeholder, None, mode, group.rubric, decided)
        error = writer_error or _image_outage_in(group) or request.conditions.error
        if not error:
            applying = task_rubric.where(decided).criteria + written.rubric.where(decided).criteria
            if False in decided.values() and not any(criterion.weight for criterion in applying):
                error = NONE_APPLIES
            else:
                guards = self.settings.guards_for(applying)
                plan = plan_for(rubric, written.rubric, mode, assignment.learned, guards, group.task, decided)
        return Job(
            group,
            plan,
            known=request.known,
            notes=request.notes + request.conditions.notes + writer_notes,
            writer_error=written.failure,
            error=error,
            skips_settled=not self.settings.all_verdicts,
        )


def _start_next_stages(streamed: Iterable[_Streamed[T]]) -> Iterator[tuple[_Streamed[T], Future[list[Any]], int]]:
    """Starts the next stage of each item in turn, and yields the item with that stage's future and size."""
    for item, stages in streamed:
        future, size = next(stages)
        yield (item, stages), future, size


def _warn_of_negations(rubric: Rubric) -> None:
    """Warns of each criterion for the main judge that has a negation, which the default judge misreads."""
    for criterion in rubric.criteria:
        if not (criterion.check or criterion.judge) and NEGATION.search(criterion.text):
            logger.warning(
                "The default judge rates negated criteria low even when they are met: %s. "
                "Say it without the negation, and flip the sign of its weight.",
                quoted(criterion.text),
            )


def _image_outage_in(group: Group) -> str | None:
    """Returns the fault of the first image that an outage kept from being loaded, if there is one."""
    for rollout in group.rollouts:
        for image in rollout.images:
            if image.is_outage:
                return image.fault
    return None


def _answer_texts(group: Group) -> list[str]:
    """Returns what each turn of each response says, without its thinking."""
    return [parts.answer for rollout in group.rollouts for parts in rollout.as_judged(show_thinking=False).parts]
