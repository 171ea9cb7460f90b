"""How far a student is believed on one criterion, by how it did on rollouts that it had not seen."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from rubricate.behaviours.thresholds import HALF, JUDGE_NOISE
from rubricate.core import Criterion
from rubricate.core.score import TIE
from rubricate.student.head import Guess

# It answers what it doubts so little that at most this share of such verdicts was wrong.
_MOST_WRONG_IN_A_PROOF = 0.025
FEWEST_IN_A_PROOF = 40
_VERDICTS_REMEMBERED = 160
# It hands back once this share is wrong in the latest checks. One slip alone is the judge's own noise.
_MOST_WRONG_IN_CHECKS = 0.05
_FEWEST_LATEST_CHECKS = 12
# A student that is blind to a rare fault is right nearly always, and pays for every one. So those are counted apart.
_VERDICTS_SEARCHED_FOR_FAULTS = 512


class Outcome(NamedTuple):
    """How the student did on a group that the judge scored. A fault is a verdict on the side that earns less."""

    doubt: float
    size: int
    wrong: int
    faults: int
    missed_faults: int

    @classmethod
    def of(cls, guesses: Sequence[Guess], verdicts: dict[int, float], criterion: Criterion) -> "Outcome":
        """Returns how one group's guesses did. `verdicts` has the judge's that count, by the index of their guess."""

        def is_fault(p: float) -> bool:
            return (p >= HALF) == (criterion.weight < 0)

        wrong = count_wrong([guesses[index].p for index in verdicts], list(verdicts.values()))
        faults = [index for index, p in verdicts.items() if is_fault(p)]
        missed_faults = sum(not is_fault(guesses[index].p) for index in faults)
        return cls(doubt_of(guesses), len(verdicts), wrong, len(faults), missed_faults)


def doubt_of(guesses: Sequence[Guess]) -> float:
    """Returns the doubt in a group's guesses, as a root mean square, so that its worst rollouts count most.

    A group has one judge, so it is doubted as a whole.
    """
    return math.sqrt(fmean(guess.doubt**2 for guess in guesses))


def count_wrong(guesses: Sequence[float], verdicts: Sequence[float]) -> int:
    """Returns how many of one group's guesses are wrong.

    A guess is wrong if it is on the other side of a half, or fails to beat a worse sibling's. All are wrong if they
    part a group that the judge ties, since their differences would be all that it teaches.
    """
    judge_ties = len(verdicts) > 1 and max(verdicts) - min(verdicts) <= TIE
    is_tie_broken = judge_ties and max(guesses) - min(guesses) > TIE
    # A guess on the other side is a plain slip, and counts once.
    if is_tie_broken and (min(guesses) >= HALF) == (max(guesses) >= HALF):
        return len(guesses)
    same_side = [(guess, p) for guess, p in zip(guesses, verdicts, strict=True) if (guess >= HALF) == (p >= HALF)]
    wrong = len(guesses) - len(same_side)
    for guess, p in same_side:
        if any(p > other_p + JUDGE_NOISE and guess <= other_guess for other_guess, other_p in same_side):
            wrong += 1
    return wrong


class Trust:
    """A student's record on one criterion.

    `limit` is the most doubt at which the student may answer, or None while the judge has the criterion.
    """

    def __init__(self) -> None:
        self.limit: float | None = None
        self._outcomes: list[Outcome] = []
        self._checks: list[Outcome] = []
        self._longer_record: list[Outcome] = []

    def covers(self, doubt: float) -> bool:
        """Returns whether the student may answer a group with this much doubt."""
        return self.limit is not None and doubt <= self.limit

    @property
    def agreement(self) -> tuple[int, int]:
        """How many verdicts were right, and of how many: of those that it may answer, or else of the latest checks."""
        outcomes = [outcome for outcome in self._outcomes if self.covers(outcome.doubt)] or self._checks
        count = sum(outcome.size for outcome in outcomes)
        return count - sum(outcome.wrong for outcome in outcomes), count

    def record(self, outcomes: Sequence[Outcome]) -> None:
        """Adds the outcomes of one call, and sets `limit` anew. Too many wrong in checks hand the criterion back.

        An outcome is how the student did on one group that the judge scored. `limit` is the most doubt at which it may
        answer, or None once the criterion is back with the judge. A check is an outcome within that limit.
        """
        checks = [outcome for outcome in outcomes if self.covers(outcome.doubt)]
        self._checks = _latest(self._checks, checks, _FEWEST_LATEST_CHECKS)
        self._outcomes = _latest(self._outcomes, outcomes, _VERDICTS_REMEMBERED)
        self._longer_record = _latest(self._longer_record, outcomes, _VERDICTS_SEARCHED_FOR_FAULTS)
        wrong = sum(check.wrong for check in self._checks)
        count = sum(check.size for check in self._checks)
        if checks and wrong > max(1, _MOST_WRONG_IN_CHECKS * count):
            self.limit = None
            # What it once got right says nothing of the policy as it is now.
            self._outcomes = list(outcomes)
            return
        was_trusted = self.limit is not None
        self.limit = None if self._is_blind() else self._proven_limit()
        if self.limit is not None and not was_trusted:
            self._checks = []

    def _is_blind(self) -> bool:
        """Returns whether the student has missed more than half of the faults that the judge found, and over one."""
        missed = sum(outcome.missed_faults for outcome in self._longer_record)
        faults = sum(outcome.faults for outcome in self._longer_record)
        return missed > max(1, HALF * faults)

    def _proven_limit(self) -> float | None:
        """Returns the highest doubt up to which there are enough verdicts with few enough wrong, if there is one."""
        limit = None
        count = 0
        wrong = 0
        # Among equal doubts the wrong ones go first, so that no limit can part them from the others.
        for outcome in sorted(self._outcomes, key=lambda outcome: (outcome.doubt, -outcome.wrong)):
            count += outcome.size
            wrong += outcome.wrong
            if count >= FEWEST_IN_A_PROOF and wrong <= _MOST_WRONG_IN_A_PROOF * count and not outcome.wrong:
                limit = outcome.doubt
        return limit


def _latest(old: Sequence[Outcome], new: Sequence[Outcome], enough: int) -> list[Outcome]:
    """Returns all the new outcomes, after as many of the latest old ones as make up `enough` verdicts.

    Each outcome is how the student did on one group, and its `size` is its number of verdicts.
    """
    start = len(old)
    count = sum(outcome.size for outcome in new)
    while start and count < enough:
        start -= 1
        count += old[start].size
    return [*old[start:], *new]
