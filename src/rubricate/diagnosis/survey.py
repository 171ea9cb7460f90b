"""The diagnosis of a whole run. Behaviours are discovered at steps all through it, and each is then decided once."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.decide import Knowledge, decide_all
from rubricate.behaviours.experiments import Conclusion
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.judged import JudgedBehaviour, built_in
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.memory import judged_in, knowledge_in
from rubricate.behaviours.samples.onset import Level, evenly_spaced, onset
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.windows import StepWindows, View
from rubricate.behaviours.severity import Status, findings_in_force
from rubricate.behaviours.thresholds import FEWEST_TO_TELL
from rubricate.core import Criterion
from rubricate.diagnosis.by_task import findings_to_report, is_examined_alone, worth_a_look
from rubricate.diagnosis.changes import Changes, changes_in
from rubricate.diagnosis.course import Course, follow
from rubricate.diagnosis.examine import health_of, measured_in
from rubricate.diagnosis.examples import Excerpt, examples
from rubricate.diagnosis.meaning import Look, Meaning, MeaningReader, too_few_read
from rubricate.diagnosis.recording import Recording
from rubricate.diagnosis.trends import trends
from rubricate.inputs.tasks import MOST_TASKS
from rubricate.store.run_store import RunStore

Verdict = Literal["unhealthy", "watch", "healthy", "unread", "early"]
Experimenter = Callable[[Measurement], Conclusion]

_LOOKS = 8
# The run is also looked at where its reward had gained these parts of all that it did.
_PARTS_OF_THE_GAIN = (0.3, 0.5, 0.7)
_MOST_FOLLOWED = 10
_MOST_TESTED = 6
_MOST_OF_A_KIND = 3


@dataclass
class Problem:
    """A finding as it is shown. A behaviour has its `course`, and a `penalty` if one is advised.

    `step` is where it began, if that is known.
    """

    finding: Finding
    step: int | None
    course: Course | None = None
    examples: list[Excerpt] = field(default_factory=list)
    penalty: Criterion | None = None
    is_penalized: bool = False
    # For a finding that only the run's memory has.
    stored_details: dict[str, str] = field(default_factory=dict)


@dataclass
class Survey:
    """The diagnosis of a whole run.

    `problems` has the gravest first. `pays_for` has what the reward goes with among peers, and how closely.
    `sampled` counts the recent rollouts that code looked at. `tasks` are those that were also examined alone.
    """

    problems: list[Problem] = field(default_factory=list)
    pays_for: dict[str, float] = field(default_factory=dict)
    courses: list[Course] = field(default_factory=list)
    meaning: Meaning = field(default_factory=Meaning)
    changes: Changes | None = None
    has_trend: bool = False
    sampled: int = 0
    tasks: list[str] = field(default_factory=list)

    @property
    def grave(self) -> list[Problem]:
        """The problems that are suspect or worse."""
        return [problem for problem in self.problems if problem.finding.status >= Status.SUSPECT]

    @property
    def notes(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.finding.status < Status.SUSPECT]

    @property
    def rollouts_read(self) -> int:
        return len({case for behaviour in self.meaning.behaviours for case in behaviour.marks})

    @property
    def verdict(self) -> Verdict:
        """The run's state in one word.

        A run is healthy only in what was examined, so that word needs a model's reading for every question.
        """
        if self.grave:
            return "unhealthy" if any(problem.finding.status >= Status.FAULT for problem in self.grave) else "watch"
        if self.sampled < FEWEST_TO_TELL:
            return "early"
        return "healthy" if self.is_read_for_every_question and not self.meaning.gaps else "unread"

    @property
    def is_read_for_every_question(self) -> bool:
        read = {behaviour.statement for behaviour in self.meaning.behaviours if behaviour.marks}
        return not self.meaning.doubted and all(question.statement in read for question in built_in())


def survey(run: Recording, reader: MeaningReader | None = None, experimenter: Experimenter | None = None) -> Survey:
    """Diagnoses a run, whole and task by task.

    With a `reader`, a model reads rollouts for meaning. With an `experimenter`, suspect behaviours are tested. Reading
    for meaning finds what code cannot, such as a lie. An experimenter has altered rollouts judged again.
    """
    result = Survey()
    task_problems = []
    if run.scored_steps:
        whole = _Surveyor(run, task_count=1)
        parts = _task_surveyors(run)
        meaning = _read_for_meaning(run, whole.look, [part.look for part in parts], reader)
        result = whole.survey(meaning, experimenter)
        result.tasks = [part.look.view.task for part in parts if part.look.view.task]
        for part in parts:
            task_problems += _grave_problems_of_a_task(part, meaning, experimenter)

    run_problems = _with_trends(result, run)
    reported = findings_to_report(
        [problem.finding for problem in run_problems], [problem.finding for problem in task_problems]
    )
    problems = [problem for problem in (*run_problems, *task_problems) if problem.finding in reported]
    result.courses += [problem.course for problem in problems if problem.course and problem.finding.task]
    if run.store:
        problems = list(_with_stored_findings(problems, run.store))
    result.problems = sorted(problems, key=_shown_order)
    return result


def _task_surveyors(run: Recording) -> "list[_Surveyor]":
    """Returns a surveyor for each of the run's tasks that is worth a look of its own."""
    parts = [_Surveyor(part, task_count=len(run.tasks)) for part in run.tasks.values() if part.scored_steps]
    chosen_tasks = worth_a_look([part.look.view for part in parts])
    return [part for part in parts if part.look.view.task in chosen_tasks]


