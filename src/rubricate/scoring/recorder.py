"""Scoring into a run folder: which rubric version a group gets, its record, and when a step is over."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from rubricate.core import Criterion, Group, Job, ProcessLock, Rubric, Score, StoreError, logger, no_fork
from rubricate.core.rubric import heaviest
from rubricate.judging.grader import Grader
from rubricate.models.prompts import Templates
from rubricate.scoring.run_student import StandIn
from rubricate.scoring.settings import Settings
from rubricate.scoring.templates import as_recorded, keep_recorded
from rubricate.store.encoding import prompt_digest
from rubricate.store.facts import TASKS_SET
from rubricate.store.groups import Receipt
from rubricate.store.sqlite_files import Presence, presence_in
from rubricate.store.versions import GLOBAL, Version, task_scope

if TYPE_CHECKING:
    from rubricate.evolution.evolver import Evolver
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


@dataclass
class _Open:
    """`under_way` is weak, so that the training groups of a cancelled call do not hold up reviews for ever."""

    process: int
    store: "RunStore"
    evolver: "Evolver | None"
    last_earlier_group: int
    under_way: WeakSet[Assignment]
    presence: Presence | None = None
    has_recorded: bool = False
    # How far the run was when this process found no other writing to it.
    reached_before: int = -1


class Recorder:
    """Keeps one pipeline's groups in a run folder, and has each finished step reviewed.

    `first_version` is the one at which this job began. Any later version is an edit, which it takes up.
    """

    def __init__(
        self, folder: Path, settings: Settings, grader: Grader, first_version: int | None, stand_in: StandIn | None
    ) -> None:
        self._stand_in = stand_in
        self.first_version = first_version
        self._folder = folder
        self._settings = settings
        self.grader = grader
        # Whether a trainer is counting the steps, which groups that have none must then leave alone.
        self._follows_a_trainer = False
        self._warnings: set[str] = set()
        self._lock, self._under_way_lock = ProcessLock(), ProcessLock()
        self._open: _Open | None = None
        self._tokens_recorded = 0

    @property
    def store(self) -> "RunStore":
        return self.open().store

    def open(self) -> _Open:
        """Opens the run, unless this process has it open. Raises if the folder or the settings cannot be used."""
        with self._lock:
            # A forked process cannot use its parent's connection.
            if self._open is None or self._open.process != os.getpid():
                # A scorer with no run starts sooner without these.
                with no_fork:
                    from rubricate.store.run_store import RunStore
                store, evolver, settings = RunStore(self._folder, create=True), None, self._settings
                self._follow_the_run(store)
                if settings.evolution:
                    with no_fork:
                        from rubricate.evolution.evolver import Evolver

                    evolver = Evolver(store, self.grader, settings.mode, settings.evolution, settings.rubric)
                    if self._stand_in:
                        evolver.reviewer.student = partial(self._stand_in.student, store)
                if self.first_version is None or not store.versions.of(GLOBAL):
                    self.first_version = store.versions.begin_job(settings.rubric)
                if evolver:
                    evolver.inherit()
                self._open = _Open(os.getpid(), store, evolver, store.groups.last_id(), WeakSet())
            return self._open

    def resume_at(self, step: int, checkpoints: Path | None = None) -> None:
        """Sets aside this step and the later ones. The learned criteria become this step's again."""
        with self._lock:
            opened = self.open()
            if checkpoints and opened.evolver:
                opened.evolver.reviewer.checkpoints = checkpoints
            copy = opened.store.copy_before_rewind(step)
            with opened.store.transaction():
                _, rubric = self.version_at(None)
                count = opened.store.rewind(step)
                opened.reached_before = -1
                opened.store.versions.anchor(rubric)
                if opened.evolver:
                    opened.evolver.inherit()
            if count:
                logger.warning("The run resumes at step %d. %d stored groups from there on are set aside.", step, count)
            if copy:
                logger.warning("That is most of the run, so it is kept as it was in %s", copy)

    def follow(self, assignment: Assignment) -> None:
        """Under a trainer only the first process reads the run, and the others learn from it how the run is judged."""
        self.grader.templates.update(assignment.templates)
        self._settings.guard_choice.kept = assignment.guard

    def begin(self, groups: Sequence[Group], job_of: Callable[[int, Assignment], Job]) -> list[Assignment]:
        """Returns what each group is to be scored under. The assignments must be given back to `end`.

        `job_of` makes the job of the group at a place, for the probe that comes before a run's first step.
        """
        with self._lock:
            store = self.store
            if not self.open().has_recorded:
                # Another process may have begun the run since this one opened it.
                self._follow_the_run(store)
            if training := [group for group in groups if group.split == "train"]:
                self._arrive()
                self._follows_a_trainer |= any(group.step is not None for group in training)
                free = store.reached if self._follows_a_trainer else store.next_step(self._settings.groups_per_step)
                if (evolver := self.open().evolver) and evolver.awaits_first_step:
                    places = (at for at, group in enumerate(groups) if group.split == "train")
                    evolver.before_first_step([job_of(at, Assignment()) for at in places], self._settings.stored_judge)
                self.review_before(min(free if group.step is None else group.step for group in training))
                if evolver:
                    evolver.check_takeover()
            with store.transaction():
                assignments = list(map(self._assignment, groups))
            with self._under_way_lock:
                self.open().under_way.update(a for a, g in zip(assignments, groups, strict=True) if g.split == "train")
            return assignments

    def record(
        self, rows: Iterable[tuple[Job, list[Score], Assignment, Sequence[Receipt]]], replaces_copies: bool
    ) -> None:
        """Stores each job with its scores and its receipts, all of them or none."""
        with self._lock:
            opened = self.open()
            store, judge, used = opened.store, self._settings.stored_judge, self.grader.usage.tokens
            with store.transaction():
                if not opened.has_recorded:
                    store.facts.settle_templates(as_recorded(self.grader.templates))
                    store.facts.replace("guard", self._settings.guard)
                for job, scores, assignment, receipts in rows:
                    tokens, self._tokens_recorded = used - self._tokens_recorded, used
                    group_id = store.groups.add(job, scores, judge, assignment.step, assignment.versions, tokens)
                    if not replaces_copies and job.group.split == "train" and assignment.step < opened.reached_before:
                        self._warn_of_restart(assignment.step)
                    if replaces_copies and opened.last_earlier_group:
                        store.groups.replace_copies(job.group, group_id, opened.last_earlier_group)
                    for receipt in receipts:
                        store.groups.add_receipt(receipt, group_id)
            opened.has_recorded = True

    def end(self, assignments: Sequence[Assignment]) -> None:
        with self._under_way_lock:
            if opened := self._open:
                opened.under_way.difference_update(assignments)

    def version_at(self, step: int | None) -> tuple[Version, Rubric]:
        """Returns the version that this process scores under at a step, or its newest, and the user's rubric."""
        versions, own = self.store.versions, self._settings.rubric
        in_force = versions.at(GLOBAL, step)
        if rubric := self._rubric_of(in_force):
            return in_force, rubric
        usable = [(each, rubric) for each in versions.of(GLOBAL) if (rubric := self._rubric_of(each))]
        earlier = [each for each in usable if each[0].number < in_force.number]
        chosen = earlier[-1] if earlier and in_force.number > (self.first_version or 0) else None
        if chosen:
            self._warn_once(
                "Version %d of the rubric has no criteria, or a judge or function that this process lacks. Until it is "
                "restarted with them or the rubric changes, it stays at version %d, without later edits by evolution.",
                *(in_force.number, chosen[0].number),
            )
        # Otherwise this process brought an edit, which it has to use although the others begin at the next step.
        later = (each for each in usable if each[0].number > in_force.number)
        return chosen or next(later, None) or (versions.anchor(own), own)

    def review_before(self, step: int, asks_judge: bool = True) -> None:
        """Has the steps before this one reviewed, up to the first that is still being judged."""
        with self._lock:
            if evolver := self.open().evolver:
                with self._under_way_lock:
                    unfinished = [assignment.step for assignment in self.open().under_way]
                evolver.review_before(min([step, *unfinished]), asks_judge)

    def review_soon(self, step: int) -> None:
        """Runs `review_before` on another thread. The next call to `begin` waits for it, and meets any error again."""

        def review() -> None:
            with self._lock, suppress(StoreError):
                if self._open is opened and self.store.resumptions == resumptions:
                    self.review_before(step)

        opened, resumptions, evolution = self.open(), self.store.resumptions, self._settings.evolution
        if evolution and evolution.synchronous:
            self.review_before(step)
        elif evolution:
            threading.Thread(target=review, name="rubricate-review").start()

    def close(self) -> None:
        with self._lock:
            if (opened := self._open) is None or opened.process != os.getpid():
                return
            try:
                if opened.presence:
                    self.review_before(opened.store.reached + 1, asks_judge=False)
            finally:
                self._open = None
                if opened.evolver:
                    opened.evolver.close()
                opened.store.close()

    def _follow_the_run(self, store: "RunStore") -> None:
        """Other prompts or another guard in mid-run would move every reward, and look like a change in the policy."""
        keep_recorded(self.grader.templates, store.facts.templates())
        had_guard = store.facts.get("guard")
        if had_guard is None:
            return
        self._settings.guard_choice.kept = had_guard
        if had_guard != self._settings.guard:
            was, now = ("on", "off") if had_guard else ("off", "on")
            self._warn_once(f"The guard was {was} in this run and is now {now}, which changes its rewards.")

    def _arrive(self) -> None:
        opened = self.open()
        if opened.presence is None:
            with opened.store.db.errors():
                opened.presence = presence_in(self._folder)
                with opened.presence.arriving() as is_alone:
                    if is_alone and opened.store.versions.at(GLOBAL).step > opened.store.reached:
                        opened.store.end_step()
                    opened.reached_before = opened.store.reached if is_alone else -1
                    self._follows_a_trainer = not is_alone and opened.store.has_given_steps

    def _assignment(self, group: Group) -> Assignment:
        store, evolution, is_training = self.store, self._settings.evolution, group.split == "train"
        step = max(store.reached, 0) if group.step is None else group.step
        if is_training and (group.step is not None or not self._follows_a_trainer):
            step = store.begin(group.step, self._settings.groups_per_step)
            if evolution and store.reached - step > evolution.staleness:
                self._warn_of_restart(step)
        at = step if is_training else group.step
        (shared, rubric), own = self.version_at(at), store.versions.at(prompt_digest(group), at)
        of_the_task = [] if group.task is None else [store.versions.at(task_scope(group.task), at)]
        # A penalty that the run has learned for all may be among this task's own criteria, which it must not reweight.
        own_keys = {anchor.key for anchor in rubric.criteria if anchor.task and anchor.task == group.task}
        learned = heaviest(
            new
            for version in (shared, *of_the_task, own)
            for new in version.learned_for(rubric.criteria)
            if new.key not in own_keys
        )
        if edited := None if rubric is self._settings.rubric else self._for_this_job(shared):
            self._warn_once(f"The run's rubric was edited, so this job scores under version {shared.number}.")
        templates = tuple(self.grader.templates.items())
        return Assignment(edited, learned, step, (shared.number, own.number), templates, self._settings.guard)

    def _rubric_of(self, version: Version) -> Rubric | None:
        """Returns None for a version that this process cannot use, or that its own rubric has replaced."""
        own, version = self._settings.rubric, self._for_this_job(version)
        if version.is_of(own):
            return own
        is_edit = version.anchors and version.number > (self.first_version or 0)
        has_judges = all(each.judge in (None, *self._settings.judges) for each in version.anchors)
        return version.rubric_from(own, is_strict=True) if is_edit and has_judges else None

    def _for_this_job(self, version: Version) -> Version:
        """Leaves out other scorers' tasks, and any that this job's rubric has dropped. Those were not given to it."""
        others = version.of_other_tasks(self._settings.rubric)
        if not others:
            return version
        named = self.store.facts.get(TASKS_SET) or {}
        given = {task for task, latest_job in named.items() if latest_job >= (self.first_version or 0)}
        own_code = {criterion.key for criterion in self._settings.rubric.criteria}
        lacking = {anchor.task for anchor in others if anchor.is_function and anchor.key not in own_code}
        self._settings.later_tasks.update(given - lacking)
        return version.without([anchor for anchor in others if anchor.task not in self._settings.later_tasks])

    def _warn_of_restart(self, step: int) -> None:
        self._warn_once(
            "Step %d is being scored, but the run has reached step %d, and keeps what it has. "
            "If training has restarted, call scorer.resume_at(%d) or use a new folder.",
            *(step, self.store.reached, step),
        )

    def _warn_once(self, message: str, *values: int) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message, *values)
