"""Scored groups, into the store and out of it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, Literal, NamedTuple

from rubricate.core import Group, Job, Plan, Rollout, Rubric, Score, Verdict, advantages
from rubricate.store import encoding
from rubricate.store.database import Database
from rubricate.store.encoding import (
    as_json,
    content_digest,
    criteria_data,
    criteria_from,
    packed,
    prompt_digest,
    storable,
    unpacked,
)
from rubricate.store.images import add_images, read_image

_PAGE = 256


class StoredJudge(NamedTuple):
    """Who gave a group's verdicts. `options` are the settings that bear on them, as far as those were recorded."""

    name: str
    kind: Literal["local", "served", "python"]
    show_thinking: bool
    options: Mapping[str, Any]


class GroupHeader(NamedTuple):
    """`prompt` and `content` are digests."""

    id: int
    size: int
    prompt: str
    content: bytes


class Receipt(NamedTuple):
    """A request to the service, with a digest of its content. It is answered by `size` rollouts from `start` on."""

    id: str
    digest: bytes
    size: int
    start: int = 0


class _RolloutRow(NamedTuple):
    id: int
    name: str | None
    background: int
    response: str | bytes
    marks: str | None
    outcome: float | None
    reward: float | None
    second_reward: float | None
    error: str | None
    verdicts: str
    turns: str | None
    student: str | None
    explanation: str | None
    notes: str
    is_empty: int
    is_blamed: int
    is_settled: int


@dataclass(frozen=True)
class StoredGroup:
    """A group as it was scored. Its `rubric` includes what was written for it, and `prompt` is a digest."""

    id: int
    prompt: str
    group: Group
    plan: Plan
    judge: StoredJudge
    scores: list[Score]
    rollout_ids: list[int]
    second_rewards: list[float | None]

    def known(self, at: int) -> dict[str, float]:
        """Returns one rollout's verdicts, by their keys."""
        pairs = zip(self.plan.keys, self.scores[at].verdicts, strict=True)
        return {key: verdict.p for key, verdict in pairs if verdict.p is not None}

    def known_of_the_judge(self, at: int) -> dict[str, float]:
        """Returns those that no student gave, which alone may be set beside a new verdict of the judge's."""
        of_a_student = {
            key for key, own in zip(self.plan.keys, self.scores[at].verdicts, strict=True) if own.by_student
        }
        return {key: p for key, p in self.known(at).items() if key not in of_a_student}


