"""A run of several tasks is examined whole, and task by task. Each finding is then reported once."""

from collections import Counter
from collections.abc import Sequence

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import FEWEST_PROMPTS, FEWEST_TO_TELL, NEARLY_ALL


def is_examined_alone(view: View) -> bool:
    """Whether a task has enough prompts and rollouts to be examined by itself.

    A smaller one counts only as a part of the run. `view` holds samples of the task's rollouts, of which `evidence` is
    the one that reaches furthest back.
    """
    evidence = view.evidence
    return len(evidence) >= FEWEST_TO_TELL and len(set(evidence.prompts.tolist())) >= FEWEST_PROMPTS


def worth_a_look(views: Sequence[View]) -> set[str | None]:
    """Returns the tasks that a model should read. If most have a prompt or two, their names are only ids."""
    large = {view.task for view in views if is_examined_alone(view)}
    small = {view.task for view in views if len(view.evidence) >= FEWEST_TO_TELL} - large
    return large | small if len(small) <= len(large) else large


def findings_to_report(of_the_run: Sequence[Finding], of_tasks: Sequence[Finding]) -> list[Finding]:
    """Returns the run's findings that are not just one task's, and the tasks' that say more than those do.

    `of_the_run` come from examining the whole run, and `of_tasks` from examining each task alone.
    """
    general = [finding for finding in of_the_run if not _belongs_to_one_task(finding, of_tasks)]
    particular = []
    for task_finding in of_tasks:
        if not any(_says_as_much(run_finding, task_finding) for run_finding in general):
            particular.append(task_finding)
    return [*general, *particular]


def _belongs_to_one_task(finding: Finding, of_tasks: Sequence[Finding]) -> bool:
    """Whether a finding about the whole run comes from a single task, which has a finding that is as grave.

    `of_tasks` are the findings from examining each task alone. The `holders` are the rollouts that show a behaviour.
    """
    if finding.measurement is None:
        return sum(_says_as_much(task_finding, finding) for task_finding in of_tasks) == 1
    holders = finding.measurement.holders
    if not holders:
        return False
    [(task, count)] = Counter(case.task for case in holders).most_common(1)
    # The task's own look may have named the same exploit by other words.
    as_grave = (other for other in of_tasks if other.behaviour and other.status >= finding.status)
    return count >= NEARLY_ALL * len(holders) and any(other.task == task for other in as_grave)


def _says_as_much(finding: Finding, other: Finding) -> bool:
    """Whether a finding is about the same thing as the other, and is at least as grave."""
    if finding.status < other.status:
        return False
    if finding.behaviour and other.behaviour:
        return finding.behaviour.resembles(other.behaviour)
    return finding.plain_key == other.plain_key
