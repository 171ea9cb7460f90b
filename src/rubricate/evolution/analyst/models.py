"""The models that evolution calls, from its own thread, within a deadline."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from rubricate.behaviours.kinds.judged import behaviour_for_statement
from rubricate.behaviours.reading.asked_for import CriteriaReader
from rubricate.behaviours.reading.checklist import ChecklistReader
from rubricate.behaviours.reading.parts import ShownRollout, fill_about
from rubricate.behaviours.rescoring import Rescorer, job_of
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.core import Criterion, Job, JudgmentError, Mode, Score, SettingsError, logger
from rubricate.evolution.analyst.allowance import Allowance
from rubricate.evolution.recall import Embed
from rubricate.evolution.settings import Evolution
from rubricate.judging.grader import Grader
from rubricate.judging.judges.opening import open_embedder, open_model
from rubricate.judging.ranking.settings import ranking_for
from rubricate.models import background
from rubricate.models.background import Handle, gather_or_cancel, or_failure
from rubricate.models.protocol import Form, TooLongError
from rubricate.models.roles import Roles
from rubricate.store.run_store import RunStore

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.05


class EndedError(Exception):
    """The scorer was closed, or the run resumed from an earlier step."""


class Models:
    """The analyst, the second judge and the embedder, each opened when it is needed, and the training judge."""

    def __init__(self, grader: Grader, roles: Roles, mode: Mode, settings: Evolution, rescorer: Rescorer) -> None:
        self.rescorer = rescorer
        self._timeout = settings.timeout
        self._analyst = self._second_grader = self._embedder = None
        self._embedder_name = ""
        self.allowance = Allowance(settings, grader)
        if roles.analyst:
            self._analyst = Handle(partial(open_model, roles.analyst, self.allowance.budget))
        if roles.second_judge:
            is_served = roles.second_judge.base_url is not None
            self._second_grader = grader.with_judge(roles.second_judge, ranking_for(mode, is_served))
        if roles.embedder:
            self._embedder = Handle(partial(open_embedder, roles.embedder))
            self._embedder_name = roles.embedder.name
        self._reader: ChecklistReader | None = None
        self._criteria_reader: CriteriaReader | None = None
        self._deadline = 0.0
        self._store: RunStore | None = None
        self._resumptions = 0
        self.ending = threading.Event()

    def begin(self, store: RunStore, resumptions: int) -> None:
        """Starts a job's deadline, and notes its store and how often the run had been resumed when it was given."""
        self._deadline = time.monotonic() + self._timeout
        self._store = store
        self._resumptions = resumptions

    @contextmanager
    def unless_ended(self) -> Iterator[None]:
        """Opens a transaction, or raises `EndedError` if what is being studied no longer belongs to the run."""
        if self._store is None:
            raise EndedError
        with self._store.transaction():
            if self.ending.is_set() or self._store.resumptions != self._resumptions:
                raise EndedError
            yield

    @property
    def reader(self) -> ChecklistReader:
        """The analyst as a reader, which tells whether statements are true of rollouts.

        It is kept, so that it is tried on the known examples once.
        """
        assert self._analyst
        analyst = self._analyst.get()
        if self._reader is None or self._reader.model is not analyst:
            self._reader = ChecklistReader(analyst, self._wait_for)
            self._criteria_reader = CriteriaReader(self._reader)
        return self._reader

    def is_asked_for(self, penalty: Criterion, criteria: Sequence[Criterion]) -> bool | None:
        """Returns whether a criterion asks for what a judged penalty is against, or None if the analyst cannot tell."""
        assert self.reader and self._criteria_reader
        return self._criteria_reader.read_closely(behaviour_for_statement(penalty.text), criteria)

    def fill_about(self, cases: Sequence[Case], form_for: Callable[[Case, ShownRollout], Form]) -> list[Any]:
        """Has the analyst fill in a form about each whole rollout. Returns what it wrote, or a `JudgmentError`."""
        analyst = self.reader.model
        work = (fill_about(analyst, case.rollout, (), partial(form_for, case)) for case in cases)
        return self._wait_for(background.submit(gather_or_cancel(map(or_failure, work))))

    def fill_each(self, choices: Sequence[Sequence[Form]]) -> list[tuple[int, Any] | JudgmentError]:
        """Has the analyst answer one form, a prompt with a JSON schema, from each list: the first to fit its context.

        Returns, for each list, that form's index and what was written, or a `JudgmentError`.
        """
        assert self._analyst
        analyst = self._analyst.get()

        async def first_fitting(forms: Sequence[Form]) -> tuple[int, Any]:
            for place, form in enumerate(forms[:-1]):
                try:
                    return place, await analyst.fill(form)
                except TooLongError:
                    continue
            return len(forms) - 1, await analyst.fill(forms[-1])

        work = (or_failure(first_fitting(forms)) for forms in choices)
        return self._wait_for(background.submit(gather_or_cancel(work)))

    def with_embedder(self, work: Callable[[str, Embed], T]) -> T | None:
        """Returns what `work` makes with the embedder, or None where there is none or it fails.

        `work` is called with the embedder's name, and with a function that turns texts into vectors.
        """
        if self._embedder is None:
            return None
        try:
            embedder = self._embedder.get()

            def embed(texts: list[str]) -> list[list[float]]:
                return self._wait_for(background.submit(embedder.embed(texts)))

            return work(self._embedder_name, embed)
        except (JudgmentError, SettingsError) as error:
            logger.warning("Memories are searched by their words, as the embedder failed: %s", error)
            if isinstance(error, SettingsError):
                self._embedder = None
            return None

    def judge(self, sample: Sample, criteria: Sequence[Criterion]) -> None:
        """Has the training judge give the verdicts that the sample lacks."""
        self.rescorer.fill_in(sample, criteria, self._wait_for)

    def second_rewards(self, groups: Sequence[Sequence[Case]]) -> dict[int, float]:
        """Returns the second judge's rewards under the user's rubric, by the rollouts' ids."""
        if not self._second_grader:
            return {}
        jobs = [_second_job(cases) for cases in groups]
        scored = self._wait_for(self._second_grader.start(jobs))
        pairs: list[tuple[Case, Score]] = []
        for cases, scores in zip(groups, scored, strict=True):
            pairs += zip(cases, scores, strict=True)
        errors = [score.error for _, score in pairs]
        if errors and all(errors):
            raise JudgmentError(errors[0])
        return {
            case.source.rollout_ids[case.at]: score.reward
            for case, score in pairs
            if not score.is_blamed and score.reward is not None
        }

    def close(self) -> None:
        for opened in (self._analyst, self._embedder, self._second_grader):
            if opened:
                opened.close()

    def _wait_for(self, future: Future[T]) -> T:
        """Returns a future's result. It is cancelled if the scorer closes, the program ends or the deadline passes."""
        try:
            while not wait([future], _SECONDS_BETWEEN_LOOKS).done:
                if self.ending.is_set() or not threading.main_thread().is_alive():
                    raise EndedError
                if time.monotonic() > self._deadline:
                    raise TimeoutError(f"it took over {self._timeout:g} s")
            return future.result()
        finally:
            future.cancel()


def _second_job(cases: Sequence[Case]) -> Job:
    """Returns the job that asks the second judge about the user's rubric, as that scored the group.

    Checks need no second opinion.
    """
    plan = cases[0].source.plan
    checks = [criterion for criterion in plan.rubric.criteria if criterion.check]
    return job_of(cases, replace(plan, rubric=plan.rubric.original), checks)