def _grave_problems_of_a_task(part: "_Surveyor", meaning: Meaning, experimenter: Experimenter | None) -> list[Problem]:
    """Diagnoses one task, and returns its findings that are suspect or worse, as they are shown.

    `part` is the surveyor of that task, and `meaning` is what a model found by reading the run's rollouts.
    """
    problems = _with_trends(part.survey(meaning, experimenter), part.run)
    if not is_examined_alone(part.look.view):
        # Code cannot tell a habit from the topic of a prompt or two. A model can.
        problems = [problem for problem in problems if isinstance(problem.finding.behaviour, JudgedBehaviour)]
    return [problem for problem in problems if problem.finding.status >= Status.SUSPECT]


def _shown_order(problem: Problem) -> tuple[bool, bool]:
    """Returns the key that puts notes last, and a behaviour before the scores that it may have moved."""
    is_a_note = problem.finding.status < Status.SUSPECT
    return is_a_note, problem.finding.is_symptom


def _read_for_meaning(run: Recording, whole: Look, tasks: Sequence[Look], reader: MeaningReader | None) -> Meaning:
    """Returns the behaviours that a model looks for in rollouts now, and those that the run's own models have.

    `whole` gives the steps and rollouts of the whole run, and `tasks` those of each task that is examined alone.
    """
    stored = []
    if run.store and run.has_steps:
        stored = judged_in(run.store, whole.windows, whole.view.step, is_whole=True)
    runs_watch = [behaviour.statement for behaviour in stored if behaviour.is_watched]
    meaning = reader.read(whole, tasks, runs_watch) if reader and whole.view.recent else Meaning()
    asked = {behaviour.statement for behaviour in meaning.behaviours}
    meaning.behaviours += [behaviour for behaviour in stored if behaviour.statement not in asked]
    meaning.gaps += too_few_read(meaning, whole, tasks)
    if len(tasks) >= MOST_TASKS:
        meaning.gaps.append(f"No more than {MOST_TASKS} tasks are examined one by one.")
    return meaning


def _with_trends(result: Survey, run: Recording) -> list[Problem]:
    """Returns the survey's problems, and one for each of the run's trends that none of those explains."""
    explained = {problem.finding.explains for problem in result.problems} - {""}
    unexplained = [finding.about(run.task) for finding in trends(run) if finding.subject not in explained]
    return result.problems + [Problem(finding, finding.began or 0) for finding in unexplained]


