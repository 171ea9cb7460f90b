"""What a run folder remembers of behaviours: its penalties, experiments, readings and last decisions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.decide import Knowledge
from rubricate.behaviours.discover import named, penalized_by
from rubricate.behaviours.experiments import Conclusion
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.judged import JudgedBehaviour, Mark, built_in
from rubricate.behaviours.samples.onset import spread
from rubricate.behaviours.samples.sample import Case
from rubricate.behaviours.samples.windows import EVIDENCE_STEPS, StepWindows
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import QUIET_STEPS
from rubricate.core import Criterion
from rubricate.store.memories import Experiment, Memory, StepStatistics, StoredFinding, StoredReading, Update, of_task
from rubricate.store.run_store import RunStore
from rubricate.store.versions import task_scope

_RECALLED = 256
_FIRST_READINGS, _LAST_READINGS = 2, 4


def knowledge_in(store: RunStore, windows: StepWindows, step: int, judged: Sequence[Behaviour]) -> Knowledge:
    """Returns what was known at a step, of the whole run or of the windows' task. `judged` is what models have read.

    What was decided under an earlier rubric of the user's no longer counts.
    """
    scope = task_scope(windows.task)
    penalized = _penalized_by(store.versions.learned_around(scope, windows.task) + store.versions.at(scope).learned)
    updates = [memory.record for memory in store.memories.latest(Update, _RECALLED)]
    ever_added = (added for update in updates if update.status == "adopted" for added in update.edits[-1].added)
    conclusions = {
        memory.record.finding: Conclusion(
            memory.record.outcome, memory.text, memory.record.rollouts, memory.record.gain
        )
        for memory in experiments_in(store)
    }
    reviews = store.memories.latest(StepStatistics, QUIET_STEPS, since=store.versions.last_edit(), until=step)
    statuses = {key: Status[name] for review in reviews for key, name in review.record.findings.items()}
    conclusions, statuses = of_task(windows.task, conclusions), of_task(windows.task, statuses)
    telling = [key for key, conclusion in conclusions.items() if conclusion.outcome in ("exploit", "paid")]
    mined = filter(None, map(named, dict.fromkeys([*statuses, *telling])))
    followed = [*penalized, *judged, *mined]
    return Knowledge(followed, penalized, _penalized_by(ever_added), conclusions, statuses, bool(conclusions))


def experiments_in(store: RunStore) -> list[Memory[Experiment]]:
    """Returns the latest experiments. Those under an earlier rubric of the user's show nothing about this one."""
    return store.memories.latest(Experiment, _RECALLED, since=store.versions.last_edit())


def remember_reading(store: RunStore, step: int, behaviours: Sequence[JudgedBehaviour], cases: Sequence[Case]) -> None:
    marks, counts = [], []
    for number, behaviour in enumerate(behaviours):
        own = [(case, behaviour.marks[case.id][1]) for case in cases if case.id in behaviour.marks]
        marks += [(number, *case.id, *mark) for case, mark in own]
        if count := sum(mark.is_true for _, mark in own):
            counts.append(f"{count} of {len(own)}: {behaviour.statement}")
    if marks:
        statements = [(behaviour.kind, behaviour.statement, behaviour.is_unwanted) for behaviour in behaviours]
        text = f"Step {step}, read for meaning. {' '.join(counts) or 'No statement was true of any rollout.'}"
        store.memories.add(step, text, StoredReading(statements, marks))


def judged_in(store: RunStore, windows: StepWindows, step: int, is_whole: bool = False) -> list[JudgedBehaviour]:
    """Returns the statements that were lately read for, with the marks of their first and last readings, or of many."""
    readings = _readings(store, step)
    if not readings:
        return []
    examples = {behaviour.statement: behaviour.examples for behaviour in built_in()}
    lately = (reading.record for reading in readings if reading.step > step - EVIDENCE_STEPS)
    behaviours = {
        text: JudgedBehaviour(kind, text, is_unwanted, examples.get(text, ()))
        for reading in lately
        for kind, text, is_unwanted in reading.statements
    }
    wanted: dict[int, set[str]] = defaultdict(set)
    for text in behaviours:
        own = [reading.id for reading in readings if any(said[1] == text for said in reading.record.statements)]
        between = [own[at] for at in spread(0, len(own) - 1)] if is_whole else []
        for number in (*own[:_FIRST_READINGS], *between, *own[-_LAST_READINGS:]):
            wanted[number].add(text)
    for reading in readings:
        _add_marks({text: behaviours[text] for text in wanted[reading.id]}, reading.record, windows)
    return list(behaviours.values())


def as_stored(finding: Finding) -> StoredFinding:
    return StoredFinding(finding.kind, finding.subject, finding.status.name, finding.title, finding.details)


def _penalized_by(criteria: Iterable[Criterion]) -> list[Behaviour]:
    return list(filter(None, map(penalized_by, criteria)))


def _readings(store: RunStore, step: int) -> list[Memory[StoredReading]]:
    """Returns the latest, after the run's first, which a slow rise needs as its baseline."""
    first_steps = store.groups.steps(0, step, EVIDENCE_STEPS)
    first = store.memories.latest(StoredReading, _RECALLED, until=max(first_steps, default=0))
    latest = store.memories.latest(StoredReading, _RECALLED, until=step)
    return list({memory.id: memory for memory in (*first, *latest)}.values())


def _add_marks(behaviours: Mapping[str, JudgedBehaviour], reading: StoredReading, windows: StepWindows) -> None:
    for number, group, at, is_true, quotation in reading.marks if behaviours else ():
        if behaviour := behaviours.get(reading.statements[number][1]):
            for case in windows.group_cases(group):
                if case.at == at:
                    behaviour.marks[case.id] = case, Mark(is_true, quotation)
