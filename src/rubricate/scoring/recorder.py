"""Keeps the groups that are scored in a run folder, each at its step."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from rubricate.core import Group, Job, ProcessLock, Rubric, Score, StoreError, logger, no_fork
from rubricate.judging.grader import Grader
from rubricate.scoring.run_student import StudentHolder
from rubricate.scoring.settings import Settings
from rubricate.scoring.templates import as_recorded, keep_recorded
from rubricate.scoring.versions_in_force import Assignment, VersionsInForce
from rubricate.store.groups import Receipt
from rubricate.store.sqlite_files import Presence, presence_in
from rubricate.store.versions import GLOBAL, Version

if TYPE_CHECKING:
    from rubricate.evolution.evolver import Evolver
    from rubricate.store.run_store import RunStore


@dataclass
class _OpenRun:
    """What one process holds of a run while it has the run open.

    `under_way` is weak, so that the training groups of a cancelled call do not hold up reviews for ever.
    """

    process: int
    store: "RunStore"
    versions: VersionsInForce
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
        self,
        folder: Path,
        settings: Settings,
        grader: Grader,
        first_version: int | None,
        student_holder: StudentHolder | None,
    ) -> None:
        self._student_holder = student_holder
        self.first_version = first_version
        self._folder = folder
        self._settings = settings
        self.grader = grader
        # Whether a trainer is counting the steps, which groups that have none must then leave alone.
        self._follows_a_trainer = False
        self._warnings: set[str] = set()
        self._lock = ProcessLock()
        self._under_way_lock = ProcessLock()
        self._open: _OpenRun | None = None
        self._tokens_recorded = 0

    @property
    def store(self) -> "RunStore":
        return self.open().store

    def open(self) -> _OpenRun:
        """Opens the run, unless this process has it open. Raises if the folder or the settings cannot be used."""
        with self._lock:
            # A forked process cannot use its parent's connection.
            if self._open is None or self._open.process != os.getpid():
                self._open = self._open_run()
            return self._open

    def resume_at(self, step: int, checkpoints: Path | None = None) -> None:
        """Sets aside this step and the later ones. The learned criteria become this step's again.

        `checkpoints` is the trainer's folder of checkpoints, which is passed on to evolution's reviews.
        """
        with self._lock:
            opened = self.open()
            if checkpoints and opened.evolver:
                opened.evolver.reviewer.checkpoints = checkpoints
            backup = opened.store.copy_before_rewind(step)
            with opened.store.transaction():
                _, rubric = opened.versions.at(None)
                set_aside_count = opened.store.rewind(step)
                opened.reached_before = -1
                opened.store.versions.anchor(rubric)
                if opened.evolver:
                    opened.evolver.inherit()
            if set_aside_count:
                logger.warning(
                    "The run resumes at step %d. %d stored groups from there on are set aside.", step, set_aside_count
                )
            if backup:
                logger.warning("That is most of the run, so it is kept as it was in %s", backup)

    def follow(self, assignment: Assignment) -> None:
        """Takes up the run's templates and guard from an assignment.

        Under a trainer only the first process reads the run, and the others learn from it how the run is judged.
        """
        self.grader.templates.update(assignment.templates)
        self._settings.guard_choice.kept = assignment.guard

    def begin(self, groups: Sequence[Group], job_of: Callable[[int, Assignment], Job]) -> list[Assignment]:
        """Returns what each group is to be scored under. The assignments must be given back to `end`.

        `job_of` makes the job of the group at an index, for the probe that comes before a run's first step.
        """
        with self._lock:
            store = self.store
            if not self.open().has_recorded:
                # Another process may have begun the run since this one opened it.
                self._adopt_run_facts(store)
            if any(group.split == "train" for group in groups):
                self._prepare_for_training(groups, job_of)
            with store.transaction():
                assignments = [self._assignment(group) for group in groups]
            with self._under_way_lock:
                under_way = self.open().under_way
                for assignment, group in zip(assignments, groups, strict=True):
                    if group.split == "train":
                        under_way.add(assignment)
            return assignments

    def record(
        self, rows: Iterable[tuple[Job, list[Score], Assignment, Sequence[Receipt]]], replaces_copies: bool
    ) -> None:
        """Stores each job with its scores and its receipts, all of them or none.

        A row's assignment has its step and versions, and its receipts identify the service's requests that it answers.
        With `replaces_copies`, each group takes the place of any copy that was stored before the run was opened.
        """
        with self._lock:
            opened = self.open()
            store = opened.store
            judge = self._settings.stored_judge
            tokens_used = self.grader.usage.tokens
            with store.transaction():
                if not opened.has_recorded:
                    store.facts.settle_templates(as_recorded(self.grader.templates))
                    store.facts.replace("guard", self._settings.guard)
                for job, scores, assignment, receipts in rows:
                    # The first group is charged all the tokens that were used since the last call.
                    tokens = tokens_used - self._tokens_recorded
                    self._tokens_recorded = tokens_used
                    group_id = store.groups.add(job, scores, judge, assignment.step, assignment.versions, tokens)
                    if not replaces_copies and job.group.split == "train" and assignment.step < opened.reached_before:
                        self._warn_of_restart(assignment.step)
                    if replaces_copies and opened.last_earlier_group:
                        store.groups.replace_copies(job.group, group_id, opened.last_earlier_group)
                    for receipt in receipts:
                        store.groups.add_receipt(receipt, group_id)
            opened.has_recorded = True

    def end(self, assignments: Sequence[Assignment]) -> None:
        """Notes that these groups are no longer being judged, so that their steps can be reviewed."""
        with self._under_way_lock:
            if opened := self._open:
                opened.under_way.difference_update(assignments)

    def newest_version(self) -> tuple[Version, Rubric]:
        """Returns the newest version that this process can score under, and the user's rubric in it."""
        return self.open().versions.at(None)

    def review_before(self, step: int, asks_judge: bool = True) -> None:
        """Has the steps before this one reviewed, up to the first that is still being judged.

        Without `asks_judge`, the reviews make no call to the judge.
        """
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

        opened = self.open()
        resumptions = self.store.resumptions
        evolution = self._settings.evolution
        if evolution and evolution.synchronous:
            self.review_before(step)
        elif evolution:
            threading.Thread(target=review, name="rubricate-review").start()

    def close(self) -> None:
        """Closes the run. If this process has trained in it, the last steps are first reviewed without the judge."""
        with self._lock:
            opened = self._open
            if opened is None or opened.process != os.getpid():
                return
            try:
                if opened.presence:
                    self.review_before(opened.store.reached + 1, asks_judge=False)
            finally:
                self._open = None
                if opened.evolver:
                    opened.evolver.close()
                opened.store.close()

    def _open_run(self) -> _OpenRun:
        """Opens or creates the run's store, and records the rubric that this launch begins with, if it has not yet."""
        # A scorer with no run starts sooner without this import.
        with no_fork:
            from rubricate.store.run_store import RunStore

        store = RunStore(self._folder, create=True)
        self._adopt_run_facts(store)
        evolver = self._open_evolver(store)
        if self.first_version is None or not store.versions.of(GLOBAL):
            self.first_version = store.versions.begin_job(self._settings.rubric)
        if evolver:
            evolver.inherit()
        versions = VersionsInForce(store, self._settings, self.first_version, self._warn_once)
        return _OpenRun(
            os.getpid(), store, versions, evolver, last_earlier_group=store.groups.last_id(), under_way=WeakSet()
        )

    def _open_evolver(self, store: "RunStore") -> "Evolver | None":
        """Returns what reviews the run's steps and edits its learned criteria, or None if evolution is off."""
        settings = self._settings
        if not settings.evolution:
            return None
        # A scorer with no evolution starts sooner without this import.
        with no_fork:
            from rubricate.evolution.evolver import Evolver

        evolver = Evolver(store, self.grader, settings.roles, settings.mode, settings.evolution, settings.rubric)
        if self._student_holder:
            evolver.reviewer.student = partial(self._student_holder.student, store)
        return evolver

    def _prepare_for_training(self, groups: Sequence[Group], job_of: Callable[[int, Assignment], Job]) -> None:
        """Does what must come before training groups are scored: the first probe, and the reviews of earlier steps.

        `job_of` makes the job of the group at an index, for the probe.
        """
        store = self.store
        training = {index: group for index, group in enumerate(groups) if group.split == "train"}
        self._register_presence()
        self._follows_a_trainer |= any(group.step is not None for group in training.values())
        default_step = store.reached if self._follows_a_trainer else store.next_step(self._settings.groups_per_step)
        evolver = self.open().evolver
        if evolver and evolver.awaits_first_step:
            jobs = [job_of(index, Assignment()) for index in training]
            evolver.before_first_step(jobs, self._settings.stored_judge)
        steps = [default_step if group.step is None else group.step for group in training.values()]
        self.review_before(min(steps))
        if evolver:
            evolver.check_takeover()

    def _adopt_run_facts(self, store: "RunStore") -> None:
        """Takes up the templates and the guard that the run began with, and warns if the user has changed the guard.

        Other prompts or another guard in mid-run would move every reward, and look like a change in the policy.
        """
        keep_recorded(self.grader.templates, store.facts.templates())
        had_guard = store.facts.get("guard")
        if had_guard is None:
            return
        self._settings.guard_choice.kept = had_guard
        if had_guard != self._settings.guard:
            was, now = ("on", "off") if had_guard else ("off", "on")
            self._warn_once(f"The guard was {was} in this run and is now {now}, which changes its rewards.")

    def _register_presence(self) -> None:
        """Registers this process, once, as one that writes to the run, and notes whether others already do."""
        opened = self.open()
        if opened.presence is not None:
            return
        store = opened.store
        with store.db.errors():
            opened.presence = presence_in(self._folder)
            with opened.presence.arriving() as is_alone:
                # A version that waits for the next step then applies to this process's first group.
                if is_alone and store.versions.at(GLOBAL).step > store.reached:
                    store.end_step()
                opened.reached_before = store.reached if is_alone else -1
                self._follows_a_trainer = not is_alone and store.has_given_steps

    def _assignment(self, group: Group) -> Assignment:
        return self.open().versions.assignment(group, self._step_of(group), self.grader.templates)

    def _step_of(self, group: Group) -> int:
        """Returns the step at which the group is stored. A training group may begin a new one."""
        store = self.store
        evolution = self._settings.evolution
        if group.split != "train" or (group.step is None and self._follows_a_trainer):
            return max(store.reached, 0) if group.step is None else group.step
        step = store.begin(group.step, self._settings.groups_per_step)
        if evolution and store.reached - step > evolution.staleness:
            self._warn_of_restart(step)
        return step

    def _warn_of_restart(self, step: int) -> None:
        self._warn_once(
            "Step %d is being scored, but the run has reached step %d, and keeps what it has. "
            "If training has restarted, call scorer.resume_at(%d) or use a new folder.",
            step,
            self.store.reached,
            step,
        )

    def _warn_once(self, message: str, *values: int) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message, *values)
