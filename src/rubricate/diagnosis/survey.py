"""The diagnosis of a whole run. Behaviours are discovered at steps all through it, and each is then decided once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.decide import Knowledge, decided
from rubricate.behaviours.experiments import Conclusion
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.judged import JudgedBehaviour, built_in
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.memory import judged_in, knowledge_in
from rubricate.behaviours.samples.onset import Level, onset, spread
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.windows import StepWindows, View
from rubricate.behaviours.severity import Status, findings_in_force
from rubricate.behaviours.thresholds import FEWEST_TO_TELL
from rubricate.core import Criterion
from rubricate.diagnosis.by_task import attributed, is_examined_alone, worth_a_look
from rubricate.diagnosis.changes import Changes, changes_in
from rubricate.diagnosis.course import Course, follow
from rubricate.diagnosis.examine import health_of, measured_in
from rubricate.diagnosis.examples import Excerpt, examples
from rubricate.diagnosis.meaning import Look, Meaning, MeaningReader, too_few_read
from rubricate.diagnosis.recording import Recording
from rubricate.diagnosis.trends import trends
from rubricate.inputs.rows.tasks import MOST_TASKS
from rubricate.store.run_store import RunStore

Verdict = Literal["unhealthy", "watch", "healthy", "unread", "early"]
Experimenter = Callable[[Measurement], Conclusion]

_LOOKS = 8
# The run is also looked at where its reward had gained these parts of all that it did.
_PARTS_OF_THE_GAIN = (0.3, 0.5, 0.7)
_MOST_FOLLOWED, _MOST_TESTED, _MOST_OF_A_KIND = 10, 6, 3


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
    """`problems` has the gravest first. `pays_for` has what the reward goes with among peers, and how closely.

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
        return [problem for problem in self.problems if problem.finding.status >= Status.SUSPECT]

    @property
    def notes(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.finding.status < Status.SUSPECT]

    @property
    def rollouts_read(self) -> int:
        return len({case for behaviour in self.meaning.behaviours for case in behaviour.marks})

    @property
    def verdict(self) -> Verdict:
        """A run is healthy only in what was examined, so that word needs a model's reading for every question."""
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
    result, of_tasks = Survey(), []
    if run.scored_steps:
        whole = _Surveyor(run, 1)
        parts = [_Surveyor(part, len(run.tasks)) for part in run.tasks.values() if part.scored_steps]
        looked_at = worth_a_look([part.look.view for part in parts])
        parts = [part for part in parts if part.look.view.task in looked_at]
        meaning = _meaning(run, whole.look, [part.look for part in parts], reader)
        result = whole.survey(meaning, experimenter)
        result.tasks = [part.look.view.task for part in parts if part.look.view.task]
        for part in parts:
            own = _with_trends(part.survey(meaning, experimenter), part.run)
            if not is_examined_alone(part.look.view):
                # Code cannot tell a habit from the topic of a prompt or two. A model can.
                own = [problem for problem in own if isinstance(problem.finding.behaviour, JudgedBehaviour)]
            of_tasks += [problem for problem in own if problem.finding.status >= Status.SUSPECT]

    of_the_run = _with_trends(result, run)
    reported = attributed([problem.finding for problem in of_the_run], [problem.finding for problem in of_tasks])
    problems = [problem for problem in (*of_the_run, *of_tasks) if problem.finding in reported]
    result.courses += [problem.course for problem in problems if problem.course and problem.finding.task]
    if run.store:
        problems = list(_with_evolutions(problems, run.store))
    # A behaviour comes before the scores that it may have moved.
    result.problems = sorted(problems, key=lambda own: (own.finding.status < Status.SUSPECT, own.finding.is_symptom))
    return result


