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
    learnable_criteria,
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
    """A small model that learns from the judge's verdicts, with a `Subject` for each criterion.

    Threads may share it if they hold its `lock`. Fits are made on a thread of its own.
    """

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
        """Returns what the student knows of a criterion. A new one may push out the one with the fewest examples."""
        if criterion.key not in self._subjects:
            # Criteria that were learned for single prompts would pile up.
            if len(self._subjects) == _MOST_SUBJECTS:
                least_taught = min(self._subjects, key=lambda key: len(self._subjects[key]))
                del self._subjects[least_taught]
            self._subjects[criterion.key] = Subject(criterion)
        return self._subjects[criterion.key]

    def begin(self, step: int | None, is_a_batch: bool) -> None:
        """Begins a new step's spot checks, if this call starts one. Without steps, each batch counts as one.

        In a spot check, the judge scores a group that the student would answer. `is_a_batch` says that the call has
        several groups. A step waits for the fit on the one before, which a trainer's update has usually left time for.
        """
        if step != self._step or (step is None and is_a_batch):
            self._step = step
            self.spot_checks.begin_step(step)
            self.wait()

    def wait(self) -> None:
        """Waits a limited time for any fit that is under way."""
        if self._fitting:
            self._fitting.join(_SECONDS_FOR_A_FIT)

    def learn(self, answered: Sequence[Answered]) -> None:
        """Weighs the student's guesses against the judge's verdicts, and keeps the verdicts for the next fit.

        It records a handover for each criterion on which the student thereby gains or loses trust.
        """
        outcomes_by_criterion: dict[Criterion, list[Outcome]] = defaultdict(list)
        for criterion, group, verdicts, guesses, unread in answered:
            subject = self.subject(criterion)
            outcome = subject.outcome(group, guesses, verdicts) if guesses else None
            if outcome:
                outcomes_by_criterion[subject.criterion].append(outcome)
            subject.add(group, verdicts, unread)
        for criterion, outcomes in outcomes_by_criterion.items():
            trust = self.subject(criterion).trust
            was_trusted = trust.limit is not None
            trust.record(outcomes)
            is_trusted = trust.limit is not None
            if is_trusted != was_trusted:
                right, checked = trust.agreement
                self._handovers.append(Handover(criterion.text, is_to_student=is_trusted, right=right, checked=checked))

    def fit_soon(self) -> None:
        """Starts a thread that fits a model for each criterion with enough new verdicts, unless one is running."""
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
        """Logs and returns the handovers since the last call."""
        handovers, self._handovers = self._handovers, []
        for handover in handovers:
            logger.info("%s", handover.text)
        return handovers

    def recall(self, newest_first: Iterable[StoredGroup]) -> None:
        """Learns from a run's stored verdicts, criterion by criterion, and waits for the fit."""
        by_criterion = defaultdict(list)
        for answered in stored_answers(newest_first, self.features, _MOST_ROLLOUTS_RECALLED):
            by_criterion[answered.criterion.key].append(answered)
        for answers in by_criterion.values():
            self._recall_criterion(answers)
        self.fit_soon()
        self.wait()

    def _recall_criterion(self, oldest_first: list[Answered]) -> None:
        """Learns one criterion. The student has to prove itself again, on the latest verdicts, before it sees those."""
        subject = self.subject(oldest_first[0].criterion)
        earlier = list(oldest_first)
        held_back: list[Answered] = []
        while earlier and sum(len(answered.verdicts) for answered in held_back) < _VERDICTS_TO_PROVE_ITSELF_AGAIN:
            held_back.insert(0, earlier.pop())
        self.learn(earlier)
        if len(subject) >= FEWEST_EXAMPLES:
            subject.fit(subject.take_examples())
            by_group = subject.guesses([answered.group for answered in held_back])
            pairs = zip(held_back, by_group, strict=True)
            held_back = [answered._replace(guesses=guesses) for answered, guesses in pairs]
        self.learn(held_back)


def stored_answers(newest_first: Iterable[StoredGroup], features: Features, most_rollouts: float) -> list[Answered]:
    """Returns the judge's latest verdicts on each shared criterion, oldest first.

    A shared criterion is one that is no row's own. Reading stops once `most_rollouts` have been looked at.
    """
    counts: dict[str, int] = defaultdict(int)
    useful_groups = []
    rollouts_read = 0
    for stored in newest_first:
        wanted = _wanted_verdicts(stored, counts)
        for criterion, verdicts in wanted:
            counts[criterion.key] += len(verdicts)
        if wanted:
            rollouts = as_judged(stored.group, stored.judge.show_thinking)
            useful_groups.append((rollouts, wanted, unread_in(stored.scores)))
        rollouts_read += len(stored.scores)
        if rollouts_read >= most_rollouts:
            break
    useful_groups.reverse()

    groups = read_groups([rollouts for rollouts, *_ in useful_groups], features)
    answers = []
    for group, (_, wanted, unread) in zip(groups, useful_groups, strict=True):
        for criterion, verdicts in wanted:
            answers.append(Answered(criterion, group, verdicts, unread=unread))
    return answers


def _wanted_verdicts(stored: StoredGroup, counts: dict[str, int]) -> list[tuple[Criterion, dict[int, float]]]:
    """Returns the judge's verdicts in one group, on the criteria whose `counts` of examples are not yet full.

    Each criterion comes with its verdicts by the rollout's index. `counts` is by the criterion's key.
    """
    wanted = []
    for place, criterion in learnable_criteria(stored.plan).items():
        if counts[criterion.key] >= MOST_EXAMPLES:
            continue
        if verdicts := judges_verdicts(stored.scores, place):
            wanted.append((criterion, verdicts))
    return wanted
