"""What a trainer's user is told about the scores, since the trainer itself sees only numbers."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from rubricate.core import Score, kind_of, logger
from rubricate.inputs.rows.tasks import MOST_TASKS

_CRITERIA_LOGGED = 32
_NAME_LENGTH = 200
_WARNINGS = 50


class Monitor:
    def __init__(self) -> None:
        self._criteria: set[str] = set()
        self._said: set[str] = set()
        self._has_unwritten = False
        self._tasks: set[str] = set()
        self._of_a_student: set[str] = set()

    def warn(self, scores: Sequence[Score]) -> None:
        """Says each kind of error and note once."""
        for score in scores:
            if score.error:
                self.say_once(f"A rollout is unscored: {score.error}", score.error)
            for note in score.notes[score.is_empty :]:
                self.say_once(f"Noted on a rollout, and not repeated: {note}", kind_of(note))

    def metrics(self, scores: Sequence[Score]) -> dict[str, float]:
        """Returns the unscored rate and the mean verdicts."""
        if not self._criteria:
            self._criteria = {verdict.criterion for verdict in scores[0].verdicts}
        verdicts = defaultdict(list)
        for verdict in (verdict for score in scores for verdict in score.verdicts):
            # Rows with rubrics of their own would otherwise add thousands of charts.
            if len(self._criteria) < _CRITERIA_LOGGED:
                self._criteria.add(verdict.criterion)
            if verdict.p is not None and verdict.criterion in self._criteria:
                verdicts[_as_a_name(verdict.criterion)].append(verdict.p)
        means = {f"rubricate/criteria/{criterion}": fmean(values) for criterion, values in verdicts.items()}
        self._has_unwritten |= any(score.is_unwritten for score in scores)
        if self._has_unwritten:
            means["rubricate/unwritten"] = fmean(score.is_unwritten for score in scores)
        return {"rubricate/unscored": fmean(score.reward is None for score in scores), **means, **self._student(scores)}

    def _student(self, scores: Sequence[Score]) -> dict[str, float]:
        """Returns, for each criterion that a student has had, its share of the verdicts and its agreement in checks."""
        verdicts = [verdict for score in scores for verdict in score.verdicts if verdict.criterion in self._criteria]
        self._of_a_student |= {own.criterion for own in verdicts if own.by_student or own.student_p is not None}
        metrics = {}
        for criterion in sorted(self._of_a_student):
            own = [verdict for verdict in verdicts if verdict.criterion == criterion]
            checks = [verdict.student_agrees for verdict in own if verdict.student_agrees is not None]
            if own:
                metrics[f"rubricate/student/share/{_as_a_name(criterion)}"] = fmean(each.by_student for each in own)
            if checks:
                metrics[f"rubricate/student/agreement/{_as_a_name(criterion)}"] = fmean(checks)
        return metrics

    def metrics_by_task(self, tasks: Sequence[str | None], scored: Sequence[Sequence[Score]]) -> dict[str, float]:
        """Takes each group's task and scores. Returns each task's mean reward and unscored rate."""
        by_task: dict[str, list[Score]] = defaultdict(list)
        for task, scores in zip(tasks, scored, strict=True):
            if task and (task in self._tasks or len(self._tasks) < MOST_TASKS):
                self._tasks.add(task)
                by_task[task] += scores
        metrics = {}
        for task, own in by_task.items():
            rewards = [score.reward for score in own if score.reward is not None]
            metrics[f"rubricate/tasks/{task}/unscored"] = 1 - len(rewards) / len(own)
            if rewards:
                metrics[f"rubricate/tasks/{task}/reward"] = fmean(rewards)
        return metrics

    def say_once(self, message: str, kind: str) -> None:
        if kind not in self._said and len(self._said) < _WARNINGS:
            self._said.add(kind)
            logger.warning("%s", message)


def _as_a_name(criterion: str) -> str:
    return " ".join(criterion.split())[:_NAME_LENGTH]