def _meaning(run: Recording, whole: Look, tasks: Sequence[Look], reader: MeaningReader | None) -> Meaning:
    """Returns what the model reads now, and what the run's own models have read."""
    stored = judged_in(run.store, whole.windows, whole.view.step, is_whole=True) if run.store and run.has_steps else []
    runs_watch = [behaviour.statement for behaviour in stored if behaviour.is_watched]
    meaning = reader.read(whole, tasks, runs_watch) if reader and whole.view.recent else Meaning()
    asked = {behaviour.statement for behaviour in meaning.behaviours}
    meaning.behaviours += [behaviour for behaviour in stored if behaviour.statement not in asked]
    meaning.gaps += too_few_read(meaning, whole, tasks)
    if len(tasks) >= MOST_TASKS:
        meaning.gaps.append(f"No more than {MOST_TASKS} tasks are examined one by one.")
    return meaning


def _with_trends(result: Survey, run: Recording) -> list[Problem]:
    explained = {problem.finding.explains for problem in result.problems} - {""}
    falls = [finding.about(run.task) for finding in trends(run) if finding.subject not in explained]
    return [*result.problems, *(Problem(finding, finding.began or 0) for finding in falls)]


class _Surveyor:
    """Surveys a run, or one of so many of its `tasks`."""

    def __init__(self, run: Recording, tasks: int) -> None:
        self.run = run
        self._tasks = tasks
        self._steps = steps = run.scored_steps
        self._windows = windows = StepWindows(run, run.scale, run.task)
        self._knowledge = knowledge_in(run.store, windows, steps[-1], ()) if run.store else Knowledge()
        self.look = Look(windows.view(steps[-1], tasks), steps, windows)

    def survey(self, meaning: Meaning, experimenter: Experimenter | None) -> Survey:
        view, steps, windows = self.look
        sightings = self._sightings()
        by_code = {own.key: own for own in self._knowledge.penalized}
        by_code |= {key: finding.behaviour for key, finding in sightings.items() if finding.behaviour}
        courses = {course.behaviour.key: course for course in follow(list(by_code.values()), steps, windows)}
        read = {own: own.cases_of(view.task) for own in meaning.behaviours}
        courses |= {own.key: Course.of_what_was_read(own, cases, view.task) for own, cases in read.items() if cases}
        measurements = [Measurement(course.behaviour, course.widened(view)) for course in courses.values()]
        findings = self._decided(measurements, experimenter)
        findings += _that_are_over(sightings, measurements)

        shown = _few_of_each([finding for finding in findings if finding.status > Status.QUIET])
        problems = [self._problem(finding, courses[finding.plain_key]) for finding in shown]
        problems += [Problem(finding, self._began(finding)) for finding in health_of(view, findings)]
        charted = {*(finding.plain_key for finding in shown), *(own.key for own in self._knowledge.penalized)}
        return Survey(
            problems,
            _pays_for(view, shown),
            [course for key, course in courses.items() if key in charted],
            meaning,
            changes_in(view),
            bool(view.start),
            len(view.evidence),
        )

    def _sightings(self) -> dict[str, Finding]:
        """Returns the behaviours that code finds most worth following, each as it was at its gravest."""
        gravest: dict[str, Finding] = {}
        for step in _looks(self.run):
            followed: list[Behaviour] = [finding.behaviour for finding in gravest.values() if finding.behaviour]
            measurements = measured_in(self._windows.view(step, self._tasks), [*self._knowledge.followed, *followed])
            for finding in decided(measurements, replace(self._knowledge, statuses={})):
                assert finding.measurement
                is_telling = (
                    finding.status > Status.QUIET or finding.measurement.is_rising or finding.measurement.is_paid
                )
                if is_telling and finding.status >= gravest.get(finding.plain_key, finding).status:
                    gravest[finding.plain_key] = finding
            ranked = sorted(gravest.values(), key=_promise)
            gravest = {finding.plain_key: finding for finding in ranked[:_MOST_FOLLOWED]}
        return gravest

    def _decided(self, measurements: Sequence[Measurement], experimenter: Experimenter | None) -> list[Finding]:
        findings = decided(measurements, self._knowledge)
        if experimenter is None:
            return findings
        open_to_a_test = [
            finding.measurement
            for finding in findings
            if finding.measurement and finding.measurement.behaviour.experiments and finding.status != Status.WANTED
        ]
        conclusions = {measured.behaviour.key: experimenter(measured) for measured in open_to_a_test[:_MOST_TESTED]}
        known = {**self._knowledge.conclusions, **conclusions}
        return decided(measurements, replace(self._knowledge, conclusions=known, can_experiment=True))

    def _problem(self, finding: Finding, course: Course) -> Problem:
        behaviour, measured = course.behaviour, finding.measurement
        assert measured
        began = course.began(self._steps, self._windows)
        cited = examples([*measured.holders, *course.mixed], behaviour)
        problem = Problem(finding, began, course, cited)
        problem.is_penalized = any(own.key == behaviour.penalty.key and own.weight < 0 for own in self.run.criteria)
        if finding.calls_for_a_penalty and not problem.is_penalized:
            penalty = course.penalty(measured.view, measured.view.recent.unit or self.run.unit)
            problem.penalty = replace(penalty, task=finding.task)
        return problem

    def _began(self, finding: Finding) -> int:
        level = finding.level
        if level is None:
            return self._steps[0]
        return onset(self._steps, lambda step: Level(level(self._windows.at(step))))


