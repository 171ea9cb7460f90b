"""`memory_from`: a run begins with the penalties and the notes of an earlier one."""

from contextlib import closing
from pathlib import Path

from rubricate.core import Criterion, Edit, Rubric
from rubricate.core.rubric import scaled
from rubricate.evolution.edits.publisher import Publisher
from rubricate.evolution.edits.trial import Trial
from rubricate.store.memories import Effect, Memory, Recollection, StepSummary, StoredFinding, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL

SOURCE = "memory"

_NOTES_OF_A_KIND = 256


class Inheritance:
    """The penalties and the notes of an earlier run, to be passed on to a new one.

    They are read at once, since the earlier run may be this very folder, which a restart is about to rewind. A
    standard that the earlier policy had grown into is only among the notes. The new policy may be far from it.
    """

    def __init__(self, folder: Path) -> None:
        """Reads the learned penalties of the run in `folder`, and the texts of its latest memories, as notes."""
        self._name = folder.expanduser().resolve().name
        # Each scope's penalties, weighed against a total of 1.
        self._penalties: dict[str, tuple[Criterion, ...]] = {}
        with closing(RunStore(folder, reads_only=True)) as earlier, earlier.db.snapshot():
            for scope in (GLOBAL, *earlier.versions.scopes()):
                version = earlier.versions.current(scope)
                penalties = [learned for learned in version.learned if learned.weight < 0]
                self._penalties[scope] = scaled(penalties, 1 / Rubric(version.anchors).unit)
            notes: list[Memory[object]] = []
            for kind in (StepSummary, StoredFinding, Update, Effect):
                notes += earlier.memories.latest(kind, _NOTES_OF_A_KIND)
            self._notes = [f"In the run {self._name}: {memory.text}" for memory in notes]
            self._notes += [memory.text for memory in earlier.memories.latest(Recollection, _NOTES_OF_A_KIND, since=-1)]

    def pass_on(self, store: RunStore, publisher: Publisher) -> None:
        """Adds the notes, which are the texts of the earlier run's memories, to a run's, and offers it the penalties.

        Only what is not done yet is done, so every process may call this, and call it again after a rewind.
        """
        with store.transaction():
            stored_notes = {memory.text for memory in store.memories.latest(Recollection, since=-1)}
            for note in dict.fromkeys(self._notes):
                if note not in stored_notes:
                    # It is dated before the first step, so that the first study can recall it.
                    store.memories.add(-1, note, Recollection())
            updates = (memory.record for memory in store.memories.latest(Update))
            offered = {(update.scope, *update.edits[-1].shifts()) for update in updates if update.source == SOURCE}
            for scope, penalties in self._penalties.items():
                for penalty in penalties:
                    if (scope, penalty.key) not in offered:
                        self._offer(penalty, scope, store, publisher)

    def _offer(self, penalty: Criterion, scope: str, store: RunStore, publisher: Publisher) -> None:
        """Records an update that adds the penalty with no trial, unless the user has it or the publisher objects.

        `scope` names where the penalty is to apply: the whole run, one task or one prompt.
        """
        version = store.versions.current(scope)
        step = max(store.reached, 0)
        edit = Edit("create", added=scaled([penalty], Rubric(version.anchors).unit))
        is_the_users = any(anchor.key == penalty.key and not anchor.task for anchor in version.anchors)
        if is_the_users or publisher.objection(edit, version, step):
            return
        reason = f"The run {self._name} had learned it."
        update = Update(scope, SOURCE, "defensive", finding="", reason=reason, edits=[edit], consulted=[])
        publisher.record(step, update, version, Trial(fault=None))
