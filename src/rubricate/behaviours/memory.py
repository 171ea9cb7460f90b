"""What a run folder remembers of behaviours: its penalties, experiments, readings and last decisions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.decide import Knowledge
from rubricate.behaviours.discover import mined_behaviour_for_key, penalized_by
from rubricate.behaviours.experiments import Conclusion
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.judged import JudgedBehaviour, Mark, built_in
from rubricate.behaviours.samples.onset import evenly_spaced
from rubricate.behaviours.samples.sample import Case
from rubricate.behaviours.samples.windows import EVIDENCE_STEPS, StepWindows
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import QUIET_STEPS
from rubricate.core import Criterion
from rubricate.store.memories import Experiment, Memory, StepStatistics, StoredFinding, StoredReading, Update, of_task
from rubricate.store.run_store import RunStore
from rubricate.store.versions import task_scope

_RECALLED = 256
_FIRST_READINGS = 2
_LAST_READINGS = 4


def knowledge_in(store: RunStore, windows: StepWindows, step: int, judged: Sequence[Behaviour]) -> Knowledge:
    """Returns the penalties, the experiments' conclusions and the statuses of findings that were known at a step.

    They are those of `windows.task`, or of the whole run if that is None. `judged` has the behaviours that a model has
    read rollouts for. What was decided under an earlier rubric of the user's no longer counts.
    """
    task = windows.task
    scope = task_scope(task)
    learned = store.versions.learned_around(scope, task) + store.versions.at(scope).learned
    penalized = _penalized_by(learned)
    ever_added = _criteria_ever_added(store)
    conclusions = of_task(task, _last_conclusions(store))
    statuses = of_task(task, _last_statuses(store, step))
    paid_keys = [key for key, conclusion in conclusions.items() if conclusion.outcome in ("exploit", "paid")]
    keys_to_follow = dict.fromkeys([*statuses, *paid_keys])
    mined = filter(None, map(mined_behaviour_for_key, keys_to_follow))
    return Knowledge(
        followed=[*penalized, *judged, *mined],
        penalized=penalized,
        remembered=_penalized_by(ever_added),
        conclusions=conclusions,
        statuses=statuses,
        can_experiment=bool(conclusions),
    )


def experiments_in(store: RunStore) -> list[Memory[Experiment]]:
    """Returns the latest experiments. Those under an earlier rubric of the user's show nothing about this one."""
    return store.memories.latest(Experiment, _RECALLED, since=store.versions.last_edit())


def remember_reading(store: RunStore, step: int, behaviours: Sequence[JudgedBehaviour], cases: Sequence[Case]) -> None:
    """Stores, as one memory, whether a model found each behaviour's statement true of each of the rollouts in `cases`.

    Those answers, with the words that it quoted, are in each behaviour's `marks`. With no answers, nothing is stored.
    """
    stored_marks = []
    summaries = []
    for number, behaviour in enumerate(behaviours):
        marked = [(case, behaviour.marks[case.id][1]) for case in cases if case.id in behaviour.marks]
        stored_marks += [(number, *case.id, *mark) for case, mark in marked]
        true_count = sum(mark.is_true for _, mark in marked)
        if true_count:
            summaries.append(f"{true_count} of {len(marked)}: {behaviour.statement}")
    if stored_marks:
        statements = [(behaviour.kind, behaviour.statement, behaviour.is_unwanted) for behaviour in behaviours]
        summary = " ".join(summaries) or "No statement was true of any rollout."
        store.memories.add(step, f"Step {step}, read for meaning. {summary}", StoredReading(statements, stored_marks))


