"""Records each update, and holds new edits to what was decided before."""

import logging
from dataclasses import replace
from itertools import product
from typing import Literal

from rubricate.behaviours.discover import penalized_by
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import none_if_nan
from rubricate.behaviours.thresholds import STEPS_OF_PEACE
from rubricate.core import Criterion, Edit, Rubric, logger
from rubricate.evolution.edits.trial import Trial
from rubricate.evolution.history import open_proposals
from rubricate.evolution.settings import Evolution
from rubricate.store.memories import Effect, Memory, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import Version, is_of_a_prompt


class Publisher:
    """Says whether an edit is allowed, remembers each update, and publishes a version for one that is adopted."""

    def __init__(self, store: RunStore, settings: Evolution) -> None:
        self._store = store
        self._settings = settings

    def recent_updates(self, scope: str, step: int) -> list[Memory[Update]]:
        """Returns a scope's updates of the last `STEPS_OF_PEACE` steps, oldest first."""
        updates = self._store.memories.latest(Update, since=step - STEPS_OF_PEACE)
        return [update for update in updates if update.record.scope == scope]

    def objection(self, edit: Edit, version: Version, step: int, is_a_defence: bool = False) -> str | None:
        """Returns why the edit may not be made, whatever a replay would show, or None.

        A defence, which is an edit against a hack, may put a wider penalty in the place of a recent one. Its trial
        shows whether that frees any hack.
        """
        widens = is_a_defence and edit.operation in ("reword", "merge", "split")
        fault = edit.fault(version.applying_anchors, version.learned, self._settings.max_criteria)
        scope = version.scope
        if not fault and not widens:
            fault = self._undoes_update(edit, scope, step)
        return (
            fault
            or self._repeats_failure(edit, scope)
            or self._undoes_rollback(edit, scope)
            or self._repeats_vetoed(edit, scope)
        )

    def is_waiting(self, edit: Edit, scope: str) -> bool:
        """Returns whether a proposal that touches the same criteria of this scope already waits for the user."""
        waiting = (memory.record for memory in open_proposals(self._store) if memory.record.scope == scope)
        return any(update.edits[-1].shifts().keys() == edit.shifts().keys() for update in waiting)

    def record(
        self,
        step: int,
        proposal: Update,
        version: Version,
        trial: Trial,
        now: Sample | None = None,
        adopts: bool = True,
    ) -> Memory[Update]:
        """Remembers the proposal, and publishes its edits if they passed, unless the rubric or the run has moved on.

        `version` is the one on which they were tried. The share of rollouts that meet an adopted criterion is measured
        on `now`. Without `adopts`, the edits are only proposed.
        """
        with self._store.transaction():
            fault = trial.fault or None
            if not fault and proposal.edits:
                fault = self._staleness(step, proposal, version)
            status = self._status_of(proposal, fault, adopts=adopts)
            added = proposal.edits[-1].added if status == "adopted" else ()
            record = replace(
                proposal,
                status=status,
                fault=fault,
                fault_kind=trial.kind or fault,
                unit=Rubric(version.anchors).unit,
                incidence=none_if_nan(now.incidence(added[0])) if added and now else None,
                replay={"rollouts": trial.rollouts, **trial.figures},
            )
            text = record.headline(step)
            update = self._store.memories.add(step, f"{text} {proposal.reason}", record)
            if status == "adopted":
                new = self._publish(update, version)
                text += f" Version {new.number} of {_scope_in_words(version.scope)} applies from step {new.step}."
            elif status == "proposed":
                text += f" It is proposal {update.id}, for `rubricate approve` or `veto`."
        logger.log(logging.WARNING if status in ("adopted", "proposed") else logging.INFO, "%s", text)
        return update

    def _status_of(
        self, proposal: Update, fault: str | None, adopts: bool
    ) -> Literal["adopted", "proposed", "rejected", "unchanged"]:
        """Returns what becomes of a proposal. `fault` is why it failed, and without `adopts` it is only proposed."""
        if not proposal.edits:
            return "unchanged"
        if fault:
            return "rejected"
        if adopts and not self._settings.propose_only:
            return "adopted"
        return "proposed"

    def _publish(self, update: Memory[Update], version: Version) -> Version:
        """Publishes the version that an update's edits make of this one, and returns it."""
        learned = version.learned
        for edit in update.record.edits:
            learned = edit.applied_to(learned)
        draft = replace(version, cause="evolution", learned=learned, source=update.id, dropped=())
        return self._store.versions.publish(draft)

    def _staleness(self, step: int, proposal: Update, version: Version) -> str | None:
        """Returns how the run or the rubric has moved on too far since the proposal was tried, or None."""
        if proposal.source == "analyst":
            lag = self._store.reached - step
            if lag > self._settings.staleness:
                return f"it is stale: training has gone on for {lag} steps"
        if self._store.versions.current(version.scope) != version:
            return "the rubric changed while it was being tried"
        return None

    def _undoes_update(self, edit: Edit, scope: str, step: int) -> str | None:
        """Returns an objection if the edit reverses a recent one, unless there is a record that that one failed.

        Only the edits of `scope` count, which names the whole run, one task or one prompt.
        """
        effects = self._store.memories.latest(Effect, since=step - STEPS_OF_PEACE)
        failed = {effect.record.update for effect in effects if effect.record.worked is False}
        shifts = edit.shifts()
        for update in self.recent_updates(scope, step):
            if update.record.status != "adopted" or update.id in failed or update.record.source == "probe":
                continue
            for earlier in update.record.edits:
                is_reversed = any(shift * shifts.get(key, 0) < 0 for key, shift in earlier.shifts().items())
                if is_reversed:
                    return f"it undoes the edit of step {update.step}, and there is no evidence that that failed"
        return None

    def _repeats_failure(self, edit: Edit, scope: str) -> str | None:
        """Returns an objection if the edit adds a criterion that has failed, and gives it no more weight.

        Only failures in `scope` count, which names the whole run, one task or one prompt.
        """
        effects = self._store.memories.latest(Effect)
        failed_ids = [effect.record.update for effect in effects if effect.record.worked is False]
        for update in self._store.memories.with_ids(failed_ids):
            if update.record.scope != scope:
                continue
            for old, new in product(update.record.edits[-1].added, edit.added):
                if old.key == new.key and abs(new.weight) <= abs(old.weight) and edit.operation != "reweight":
                    return f"the same criterion was adopted at step {update.step}, and failed"
        return None

    def _undoes_rollback(self, edit: Edit, scope: str) -> str | None:
        """Returns an objection if the edit brings back or strengthens what the user rolled back.

        `scope` names the run, task or prompt whose versions are searched. The behaviour will grow once its penalty is
        gone, so that is no evidence against the user's choice.
        """
        stronger = [criterion for criterion in edit.added if edit.shifts()[criterion.key] > 0]
        for version in self._store.versions.of(scope):
            if any(_is_like(dropped, added) for dropped, added in product(version.dropped, stronger)):
                return f"it was rolled back in version {version.number}"
        return None

    def _repeats_vetoed(self, edit: Edit, scope: str) -> str | None:
        """Returns an objection if the edit is like one that the user has vetoed for the same run, task or prompt."""
        for memory in self._store.memories.latest(Update):
            update = memory.record
            if update.settles and update.status == "rejected" and update.scope == scope:
                vetoed = update.edits[-1]
                adds_the_like = any(_is_like(one, other) for one, other in product(vetoed.added, edit.added))
                is_same_deletion = not vetoed.added and vetoed == edit
                if adds_the_like or is_same_deletion:
                    return f"you vetoed proposal {update.settles}"
        return None


def _scope_in_words(scope: str) -> str:
    if is_of_a_prompt(scope):
        return f"prompt {scope}"
    return scope or "the rubric"


def _is_like(one: Criterion, other: Criterion) -> bool:
    """Returns whether two criteria penalize like behaviours or, where those are not known, have the same key."""
    first, second = penalized_by(one), penalized_by(other)
    if first and second:
        return first.resembles(second)
    return one.key == other.key