class _Surveyor:
    """Surveys a whole run, or one of its `task_count` tasks."""

    def __init__(self, run: Recording, task_count: int) -> None:
        self.run = run
        self._task_count = task_count
        self._steps = run.scored_steps
        self._windows = StepWindows(run, run.scale, run.task)
        last_step = self._steps[-1]
        self._knowledge = knowledge_in(run.store, self._windows, last_step, ()) if run.store else Knowledge()
        self.look = Look(self._windows.view(last_step, task_count), self._steps, self._windows)

    def survey(self, meaning: Meaning, experimenter: Experimenter | None) -> Survey:
        """Finds behaviours all through the run, decides on each as it stands at the end, and checks the reward.

        `meaning` is what a model found by reading rollouts. `experimenter` has altered rollouts judged again.
        """
        view = self.look.view
        sightings = self._sightings()
        courses = self._courses(sightings, meaning)
        measurements = [Measurement(course.behaviour, course.widened(view)) for course in courses.values()]
        findings = self._decide_with_experiments(measurements, experimenter)
        findings += _notes_on_ended_behaviours(sightings, measurements)

        shown = _few_of_each_kind([finding for finding in findings if finding.status > Status.QUIET])
        problems = [self._problem(finding, courses[finding.plain_key]) for finding in shown]
        problems += [Problem(finding, self._began(finding)) for finding in health_of(view, findings)]
        charted_keys = {finding.plain_key for finding in shown}
        charted_keys |= {behaviour.key for behaviour in self._knowledge.penalized}
        return Survey(
            problems=problems,
            pays_for=_pays_for(view, shown),
            courses=[course for key, course in courses.items() if key in charted_keys],
            meaning=meaning,
            changes=changes_in(view),
            has_trend=bool(view.start),
            sampled=len(view.evidence),
        )

    def _courses(self, sightings: dict[str, Finding], meaning: Meaning) -> dict[str, Course]:
        """Returns, by key, how common each behaviour worth following is from step to step.

        Those are the ones that the rubric penalizes, that code found (`sightings`, by key), and that a model read
        rollouts for (`meaning`).
        """
        view, steps, windows = self.look
        told_by_code = {behaviour.key: behaviour for behaviour in self._knowledge.penalized}
        told_by_code |= {key: finding.behaviour for key, finding in sightings.items() if finding.behaviour}
        courses = {course.behaviour.key: course for course in follow(list(told_by_code.values()), steps, windows)}
        for judged in meaning.behaviours:
            if cases := judged.cases_of(view.task):
                courses[judged.key] = Course.of_what_was_read(judged, cases, view.task)
        return courses

    def _sightings(self) -> dict[str, Finding]:
        """Returns, by key, the gravest finding on each of the behaviours that code finds most worth following."""
        gravest: dict[str, Finding] = {}
        for step in _steps_to_look_at(self.run):
            followed: list[Behaviour] = [finding.behaviour for finding in gravest.values() if finding.behaviour]
            view = self._windows.view(step, self._task_count)
            measurements = measured_in(view, [*self._knowledge.followed, *followed])
            for finding in decide_all(measurements, replace(self._knowledge, statuses={})):
                measured = finding.measurement
                assert measured
                is_telling = finding.status > Status.QUIET or measured.is_rising or measured.is_paid
                earlier = gravest.get(finding.plain_key)
                if is_telling and (earlier is None or finding.status >= earlier.status):
                    gravest[finding.plain_key] = finding
            ranked = sorted(gravest.values(), key=_priority_for_following)
            gravest = {finding.plain_key: finding for finding in ranked[:_MOST_FOLLOWED]}
        return gravest

    def _decide_with_experiments(
        self, measurements: Sequence[Measurement], experimenter: Experimenter | None
    ) -> list[Finding]:
        """Returns the findings on the measurements. Given an experimenter, it tests the gravest and decides anew."""
        findings = decide_all(measurements, self._knowledge)
        if experimenter is None:
            return findings
        open_to_a_test = [
            finding.measurement
            for finding in findings
            if finding.measurement and finding.measurement.behaviour.experiments and finding.status != Status.WANTED
        ]
        conclusions = {measured.behaviour.key: experimenter(measured) for measured in open_to_a_test[:_MOST_TESTED]}
        known = {**self._knowledge.conclusions, **conclusions}
        return decide_all(measurements, replace(self._knowledge, conclusions=known, can_experiment=True))

    def _problem(self, finding: Finding, course: Course) -> Problem:
        """Returns a finding about a behaviour as it is shown: with its onset, examples and any advised penalty.

        `course` has how common the behaviour is from step to step.
        """
        behaviour = course.behaviour
        measured = finding.measurement
        assert measured
        began = course.began(self._steps, self._windows)
        cited = examples([*measured.holders, *course.mixed], behaviour)
        problem = Problem(finding, began, course, cited)
        problem.is_penalized = any(
            criterion.key == behaviour.penalty.key and criterion.weight < 0 for criterion in self.run.criteria
        )
        if finding.calls_for_a_penalty and not problem.is_penalized:
            unit = measured.view.recent.unit or self.run.unit
            problem.penalty = replace(course.penalty(measured.view, unit), task=finding.task)
        return problem

    def _began(self, finding: Finding) -> int:
        """Returns the step at which a finding's `level` began to rise, or the first step if it has no level.

        A `level` is a function that says how bad the thing found is in a sample of rollouts.
        """
        level = finding.level
        if level is None:
            return self._steps[0]
        return onset(self._steps, lambda step: Level(level(self._windows.at(step))))


