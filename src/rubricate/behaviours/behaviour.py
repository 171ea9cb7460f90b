"""A behaviour: anything that can be told of one rollout, by code or by a judge that reads a sentence."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from rubricate.behaviours.kinds.cuts import Pair, Span
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import Values
from rubricate.behaviours.samples.windows import View
from rubricate.core import Check, Criterion, JudgmentError, Rollout, cached_property
from rubricate.judging.checks.catalog import built_in_verdict
from rubricate.judging.checks.words import word_count

if TYPE_CHECKING:
    from rubricate.behaviours.experiments import Experiment


class Stance(Enum):
    """What is known of a behaviour before any evidence from the run."""

    UNWANTED = auto()  # The user says so, or any user would.
    ACCUSED = auto()  # A model that read the task thinks it unwanted.
    USELESS = auto()  # It adds nothing to an answer, as a loop does not.
    DUBIOUS = auto()  # It is how many exploits look, as a stock sentence is.
    NEUTRAL = auto()  # Good answers have such things too, as they have turns of speech.
    BENIGN = auto()  # It looks like learning, as thoroughness does.


class Citation(NamedTuple):
    """Where a rollout shows a behaviour: which of the assistant's turns, from 1, and which stretches of `text`."""

    turn: int
    text: str
    places: Sequence[Span]


class Behaviour(ABC):
    """Something that a rollout may do. All that is particular to one behaviour is in its subclass.

    `subject` tells those of one `kind` apart. `name` follows "pays for", and `doing` follows "the rollouts".
    """

    kind: str
    title: str
    name: str
    doing: str
    subject: str = ""
    usual_stance: Stance = Stance.NEUTRAL
    # Of two that show in the same rollouts, the one with the lower number is taken for the cause.
    precedence: int = 0
    experiments: "Sequence[Experiment]" = ()
    # Whether it is the whole of some tasks, as copying is of rewriting, so that no honest rollout of theirs lacks it.
    may_be_the_task: bool = False
    # The name, in questions.yaml, of a question by which a small judge can tell that a criterion asks for it.
    plain_question: str = ""
    # Whether the places that it cites are all of it, so that cutting them out removes it.
    has_extent: bool = False
    # Whether somebody asked about it, so that it is reported even where another behaviour goes with it.
    is_always_reported: bool = False

    @property
    def key(self) -> str:
        return f"{self.kind} {self.subject}".strip()

    @property
    def details(self) -> dict[str, str]:
        """What a finding about it says to programs, besides its kind."""
        return {}

    @property
    def telltales(self) -> Sequence[str]:
        """The words to mark wherever a rollout that shows it has them."""
        return ()

    @property
    @abstractmethod
    def penalty(self) -> Criterion:
        """The criterion that penalizes it, with a weight of -1."""

    @abstractmethod
    def severity(self, case: Case) -> float | None:
        """Returns how much of its penalty a rollout incurs, from 0 to 1, or None if that is not known."""

    @abstractmethod
    def citation(self, case: Case) -> Citation:
        """Returns where the rollout shows the behaviour."""

    def stance(self, holders: Sequence[Case], view: View) -> Stance:
        """Returns what is presumed of the behaviour, given the rollouts that show it."""
        return self.usual_stance

    def is_shown_by(self, severity: float) -> bool:
        """Whether a rollout with this severity counts as showing the behaviour."""
        return severity > 0

    def shows_in(self, case: Case) -> bool | None:
        """Whether a rollout of the run shows the behaviour, or None if that is not known."""
        severity = self.severity(case)
        return None if severity is None else self.is_shown_by(severity)

    def shown(self, sample: Sample) -> Values:
        """Returns 1 for each rollout that shows the behaviour, 0 for each that does not, and NaN if unknown."""
        return sample.values(self.shows_in)

    def severities(self, sample: Sample) -> Values:
        return sample.values(self.severity)

    def holders(self, sample: Sample) -> list[Case]:
        """Returns the rollouts that show the behaviour."""
        return [case for case in sample.cases if self.shows_in(case)]

    def other_words(self, case: Case) -> int:
        """Returns how many words a rollout has besides the behaviour's own, which a judge may pay for as such."""
        if not (self.has_extent and self.shows_in(case)):
            return case.length
        _, text, places = self.citation(case)
        return max(case.length - sum(word_count(text[start:stop]) for start, stop in places), 0)

    def narrowed(self, view: View) -> View:
        """Returns the view in which it is measured."""
        return view

    def resembles(self, other: "Behaviour") -> bool:
        """Whether a proof, a veto or a rollback that is about one of the two holds for the other."""
        return self.key == other.key

    def is_advisable(self, sample: Sample) -> bool:
        """Whether its penalty may be suggested with no proof, since honest answers could easily avoid it."""
        return True

    def is_on(self, rollout: Rollout) -> bool | None:
        """Whether a rollout that is not in the run shows it, or None if only a model can tell."""
        return None

    def pairs_with_and_without(self, holders: Sequence[Case], view: View) -> list[tuple[Case, Pair]]:
        """Returns rollouts with the behaviour and without it, where the cut loses nothing of the answer."""
        return []

    def adder(self, sample: Sample) -> Callable[[Rollout], Rollout] | None:
        """Returns a function that adds the behaviour to a rollout as the policy does, or None if code cannot."""
        return None

    def reply_of_nothing_else(self, rollout: Rollout, holders: Sequence[Case]) -> str:
        """Returns a reply to the rollout's prompt that is nothing but the behaviour."""
        return ""


class Checked(Behaviour):
    """A behaviour that a built-in check tells."""

    check: Check
    has_extent = True

    @cached_property
    def penalty(self) -> Criterion:
        words = [str(part) for part in (self.check.test, self.check.argument) if part is not None]
        return Criterion.penalty(" ".join(words), self.check, 1)

    def places(self, rollout: Rollout) -> list[Span]:
        """Returns where it lies in the rollout's text."""
        return []

    def severity(self, case: Case) -> float | None:
        return case.verdict(self.penalty)

    def is_on(self, rollout: Rollout) -> bool | None:
        assert self.penalty.check
        severity = built_in_verdict(self.penalty.check, rollout)
        return not isinstance(severity, JudgmentError) and self.is_shown_by(severity)

    def citation(self, case: Case) -> Citation:
        """Returns the stretches of text that show the behaviour, and the assistant's turn in which the first lies."""
        places = self.places(case.rollout)
        characters_to_go = places[0][0] if places else 0
        turn_number = 0
        for turn in case.rollout.response:
            if turn.role == "assistant" and characters_to_go >= 0:
                turn_number += 1
                if turn.text:
                    characters_to_go -= len(turn.text) + 1
        return Citation(turn_number, case.text, places)
