"""The rollouts by which each scope is judged: the whole run's, one task's or one prompt's."""

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.windows import StepWindows, View
from rubricate.diagnosis.by_task import is_examined_alone
from rubricate.inputs.rows.tasks import MOST_TASKS
from rubricate.store.run_store import RunStore
from rubricate.store.versions import is_of_a_prompt, task_of

_GROUPS_OF_A_PROMPT = 8


class Scopes:
    """It serves one thread."""

    def __init__(self, store: RunStore) -> None:
        self._groups = store.groups
        self._windows: dict[str | None, StepWindows] = {None: StepWindows(store.groups)}

    def windows_of(self, task: str | None) -> StepWindows:
        if task is not None and task not in self._windows:
            if len(self._windows) > MOST_TASKS:
                del self._windows[next(filter(None, self._windows))]
            self._windows[task] = StepWindows(self._groups.of_task(task), task=task)
        return self._windows[task]

    def task_views(self, step: int) -> list[View]:
        """Returns those of the tasks that are in this step, unless the run has had just one."""
        tasks = self._groups.tasks(step, step, MOST_TASKS)
        if len(tasks) == 1 and self._groups.are_all_of(tasks[0]):
            return []
        views = [self.windows_of(task).view(step, len(tasks)) for task in tasks]
        return list(filter(is_examined_alone, views))

    def view(self, scope: str, step: int) -> View:
        if not is_of_a_prompt(scope):
            return self.windows_of(task_of(scope)).view(step)
        sample = self._of_prompt(scope, step)
        return View(step, Sample(sample.groups[:1]), sample, Sample([]), sample)

    def before(self, scope: str, step: int) -> Sample:
        """Returns the rollouts that were recent when `step` began."""
        if is_of_a_prompt(scope):
            return self._of_prompt(scope, step - 1)
        return self.windows_of(task_of(scope)).before(step)

    def forget(self) -> None:
        for windows in self._windows.values():
            windows.forget()

    def _of_prompt(self, prompt: str, step: int) -> Sample:
        return self._windows[None].of_groups(self._groups.of_prompt(prompt, step, _GROUPS_OF_A_PROMPT))