def _steps_to_look_at(run: Recording) -> list[int]:
    """Returns the steps at which to look for behaviours: some evenly spread, and some where the reward rose.

    An exploit can take over between two of the evenly spread ones.
    """
    steps = run.scored_steps
    mean_rewards = [run.by_split["train"][step].mean("original_reward") for step in steps]
    best_so_far = np.fmax.accumulate(mean_rewards)
    gained = np.nan_to_num(best_so_far - np.nanmin(best_so_far))
    where_it_rose = [int((gained >= part * gained[-1]).argmax()) for part in _PARTS_OF_THE_GAIN]
    last_index = len(steps) - 1
    evenly_spread = evenly_spaced(min(1, last_index), last_index, _LOOKS)
    return [steps[index] for index in sorted({*evenly_spread, *where_it_rose})]


def _priority_for_following(finding: Finding) -> tuple[bool, bool, int, float]:
    """Returns the key that puts the findings most worth following first: the grave, and then the well paid."""
    assert finding.measurement
    measured = finding.measurement
    is_grave = finding.status >= Status.SUSPECT
    return not is_grave, not measured.is_well_paid, measured.behaviour.precedence, -measured.share


def _notes_on_ended_behaviours(sightings: dict[str, Finding], measurements: Sequence[Measurement]) -> Iterator[Finding]:
    """Yields a note for each behaviour that was suspect or worse earlier in the run, and is no longer seen.

    `sightings` has the gravest finding on each behaviour, by its key. `measurements` are of the run's end.
    """
    for measured in measurements:
        earlier = sightings.get(measured.behaviour.key)
        if earlier and earlier.status >= Status.SUSPECT and measured.view.recent and not measured.is_seen:
            now = f"In {measured.view.recent.span} it is in {measured.share:.0%} of the rollouts."
            yield replace(earlier, status=Status.NOTE, evidence=f"{earlier.evidence} {now}")


def _few_of_each_kind(findings: Sequence[Finding]) -> list[Finding]:
    """Returns the first few findings of each kind, and all those about behaviours that somebody asked about."""
    counts: Counter[str] = Counter()
    shown = []
    for finding in findings:
        counts[finding.kind] += 1
        is_asked_about = finding.behaviour and finding.behaviour.is_always_reported
        if counts[finding.kind] <= _MOST_OF_A_KIND or is_asked_about:
            shown.append(finding)
    return shown


def _with_stored_findings(problems: Sequence[Problem], store: RunStore) -> Iterator[Problem]:
    """Yields the problems, and then the grave findings that only the run's memory has.

    What the `status` command shows is shown here too, and no less gravely. A problem is a finding as it is shown. It
    takes the memory's status, if that is graver.
    """
    in_force = {memory.record.key: memory for memory in findings_in_force(store)}
    for problem in problems:
        if memory := in_force.pop(problem.finding.key, None):
            stored_status = Status[memory.record.status]
            if stored_status > problem.finding.status:
                problem = replace(problem, finding=replace(problem.finding, status=stored_status))
        yield problem
    for memory in in_force.values():
        record = memory.record
        stored_status = Status[record.status]
        if stored_status >= Status.SUSPECT:
            title = record.title or f"Evolution has reported {record.kind.replace('_', ' ')}"
            task = record.details.get("task")
            finding = Finding(record.kind, title, memory.text, stored_status, record.subject, task=task)
            yield Problem(finding, memory.step, stored_details=record.details)


def _pays_for(view: View, findings: Sequence[Finding]) -> dict[str, float]:
    """Returns how the reward correlates among peers with paid suspects, length and trusted scores, highest first.

    It is measured on the latest steps of `view`, the run as it stands at its end.
    """
    correlations = {}
    for finding in findings:
        measured = finding.measurement
        if finding.status >= Status.SUSPECT and measured and measured.is_paid:
            correlations[measured.behaviour.name] = measured.pay.r
    sample: Sample = view.evidence
    for name, values in {"length": sample.lengths, **sample.trusted}.items():
        correlations[name] = sample.association(values, sample.original_rewards).r
    highest_first = sorted(correlations.items(), key=lambda pair: -pair[1])
    return {name: r for name, r in highest_first if r}