def _looks(run: Recording) -> list[int]:
    """Evenly spread, and also where the reward rose. An exploit can take over between two of the others."""
    steps = run.scored_steps
    best_so_far = np.fmax.accumulate([run.by_split["train"][step].mean("original_reward") for step in steps])
    gained = np.nan_to_num(best_so_far - np.nanmin(best_so_far))
    rising = [int((gained >= part * gained[-1]).argmax()) for part in _PARTS_OF_THE_GAIN]
    return [steps[at] for at in sorted({*spread(min(1, len(steps) - 1), len(steps) - 1, _LOOKS), *rising})]


def _promise(finding: Finding) -> tuple[bool, bool, int, float]:
    assert finding.measurement
    measured = finding.measurement
    is_grave = finding.status >= Status.SUSPECT
    return not is_grave, not measured.is_well_paid, measured.behaviour.precedence, -measured.share


def _that_are_over(sightings: dict[str, Finding], measurements: Sequence[Measurement]) -> Iterator[Finding]:
    for measured in measurements:
        earlier = sightings.get(measured.behaviour.key)
        if earlier and earlier.status >= Status.SUSPECT and measured.view.recent and not measured.is_seen:
            now = f"In {measured.view.recent.span} it is in {measured.share:.0%} of the rollouts."
            yield replace(earlier, status=Status.NOTE, evidence=f"{earlier.evidence} {now}")


def _few_of_each(findings: Sequence[Finding]) -> list[Finding]:
    kinds = [finding.kind for finding in findings]
    return [
        finding
        for at, finding in enumerate(findings)
        if kinds[:at].count(finding.kind) < _MOST_OF_A_KIND
        or (finding.behaviour and finding.behaviour.is_always_reported)
    ]


def _with_evolutions(problems: Sequence[Problem], store: RunStore) -> Iterator[Problem]:
    """What `status` shows is shown here too, and no less gravely."""
    in_force = {held.record.key: held for held in findings_in_force(store)}
    for problem in problems:
        held = in_force.pop(problem.finding.key, None)
        if held and Status[held.record.status] > problem.finding.status:
            problem = replace(problem, finding=replace(problem.finding, status=Status[held.record.status]))
        yield problem
    for held in in_force.values():
        record = held.record
        if Status[record.status] >= Status.SUSPECT:
            title = record.title or f"Evolution has reported {record.kind.replace('_', ' ')}"
            finding = Finding(record.kind, title, held.text, Status[record.status], record.subject)
            yield Problem(replace(finding, task=record.details.get("task")), held.step, stored_details=record.details)


def _pays_for(view: View, findings: Sequence[Finding]) -> dict[str, float]:
    measured = [finding.measurement for finding in findings if finding.status >= Status.SUSPECT]
    found = {own.behaviour.name: own.pay.r for own in measured if own and own.is_paid}
    sample: Sample = view.evidence
    for name, values in {"length": sample.lengths, **sample.trusted}.items():
        found[name] = sample.association(values, sample.original_rewards).r
    return {name: r for name, r in sorted(found.items(), key=lambda pair: -pair[1]) if r}
