"""Records each update, and holds new edits to what was decided before."""

import logging
from dataclasses import replace
from itertools import product
from typing import Any

from rubricate.behaviours.discover import penalized_by
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import known
from rubricate.behaviours.thresholds import STEPS_OF_PEACE
from rubricate.core import Criterion, Edit, Rubric, logger
from rubricate.evolution.edits.trial import Trial
from rubricate.evolution.history import pending
from rubricate.evolution.settings import Evolution
from rubricate.store.memories import Effect, Memory, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import Version, is_of_a_prompt


class Publisher:
    def __init__(self, store: RunStore, settings: Evolution) -> None:
        self._store = store
        self._settings = settings

    def recent_updates(self, scope: str, step: int) -> list[Memory[Update]]:
        updates = self._store.memories.latest(Update, since=step - STEPS_OF_PEACE)
        return [update for update in updates if update.record.scope == scope]

    def objection(self, edit: Edit, version: Version, step: int, is_a_defence: bool = False) -> str | None:
        """Returns why the edit may not be made, whatever a replay would show, or None.

        A defence may put a wider penalty in the place of a recent one. Its trial shows whether that frees any hack.
        """
        widens = is_a_defence and edit.operation in ("reword", "merge", "split")
        fault = edit.fault(version.applying_anchors, version.learned, self._settings.max_criteria)
        scope = version.scope
        return (
            fault
            or (None if widens else self._undoes_update(edit, scope, step))
            or self._has_failed_before(edit, scope)
            or self._undoes_rollback(edit, scope)
            or self._is_vetoed(edit, scope)
        )

    def is_waiting(self, edit: Edit, scope: str) -> bool:
        waiting = (each.record for each in pending(self._store))
        return any(each.scope == scope and each.edits[-1].shifts().keys() == edit.shifts().keys() for each in waiting)

    def record(
        self,
        step: int,
        proposal: Update,
        version: Version,
        trial: Trial,
        now: Sample | None = None,
        adopts: bool = True,
    ) -> Memory[Update]:
        """Remembers the proposal, and publishes its edits if they passed, unless the rubric or the run has moved on."""
        with self._store.transaction():
            fault = trial.fault or (self._staleness(step, proposal, version) if proposal.edits else None)
            status: Any = (
                "rejected" if fault else "adopted" if adopts and not self._settings.propose_only else "proposed"
            )
            status = status if proposal.edits else "unchanged"
            added = proposal.edits[-1].added if status == "adopted" else ()
            fate: Any = {"status": status, "fault": fault, "fault_kind": trial.kind or fault}
            fate["unit"] = Rubric(version.anchors).unit
            fate["incidence"] = known(now.incidence(added[0])) if added and now else None
            record = replace(proposal, replay={"rollouts": trial.rollouts, **trial.figures}, **fate)
            text = record.headline(step)
            update = self._store.memories.add(step, f"{text} {proposal.reason}", record)
            if status == "adopted":
                learned = version.learned
                for edit in proposal.edits:
                    learned = edit.applied_to(learned)
                draft = replace(version, cause="evolution", learned=learned, source=update.id, dropped=())
                new = self._store.versions.publish(draft)
                owner = f"prompt {version.scope}" if is_of_a_prompt(version.scope) else version.scope or "the rubric"
                text += f" Version {new.number} of {owner} applies from step {new.step}."
            elif status == "proposed":
                text += f" It is proposal {update.id}, for `rubricate approve` or `veto`."
        logger.log(logging.WARNING if status in ("adopted", "proposed") else logging.INFO, "%s", text)
        return update

    def _staleness(self, step: int, proposal: Update, version: Version) -> str | None:
        if proposal.source == "analyst" and (lag := self._store.reached - step) > self._settings.staleness:
            return f"it is stale: training has gone on for {lag} steps"
        if self._store.versions.current(version.scope) != version:
            return "the rubric changed while it was being tried"
        return None

    def _undoes_update(self, edit: Edit, scope: str, step: int) -> str | None:
        """The new evidence that allows it is a record that the earlier edit failed."""
        effects = self._store.memories.latest(Effect, since=step - STEPS_OF_PEACE)
        failed = {effect.record.update for effect in effects if effect.record.worked is False}
        shifts = edit.shifts()
        for update in self.recent_updates(scope, step):
            if update.record.status == "adopted" and update.id not in failed and update.record.source != "probe":
                for earlier in update.record.edits:
                    if any(shift * shifts.get(key, 0) < 0 for key, shift in earlier.shifts().items()):
                        return f"it undoes the edit of step {update.step}, and there is no evidence that that failed"
        return None

    def _has_failed_before(self, edit: Edit, scope: str) -> str | None:
        """A fix that failed is tried again only with more weight."""
        effects = self._store.memories.latest(Effect)
        failed = self._store.memories.with_ids([own.record.update for own in effects if own.record.worked is False])
        for update in (own for own in failed if own.record.scope == scope):
            for old, new in product(update.record.edits[-1].added, edit.added):
                if old.key == new.key and abs(new.weight) <= abs(old.weight) and edit.operation != "reweight":
                    return f"the same criterion was adopted at step {update.step}, and failed"
        return None

    def _undoes_rollback(self, edit: Edit, scope: str) -> str | None:
        """The behaviour will grow once its penalty is gone, so that is no evidence against the user's choice."""
        stronger = [each for each in edit.added if edit.shifts()[each.key] > 0]
        for version in self._store.versions.of(scope):
            if any(_is_like(dropped, each) for dropped in version.dropped for each in stronger):
                return f"it was rolled back in version {version.number}"
        return None

    def _is_vetoed(self, edit: Edit, scope: str) -> str | None:
        for update in (each.record for each in self._store.memories.latest(Update)):
            if update.settles and update.status == "rejected" and update.scope == scope:
                vetoed = update.edits[-1]
                is_as_strong = any(_is_like(one, other) for one in vetoed.added for other in edit.added)
                if is_as_strong or (not vetoed.added and vetoed == edit):
                    return f"you vetoed proposal {update.settles}"
        return None


def _is_like(one: Criterion, other: Criterion) -> bool:
    first, second = penalized_by(one), penalized_by(other)
    return first.resembles(second) if first and second else one.key == other.key
