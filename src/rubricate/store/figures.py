"""A run's numbers, for curves and trends. Whole groups would take several times as long to read."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rubricate.store.database import Database
from rubricate.store.encoding import unpacked

ScoreColumn = Literal["reward", "original_reward", "outcome", "second_reward"]

SCORE_COLUMNS: tuple[ScoreColumn, ...] = ("reward", "original_reward", "outcome", "second_reward")

_PAGE = 512
_ROLLOUTS = "FROM groups JOIN rollouts ON group_id = groups.id WHERE live AND split = ? AND step BETWEEN ? AND ?"


@dataclass(slots=True)
class StepTotals:
    """`sums` has, for each column, the total of its known values and their number."""

    step: int
    split: str
    rollouts: int
    sums: dict[ScoreColumn, list[float]]

    @property
    def unscored(self) -> int:
        return self.rollouts - int(self.sums["reward"][1])

    def mean(self, column: ScoreColumn) -> float:
        total, count = self.sums.get(column, (0, 0))
        return total / count if count else math.nan


class GroupFigures(NamedTuple):
    """`verdicts` has an entry per rollout, and `texts` has the assistant's turns of all of them."""

    step: int
    split: str
    plan: int
    tokens: int
    verdicts: list[list[float | None]]
    texts: list[str]


class StudentFigures(NamedTuple):
    """Of one step's verdicts at one place in a plan, how many a student gave, the judge checked, and both agreed on."""

    step: int
    plan: int
    at: int
    given: int
    checked: int
    agreed: int


class Figures:
    def __init__(self, db: Database) -> None:
        self._db = db

    def totals(self) -> dict[str, int]:
        """Returns the `first` and `last` step, and the numbers of `groups`, `rollouts` and `tokens`."""
        [row] = self._db.rows("SELECT min(step), max(step), count(*), sum(size), sum(tokens) FROM groups WHERE live")
        return dict(zip(("first", "last", "groups", "rollouts", "tokens"), (each or 0 for each in row), strict=True))

    def uses_of_plans(self) -> list[tuple[int, int, str | None]]:
        """Returns each plan of training with its rollouts, and with its prompt's digest if it has only one."""
        prompt = "CASE min(prompt) WHEN max(prompt) THEN min(prompt) END"
        return self._db.rows(
            f"SELECT plan, sum(size), {prompt} FROM groups WHERE live AND split = 'train' GROUP BY plan"
        )

    def rollouts_by_error(self, first: int, last: int) -> dict[str | None, int]:
        """Counts the training rollouts of these steps, commonest first. Those under None were scored."""
        sql = f"SELECT error, count(*) {_ROLLOUTS} GROUP BY error ORDER BY 2 DESC"
        return dict(self._db.rows(sql, "train", first, last))

    def by_step(self, task: str | None = None) -> list[StepTotals]:
        """Counts the whole run, or one task."""
        sums = ", ".join(f"total({column}), count({column})" for column in SCORE_COLUMNS)
        sql = f"SELECT step, split, count(*), {sums} FROM groups JOIN rollouts ON group_id = groups.id WHERE live"
        condition, values = ("", ()) if task is None else (" AND task = ?", (task,))
        return [
            StepTotals(step, split, size, {name: own[2 * at : 2 * at + 2] for at, name in enumerate(SCORE_COLUMNS)})
            for step, split, size, *own in self._db.rows(
                f"{sql}{condition} GROUP BY step, split ORDER BY step", *values
            )
        ]

    def of_the_student(self, first: int, last: int) -> list[StudentFigures]:
        is_check = "part.type IN ('real', 'integer')"
        agrees = "(part.value >= 0.5) = (json_extract(verdicts, part.fullkey) >= 0.5)"
        rows = self._db.rows(
            f"SELECT step, plan, part.key, sum(part.type = 'true'), sum({is_check}), sum({is_check} AND {agrees}) "
            "FROM groups JOIN rollouts ON group_id = groups.id, json_each(student) AS part "
            "WHERE live AND split = 'train' AND step BETWEEN ? AND ? AND student IS NOT NULL AND part.type != 'null' "
            "GROUP BY step, plan, part.key",
            first,
            last,
        )
        return [StudentFigures(*row) for row in rows]

    def by_group(self) -> Iterator[GroupFigures]:
        after = 0
        sql = "SELECT id, step, split, plan, tokens FROM groups WHERE live AND id > ? ORDER BY id LIMIT ?"
        own = "SELECT verdicts, response FROM rollouts WHERE group_id = ?"
        while page := self._db.rows(sql, after, _PAGE):
            for after, step, split, plan, tokens in page:
                verdicts, responses = map(list, zip(*self._db.rows(own, after), strict=True))
                texts = [turn["text"] for each in responses for turn in unpacked(each) if turn["role"] == "assistant"]
                yield GroupFigures(step, split, plan, tokens, json.loads(f"[{','.join(verdicts)}]"), texts)
