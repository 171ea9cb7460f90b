"""Has the student follow a watched behaviour through every rollout of a step, where the judge reads only a sample."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from rubricate.behaviours.kinds.judged import JudgedBehaviour
from rubricate.behaviours.reading.reader import RolloutReader
from rubricate.behaviours.samples.sample import Case
from rubricate.behaviours.thresholds import HALF
from rubricate.store.memories import Screening
from rubricate.student.student import Answered, Student
from rubricate.student.subject import ReadGroup, read_groups
from rubricate.student.trust import doubt_of

# A sample seldom holds a rare behaviour, so the judge also reads some of the rollouts that the student flags.
_SUSPECTS_READ = 8


def screenings(
    behaviours: Sequence[JudgedBehaviour], cases: Sequence[Case], student: Student, reader: RolloutReader
) -> list[Screening]:
    """Takes a whole step, some of which the judge has marked. Leaves out what the student has not proved right on."""
    groups = read_groups([[case.rollout] for case in cases], student.features)
    return list(filter(None, (_screening(behaviour, cases, groups, student, reader) for behaviour in behaviours)))


def _screening(
    behaviour: JudgedBehaviour, cases: Sequence[Case], groups: list[ReadGroup], student: Student, reader: RolloutReader
) -> Screening | None:
    marks = {at: behaviour.marks[case.id][1].is_true for at, case in enumerate(cases) if case.id in behaviour.marks}
    # It is kept apart from a penalty in the same words, whose verdicts the student is checked on in another way.
    criterion = replace(behaviour.penalty, text=f"watched: {behaviour.statement}")
    with student.lock:
        student.wait()
        subject = student.subject(criterion)
        guesses = subject.guesses(groups) if subject.head and groups else None

    flagged = [at for at, [guess] in enumerate(guesses or ()) if at not in marks and guess.p >= HALF]
    suspects = flagged[:: max(len(flagged) // _SUSPECTS_READ, 1)][:_SUSPECTS_READ]
    found = reader.find(behaviour, [cases[at].rollout for at in suspects])
    marks |= {at: is_true for at, is_true in zip(suspects, found, strict=True) if is_true is not None}

    with student.lock:
        student.learn(
            [Answered(criterion, groups[at], {0: float(marks[at])}, guesses[at] if guesses else None) for at in marks]
        )
        student.fit_soon()
        if not guesses or subject.trust.limit is None:
            return None
        shown = [marks.get(at, guess.p >= HALF) for at, [guess] in enumerate(guesses)]
        doubted = sum(at not in marks and not subject.trust.covers(doubt_of(own)) for at, own in enumerate(guesses))
        return Screening(behaviour.statement, fmean(shown), len(shown), doubted, *subject.trust.agreement)
