"""A pipeline's student. It lives in the process that has the run, and begins with what that run has stored."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rubricate.core import Job, ProcessLock, Score, no_fork
from rubricate.scoring.settings import Settings
from rubricate.store.memories import Handover

if TYPE_CHECKING:
    from rubricate.store.run_store import RunStore
    from rubricate.student.sharing import Sharing
    from rubricate.student.student import Student


class StudentHolder:
    """Holds a pipeline's student, which is made when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = ProcessLock()
        self._student: Student | None = None
        # A fork has none of its parent's threads, and a rewind sets aside verdicts that the student has learned.
        self._made_for: tuple[int, int] | None = None

    def student(self, store: "RunStore | None") -> "Student":
        """Returns the student. After a fork or a rewind it is made anew, from the verdicts that the store holds."""
        with no_fork:
            from rubricate.student.features import Features
            from rubricate.student.student import Student

        settings = self._settings
        resumptions = store.resumptions if store else 0
        needed_for = (os.getpid(), resumptions)
        with self._lock:
            if self._student is None or self._made_for != needed_for:
                encoder = settings.student if isinstance(settings.student, str) else None
                student = Student(Features(encoder, settings.roles.judge.device), settings.show_thinking)
                if store:
                    student.recall(store.groups.of_the_latest_judge(settings.stored_judge.name))
                self._student = student
                self._made_for = needed_for
            return self._student

    def sharing(self, jobs: Sequence[Job], step: int | None, store: "RunStore | None") -> "Sharing":
        """Returns the split of these jobs between the judge and the student."""
        with no_fork:
            from rubricate.student.sharing import Sharing

        return Sharing(self.student(store), jobs, step)

    def finish(
        self, sharing: "Sharing", scored: Sequence[list[Score]], step: int | None, store: "RunStore | None"
    ) -> list[list[Score]]:
        """Returns the scores with who gave each verdict, and stores which criteria have changed hands.

        `sharing` is the split of the work between the judge and the student, and `scored` has each group's scores. A
        criterion changes hands when the student takes it over from the judge, or gives it back.
        """
        attributed = sharing.finish(scored)
        student = self.student(store)
        with student.lock:
            handovers = student.take_handovers()
        if store and handovers:
            # After a restart the student takes over again what it never handed back, which is no news.
            earlier = [memory.record for memory in store.memories.latest(Handover)]
            is_with_student = {handover.criterion: handover.is_to_student for handover in earlier}
            for handover in handovers:
                if handover.is_to_student != is_with_student.get(handover.criterion, False):
                    is_with_student[handover.criterion] = handover.is_to_student
                    store.memories.add(step or 0, handover.text, handover)
        return attributed