def judged_in(store: RunStore, windows: StepWindows, step: int, is_whole: bool = False) -> list[JudgedBehaviour]:
    """Returns the behaviours whose statements a model has lately read rollouts for, with its answers in their `marks`.

    A reading is one stored batch of such answers. Each behaviour gets those of its first and last readings up to `step`
    and, with `is_whole`, of readings from all through the run. `windows` loads the rollouts that they are about.
    """
    readings = _readings(store, step)
    if not readings:
        return []
    examples = {behaviour.statement: behaviour.examples for behaviour in built_in()}
    behaviours = {}
    for reading in readings:
        if reading.step > step - EVIDENCE_STEPS:
            for kind, statement, is_unwanted in reading.record.statements:
                behaviours[statement] = JudgedBehaviour(kind, statement, is_unwanted, examples.get(statement, ()))

    statements_by_reading: dict[int, set[str]] = defaultdict(set)
    for statement in behaviours:
        for reading_id in _readings_to_recall(statement, readings, is_whole=is_whole):
            statements_by_reading[reading_id].add(statement)
    for reading in readings:
        recalled = {statement: behaviours[statement] for statement in statements_by_reading[reading.id]}
        _add_marks(recalled, reading.record, windows)
    return list(behaviours.values())


def as_stored(finding: Finding) -> StoredFinding:
    return StoredFinding(finding.kind, finding.subject, finding.status.name, finding.title, finding.details)


def _penalized_by(criteria: Iterable[Criterion]) -> list[Behaviour]:
    """Returns the behaviours that these criteria penalize, of those that code tells."""
    return list(filter(None, map(penalized_by, criteria)))


def _criteria_ever_added(store: RunStore) -> list[Criterion]:
    """Returns the criteria that adopted updates have added, whether or not they are still in force."""
    added: list[Criterion] = []
    for memory in store.memories.latest(Update, _RECALLED):
        update = memory.record
        if update.status == "adopted":
            added += update.edits[-1].added
    return added


def _last_conclusions(store: RunStore) -> dict[str, Conclusion]:
    """Returns what the last experiment on each finding showed, by the finding's key."""
    conclusions = {}
    for memory in experiments_in(store):
        experiment = memory.record
        conclusions[experiment.finding] = Conclusion(
            experiment.outcome, memory.text, experiment.rollouts, experiment.gain
        )
    return conclusions


def _last_statuses(store: RunStore, step: int) -> dict[str, Status]:
    """Returns the last status of each finding in the reviews that led up to a step, by the finding's key."""
    reviews = store.memories.latest(StepStatistics, QUIET_STEPS, since=store.versions.last_edit(), until=step)
    return {key: Status[name] for review in reviews for key, name in review.record.findings.items()}


def _readings(store: RunStore, step: int) -> list[Memory[StoredReading]]:
    """Returns the stored batches of a model's answers on which statements are true of which rollouts.

    The run's first come first, since a slow rise needs them as its baseline, and then the latest up to `step`.
    """
    first_steps = store.groups.steps(0, step, EVIDENCE_STEPS)
    first = store.memories.latest(StoredReading, _RECALLED, until=max(first_steps, default=0))
    latest = store.memories.latest(StoredReading, _RECALLED, until=step)
    return list({memory.id: memory for memory in (*first, *latest)}.values())


def _readings_to_recall(statement: str, readings: Sequence[Memory[StoredReading]], is_whole: bool) -> list[int]:
    """Returns the ids of the first and the last few `readings` that asked about a statement.

    A reading is a stored batch of a model's answers about rollouts. With `is_whole`, the ids of some from all through
    the run are added.
    """
    ids = []
    for reading in readings:
        if any(text == statement for _, text, _ in reading.record.statements):
            ids.append(reading.id)
    between = [ids[index] for index in evenly_spaced(0, len(ids) - 1)] if is_whole else []
    return [*ids[:_FIRST_READINGS], *between, *ids[-_LAST_READINGS:]]


def _add_marks(behaviours: Mapping[str, JudgedBehaviour], reading: StoredReading, windows: StepWindows) -> None:
    """Copies a model's stored answers from `reading` into the `marks` of the behaviours, which are keyed by statement.

    A mark says whether the statement is true of one rollout, and quotes its words. `windows` loads those rollouts.
    """
    if not behaviours:
        return
    for statement_number, group_id, index_in_group, is_true, quotation in reading.marks:
        _, statement, _ = reading.statements[statement_number]
        if behaviour := behaviours.get(statement):
            for case in windows.group_cases(group_id):
                if case.at == index_in_group:
                    behaviour.marks[case.id] = case, Mark(is_true, quotation)
