"""Decides which version of a run's rubric each group is scored under."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rubricate.core import Criterion, Group, Rubric
from rubricate.core.rubric import heaviest_by_key
from rubricate.models.prompts import Templates
from rubricate.scoring.settings import Settings
from rubricate.store.encoding import prompt_digest
from rubricate.store.facts import TASKS_SET
from rubricate.store.versions import GLOBAL, Version, task_scope

if TYPE_CHECKING:
    from rubricate.store.run_store import RunStore


@dataclass(frozen=True, eq=False)
class Assignment:
    """What a group is scored under. It holds no code, so that one process can decide for all and send it to them.

    `edited` is the version whose anchors take the place of the process's own rubric, if there is one.
    """

    edited: Version | None = None
    learned: tuple[Criterion, ...] = ()
    step: int = 0
    versions: tuple[int, int] = (1, 1)
    templates: tuple[tuple[str, Templates], ...] = ()
    guard: bool | None = None


class VersionsInForce:
    """A run's versions as one job sees them. It began at `first_version`, and takes up any later one as an edit."""

    def __init__(self, store: "RunStore", settings: Settings, first_version: int, warn: Callable[..., None]) -> None:
        self._store = store
        self._settings = settings
        self._first_version = first_version
        self._warn = warn

    def assignment(self, group: Group, step: int, templates: dict[str, Templates]) -> Assignment:
        """Returns the rubric's versions and learned criteria that the group is scored under, if stored at this step.

        `templates` has each judge's prompts by its name, and is passed on with them.
        """
        # An evaluation group that names no step gets the newest versions.
        version_step = step if group.split == "train" else group.step
        shared, rubric = self.at(version_step)
        prompt_version = self._store.versions.at(prompt_digest(group), version_step)
        versions = [shared]
        if group.task is not None:
            versions.append(self._store.versions.at(task_scope(group.task), version_step))
        versions.append(prompt_version)
        learned = _learned_criteria(versions, rubric, group.task)

        edited = None
        if rubric is not self._settings.rubric:
            edited = self._without_others_tasks(shared)
            self._warn(f"The run's rubric was edited, so this job scores under version {shared.number}.")
        numbers = (shared.number, prompt_version.number)
        return Assignment(edited, learned, step, numbers, tuple(templates.items()), self._settings.guard)

    def at(self, step: int | None) -> tuple[Version, Rubric]:
        """Returns the version that this process scores under at a step, or its newest, and the user's rubric."""
        versions = self._store.versions
        in_force = versions.at(GLOBAL, step)
        rubric = self._rubric_of(in_force)
        if rubric:
            return in_force, rubric

        earlier, later = [], []
        for version in versions.of(GLOBAL):
            rubric = self._rubric_of(version)
            if rubric and version.number < in_force.number:
                earlier.append((version, rubric))
            elif rubric:
                later.append((version, rubric))
        if earlier and in_force.number > self._first_version:
            self._warn(
                "Version %d of the rubric has no criteria, or a judge or function that this process lacks. Until it is "
                "restarted with them or the rubric changes, it stays at version %d, without later edits by evolution.",
                in_force.number,
                earlier[-1][0].number,
            )
            return earlier[-1]
        # This process brought an edit, which it has to use although the others begin at the next step.
        if later:
            return later[0]
        return versions.anchor(self._settings.rubric), self._settings.rubric

    def _rubric_of(self, version: Version) -> Rubric | None:
        """Returns the user's rubric in a version, or None if this process cannot use it or its own has replaced it."""
        own_rubric = self._settings.rubric
        version = self._without_others_tasks(version)
        if version.is_of(own_rubric):
            return own_rubric
        is_edit = version.anchors and version.number > self._first_version
        has_judges = all(anchor.judge in (None, *self._settings.judges) for anchor in version.anchors)
        if is_edit and has_judges:
            return version.rubric_from(own_rubric, is_strict=True)
        return None

    def _without_others_tasks(self, version: Version) -> Version:
        """Returns the version without the anchors of tasks that were not given to this job.

        Those are other scorers' tasks, and any that this job's rubric has dropped. A task that `set_rubric` has given
        since the job began is added to `later_tasks` and stays, unless it needs a function that this process lacks.
        A job here is one launch of training or scoring on the run.
        """
        others = version.of_other_tasks(self._settings.rubric)
        if not others:
            return version
        latest_jobs = self._store.facts.get(TASKS_SET) or {}
        given_tasks = {task for task, latest_job in latest_jobs.items() if latest_job >= self._first_version}
        own_keys = {criterion.key for criterion in self._settings.rubric.criteria}
        lacking_code = {anchor.task for anchor in others if anchor.is_function and anchor.key not in own_keys}
        self._settings.later_tasks.update(given_tasks - lacking_code)
        return version.without([anchor for anchor in others if anchor.task not in self._settings.later_tasks])


def _learned_criteria(versions: list[Version], rubric: Rubric, task: str | None) -> tuple[Criterion, ...]:
    """Returns the learned criteria of these versions that apply to a task, each at its heaviest weight."""
    # A penalty that the run has learned for all may be among this task's own criteria, which it must not reweight.
    keys_of_the_task = {anchor.key for anchor in rubric.criteria if anchor.task and anchor.task == task}
    learned = (criterion for version in versions for criterion in version.learned_for(rubric.criteria))
    return heaviest_by_key(criterion for criterion in learned if criterion.key not in keys_of_the_task)
