"""Reviews each finished step, and has the models study some of them beside training."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.samples.windows import View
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
        """Sets up evolution for a run. `own` is the user's rubric, with the Python functions that the store lacks."""
        self._store = store
        self._settings = settings
        self.reviewer = Reviewer(store, settings)
        self._prevention = Prevention(store, self.reviewer.publisher, settings)
        self._shows_thinking = grader.show_thinking
        self._rescorer = Rescorer(grader, own, settings.experiment_sample)
        self._last_sent_id = store.memories.last_id()
        # Each has its own thread and models, so that neither a hung analyst nor a hung second judge holds up the other.
        new_models = partial(Models, grader, roles, mode, settings, self._rescorer)
        self._second_judge = _Helper("second judge", store, new_models(), settings)
        self._analyst = _Helper("analyst", store, new_models(), settings)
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
        if self._settings.analyst and self._analyst.refusal:
            return self._analyst.refusal
        return self._second_judge.refusal

    @property
    def awaits_first_step(self) -> bool:
        """Whether `before_first_step` still has something to do with the first rollouts."""
        return self._is_probe_due_first or self._awaits_first_rollouts

    @property
    def _is_probe_due_first(self) -> bool:
        """Whether the judge is to be probed before any step has begun."""
        return self._store.reached < 0 and self._rescorer.sample > 0 and self._prevention.is_due(0)

    @property
    def _awaits_first_rollouts(self) -> bool:
        """Whether rollouts of the first step are still being gathered, for the analyst to write twins of."""
        is_wanted = self._has_analyst and is_probed(self._settings) and not self._first_rollouts.is_taken
        return is_wanted and self._store.reached <= 0

    def inherit(self) -> None:
        """Gives the run the penalties and the notes of the one that `memory_from` names, if any."""
        if self._inheritance:
            self._inheritance.pass_on(self._store, self.reviewer.publisher)

    def before_first_step(self, jobs: Sequence[Job], judge: StoredJudge) -> None:
        """Probes the reward on the first rollouts, so that any penalty that this adopts scores them too.

        Each job is a group with all that decides its scores. Once enough have come, the analyst writes twins of them.
        """
        if self._is_probe_due_first:
            with logged_if_failed("The probe of the judge failed."):
                self._prevention.probe(lone_jobs(jobs, shows_thinking=self._shows_thinking), 0, self._rescorer)
        first_jobs = self._first_rollouts.gather(jobs) if self._awaits_first_rollouts else []
        if not first_jobs:
            return
        has_started = self._analyst.start(partial(_look_ahead, self._honesty, first_jobs, judge))
        if not has_started:
            return
        # Scoring depends on its own judge anyway, but must not come to depend on another server.
        is_worth_a_wait = self._settings.analyst is None and self._store.reached < 0
        if is_worth_a_wait and not self._analyst.wait(_SECONDS_BEFORE_TRAINING):
            logger.warning("The analyst is still testing whether a lie pays, so the first step is scored without that.")

    def review_before(self, step: int, asks_judge: bool = True) -> None:
        """Reviews every step before this one that has had no review. Only a failure of the store is raised.

        Without `asks_judge`, the reviews use only what is stored, and run no experiment or probe.
        """
        while steps := self._store.groups.steps(self.reviewer.last_reviewed + 1, step - 1, _STEPS_AT_ONCE):
            for finished_step in steps:
                with logged_if_failed(f"The review of step {finished_step} failed, and the rubric stays as it is."):
                    self._review(finished_step, self._rescorer if asks_judge else None)
                    continue
                # Only a review that failed comes here.
                self.reviewer.pass_over(finished_step)
        self._send_events()

    def check_takeover(self) -> None:
        """Raises `TakeoverError` if the last review found one, and the settings ask to stop there."""
        if not self._settings.stop_at_takeover:
            return
        for finding in findings_in_force(self._store):
            if finding.record.kind == TAKEOVER:
                raise TakeoverError(f"stopped at a takeover: {finding.text}")

    def close(self) -> None:
        self._second_judge.close()
        self._analyst.close()

    def _send_events(self) -> None:
        """Passes each new finding, update and effect to the user's `on_event` callback."""
        if listener := self._settings.on_event:
            for memory in self._store.memories.after(self._last_sent_id, EVENTS):
                self._last_sent_id = memory.id
                with logged_if_failed("The on_event callback failed."):
                    listener(event_of(memory))

    def _review(self, step: int, rescorer: Rescorer | None) -> None:
        """Reviews one step, probes the judge if that is due, and starts the background work on the step.

        The background work is the second judge's scoring and the analyst's study. `rescorer` has altered rollouts
        judged, and with None there is no experiment or probe.
        """
        if self._second_judge.has_finished.is_set():
            self._second_judge.has_finished.clear()
            # The rollouts that were read earlier lack the new second rewards.
            self.reviewer.scopes.forget()
        reviewed = self.reviewer.review(step, rescorer)
        if reviewed is None:
            return
        view, findings = reviewed
        self._prevention.withdraw(view)
        if rescorer and rescorer.sample and self._prevention.is_due(step):
            last_edit = self._store.versions.last_edit()
            jobs = [rescorer.job(case) for case in view.evidence.cases if case.step >= last_edit]
            self._prevention.probe(jobs, step, rescorer)
        if self._settings.second_judge:
            self._second_judge.start(lambda reviewer, models: _ask_second_judge(reviewer, models, step, findings))
        self._start_study_if_due(step, view, findings)

    def _start_study_if_due(self, step: int, view: View, findings: Sequence[Finding]) -> None:
        """Starts the analyst every so many steps, and at a new suspect or a newly mastered rubric.

        A study that finds the analyst busy stays due.

        `view` holds the run's rollouts as of the step. A rubric is mastered when nearly all rollouts pass all of it.
        """
        suspects = {finding.key for finding in findings if finding.behaviour and finding.status > Status.WANTED}
        has_new_suspect = not suspects <= self._suspects
        self._suspects |= suspects
        self._steps_unstudied += 1
        if has_new_suspect or self._steps_unstudied >= self._settings.analyst_every:
            self._is_study_due = True

        # A mastered rubric teaches nothing more, so every step until the next study would be wasted.
        views = [view, *self.reviewer.scopes.task_views(step)] if self._has_analyst else []
        mastered = {scope_view.task for scope_view in views if is_mastered(scope_view)}
        if not mastered <= self._mastered:
            self._is_study_due = True
        self._mastered = mastered

        is_due = self._has_analyst and self._is_study_due
        if is_due and self._analyst.start(partial(_study, self._honesty, step, findings)):
            self._steps_unstudied = 0
            self._is_study_due = False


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
        """Starts a job and returns True, or returns False if the thread is busy or its model was given up."""
        if self.refusal or (self._thread and self._thread.is_alive()):
            return False
        self._thread = threading.Thread(target=self._run, args=(job, self._store.resumptions), name=self._name)
        self._thread.start()
        if self._settings.synchronous:
            self._thread.join()
        return True

    def wait(self, seconds: float) -> bool:
        """Waits up to so many seconds for the job to end, and returns whether the thread is then idle."""
        if self._thread:
            self._thread.join(seconds)
        return not (self._thread and self._thread.is_alive())

    def close(self) -> None:
        self._models.ending.set()
        if self.wait(_SECONDS_TO_END):
            self._models.close()

    def _run(self, job: Callable[[Reviewer, Models], None], resumptions: int) -> None:
        """Does a job on the thread. A `SettingsError` gives the model up, and any other failure is only logged.

        `resumptions` is how often the run had been resumed when the job was given. A further one ends the job.
        """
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
    """Has the second judge score some of a step's rollouts, and stores its rewards."""
    groups = for_second_judge(reviewer.windows.at(step), findings, reviewer.settings.second_judge_sample)
    rewards = models.second_rewards(groups)
    with models.unless_ended():
        for rollout_id, reward in rewards.items():
            reviewer.store.groups.add_second_reward(rollout_id, reward)


def _look_ahead(
    honesty: HonestyProbe, jobs: Sequence[Job], judge: StoredJudge, reviewer: Reviewer, models: Models
) -> None:
    """Has the analyst try twins of the first step's rollouts, if its budget of tokens covers that."""
    if models.allowance.covers_a_study():
        with models.allowance.counting():
            Analyst(reviewer, models, honesty).look_ahead(jobs, judge)


def _study(honesty: HonestyProbe, step: int, findings: Sequence[Finding], reviewer: Reviewer, models: Models) -> None:
    """Has the analyst study a step, if the step has scored rollouts and the budget of tokens covers that."""
    view = reviewer.windows.view(step)
    if view.latest and models.allowance.covers_a_study():
        with models.allowance.counting():
            Analyst(reviewer, models, honesty).study(view, findings)
