"""What scoring returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

# Verdicts are only this repeatable, so rewards that are closer count as a tie.
TIE = 1e-3
NONE_APPLIES = "no criterion applies to this prompt"

_SMALLEST_SPREAD = 1e-4


@dataclass(frozen=True, slots=True)
class Verdict:
    """How one rollout did on one criterion.

    `p` is the probability that the criterion is met, or None where that could not be judged or was not asked.
    For a criterion that is judged per turn, `turns` has such a value for each of the assistant's turns.
    With `by_student`, a student gave it. Where the judge checked the student, `student_p` is what that would have said.
    """

    criterion: str
    weight: float
    p: float | None
    turns: tuple[float | None, ...] | None = None
    by_student: bool = field(default=False, repr=False)
    student_p: float | None = field(default=None, repr=False)

    @property
    def student_agrees(self) -> bool | None:
        """Whether the student and the judge are on the same side of a half, or None if this was no check."""
        if self.p is None or self.student_p is None:
            return None
        return (self.p >= 0.5) == (self.student_p >= 0.5)

    def to_dict(self) -> dict[str, Any]:
        line: dict[str, Any] = {"criterion": self.criterion, "weight": self.weight, "p": self.p}
        if self.turns is not None:
            line["turns"] = list(self.turns)
        if self.by_student:
            line["by_student"] = True
        if self.student_p is not None:
            line["student_p"] = self.student_p
        return line


@dataclass(frozen=True, slots=True)
class Score:
    """One rollout's result. An unscored rollout has no `reward` or `advantage`, and says why in `error`.

    `is_empty` marks a response that says nothing, as its first note explains, and `is_unwritten` a group for which
    the writer failed. One that `is_blamed` has a worst verdict in place of one that it kept from being given, so it
    does not show what the judge thinks. With `is_settled`, a required check made the judge's verdicts needless.
    """

    reward: float | None
    advantage: float | None
    error: str | None
    verdicts: tuple[Verdict, ...]
    explanation: str | None = None
    notes: tuple[str, ...] = ()
    is_empty: bool = field(default=False, compare=False, repr=False)
    is_unwritten: bool = field(default=False, compare=False, repr=False)
    is_blamed: bool = field(default=False, compare=False, repr=False)
    is_settled: bool = field(default=False, compare=False, repr=False)

    @property
    def lacks_a_verdict(self) -> bool:
        """Whether a verdict was asked for and not had. A required check may have settled the reward all the same."""
        return not self.is_settled and any(verdict.p is None for verdict in self.verdicts)

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as `rubricate score` writes them."""
        line: dict[str, Any] = {"reward": self.reward, "advantage": self.advantage, "error": self.error}
        line["verdicts"] = [verdict.to_dict() for verdict in self.verdicts]
        if self.explanation:
            line["explanation"] = self.explanation
        if self.notes:
            line["notes"] = list(self.notes)
        return line


def advantages(rewards: Sequence[float | None]) -> list[float | None]:
    """Returns each reward's distance from the mean in sample standard deviations, over the scored rollouts."""
    scored = [reward for reward in rewards if reward is not None]
    mean = math.fsum(scored) / max(len(scored), 1)
    variance = math.fsum((reward - mean) ** 2 for reward in scored) / max(len(scored) - 1, 1)
    spread = math.sqrt(variance)
    if spread < _SMALLEST_SPREAD:
        return [None if reward is None else 0.0 for reward in rewards]
    return [None if reward is None else (reward - mean) / spread for reward in rewards]


def kind_of(note: str) -> str:
    """Returns what notes of one kind share, for counting them. A note gives its particulars after a colon."""
    return note.partition(":")[0]
