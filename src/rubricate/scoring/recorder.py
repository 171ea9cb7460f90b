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
from rubricate.scoring.run_student import StandIn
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
class _Open:
    """`under_way` is weak, so that the training groups of a cancelled call do not hold up reviews for ever."""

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

                    evolver = Evolver(
                        store, self.grader, settings.roles, settings.mode, settings.evolution, settings.rubric
                    )
                    if self._stand_in:
                        evolver.reviewer.student = partial(self._stand_in.student, store)
                if self.first_version is None or not store.versions.of(GLOBAL):
                    self.first_version = store.versions.begin_job(settings.rubric)
                if evolver:
                    evolver.inherit()
                versions = VersionsInForce(store, settings, self.first_version, self._warn_once)
                self._open = _Open(os.getpid(), store, versions, evolver, store.groups.last_id(), WeakSet())
            return self._open

    def resume_at(self, step: int, checkpoints: Path | None = None) -> None:
        """Sets aside this step and the later ones. The learned criteria become this step's again."""
        with self._lock:
            opened = self.open()
            if checkpoints and opened.evolver:
                opened.evolver.reviewer.checkpoints = checkpoints
            copy = opened.store.copy_before_rewind(step)
            with opened.store.transaction():
                _, rubric = opened.versions.at(None)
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

    def newest_version(self) -> tuple[Version, Rubric]:
        """Returns the newest version that this process can score under, and the user's rubric in it."""
        return self.open().versions.at(None)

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
        return self.open().versions.assignment(group, self._step_of(group), self.grader.templates)

    def _step_of(self, group: Group) -> int:
        """Returns the step at which the group is stored. A training group may begin a new one."""
        store, evolution = self.store, self._settings.evolution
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
            *(step, self.store.reached, step),
        )

    def _warn_once(self, message: str, *values: int) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message, *values)
