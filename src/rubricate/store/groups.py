"""Scored groups, into the store and out of it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, Literal, NamedTuple

from rubricate.core import Group, Job, Message, Plan, Rollout, Rubric, Score, Verdict, advantages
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
from rubricate.store.image_table import add_images, read_image

_PAGE = 256


class StoredJudge(NamedTuple):
    """The judge that gave a group's verdicts. `options` are the settings that bear on them, as far as recorded."""

    name: str
    kind: Literal["local", "served", "python"]
    show_thinking: bool
    options: Mapping[str, Any]


class GroupHeader(NamedTuple):
    """What identifies a stored group, without its rollouts. `prompt` and `content` are digests."""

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

    def judge_verdicts_by_key(self, at: int) -> dict[str, float]:
        """Returns one rollout's verdicts that no student gave. Only those may be set beside a new one of the judge."""
        pairs = zip(self.plan.keys, self.scores[at].verdicts, strict=True)
        student_keys = {key for key, verdict in pairs if verdict.by_student}
        return {key: p for key, p in self.known(at).items() if key not in student_keys}


class Groups:
    """The run's scored groups. Those that a resumption has set aside are never read.

    With a `task`, `steps` and `at_step` give only that task's.
    """

    def __init__(self, db: Database, task: str | None = None) -> None:
        self._db = db
        self._task_condition = "" if task is None else " AND task = ?"
        self._task_values = () if task is None else (task,)
        self.plan = lru_cache(1024)(self._read_plan)

    def of_task(self, task: str) -> "Groups":
        return Groups(self._db, task)

    def tasks(self, first: int, last: int, count: int) -> list[str]:
        """Returns the `count` tasks that were trained on most from step `first` to `last`."""
        sql = "SELECT task FROM groups WHERE live AND task IS NOT NULL AND split = 'train' AND step BETWEEN ? AND ?"
        rows = self._db.rows(f"{sql} GROUP BY task ORDER BY count(*) DESC, task LIMIT ?", first, last, count)
        return [row[0] for row in rows]

    def are_all_of(self, task: str) -> bool:
        """Returns whether every training group is of this task. The query reads only the indexes."""
        training = "FROM groups WHERE live AND split = 'train'"
        return bool(self._db.value(f"SELECT (SELECT count(*) {training}) = count(*) {training} AND task = ?", task))

    def add(
        self, job: Job, scores: Sequence[Score], judge: StoredJudge, step: int, versions: tuple[int, int], tokens: int
    ) -> int:
        """Stores the job's group with its scores, and returns its id.

        `versions` are the numbers of the two rubric versions that scored it: that for all rows, and that of its prompt.
        `tokens` is how many tokens of model calls are charged to it.
        """
        group = job.group
        original = job.plan.rubric.original
        # Rollouts mostly share their prompt, reference and tools, so each such background is stored once.
        backgrounds = list(dict.fromkeys(map(_background_of, group.rollouts)))
        places = {background: place for place, background in enumerate(backgrounds)}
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
                background = places[_background_of(rollout)]
                self._add_rollout(
                    rollout, score, group_id, background, original, has_per_turn=job.plan.rubric.has_per_turn
                )
        return group_id

    def _add_rollout(
        self, rollout: Rollout, score: Score, group_id: int, background: int, original: Rubric, has_per_turn: bool
    ) -> None:
        """Stores a scored rollout, with what it earns under the `original` rubric, which has nothing learned.

        `background` is the place of its prompt among those of its group. With `has_per_turn`, some criterion is judged
        turn by turn, and the verdicts on each turn are stored too.
        """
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
            background=background,
            is_empty=score.is_empty,
            is_blamed=score.is_blamed,
            is_settled=score.is_settled,
            student=_student_column(score),
            turns=as_json([verdict.turns for verdict in score.verdicts]) if has_per_turn else None,
            marks=None if rollout.marks is None else as_json(rollout.marks),
            response=packed(encoding.messages_data(rollout.response)),
        )

    def replace_copies(self, group: Group, group_id: int, last_id: int) -> None:
        """Sets aside the earlier copies of a group that has just been stored as `group_id`, so that it counts once.

        A copy has an id up to `last_id`, the same content, and the same step if the group has one. Where a copy has
        more rewards, as after an outage, the copies stay and the new one is set aside.
        """
        rows = self._db.rows(
            "SELECT id FROM groups WHERE live AND prompt = ? AND digest = ? AND +split = ? AND +id <= ? "
            "AND step = coalesce(?, step) AND name IS ? AND coalesce(task = ?, 1)",
            prompt_digest(group),
            content_digest(group),
            group.split,
            last_id,
            group.step,
            group.name,
            group.task,
        )
        copies = [row[0] for row in rows]
        is_worse = any(self._reward_count(copy) > self._reward_count(group_id) for copy in copies)
        to_set_aside = [group_id] if is_worse else copies
        for replaced in to_set_aside:
            self._db.rows("UPDATE groups SET live = 0 WHERE id = ?", replaced)

    def add_second_reward(self, rollout_id: int, reward: float) -> None:
        self._db.rows("UPDATE rollouts SET second_reward = ? WHERE id = ?", reward, rollout_id)

    def add_receipt(self, receipt: Receipt, group_id: int) -> None:
        self._db.rows("INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", *receipt, group_id)

    def answering(self, request_id: str) -> tuple[Receipt, StoredGroup] | None:
        """Returns a request's receipt and the group that answered it, so that a repeat is not recorded again.

        A receipt records a request to the scoring service, and which rollouts answered it. A new request gives None.
        """
        sql = "SELECT receipts.* FROM receipts JOIN groups ON group_id = groups.id WHERE receipts.id = ? AND live"
        rows = self._db.rows(sql, request_id)
        if not rows:
            return None
        *receipt_fields, group_id = rows[0]
        return Receipt(*receipt_fields), self.read(group_id)

    def last_id(self) -> int:
        return int(self._db.value("SELECT coalesce(max(id), 0) FROM groups"))

    def newest(self) -> StoredGroup | None:
        group_id = self._db.value("SELECT id FROM groups WHERE live ORDER BY id DESC LIMIT 1")
        return group_id and self.read(group_id)

    def steps(self, first: int, last: int, count: int, newest_first: bool = False, split: str = "train") -> list[int]:
        """Returns up to `count` steps that hold rollouts, from `first` to `last`."""
        order = "DESC" if newest_first else "ASC"
        sql = (
            f"SELECT DISTINCT step FROM groups WHERE live AND split = ? AND step BETWEEN ? AND ?{self._task_condition} "
            f"ORDER BY step {order} LIMIT ?"
        )
        rows = self._db.rows(sql, split, first, last, *self._task_values, count)
        return [row[0] for row in rows]

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]:
        """Returns the headers of a step's groups, oldest first."""
        sql = (
            f"SELECT id, size, prompt, digest FROM groups WHERE live AND split = ? AND step = ?{self._task_condition} "
            "ORDER BY id"
        )
        return [GroupHeader(*row) for row in self._db.rows(sql, split, step, *self._task_values)]

    def of_prompt(self, prompt: str, last_step: int, count: int) -> list[int]:
        """Returns the ids of a prompt's latest `count` training groups up to `last_step`, newest first."""
        sql = "SELECT id FROM groups WHERE live AND prompt = ? AND +split = 'train' AND step <= ? ORDER BY step DESC"
        return [row[0] for row in self._db.rows(f"{sql} LIMIT ?", prompt, last_step, count)]

    def find_prompt(self, name: str) -> int | None:
        """Returns the id of a group whose prompt goes by this id, group name or start of a digest."""
        group_id: int | None = self._db.value(
            "SELECT id FROM groups WHERE live AND (name = ?1 OR (length(?1) >= 6 AND instr(prompt, ?1) = 1) "
            "OR id IN (SELECT group_id FROM rollouts WHERE name = ?1)) ORDER BY split = 'eval', id DESC LIMIT 1",
            name,
        )
        return group_id

    def of_the_latest_judge(self, name: str | None = None) -> Iterator[StoredGroup]:
        """Yields training groups, newest first, for as long as one judge scored them: the one named, or the last."""
        before = self.last_id() + 1
        sql = "SELECT id FROM groups WHERE live AND +split = 'train' AND id < ? ORDER BY id DESC LIMIT ?"
        while page := self._db.rows(sql, before, _PAGE):
            for [group_id] in page:
                stored = self.read(group_id)
                name = name or stored.judge.name
                if stored.judge.name != name:
                    return
                yield stored
            before = page[-1][0]

    def __iter__(self) -> Iterator[StoredGroup]:
        """Yields the groups that were stored when the iteration began, oldest first."""
        after = 0
        last = self.last_id()
        sql = "SELECT id FROM groups WHERE live AND id > ? AND id <= ? ORDER BY id LIMIT ?"
        while page := self._db.rows(sql, after, last, _PAGE):
            yield from (self.read(row[0]) for row in page)
            after = page[-1][0]

    def read(self, group_id: int) -> StoredGroup:
        """Returns a stored group with its rollouts and scores. Its advantages are computed from its rewards."""
        sql = "SELECT step, split, name, prompt, plan, backgrounds, writer_error, task FROM groups WHERE id = ?"
        [(step, split, name, prompt, plan_id, stored_backgrounds, writer_error, task)] = self._db.rows(sql, group_id)
        plan, judge = self.plan(plan_id)
        messages_from = partial(encoding.messages_from, image_of=partial(read_image, self._db))
        backgrounds: list[Any] = [(messages_from(messages), *rest) for messages, *rest in unpacked(stored_backgrounds)]

        sql = f"SELECT {', '.join(_RolloutRow._fields)} FROM rollouts WHERE group_id = ? ORDER BY id"
        rows = [_RolloutRow(*row) for row in self._db.rows(sql, group_id)]
        rollouts = []
        scores = []
        for row, advantage in zip(rows, advantages([row.reward for row in rows]), strict=True):
            messages, reference, tools = backgrounds[row.background]
            response = messages_from(unpacked(row.response))
            marks = None if row.marks is None else tuple(json.loads(row.marks))
            rollouts.append(Rollout(messages, response, reference, tools, row.outcome, id=row.name, marks=marks))
            scores.append(_score_in(row, plan, advantage, is_unwritten=writer_error is not None))

        group = Group(tuple(rollouts), plan.row, name, step, split, writer_error, task)
        rollout_ids = [row.id for row in rows]
        second_rewards = [row.second_reward for row in rows]
        return StoredGroup(group_id, prompt, group, plan, judge, scores, rollout_ids, second_rewards)

    def _reward_count(self, group_id: int) -> int:
        return int(self._db.value("SELECT count(reward) FROM rollouts WHERE group_id = ?", group_id))

    def _plan_id(self, plan: Plan, judge: StoredJudge) -> int:
        """Returns the id of a plan with its judge, and stores them first if they are new.

        A plan is what was asked about a group: its criteria, and the mode in which they were judged.
        """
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
        digest = encoding.digest(content)
        stored_id = self._db.value("SELECT id FROM plans WHERE digest = ?", digest)
        return stored_id or self._db.insert("plans", digest=digest, content=as_json(content))

    def _read_plan(self, plan_id: int) -> tuple[Plan, StoredJudge]:
        """Returns a stored plan, which is the criteria and the mode by which a group was judged, with its judge."""
        content = json.loads(self._db.value("SELECT content FROM plans WHERE id = ?", plan_id))
        rubric = Rubric(criteria_from(content["criteria"]), learned=content["learned"])
        merged = None if content["merged"] is None else criteria_from(content["merged"])
        row_rubric = Rubric(criteria_from(content["row"]["criteria"]), content["row"]["written"])
        plan = Plan(rubric, merged, content["mode"], row_rubric, content.get("decided", {}))
        return plan, StoredJudge(**content["judge"])


