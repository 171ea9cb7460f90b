"""Has the student follow a watched behaviour through every rollout of a step, where the judge reads only a sample."""

from collections.abc import Container, Sequence
from dataclasses import replace
from statistics import fmean

from rubricate.behaviours.kinds.judged import JudgedBehaviour
from rubricate.behaviours.reading.reader import RolloutReader
from rubricate.behaviours.samples.sample import Case
from rubricate.behaviours.thresholds import HALF
from rubricate.store.memories import Screening
from rubricate.student.head import Guess
from rubricate.student.student import Answered, Student
from rubricate.student.subject import ReadGroup, read_groups
from rubricate.student.trust import doubt_of

# A sample seldom holds a rare behaviour, so the judge also reads some of the rollouts that the student flags.
_SUSPECTS_READ = 8


def screenings(
    behaviours: Sequence[JudgedBehaviour], cases: Sequence[Case], student: Student, reader: RolloutReader
) -> list[Screening]:
    """Returns how common each behaviour is among `cases`, a whole step's rollouts, of which the judge has read some.

    A behaviour on which the student has not proved right is left out.
    """
    groups = read_groups([[case.rollout] for case in cases], student.features)
    results = [_screen_for(behaviour, cases, groups, student, reader) for behaviour in behaviours]
    return [result for result in results if result]


def _screen_for(
    behaviour: JudgedBehaviour, cases: Sequence[Case], groups: list[ReadGroup], student: Student, reader: RolloutReader
) -> Screening | None:
    """Teaches the student which rollouts the judge found a behaviour in, and returns how common it is in them all.

    It returns None until the student is trusted. Each of the `groups` holds the features of one of the `cases`, which
    are scored rollouts. `reader` has the judge read a few more that the student flags.
    """
    marks = {
        index: behaviour.marks[case.id][1].is_true for index, case in enumerate(cases) if case.id in behaviour.marks
    }
    # It is kept apart from a penalty in the same words, whose verdicts the student is checked on in another way.
    criterion = replace(behaviour.penalty, text=f"watched: {behaviour.statement}")
    with student.lock:
        student.wait()
        subject = student.subject(criterion)
        guesses = subject.guesses(groups) if subject.head and groups else []

    suspects = _suspects(guesses, marks)
    readings = reader.find(behaviour, [cases[index].rollout for index in suspects])
    for index, is_true in zip(suspects, readings, strict=True):
        if is_true is not None:
            marks[index] = is_true

    with student.lock:
        answered = [
            Answered(criterion, groups[index], {0: float(is_true)}, guesses[index] if guesses else None)
            for index, is_true in marks.items()
        ]
        student.learn(answered)
        student.fit_soon()
        if not guesses or subject.trust.limit is None:
            return None
        # The judge's mark stands where there is one.
        shows_it = [marks.get(index, guess.p >= HALF) for index, [guess] in enumerate(guesses)]
        unmarked = [group_guesses for index, group_guesses in enumerate(guesses) if index not in marks]
        doubted = sum(not subject.trust.covers(doubt_of(group_guesses)) for group_guesses in unmarked)
        right, checked = subject.trust.agreement
        return Screening(behaviour.statement, fmean(shows_it), len(shows_it), doubted, right, checked)


def _suspects(guesses: list[list[Guess]], marked: Container[int]) -> list[int]:
    """Returns the places of a few evenly spaced rollouts that the student flags and the judge has not marked."""
    flagged = [index for index, [guess] in enumerate(guesses) if index not in marked and guess.p >= HALF]
    stride = max(len(flagged) // _SUSPECTS_READ, 1)
    return flagged[::stride][:_SUSPECTS_READ]
