"""A run's student. It takes a criterion over from the judge once it has proved right, and hands it back if it slips."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rubricate.core import Criterion, logger
from rubricate.store.groups import StoredGroup
from rubricate.store.memories import Handover
from rubricate.student.features import Features
from rubricate.student.head import Guess
from rubricate.student.spot_checks import SpotChecks
from rubricate.student.subject import (
    FEWEST_EXAMPLES,
    MOST_EXAMPLES,
    ReadGroup,
    Subject,
    as_judged,
    judges_verdicts,
    learnable,
    read_groups,
    unread_in,
)
from rubricate.student.trust import Outcome

_MOST_SUBJECTS = 64
_SECONDS_FOR_A_FIT = 60
_MOST_ROLLOUTS_RECALLED = 65_536
_VERDICTS_TO_PROVE_ITSELF_AGAIN = 96


class Answered(NamedTuple):
    """The judge's verdicts on one group and criterion, by the rollouts' places, and any guesses made before them."""

    criterion: Criterion
    group: ReadGroup
    verdicts: dict[int, float]
    guesses: Sequence[Guess] | None = None
    unread: Collection[int] = ()


class Student:
    """Threads may share it if they hold its `lock`. Fits are made on a thread of its own."""

    def __init__(self, features: Features, shows_thinking: bool) -> None:
        self.features = features
        self.shows_thinking = shows_thinking
        self.lock = threading.RLock()
        self.spot_checks = SpotChecks()
        self._subjects: dict[str, Subject] = {}
        self._handovers: list[Handover] = []
        self._fitting: threading.Thread | None = None
        self._step: int | None = None
        # An outage must not become a way round the checks.
        self.is_judge_down = False

    def subject(self, criterion: Criterion) -> Subject:
        if criterion.key not in self._subjects:
            # Criteria that were learned for single prompts would pile up.
            if len(self._subjects) == _MOST_SUBJECTS:
                del self._subjects[min(self._subjects, key=lambda key: len(self._subjects[key]))]
            self._subjects[criterion.key] = Subject(criterion)
        return self._subjects[criterion.key]

    def begin(self, step: int | None, is_a_batch: bool) -> None:
        """A step waits for the fit on the one before, which a trainer's update has usually left time for."""
        if step != self._step or (step is None and is_a_batch):
            self._step = step
            self.spot_checks.begin_step(step)
            self.wait()

    def wait(self) -> None:
        if self._fitting:
            self._fitting.join(_SECONDS_FOR_A_FIT)

    def learn(self, answered: Sequence[Answered]) -> None:
        """Weighs the guesses against the verdicts, and keeps the verdicts for the next fit."""
        outcomes: dict[Criterion, list[Outcome]] = defaultdict(list)
        for criterion, group, verdicts, guesses, unread in answered:
            subject = self.subject(criterion)
            if guesses and (outcome := subject.outcome(group, guesses, verdicts)):
                outcomes[subject.criterion].append(outcome)
            subject.add(group, verdicts, unread)
        for criterion, own in outcomes.items():
            trust = self.subject(criterion).trust
            had_it = trust.limit is not None
            trust.note(own)
            if had_it != (trust.limit is not None):
                self._handovers.append(Handover(criterion.text, not had_it, *trust.agreement))

    def fit_soon(self) -> None:
        if self._fitting and self._fitting.is_alive():
            return
        due = [(subject, subject.take_examples()) for subject in self._subjects.values() if subject.is_due_a_fit]

        def fit() -> None:
            for subject, examples in due:
                subject.fit(examples)

        if due:
            self._fitting = threading.Thread(target=fit, name="rubricate-student")
            self._fitting.start()

    def take_handovers(self) -> list[Handover]:
        handovers, self._handovers = self._handovers, []
        for handover in handovers:
            logger.info("%s", handover.text)
        return handovers

    def recall(self, newest_first: Iterable[StoredGroup]) -> None:
        """Learns from a run's stored verdicts. It has to prove itself again, on the latest, before it sees those."""
        by_criterion = defaultdict(list)
        for answered in stored_answers(newest_first, self.features, _MOST_ROLLOUTS_RECALLED):
            by_criterion[answered.criterion.key].append(answered)
        for own in by_criterion.values():
            subject, held_back = self.subject(own[0].criterion), list[Answered]()
            while own and sum(len(answered.verdicts) for answered in held_back) < _VERDICTS_TO_PROVE_ITSELF_AGAIN:
                held_back.insert(0, own.pop())
            self.learn(own)
            if len(subject) >= FEWEST_EXAMPLES:
                subject.fit(subject.take_examples())
                guesses = subject.guesses([answered.group for answered in held_back])
                held_back = [answered._replace(guesses=made) for answered, made in zip(held_back, guesses, strict=True)]
            self.learn(held_back)
        self.fit_soon()
        self.wait()


def stored_answers(newest_first: Iterable[StoredGroup], features: Features, most_rollouts: float) -> list[Answered]:
    """Returns the judge's latest verdicts on each shared criterion, oldest first."""
    counts: dict[str, int] = defaultdict(int)
    found, rollouts = [], 0
    for stored in newest_first:
        wanted = {at: own for at, own in learnable(stored.plan).items() if counts[own.key] < MOST_EXAMPLES}
        given = [(own, verdicts) for at, own in wanted.items() if (verdicts := judges_verdicts(stored.scores, at))]
        for criterion, verdicts in given:
            counts[criterion.key] += len(verdicts)
        if given:
            found.append((as_judged(stored.group, stored.judge.show_thinking), given, unread_in(stored.scores)))
        rollouts += len(stored.scores)
        if rollouts >= most_rollouts:
            break
    found.reverse()
    groups = read_groups([judged for judged, *_ in found], features)
    return [
        Answered(criterion, group, verdicts, None, unread)
        for group, (_, given, unread) in zip(groups, found, strict=True)
        for criterion, verdicts in given
    ]