class Groups:
    """The run's scored groups. Those that a resumption has set aside are never read.

    With a `task`, `steps` and `at_step` give only that task's.
    """

    def __init__(self, db: Database, task: str | None = None) -> None:
        self._db = db
        self._of_the_task = ("", ()) if task is None else (" AND task = ?", (task,))
        self.plan = lru_cache(1024)(self._read_plan)

    def of_task(self, task: str) -> "Groups":
        return Groups(self._db, task)

    def tasks(self, first: int, last: int, count: int) -> list[str]:
        """Returns those that were trained on most in these steps."""
        sql = "SELECT task FROM groups WHERE live AND task IS NOT NULL AND split = 'train' AND step BETWEEN ? AND ?"
        rows = self._db.rows(f"{sql} GROUP BY task ORDER BY count(*) DESC, task LIMIT ?", first, last, count)
        return [row[0] for row in rows]

    def are_all_of(self, task: str) -> bool:
        """Whether every training group is of this task. The indexes alone tell."""
        training = "FROM groups WHERE live AND split = 'train'"
        return bool(self._db.value(f"SELECT (SELECT count(*) {training}) = count(*) {training} AND task = ?", task))

    def add(
        self, job: Job, scores: Sequence[Score], judge: StoredJudge, step: int, versions: tuple[int, int], tokens: int
    ) -> int:
        """Stores a group under the global and the prompt's version that scored it, and returns its id."""
        group, original = job.group, job.plan.rubric.original
        backgrounds = list(dict.fromkeys((each.prompt, each.reference, each.tools) for each in group.rollouts))
        places = {background: at for at, background in enumerate(backgrounds)}
        with self._db.transaction():
            add_images(self._db, group)
            group_id = self._db.insert(
                "groups",
                step=step,
                split=group.split,
                name=group.name,
                task=group.task,
                prompt=prompt_digest(group),
                digest=content_digest(group),
                size=len(scores),
                version=versions[0],
                prompt_version=versions[1],
                plan=self._plan_id(job.plan, judge),
                tokens=tokens,
                writer_error=job.writer_error and storable(job.writer_error),
                backgrounds=packed([[encoding.messages_data(prompt), *rest] for prompt, *rest in backgrounds]),
            )
            for rollout, score in zip(group.rollouts, scores, strict=True):
                verdicts: list[Any] = [verdict.p for verdict in score.verdicts]
                self._db.insert(
                    "rollouts",
                    group_id=group_id,
                    name=rollout.id,
                    outcome=rollout.outcome,
                    reward=score.reward,
                    original_reward=original.reward(verdicts[: len(original.criteria)]),
                    error=score.error and storable(score.error),
                    verdicts=as_json(verdicts),
                    explanation=score.explanation and storable(score.explanation),
                    notes=as_json(score.notes),
                    background=places[rollout.prompt, rollout.reference, rollout.tools],
                    is_empty=score.is_empty,
                    is_blamed=score.is_blamed,
                    is_settled=score.is_settled,
                    student=_students_part(score),
                    turns=as_json([each.turns for each in score.verdicts]) if job.plan.rubric.has_per_turn else None,
                    marks=None if rollout.marks is None else as_json(rollout.marks),
                    response=packed(encoding.messages_data(rollout.response)),
                )
        return group_id

    def replace_copies(self, group: Group, group_id: int, last_id: int) -> None:
        """Puts a stored group in place of those up to `last_id` with its content, and its step if it has one.

        Where one of those has more rewards, as after an outage, they stay and the new one is set aside.
        """
        rows = self._db.rows(
            "SELECT id FROM groups WHERE live AND prompt = ? AND digest = ? AND +split = ? AND +id <= ? "
            "AND step = coalesce(?, step) AND name IS ? AND coalesce(task = ?, 1)",
            *(prompt_digest(group), content_digest(group), group.split, last_id, group.step, group.name, group.task),
        )
        copies = [row[0] for row in rows]
        is_worse = any(self._reward_count(copy) > self._reward_count(group_id) for copy in copies)
        for replaced in [group_id] if is_worse else copies:
            self._db.rows("UPDATE groups SET live = 0 WHERE id = ?", replaced)

    def add_second_reward(self, rollout_id: int, reward: float) -> None:
        self._db.rows("UPDATE rollouts SET second_reward = ? WHERE id = ?", reward, rollout_id)

    def add_receipt(self, receipt: Receipt, group_id: int) -> None:
        self._db.rows("INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", *receipt, group_id)

    def answering(self, request_id: str) -> tuple[Receipt, StoredGroup] | None:
        """Returns a request's receipt and the group that answered it, so that a repeat is not recorded again."""
        sql = "SELECT receipts.* FROM receipts JOIN groups ON group_id = groups.id WHERE receipts.id = ? AND live"
        return next(((Receipt(*row[:-1]), self.read(row[-1])) for row in self._db.rows(sql, request_id)), None)

    def last_id(self) -> int:
        return int(self._db.value("SELECT coalesce(max(id), 0) FROM groups"))

    def newest(self) -> StoredGroup | None:
        group_id = self._db.value("SELECT id FROM groups WHERE live ORDER BY id DESC LIMIT 1")
        return group_id and self.read(group_id)

    def steps(self, first: int, last: int, count: int, newest_first: bool = False, split: str = "train") -> list[int]:
        """Returns up to `count` steps that hold rollouts, from `first` to `last`."""
        condition, task = self._of_the_task
        sql = f"SELECT DISTINCT step FROM groups WHERE live AND split = ? AND step BETWEEN ? AND ?{condition}"
        order = "DESC" if newest_first else "ASC"
        rows = self._db.rows(f"{sql} ORDER BY step {order} LIMIT ?", split, first, last, *task, count)
        return [row[0] for row in rows]

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]:
        condition, task = self._of_the_task
        sql = (
            f"SELECT id, size, prompt, digest FROM groups WHERE live AND split = ? AND step = ?{condition} ORDER BY id"
        )
        return [GroupHeader(*row) for row in self._db.rows(sql, split, step, *task)]

    def of_prompt(self, prompt: str, last_step: int, count: int) -> list[int]:
        """Returns the ids of its latest training groups."""
        sql = "SELECT id FROM groups WHERE live AND prompt = ? AND +split = 'train' AND step <= ? ORDER BY step DESC"
        return [row[0] for row in self._db.rows(f"{sql} LIMIT ?", prompt, last_step, count)]

    def find_prompt(self, name: str) -> int | None:
        """Returns the id of a group whose prompt goes by this id, group name or start of a digest."""
        found: int | None = self._db.value(
            "SELECT id FROM groups WHERE live AND (name = ?1 OR (length(?1) >= 6 AND instr(prompt, ?1) = 1) "
            "OR id IN (SELECT group_id FROM rollouts WHERE name = ?1)) ORDER BY split = 'eval', id DESC LIMIT 1",
            name,
        )
        return found

    def of_the_latest_judge(self, name: str | None = None) -> Iterator[StoredGroup]:
        """Yields training groups, newest first, for as long as one judge scored them: the one named, or the last."""
        before = self.last_id() + 1
        sql = "SELECT id FROM groups WHERE live AND +split = 'train' AND id < ? ORDER BY id DESC LIMIT ?"
        while page := self._db.rows(sql, before, _PAGE):
            for [before] in page:
                stored = self.read(before)
                name = name or stored.judge.name
                if stored.judge.name != name:
                    return
                yield stored

    def __iter__(self) -> Iterator[StoredGroup]:
        after, last = 0, self.last_id()
        sql = "SELECT id FROM groups WHERE live AND id > ? AND id <= ? ORDER BY id LIMIT ?"
        while page := self._db.rows(sql, after, last, _PAGE):
            yield from (self.read(row[0]) for row in page)
            after = page[-1][0]

    def read(self, group_id: int) -> StoredGroup:
        sql = "SELECT step, split, name, prompt, plan, backgrounds, writer_error, task FROM groups WHERE id = ?"
        [(step, split, name, prompt, plan_id, stored, unwritten, task)] = self._db.rows(sql, group_id)
        plan, judge = self.plan(plan_id)
        messages_from = partial(encoding.messages_from, image_of=partial(read_image, self._db))
        backgrounds: list[Any] = [(messages_from(messages), *rest) for messages, *rest in unpacked(stored)]
        sql = f"SELECT {', '.join(_RolloutRow._fields)} FROM rollouts WHERE group_id = ? ORDER BY id"
        rows = [_RolloutRow(*row) for row in self._db.rows(sql, group_id)]
        rollouts, scores = [], []
        for row, advantage in zip(rows, advantages([row.reward for row in rows]), strict=True):
            messages, reference, tools = backgrounds[row.background]
            turns = messages_from(unpacked(row.response))
            marks = None if row.marks is None else tuple(json.loads(row.marks))
            rollouts.append(Rollout(messages, turns, reference, tools, row.outcome, row.name, (), marks))
            remarks = row.explanation, tuple(json.loads(row.notes))
            flags = bool(row.is_empty), unwritten is not None, bool(row.is_blamed), bool(row.is_settled)
            scores.append(Score(row.reward, advantage, row.error, _verdicts_in(row, plan), *remarks, *flags))
        group = Group(tuple(rollouts), plan.row, name, step, split, unwritten, task)
        return StoredGroup(
            group_id, prompt, group, plan, judge, scores, [row.id for row in rows], [row.second_reward for row in rows]
        )

    def _reward_count(self, group_id: int) -> int:
        return int(self._db.value("SELECT count(reward) FROM rollouts WHERE group_id = ?", group_id))

    def _plan_id(self, plan: Plan, judge: StoredJudge) -> int:
        content = {
            "criteria": criteria_data(plan.rubric.criteria),
            "learned": plan.rubric.learned,
            "merged": plan.merged and criteria_data(plan.merged),
            "mode": plan.mode,
            "row": {"criteria": criteria_data(plan.row.criteria), "written": plan.row.written},
            "judge": judge._asdict(),
        }
        if plan.decided:
            content["decided"] = plan.decided
        known = self._db.value("SELECT id FROM plans WHERE digest = ?", key := encoding.digest(content))
        return known or self._db.insert("plans", digest=key, content=as_json(content))

    def _read_plan(self, plan_id: int) -> tuple[Plan, StoredJudge]:
        content = json.loads(self._db.value("SELECT content FROM plans WHERE id = ?", plan_id))
        rubric, row = Rubric(criteria_from(content["criteria"]), learned=content["learned"]), content["row"]
        merged = None if content["merged"] is None else criteria_from(content["merged"])
        row_rubric = Rubric(criteria_from(row["criteria"]), row["written"])
        return Plan(rubric, merged, content["mode"], row_rubric, content.get("decided", {})), StoredJudge(
            **content["judge"]
        )


def _students_part(score: Score) -> str | None:
    parts = [verdict.by_student or verdict.student_p for verdict in score.verdicts]
    return as_json(parts) if any(part is not None for part in parts) else None


def _verdicts_in(row: _RolloutRow, plan: Plan) -> tuple[Verdict, ...]:
    by_turn = json.loads(row.turns) if row.turns else repeat(None)
    of_a_student = json.loads(row.student) if row.student else repeat(None)
    verdicts = []
    for own, p, turns, part in zip(plan.rubric.criteria, json.loads(row.verdicts), by_turn, of_a_student, strict=False):
        turns = None if turns is None else tuple(turns)
        verdicts.append(Verdict(own.text, own.weight, p, turns, part is True, None if part is True else part))
    return tuple(verdicts)
