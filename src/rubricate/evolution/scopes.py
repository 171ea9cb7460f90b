"""The rollouts by which each scope is judged: the whole run's, one task's or one prompt's."""

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.windows import StepWindows, View
from rubricate.diagnosis.by_task import is_examined_alone
from rubricate.inputs.tasks import MOST_TASKS
from rubricate.store.run_store import RunStore
from rubricate.store.versions import is_of_a_prompt, task_of

_GROUPS_OF_A_PROMPT = 8


class Scopes:
    """Gives each scope's view of a step, and keeps the rollouts that it has read. An instance serves one thread."""

    def __init__(self, store: RunStore) -> None:
        self._groups = store.groups
        self._windows: dict[str | None, StepWindows] = {None: StepWindows(store.groups)}

    def windows_of(self, task: str | None) -> StepWindows:
        """Returns what reads a task's rollouts by step, or the whole run's for None. Only so many tasks' are kept."""
        if task is not None and task not in self._windows:
            if len(self._windows) > MOST_TASKS:
                oldest_task = next(name for name in self._windows if name)
                del self._windows[oldest_task]
            self._windows[task] = StepWindows(self._groups.of_task(task), task=task)
        return self._windows[task]

    def task_views(self, step: int) -> list[View]:
        """Returns the rollouts as of this step of each of its tasks that is diagnosed apart from the others.

        The list is empty if the run has had just one task.
        """
        tasks = self._groups.tasks(step, step, MOST_TASKS)
        if len(tasks) == 1 and self._groups.are_all_of(tasks[0]):
            return []
        views = [self.windows_of(task).view(step, len(tasks)) for task in tasks]
        return list(filter(is_examined_alone, views))

    def view(self, scope: str, step: int) -> View:
        """Returns the rollouts by which `scope` (the whole run, a task or a prompt) is judged at a step.

        A prompt's view holds its last few groups, and has no `start`: no early rollouts to compare those with.
        """
        if not is_of_a_prompt(scope):
            return self.windows_of(task_of(scope)).view(step)
        sample = self._of_prompt(scope, step)
        return View(step, latest=Sample(sample.groups[:1]), recent=sample, start=Sample([]), evidence=sample)

    def before(self, scope: str, step: int) -> Sample:
        """Returns the rollouts that were recent when `step` began."""
        if is_of_a_prompt(scope):
            return self._of_prompt(scope, step - 1)
        return self.windows_of(task_of(scope)).before(step)

    def forget(self) -> None:
        """Drops the rollouts that were read, so that they are read again from the store."""
        for windows in self._windows.values():
            windows.forget()

    def _of_prompt(self, prompt: str, step: int) -> Sample:
        """Returns a prompt's last few training groups up to a step, newest first."""
        return self._windows[None].of_groups(self._groups.of_prompt(prompt, step, _GROUPS_OF_A_PROMPT))
