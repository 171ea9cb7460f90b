"""The rubric's versions. Each applies from its step on, and that is always a step which nobody has begun."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from rubricate.core import Criterion, InputError, Rubric
from rubricate.core.rubric import scaled
from rubricate.store.database import Database
from rubricate.store.encoding import as_json, criteria_data, criteria_from

GLOBAL = ""

Cause = Literal["user", "evolution", "rollback"]

_ANY_STEP = 2**63 - 1
_CRITERIA_FIELDS = ("anchors", "learned", "dropped")
_OF_A_TASK = "task "


def task_scope(task: str | None) -> str:
    """Returns the scope of a task, or the global scope for None.

    A scope is whose learned criteria a version holds: all rows', one task's, or one prompt's, by its digest.
    """
    return GLOBAL if task is None else _OF_A_TASK + task


def task_of(scope: str) -> str | None:
    """Returns the task that a scope stands for, or None for the global scope or a prompt's."""
    return scope.removeprefix(_OF_A_TASK) if scope.startswith(_OF_A_TASK) else None


def is_of_a_prompt(scope: str) -> bool:
    return scope != GLOBAL and task_of(scope) is None


@dataclass(frozen=True)
class Version:
    """The rubric from `step` on: the user's `anchors`, and what was `learned` in `scope`, weighed against them."""

    scope: str
    number: int
    step: int
    cause: Cause
    anchors: tuple[Criterion, ...]
    learned: tuple[Criterion, ...] = ()
    # For evolution, the update that made it; for a rollback, the number that it restores.
    source: int | None = None
    # What a rollback took out or weakened.
    dropped: tuple[Criterion, ...] = ()
    # How many of the anchors a model wrote.
    written: int = 0

    def rubric_from(self, own: Rubric, is_strict: bool = False) -> Rubric | None:
        """Returns the anchors as a rubric that can score, with their functions taken from `own`.

        The store holds no code, so this is None if `own` lacks one of those functions. One that has the same code and
        holds other values, as each worker of a job may, will do unless `is_strict`. `own` is the scorer's rubric, as
        the user gave it in this process.
        """
        unused = [criterion for criterion in own.criteria if criterion.is_function]
        criteria = list(self.anchors)
        for index, anchor in enumerate(self.anchors):
            if not anchor.is_function:
                continue
            same_code = [function for function in unused if _code_of(function) == _code_of(anchor)]
            matches = [function for function in same_code if _state_of(function) == _state_of(anchor)]
            if not matches and not is_strict:
                matches = same_code
            if not matches:
                return None
            unused.remove(matches[0])
            criteria[index] = replace(anchor, check=matches[0].check)
        return Rubric(tuple(criteria), self.written)

    def is_of(self, own: Rubric) -> bool:
        """Returns whether its anchors are just the criteria of `own`."""
        rubric = self.rubric_from(own)
        return rubric is not None and rubric.criteria == own.criteria

    @property
    def applying_anchors(self) -> tuple[Criterion, ...]:
        """The shared anchors and, if the scope is a task, that task's."""
        return Rubric(self.anchors).for_task(task_of(self.scope)).criteria

    def of_other_tasks(self, own: Rubric) -> list[Criterion]:
        """Returns the anchors of the tasks that a rubric does not name, which other scorers may be using."""
        return [anchor for anchor in self.anchors if anchor.task not in (None, *own.tasks)]

    def without(self, anchors: Collection[Criterion]) -> "Version":
        """Returns a copy of the version that lacks these anchors."""
        return replace(self, anchors=tuple(anchor for anchor in self.anchors if anchor not in anchors))

    def learned_for(self, anchors: Sequence[Criterion]) -> tuple[Criterion, ...]:
        """Returns the learned criteria, reweighted to count as much beside `anchors` as beside this version's own.

        Any that the user has since made their own, by adding it to `anchors`, is left out.
        """
        tasks = (None, task_of(self.scope))
        old_keys = {anchor.key for anchor in self.anchors if anchor.task in tasks}
        new_keys = {anchor.key for anchor in anchors if anchor.task in tasks}
        adopted_by_user = new_keys - old_keys
        still_learned = [criterion for criterion in self.learned if criterion.key not in adopted_by_user]
        return scaled(still_learned, Rubric(tuple(anchors)).unit / Rubric(self.anchors).unit)


