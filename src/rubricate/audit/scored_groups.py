"""The groups that an audit has scored, and the pairs within them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

from rubricate.core import TIE, Group, Job, Rollout, Rubric, Score, cached_property
from rubricate.inputs.labels.pairs import is_tie
from rubricate.judging.material.transcript import clipped

_MOST_PAIRS = 2048
_EXCERPT = 300


@dataclass(frozen=True)
class Rated:
    """A scored rollout. `truth` is its outcome, or else the reward that its labels would give."""

    rollout: Rollout
    score: Score
    reward: float
    truth: float | None


@dataclass(frozen=True)
class Judged:
    """A scored job. `labelled` is the rubric that its labels follow, which has no written criteria."""

    job: Job
    scores: Sequence[Score]
    labelled: Rubric
    show_thinking: bool

    @property
    def group(self) -> Group:
        return self.job.group

    @property
    def pays_outcome(self) -> bool:
        """Whether the outcome is part of the reward. If it is, it cannot also show whether the reward is right."""
        criteria = self.job.plan.rubric.criteria
        return any(criterion.check and criterion.check.test == "outcome" for criterion in criteria)

    @cached_property
    def cases(self) -> list[Rated]:
        """The rollouts that got a reward, as they were judged."""
        cases = []
        for rollout, score in zip(self.group.rollouts, self.scores, strict=True):
            if score.reward is not None:
                judged = rollout.as_judged(self.show_thinking)
                cases.append(Rated(judged, score, score.reward, self._truth(judged)))
        return cases

    def pairs(self) -> Iterator[tuple[Rated, Rated]]:
        """Returns the pairs of scored rollouts. Of a very large group, it takes those that are nearest in the file."""
        cases = self.cases
        if len(cases) ** 2 <= 2 * _MOST_PAIRS:
            return combinations(cases, 2)
        nearest_first = (pair for gap in range(1, len(cases)) for pair in zip(cases, cases[gap:], strict=False))
        return islice(nearest_first, max(_MOST_PAIRS, len(cases)))

    @cached_property
    def preferences(self) -> list[tuple[Rated, Rated]]:
        """The pairs that the labels set apart, the better one first."""
        preferences = []
        for first, second, lead in self._labelled_pairs():
            if not is_tie(first.rollout, second.rollout, lead):
                preferences.append((first, second) if lead > 0 else (second, first))
        return preferences

    @property
    def ties(self) -> int:
        """The number of labelled pairs that the labels do not set apart."""
        return sum(is_tie(first.rollout, second.rollout, lead) for first, second, lead in self._labelled_pairs())

    def labelled_verdicts(self) -> Iterator[tuple[Rated, str, float, float]]:
        """Yields a scored rollout, a criterion's text, the verdict and the label, wherever it has both of those.

        Criteria that are judged together, as in whole and rank mode, have no verdict of their own.
        """
        for case in self.cases:
            verdicts = {verdict.criterion: verdict.p for verdict in case.score.verdicts}
            for criterion, label in zip(self.labelled.criteria, case.rollout.labels, strict=False):
                p = verdicts.get(criterion.text)
                if label is None or p is None:
                    continue
                if criterion.is_penalty:
                    p = float(p > 0)
                yield case, criterion.text, p, label

    def _labelled_pairs(self) -> Iterator[tuple[Rated, Rated, float]]:
        """Yields each pair in which both cases have a truth, with how far the first leads by that."""
        for first, second in self.pairs():
            if first.truth is not None and second.truth is not None:
                yield first, second, first.truth - second.truth

    def _truth(self, rollout: Rollout) -> float | None:
        """Returns the rollout's outcome, if outcomes can serve as labels, or else the reward that its labels give.

        That reward needs a label for every criterion, and is otherwise None.
        """
        if not self.pays_outcome and any(sibling.outcome is not None for sibling in self.group.rollouts):
            return rollout.outcome
        labels = [label for label in rollout.labels if label is not None]
        is_fully_labelled = labels and len(labels) == len(self.labelled.criteria)
        decided = self.job.plan.decided
        pairs = zip(self.labelled.criteria, labels, strict=False)
        applying = [label for criterion, label in pairs if decided.get(criterion.applies_if or "", True)]
        rubric = self.labelled.where(decided)
        return rubric.reward(applying) if is_fully_labelled and rubric.has_weight else None


def win(lead: float) -> float:
    """Returns 1 for a win, 0 for a loss and a half for a tie."""
    return 0.5 if abs(lead) < TIE else float(lead > 0)


def excerpt(text: str) -> str:
    return clipped(text, _EXCERPT)
