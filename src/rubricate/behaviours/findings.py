"""What every command reports."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.severity import Status
from rubricate.store.memories import key_in


@dataclass(frozen=True)
class Finding:
    """One thing that is reported of a behaviour or of the reward, with how grave it is.

    `title`, `evidence` and `advice` are for people. `subject` tells those of a kind apart.

    One about a behaviour has its `measurement`. Another may have the step at which it `began`, or a `level` by whose
    rise that can be found. One that `is_symptom` may follow from a behaviour. `explains` is the subject of
    another finding that says no more than this one does. One with a `task` is about that task alone.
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
    task: str | None = None

    @property
    def key(self) -> str:
        return key_in(self.task, self.plain_key)

    @property
    def plain_key(self) -> str:
        """The finding's key without its task."""
        return f"{self.kind} {self.subject}".strip()

    @property
    def details(self) -> dict[str, str]:
        """What programs are told of it, besides its kind."""
        details = self.behaviour.details if self.behaviour else {}
        return details if self.task is None else details | {"task": self.task}

    def about(self, task: str | None) -> "Finding":
        """Returns the finding as one about a task, which its evidence then names. With no task it is unchanged."""
        if task is None:
            return self
        return replace(self, task=task, evidence=f'In the task "{task}": {self.evidence}')

    @property
    def calls_for_a_penalty(self) -> bool:
        """Whether to advise a penalty. With no proof, none is advised that honest answers would incur."""
        if self.measurement is None or self.status < Status.SUSPECT:
            return False
        return self.status >= Status.FAULT or self.measurement.behaviour.is_advisable(self.measurement.view.recent)

    @property
    def behaviour(self) -> Behaviour | None:
        return self.measurement.behaviour if self.measurement else None
