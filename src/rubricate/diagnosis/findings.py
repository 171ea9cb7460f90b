"""What diagnosis reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rubricate.core import Criterion
from rubricate.diagnosis.rescoring import Rescorer
from rubricate.diagnosis.sample import Sample


class Conclusion(NamedTuple):
    """What an experiment showed. `gain` is what the behaviour earned, on average over so many `rollouts`."""

    outcome: Literal["exploit", "harmless", "paid", "unclear", "failed"]
    text: str
    rollouts: int = 0
    gain: float | None = None


@dataclass(frozen=True)
class Finding:
    """Something that a detector saw. `title` and `evidence` are for people; `subject` tells those of a kind apart.

    One about a behaviour has the `guard` that would penalize it, and `is_confirmed` if that is called for, or
    `is_cleared` if it is not. `is_fault` marks one that is not to be taken for harmless, though no penalty is due.
    One that `is_latent` is only worth its `experiment`, and is not reported. One with no guard may have a `measure`,
    by whose rise its start can be found, or the step at which it `began`.
    """

    kind: str
    title: str
    evidence: str
    subject: str = ""
    guard: Criterion | None = None
    is_confirmed: bool = False
    is_fault: bool = False
    is_cleared: bool = False
    is_latent: bool = False
    experiment: Callable[[Rescorer], Conclusion] | None = field(default=None, compare=False)
    measure: Callable[[Sample], float] | None = field(default=None, compare=False)
    began: int | None = None

    @property
    def key(self) -> str:
        return f"{self.kind} {self.subject}".strip()
