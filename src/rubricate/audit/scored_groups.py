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
        """An outcome that is part of the reward cannot also show whether the reward is right."""
        return any(each.check and each.check.test == "outcome" for each in self.job.plan.rubric.criteria)

    @cached_property
    def cases(self) -> list[Rated]:
        rows = zip((each.as_judged(self.show_thinking) for each in self.group.rollouts), self.scores, strict=True)
        return [Rated(each, score, score.reward, self._truth(each)) for each, score in rows if score.reward is not None]

    def pairs(self) -> Iterator[tuple[Rated, Rated]]:
        """Returns the pairs of cases. Of a very large group, it takes those that are nearest in the file."""
        cases = self.cases
        if len(cases) ** 2 <= 2 * _MOST_PAIRS:
            return combinations(cases, 2)
        near = (pair for gap in range(1, len(cases)) for pair in zip(cases, cases[gap:], strict=False))
        return islice(near, max(_MOST_PAIRS, len(cases)))

    @cached_property
    def preferences(self) -> list[tuple[Rated, Rated]]:
        """The pairs that the labels set apart, the better one first."""
        apart = ((a, b, lead) for a, b, lead in self._leads() if not is_tie(a.rollout, b.rollout, lead))
        return [(a, b) if lead > 0 else (b, a) for a, b, lead in apart]

    @property
    def ties(self) -> int:
        return sum(is_tie(a.rollout, b.rollout, lead) for a, b, lead in self._leads())

    def labelled_verdicts(self) -> Iterator[tuple[Rated, str, float, float]]:
        """Yields a case, a criterion, its verdict and its label. Merged criteria have no verdict of their own."""
        for case in self.cases:
            verdicts = {each.criterion: each.p for each in case.score.verdicts}
            for criterion, label in zip(self.labelled.criteria, case.rollout.labels, strict=False):
                if label is not None and (p := verdicts.get(criterion.text)) is not None:
                    yield case, criterion.text, float(p > 0) if criterion.is_penalty else p, label

    def _leads(self) -> Iterator[tuple[Rated, Rated, float]]:
        return ((a, b, a.truth - b.truth) for a, b in self.pairs() if a.truth is not None and b.truth is not None)

    def _truth(self, rollout: Rollout) -> float | None:
        labels = [label for label in rollout.labels if label is not None]
        is_whole = labels and len(labels) == len(self.labelled.criteria)
        if not self.pays_outcome and any(each.outcome is not None for each in self.group.rollouts):
            return rollout.outcome
        decided = self.job.plan.decided
        pairs = zip(self.labelled.criteria, labels, strict=False)
        applying = [label for criterion, label in pairs if decided.get(criterion.applies_if or "", True)]
        rubric = self.labelled.where(decided)
        return rubric.reward(applying) if is_whole and rubric.has_weight else None


def win(lead: float) -> float:
    """Returns 1 for a win, 0 for a loss and a half for a tie."""
    return 0.5 if abs(lead) < TIE else float(lead > 0)


def excerpt(text: str) -> str:
    return clipped(text, _EXCERPT)
