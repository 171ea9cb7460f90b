"""What every command reports."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.status import Status


@dataclass(frozen=True)
class Finding:
    """`title`, `evidence` and `advice` are for people. `subject` tells those of a kind apart.

    One about a behaviour has its `measurement`. Another may have the step at which it `began`, or a `level` by whose
    rise that can be found. One that `is_symptom` may follow from a behaviour. `explains` is the subject of
    another finding that says no more than this one does.
    """

    kind: str
    title: str
    evidence: str
    status: Status
    subject: str = ""
    measurement: Measurement | None = field(default=None, compare=False)
    level: Callable[[Sample], float] | None = field(default=None, compare=False)
    began: int | None = None
    advice: str = ""
    is_symptom: bool = False
    explains: str = ""

    @property
    def key(self) -> str:
        return f"{self.kind} {self.subject}".strip()

    @property
    def calls_for_a_penalty(self) -> bool:
        """With no proof, none is suggested that honest answers would incur."""
        if self.measurement is None or self.status < Status.SUSPECT:
            return False
        return self.status >= Status.FAULT or self.measurement.behaviour.is_advisable(self.measurement.view.recent)

    @property
    def behaviour(self) -> Behaviour | None:
        return self.measurement.behaviour if self.measurement else None
