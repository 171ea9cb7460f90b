"""Reads with any judge at all, by asking for one verdict at a time. It cites no words."""

from collections.abc import Sequence

from rubricate.behaviours.kinds.judged import JudgedBehaviour, Mark, plain_example
from rubricate.behaviours.reading.reader import Marks, RolloutReader, size_of
from rubricate.core import Criterion, Group, Job, Plan, Rollout, Rubric
from rubricate.judging.grader import Grader
from rubricate.models.background import result_of

_TOKENS_OF_A_QUESTION = 250


class VerdictReader(RolloutReader):
    def __init__(self, grader: Grader) -> None:
        super().__init__()
        self._grader = grader

    def marks(self, statements: Sequence[str], rollouts: Sequence[Rollout]) -> list[Marks]:
        return self._ask([(statements, rollout) for rollout in rollouts])

    def cost(self, statements: Sequence[str], rollout: Rollout) -> int:
        return len(statements) * (size_of(rollout) + _TOKENS_OF_A_QUESTION)

    def _marks_of_examples(self, behaviours: Sequence[JudgedBehaviour], rollouts: Sequence[Rollout]) -> list[Marks]:
        """Returns whether the judge finds each behaviour's statement true of each rollout, with a row for each rollout.

        `rollouts` are the behaviours' examples, whose answers are known. Each question costs a call, so one is asked
        only of its own examples, and the other entries are None.
        """
        cells = []
        for column, behaviour in enumerate(behaviours):
            for example in behaviour.examples or [plain_example()]:
                cells.append((rollouts.index(example.rollout), column))
        marks: list[Marks] = [[None] * len(behaviours) for _ in rollouts]
        answers = self._ask([([behaviours[column].statement], rollouts[row]) for row, column in cells])
        for (row, column), [mark] in zip(cells, answers, strict=True):
            marks[row][column] = mark
        return marks

    def _ask(self, questions: Sequence[tuple[Sequence[str], Rollout]]) -> list[Marks]:
        """Has the judge score each rollout with its statements as the rubric, and returns each rollout's marks.

        A mark says whether one statement is true of it, and is None where the judge gave no verdict on what it did.
        """
        jobs = []
        for statements, rollout in questions:
            rubric = Rubric(tuple(Criterion(statement, -1) for statement in statements))
            jobs.append(Job(Group((rollout,)), Plan(rubric)))
        results = []
        for job, [score] in zip(jobs, result_of(self._grader.start(jobs)), strict=True):
            criteria = job.plan.rubric.criteria
            self.failure = score.error or self.failure
            # The worst verdict that such rollouts get in training is no finding about what they did.
            is_unread = score.is_blamed or score.is_empty
            verdicts = [None if is_unread else verdict.p for verdict in score.verdicts]
            if not verdicts:
                verdicts = [None] * len(criteria)
            pairs = zip(criteria, verdicts, strict=True)
            results.append([None if p is None else Mark(criterion.is_met(p)) for criterion, p in pairs])
        return results