def _background_of(rollout: Rollout) -> tuple[tuple[Message, ...], str, str]:
    return rollout.prompt, rollout.reference, rollout.tools


def _student_column(score: Score) -> str | None:
    """Returns a student's part in a score as JSON, or None if it had none.

    A verdict's entry is true if the student gave it, the student's guess if the judge checked that, and else null.
    """
    parts = [verdict.by_student or verdict.student_p for verdict in score.verdicts]
    return as_json(parts) if any(part is not None for part in parts) else None


def _score_in(row: _RolloutRow, plan: Plan, advantage: float | None, is_unwritten: bool) -> Score:
    """Returns a stored rollout's score. `plan` has its criteria, and `is_unwritten` says that the writer failed."""
    return Score(
        reward=row.reward,
        advantage=advantage,
        error=row.error,
        verdicts=_verdicts_in(row, plan),
        explanation=row.explanation,
        notes=tuple(json.loads(row.notes)),
        is_empty=bool(row.is_empty),
        is_unwritten=is_unwritten,
        is_blamed=bool(row.is_blamed),
        is_settled=bool(row.is_settled),
    )


def _verdicts_in(row: _RolloutRow, plan: Plan) -> tuple[Verdict, ...]:
    """Returns a stored rollout's verdicts, each with its criterion, its turns and any part that a student had.

    `plan` has the criteria by which it was judged, in the order of the verdicts.
    """
    by_turn = json.loads(row.turns) if row.turns else repeat(None)
    student_parts = json.loads(row.student) if row.student else repeat(None)
    columns = zip(plan.rubric.criteria, json.loads(row.verdicts), by_turn, student_parts, strict=False)
    verdicts = []
    for criterion, p, stored_turns, student_part in columns:
        turns = None if stored_turns is None else tuple(stored_turns)
        by_student = student_part is True
        student_p = None if by_student else student_part
        verdicts.append(Verdict(criterion.text, criterion.weight, p, turns, by_student, student_p))
    return tuple(verdicts)
