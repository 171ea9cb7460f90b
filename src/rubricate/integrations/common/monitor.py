"""What a trainer's user is told about the scores, since the trainer itself sees only numbers."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from rubricate.core import Score, kind_of, logger
from rubricate.inputs.tasks import MOST_TASKS

_MOST_CRITERIA = 32
_NAME_LENGTH = 200
_MOST_WARNINGS = 50


class Monitor:
    """Turns scores into warnings and metrics, with a limit on how many different ones there are."""

    def __init__(self) -> None:
        self._criteria: set[str] = set()
        self._warned_kinds: set[str] = set()
        self._has_unwritten = False
        self._tasks: set[str] = set()
        self._student_criteria: set[str] = set()

    def warn(self, scores: Sequence[Score]) -> None:
        """Logs each kind of error once, and each kind of note, which is a remark on how a rollout was scored."""
        for score in scores:
            if score.error:
                self.warn_once(f"A rollout is unscored: {score.error}", score.error)
            # The first note of an empty response only says that it is empty.
            notes = score.notes[1:] if score.is_empty else score.notes
            for note in notes:
                self.warn_once(f"Noted on a rollout, and not repeated: {note}", kind_of(note))

    def metrics(self, scores: Sequence[Score]) -> dict[str, float]:
        """Returns the unscored rate, each criterion's mean verdict and any figures of a student, by metric name.

        Once a writer has failed to give some group a rubric, the share of such rollouts is reported too, as
        `unwritten`.
        """
        means = self._mean_verdicts(scores)
        self._has_unwritten |= any(score.is_unwritten for score in scores)
        if self._has_unwritten:
            means["rubricate/unwritten"] = fmean(score.is_unwritten for score in scores)
        unscored_rate = fmean(score.reward is None for score in scores)
        return {"rubricate/unscored": unscored_rate, **means, **self._student_metrics(scores)}

    def _mean_verdicts(self, scores: Sequence[Score]) -> dict[str, float]:
        """Returns the mean verdict of each criterion that is logged. Only the first criteria to be seen are."""
        if not self._criteria:
            self._criteria = {verdict.criterion for verdict in scores[0].verdicts}
        by_criterion = defaultdict(list)
        for score in scores:
            for verdict in score.verdicts:
                # Rows with rubrics of their own would otherwise add thousands of charts.
                if len(self._criteria) < _MOST_CRITERIA:
                    self._criteria.add(verdict.criterion)
                if verdict.p is not None and verdict.criterion in self._criteria:
                    by_criterion[_metric_name(verdict.criterion)].append(verdict.p)
        return {f"rubricate/criteria/{criterion}": fmean(values) for criterion, values in by_criterion.items()}

    def _student_metrics(self, scores: Sequence[Score]) -> dict[str, float]:
        """Returns, for each criterion that a student has had, its share of the verdicts and its rate of agreement.

        Agreement is with the judge, on the verdicts that both gave.
        """
        logged = [verdict for score in scores for verdict in score.verdicts if verdict.criterion in self._criteria]
        for verdict in logged:
            if verdict.by_student or verdict.student_p is not None:
                self._student_criteria.add(verdict.criterion)
        metrics = {}
        for criterion in sorted(self._student_criteria):
            name = _metric_name(criterion)
            verdicts = [verdict for verdict in logged if verdict.criterion == criterion]
            agreements = [verdict.student_agrees for verdict in verdicts if verdict.student_agrees is not None]
            if verdicts:
                metrics[f"rubricate/student/share/{name}"] = fmean(verdict.by_student for verdict in verdicts)
            if agreements:
                metrics[f"rubricate/student/agreement/{name}"] = fmean(agreements)
        return metrics

    def metrics_by_task(self, tasks: Sequence[str | None], scored: Sequence[Sequence[Score]]) -> dict[str, float]:
        """Returns each task's mean reward and unscored rate, given each group's task and scores."""
        by_task: dict[str, list[Score]] = defaultdict(list)
        for task, scores in zip(tasks, scored, strict=True):
            if task and (task in self._tasks or len(self._tasks) < MOST_TASKS):
                self._tasks.add(task)
                by_task[task] += scores
        metrics = {}
        for task, task_scores in by_task.items():
            rewards = [score.reward for score in task_scores if score.reward is not None]
            metrics[f"rubricate/tasks/{task}/unscored"] = 1 - len(rewards) / len(task_scores)
            if rewards:
                metrics[f"rubricate/tasks/{task}/reward"] = fmean(rewards)
        return metrics

    def warn_once(self, message: str, kind: str) -> None:
        """Logs the message, unless one of this `kind` has been logged or the limit on warnings is reached."""
        if kind not in self._warned_kinds and len(self._warned_kinds) < _MOST_WARNINGS:
            self._warned_kinds.add(kind)
            logger.warning("%s", message)


def _metric_name(criterion: str) -> str:
    return " ".join(criterion.split())[:_NAME_LENGTH]
