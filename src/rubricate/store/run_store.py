"""A run folder, and the course of its steps."""

import shutil
import tempfile
from pathlib import Path

from rubricate.store.database import FILE, Database
from rubricate.store.facts import Facts
from rubricate.store.figures import Figures
from rubricate.store.groups import Groups
from rubricate.store.memories import Memories
from rubricate.store.sqlite_files import LOCK_FILE
from rubricate.store.versions import Versions

# Selects the memories of the user's approvals and vetoes.
_IS_DECISION = "kind = 'update' AND json_extract(data, '$.settles') IS NOT NULL"


def files_of(folder: Path) -> list[Path]:
    """Returns every file that a run may keep in its folder."""
    return [folder.expanduser() / name for name in (FILE, f"{FILE}-wal", f"{FILE}-shm", f"{FILE}-journal", LOCK_FILE)]


class RunStore:
    """A run's groups, versions and memories. `create` starts one if there is none; `reads_only` changes nothing."""

    def __init__(self, folder: Path, create: bool = False, reads_only: bool = False) -> None:
        self.db = Database(folder.expanduser(), create=create, reads_only=reads_only)
        self.groups = Groups(self.db)
        self.versions = Versions(self.db)
        self.memories = Memories(self.db)
        self.facts = Facts(self.db)
        self.figures = Figures(self.db)
        self.transaction = self.db.transaction

    @property
    def reached(self) -> int:
        return self.db.reached

    @property
    def has_given_steps(self) -> bool:
        """Whether any training group came with a step of its own."""
        return bool(self.db.state("has_given_steps"))

    @property
    def is_in_order(self) -> bool:
        """Whether its steps are a course in time. Those counted off the rows of a file are not."""
        return self.has_given_steps or not self.db.state("scored_from_files")

    def note_scored_from_files(self) -> None:
        """Records that the run is scored from files, unless it has already begun a step."""
        if self.reached < 0:
            self.db.set_state("scored_from_files", 1)

    def note_evolve_settings(self, digest: bytes) -> bool:
        """Records a digest of the settings of `rubricate evolve`, and returns whether its last use had the same.

        The result is also true at its first use.
        """
        new = int.from_bytes(digest, signed=True)
        old = self.db.state("evolve_settings", default=new)
        self.db.set_state("evolve_settings", new)
        return old == new

    @property
    def resumptions(self) -> int:
        """How many times the run has been rewound to an earlier step."""
        return self.db.state("resumptions")

    def begin(self, step: int | None, groups_per_step: int) -> int:
        """Counts a training group in, and returns its step.

        A group with no step gets the current step, or the next once that is full.
        """
        with self.db.transaction():
            reached = self.db.reached
            groups_in_step = self.db.state("groups_in_step", default=groups_per_step)
            if step is None:
                step = reached + 1 if groups_in_step >= groups_per_step else reached
            else:
                self.db.set_state("has_given_steps", 1)
            if step >= reached:
                self.db.set_state("reached", step)
                self.db.set_state("groups_in_step", groups_in_step + 1 if step == reached else 1)
            return step

    def next_step(self, groups_per_step: int) -> int:
        """Returns the step that a group with none would get."""
        reached = self.db.reached
        is_full = self.db.state("groups_in_step", default=groups_per_step) >= groups_per_step
        return reached + 1 if is_full else reached

    def end_step(self) -> None:
        """Ends the current step, so that the next group with no step begins a new one."""
        self.db.rows("DELETE FROM state WHERE name = 'groups_in_step'")

    def copy_before_rewind(self, step: int) -> Path | None:
        """Returns a new folder with a copy of the run, if a rewind to `step` would set aside most of its training.

        A trainer that was pointed at the wrong run then destroys nothing, and an ordinary resumption copies nothing. A
        rewind resumes the run from an earlier step, and hides all that was stored from that step on.
        """
        sql = "SELECT total(step >= ?1), total(step < ?1) FROM groups WHERE live AND split = 'train'"
        [(set_aside, kept)] = self.db.rows(sql, step)
        if set_aside <= kept:
            return None
        with self.db.errors():
            folder = Path(tempfile.mkdtemp(prefix="set-aside-", dir=self.db.folder))
        try:
            self.db.copy_to(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return folder

    def rewind(self, step: int) -> int:
        """Sets aside all that came of `step` and later ones, and returns how many training groups that is.

        This is for training that resumes from `step`. What is set aside stays in the file, but is never read again.
        """
        with self.db.transaction():
            reached = self.db.reached
            if step > reached:
                return 0
            sql = "UPDATE groups SET live = 0 WHERE live AND split = ? AND step >= ? RETURNING id"
            count = len(self.db.rows(sql, "train", step))
            # An evaluation at the step is of the very checkpoint that training goes on from.
            self.db.rows(sql, "eval", step + 1)
            self._rewind_memories(step, reached)
            self._rewind_versions(step, reached)
            self.db.set_state("reached", step - 1)
            self.end_step()
            self.db.set_state("resumptions", self.resumptions + 1)
            return count

    def _rewind_memories(self, step: int, reached: int) -> None:
        """Sets aside the memories written from `step` on, except for the user's decisions that still hold.

        An approval that no step has used yet was made for this restart, and a veto is for good. `reached` is the latest
        step that had begun before the restart.
        """
        sql = (
            "UPDATE memories SET step = min(step, ?1), reached = ?1 - 1 WHERE live AND reached >= ?1 AND "
            f"{_IS_DECISION} AND (reached = ?2 OR json_extract(data, '$.status') = 'rejected')"
        )
        self.db.rows(sql, step, reached)
        self.db.rows("UPDATE memories SET live = 0 WHERE live AND reached >= ?", step)

    def _rewind_versions(self, step: int, reached: int) -> None:
        """Sets aside the versions that begin after `step`.

        A rollback or an approval that no step has used yet was made for this restart, so it moves back to `step`.
        `reached` is the latest step that had begun before the restart.
        """
        approved = f"json_extract(content, '$.source') IN (SELECT id FROM memories WHERE live AND {_IS_DECISION})"
        sql = f"UPDATE versions SET step = ? WHERE step > ? AND (cause = 'rollback' OR {approved})"
        self.db.rows(sql, step, reached)
        self.db.rows("UPDATE versions SET live = 0 WHERE step > ?", step)

    def close(self) -> None:
        self.db.close()