class Versions:
    """The run's rubric versions, numbered within each scope."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def at(self, scope: str, step: int | None = None) -> Version:
        """Returns the version in force at a step, or the newest.

        `scope` says whose rubric it is: all rows', one task's or one prompt's. If none is stored, the result is empty.
        """
        sql = "SELECT * FROM versions WHERE scope = ? AND live AND step <= ? ORDER BY number DESC LIMIT 1"
        rows = self._db.rows(sql, scope, _ANY_STEP if step is None else step)
        if not rows:
            return Version(scope, number=1, step=0, cause="user", anchors=())
        return _version_from(rows[0])

    def of(self, scope: str) -> list[Version]:
        """Returns the versions of one rubric, oldest first. `scope` says whose: all rows', one task's or one prompt's.

        A task's or a prompt's first version is the user's rubric, and is not stored.
        """
        rows = self._db.rows("SELECT * FROM versions WHERE scope = ? AND live ORDER BY number", scope)
        versions = []
        if scope != GLOBAL:
            versions.append(Version(scope, number=1, step=0, cause="user", anchors=self.at(GLOBAL, 0).anchors))
        return versions + [_version_from(row) for row in rows]

    def last_edit(self) -> int:
        """Returns the step from which the user's latest rubric applies."""
        return int(self._db.value("SELECT max(step) FROM versions WHERE scope = '' AND live AND cause = 'user'") or 0)

    def scopes(self) -> list[str]:
        """Returns the scopes of the tasks and the prompts that have learned criteria of their own."""
        return [row[0] for row in self._db.rows("SELECT DISTINCT scope FROM versions WHERE live AND scope != ''")]

    def begin_job(self, rubric: Rubric) -> int:
        """Returns the number of the version that a job with this rubric begins at. Any later one is an edit.

        A job that brings the same rubric as the last one has been restarted, and must not undo the edits made since. A
        job is one launch of training or scoring, and an edit here is any change to the rubric after that launch.
        """
        with self._db.transaction():
            last = self._db.state("version_of_job")
            rows = self._db.rows("SELECT * FROM versions WHERE scope = '' AND number = ?", last)
            earlier = _version_from(rows[0]) if rows and self.of(GLOBAL) else None
            if earlier and earlier.without(earlier.of_other_tasks(rubric)).is_of(rubric):
                return last
            number = self.anchor(rubric).number
            self._db.set_state("version_of_job", number)
            return number

    def anchor(self, rubric: Rubric, dropped_tasks: Collection[str] = ()) -> Version:
        """Starts a version if the user's rubric is not that of the newest, and returns the one that then is.

        A task that the rubric does not name keeps its criteria, unless it is among those dropped.
        """
        with self._db.transaction():
            newest = self.at(GLOBAL)
            others = [anchor for anchor in newest.of_other_tasks(rubric) if anchor.task not in dropped_tasks]
            has_begun = self._db.value("SELECT 1 FROM versions WHERE scope = '' AND live")
            if has_begun and newest.without(others).is_of(rubric):
                return newest
            by_user, by_writer = rubric.parts
            anchors = (*by_user.criteria, *others, *by_writer.criteria)
            learned = newest.learned_for(anchors)
            draft = Version(
                GLOBAL, number=0, step=0, cause="user", anchors=anchors, learned=learned, written=rubric.written
            )
            return self.publish(draft)

    def publish(self, draft: Version) -> Version:
        """Adds the draft under the next number of its scope, to apply from the next step, and returns it as stored.

        The scope says whose rubric it is: all rows', one task's or one prompt's. The draft's number and step are
        ignored.
        """
        scope = draft.scope
        criteria = {name: criteria_data(getattr(draft, name)) for name in _CRITERIA_FIELDS}
        content = as_json({"source": draft.source, "written": draft.written, **criteria})
        with self._db.transaction():
            last = self._db.value("SELECT max(number) FROM versions WHERE scope = ?", scope)
            if not last:
                # Version 1 of a task or a prompt is the user's rubric, which is not stored.
                last = 0 if scope == GLOBAL else 1
            step = self._db.reached + 1
            self._db.insert("versions", scope=scope, number=last + 1, step=step, cause=draft.cause, content=content)
            return self.at(scope)

    def current(self, scope: str) -> Version:
        """Returns the newest version of a scope, with its learned criteria weighed against the user's latest.

        `scope` says whose rubric it is: all rows', one task's or one prompt's.
        """
        shared = self.at(GLOBAL)
        newest = self.at(scope)
        learned = newest.learned_for(shared.anchors)
        return replace(newest, anchors=shared.anchors, written=shared.written, learned=learned)

    def learned_around(self, scope: str, task: str | None) -> tuple[Criterion, ...]:
        """Returns the learned criteria that the rows of a scope get from wider scopes.

        A scope is all rows, one task or one prompt. A task gets what was learned for all rows. A prompt gets that, and
        what was learned for its `task`.
        """
        wider = [] if scope == GLOBAL else [GLOBAL]
        if is_of_a_prompt(scope) and task is not None:
            wider.append(task_scope(task))
        return tuple(criterion for outer in wider for criterion in self.current(outer).learned)

    def roll_back(self, scope: str, number: int) -> Version:
        """Publishes a new version with the learned criteria of an earlier one. The anchors stay the user's latest.

        With the global rubric, each task goes back to what it had learned when that version began. `scope` says whose
        rubric it is: all rows' (the global one), one task's or one prompt's. `number` is the earlier version's.
        """
        with self._db.transaction():
            by_number = {version.number: version for version in self.of(scope)}
            if number not in by_number:
                raise InputError(f"there is no version {number}; the versions are {', '.join(map(str, by_number))}")
            target = by_number[number]
            if scope == GLOBAL:
                self._roll_back_tasks(target)
            current = self.current(scope)
            restored = target.learned_for(current.anchors)
            dropped = tuple(criterion for criterion in current.learned if criterion not in restored)
            return self.publish(replace(current, cause="rollback", learned=restored, source=number, dropped=dropped))

    def _roll_back_tasks(self, target: Version) -> None:
        """Takes each task back to what it had learned when `target`, a version of the rubric for all rows, began."""
        for scope in filter(task_of, self.scopes()):
            earlier = self.at(scope, target.step) if target.number > 1 else self.of(scope)[0]
            if earlier.learned != self.at(scope).learned:
                self.roll_back(scope, earlier.number)


def _version_from(row: Any) -> Version:
    """Returns the version that a row of the table holds."""
    scope, number, step, cause, _, stored = row
    content = json.loads(stored)
    anchors, learned, dropped = (criteria_from(content[name]) for name in _CRITERIA_FIELDS)
    return Version(scope, number, step, cause, anchors, learned, content["source"], dropped, content["written"])


def _code_of(criterion: Criterion) -> tuple[str, str | None]:
    """Returns what identifies a criterion's function: the criterion's key, and the digest of the code."""
    return criterion.key, criterion.check.code if criterion.check else None


def _state_of(criterion: Criterion) -> str | None:
    """Returns the digest of the values that a criterion's function holds."""
    return criterion.check.state if criterion.check else None
