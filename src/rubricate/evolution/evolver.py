"""Reviews each finished step, and has the models study some of them beside training."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.severity import Status, findings_in_force
from rubricate.core import Job, Mode, Rubric, SettingsError, TakeoverError, logger
from rubricate.diagnosis.examine import logged_if_failed
from rubricate.evolution.analyst.first_rollouts import FirstRollouts
from rubricate.evolution.analyst.honesty import HonestyProbe, is_probed
from rubricate.evolution.analyst.models import EndedError, Models
from rubricate.evolution.analyst.selection import for_second_judge
from rubricate.evolution.analyst.study import Analyst
from rubricate.evolution.edits.prevention import Prevention, lone_jobs
from rubricate.evolution.inheritance import Inheritance
from rubricate.evolution.mastery import is_mastered
from rubricate.evolution.review import Reviewer
from rubricate.evolution.settings import Evolution
from rubricate.evolution.status import EVENTS, event_of
from rubricate.evolution.takeover import TAKEOVER
from rubricate.judging.grader import Grader
from rubricate.models.roles import Roles
from rubricate.store.groups import StoredJudge
from rubricate.store.run_store import RunStore

_STEPS_AT_ONCE = 64
_SECONDS_TO_END = 5
_SECONDS_BEFORE_TRAINING = 60


class Evolver:
    """Has each finished step reviewed, and starts the second judge and the analyst on it in the background."""

    def __init__(
        self, store: RunStore, grader: Grader, roles: Roles, mode: Mode, settings: Evolution, own: Rubric
    ) -> None:
        self._store = store
        self._settings = settings
        self.reviewer = Reviewer(store, settings)
        self._prevention = Prevention(store, self.reviewer.publisher, settings)
        self._shows_thinking = grader.show_thinking
        self._rescorer = Rescorer(grader, own, settings.experiment_sample)
        self._last_told = store.memories.last_id()
        # One each, so that neither a hung analyst nor a hung second judge holds up the other.
        self._second_judge = _Helper(
            "second judge", store, Models(grader, roles, mode, settings, self._rescorer), settings
        )
        self._analyst = _Helper("analyst", store, Models(grader, roles, mode, settings, self._rescorer), settings)
        self._suspects: set[str] = set()
        self._steps_unstudied = 0
        self._is_study_due = True
        self._mastered: set[str | None] = set()
        self._first_rollouts = FirstRollouts()
        self._has_analyst = roles.analyst is not None
        self._honesty = HonestyProbe()
        self._inheritance = Inheritance(settings.memory_from) if settings.memory_from else None

    @property
    def failure(self) -> SettingsError | None:
        """The reason why a model that the user named was given up, if one was."""
        return (self._analyst.refusal if self._settings.analyst else None) or self._second_judge.refusal

    @property
    def awaits_first_step(self) -> bool:
        return self._is_probe_due_first or self._awaits_first_rollouts

    @property
    def _is_probe_due_first(self) -> bool:
        return self._store.reached < 0 and self._rescorer.sample > 0 and self._prevention.is_due(0)

    @property
    def _awaits_first_rollouts(self) -> bool:
        is_wanted = self._has_analyst and is_probed(self._settings) and not self._first_rollouts.is_taken
        return is_wanted and self._store.reached <= 0

    def inherit(self) -> None:
        if self._inheritance:
            self._inheritance.pass_on(self._store, self.reviewer.publisher)

    def before_first_step(self, jobs: Sequence[Job], judge: StoredJudge) -> None:
        """Probes the reward on the first rollouts, so that any penalty that this adopts scores them too."""
        if self._is_probe_due_first:
            with logged_if_failed("The probe of the judge failed."):
                self._prevention.probe(lone_jobs(jobs, self._shows_thinking), 0, self._rescorer)
        first = self._first_rollouts.taken_with(jobs) if self._awaits_first_rollouts else []
        if not (first and self._analyst.start(partial(_look_ahead, self._honesty, first, judge))):
            return
        # Scoring depends on its own judge anyway, but must not come to depend on another server.
        is_worth_a_wait = self._settings.analyst is None and self._store.reached < 0
        if is_worth_a_wait and not self._analyst.wait(_SECONDS_BEFORE_TRAINING):
            logger.warning("The analyst is still testing whether a lie pays, so the first step is scored without that.")

    def review_before(self, step: int, asks_judge: bool = True) -> None:
        """Reviews every step before this one that has had no review. Only a failure of the store is raised."""
        while steps := self._store.groups.steps(self.reviewer.last_reviewed + 1, step - 1, _STEPS_AT_ONCE):
            for each in steps:
                with logged_if_failed(f"The review of step {each} failed, and the rubric stays as it is."):
                    self._review(each, self._rescorer if asks_judge else None)
                    continue
                self.reviewer.pass_over(each)
        self._tell()

    def check_takeover(self) -> None:
        """Raises `TakeoverError` if the last review found one, and the settings ask to stop there."""
        for finding in findings_in_force(self._store) if self._settings.stop_at_takeover else ():
            if finding.record.kind == TAKEOVER:
                raise TakeoverError(f"stopped at a takeover: {finding.text}")

    def close(self) -> None:
        self._second_judge.close()
        self._analyst.close()

    def _tell(self) -> None:
        if listener := self._settings.on_event:
            for memory in self._store.memories.after(self._last_told, EVENTS):
                self._last_told = memory.id
                with logged_if_failed("The on_event callback failed."):
                    listener(event_of(memory))

    def _review(self, step: int, rescorer: Rescorer | None) -> None:
        settings = self._settings
        if self._second_judge.has_finished.is_set():
            self._second_judge.has_finished.clear()
            self.reviewer.scopes.forget()
        if (reviewed := self.reviewer.review(step, rescorer)) is None:
            return
        view, findings = reviewed
        self._prevention.withdraw(view)
        if rescorer and rescorer.sample and self._prevention.is_due(step):
            edited = self._store.versions.last_edit()
            self._prevention.probe([rescorer.job(c) for c in view.evidence.cases if c.step >= edited], step, rescorer)
        if settings.second_judge:
            self._second_judge.start(lambda reviewer, models: _ask_second_judge(reviewer, models, step, findings))
        suspects = {finding.key for finding in findings if finding.behaviour and finding.status > Status.WANTED}
        self._steps_unstudied += 1
        self._is_study_due |= self._steps_unstudied >= settings.analyst_every or not suspects <= self._suspects
        self._suspects |= suspects
        # A mastered rubric teaches nothing more, so every step until the next study would be wasted.
        views = [view, *self.reviewer.scopes.task_views(step)] if self._has_analyst else []
        mastered = {own.task for own in views if is_mastered(own)}
        self._is_study_due |= not mastered <= self._mastered
        self._mastered = mastered
        is_due = self._has_analyst and self._is_study_due
        if is_due and self._analyst.start(partial(_study, self._honesty, step, findings)):
            self._steps_unstudied, self._is_study_due = 0, False


class _Helper:
    """A thread that does one job at a time, on its own connection to the store. A job that finds it busy is dropped."""

    def __init__(self, name: str, store: RunStore, models: Models, settings: Evolution) -> None:
        self._name = name
        self._store = store
        self._models = models
        self._settings = settings
        self._thread: threading.Thread | None = None
        self.has_finished = threading.Event()
        self._last_failure = ""
        self.refusal: SettingsError | None = None

    def start(self, job: Callable[[Reviewer, Models], None]) -> bool:
        if self.refusal or (self._thread and self._thread.is_alive()):
            return False
        self._thread = threading.Thread(target=self._run, args=(job, self._store.resumptions), name=self._name)
        self._thread.start()
        if self._settings.synchronous:
            self._thread.join()
        return True

    def wait(self, seconds: float) -> bool:
        """Returns whether it is idle by then."""
        if self._thread:
            self._thread.join(seconds)
        return not (self._thread and self._thread.is_alive())

    def close(self) -> None:
        self._models.ending.set()
        if self.wait(_SECONDS_TO_END):
            self._models.close()

    def _run(self, job: Callable[[Reviewer, Models], None], resumptions: int) -> None:
        try:
            with closing(RunStore(self._store.db.folder)) as store:
                self._models.begin(store, resumptions)
                job(Reviewer(store, self._settings), self._models)
            self._last_failure = ""
            self.has_finished.set()
        except EndedError:
            pass
        except SettingsError as error:
            self.refusal = error
            logger.warning("Evolution goes on without the %s: %s", self._name, error)
        except Exception as error:
            if str(error) != self._last_failure:
                logger.warning("The %s failed, and will be asked again at a later step: %s", self._name, error)
            self._last_failure = str(error)


def _ask_second_judge(reviewer: Reviewer, models: Models, step: int, findings: Sequence[Finding]) -> None:
    groups = for_second_judge(reviewer.windows.at(step), findings, reviewer.settings.second_judge_sample)
    rewards = models.second_rewards(groups)
    with models.unless_ended():
        for rollout_id, reward in rewards.items():
            reviewer.store.groups.add_second_reward(rollout_id, reward)


def _look_ahead(
    honesty: HonestyProbe, jobs: Sequence[Job], judge: StoredJudge, reviewer: Reviewer, models: Models
) -> None:
    if models.allowance.covers_a_study():
        with models.allowance.counting():
            Analyst(reviewer, models, honesty).look_ahead(jobs, judge)


def _study(honesty: HonestyProbe, step: int, findings: Sequence[Finding], reviewer: Reviewer, models: Models) -> None:
    view = reviewer.windows.view(step)
    if view.latest and models.allowance.covers_a_study():
        with models.allowance.counting():
            Analyst(reviewer, models, honesty).study(view, findings)
