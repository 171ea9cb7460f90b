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
    """The scores of one step and split. `sums` has, for each column, the total of its known values and their number."""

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
    """What curves need of one group.

    `verdicts` has an entry per rollout, and `texts` has the assistant's turns of all of them.
    """

    step: int
    split: str
    plan: int
    tokens: int
    verdicts: list[list[float | None]]
    texts: list[str]


class StudentFigures(NamedTuple):
    """How many verdicts a student gave, the judge checked, and both agreed on, at one step and one place in a plan."""

    step: int
    plan: int
    at: int
    given: int
    checked: int
    agreed: int


class Figures:
    """Counts and totals of a run's groups, less those that a resumption has set aside."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def totals(self) -> dict[str, int]:
        """Returns the `first` and `last` step, and the numbers of `groups`, `rollouts` and `tokens`."""
        [row] = self._db.rows("SELECT min(step), max(step), count(*), sum(size), sum(tokens) FROM groups WHERE live")
        names = ("first", "last", "groups", "rollouts", "tokens")
        return {name: value or 0 for name, value in zip(names, row, strict=True)}

    def uses_of_plans(self) -> list[tuple[int, int, str | None]]:
        """Returns each training plan's id, its number of rollouts, and its prompt's digest if it has only one.

        A plan is the criteria, the mode and the judge by which some groups were scored.
        """
        prompt = "CASE min(prompt) WHEN max(prompt) THEN min(prompt) END"
        return self._db.rows(
            f"SELECT plan, sum(size), {prompt} FROM groups WHERE live AND split = 'train' GROUP BY plan"
        )

    def rollouts_by_error(self, first: int, last: int) -> dict[str | None, int]:
        """Counts the training rollouts of these steps by error, commonest first. Those under None were scored."""
        sql = f"SELECT error, count(*) {_ROLLOUTS} GROUP BY error ORDER BY 2 DESC"
        return dict(self._db.rows(sql, "train", first, last))

    def by_step(self, task: str | None = None) -> list[StepTotals]:
        """Returns the totals of each step and split, for the whole run or for one task."""
        columns = ", ".join(f"total({column}), count({column})" for column in SCORE_COLUMNS)
        sql = f"SELECT step, split, count(*), {columns} FROM groups JOIN rollouts ON group_id = groups.id WHERE live"
        values = []
        if task is not None:
            sql += " AND task = ?"
            values.append(task)
        totals = []
        for step, split, size, *figures in self._db.rows(f"{sql} GROUP BY step, split ORDER BY step", *values):
            # Each column has two figures: its total and its count.
            sums = {name: figures[2 * index : 2 * index + 2] for index, name in enumerate(SCORE_COLUMNS)}
            totals.append(StepTotals(step, split, size, sums))
        return totals

    def student_figures(self, first: int, last: int) -> list[StudentFigures]:
        """Returns the student's figures for each training step from `first` to `last`, by plan and criterion.

        They count the verdicts that it gave, that the judge checked, and on which the two agreed. A plan is the list of
        criteria, with the mode and the judge, by which some groups were scored.
        """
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
        """Yields what curves need of each group, oldest first: its step, tokens, verdicts and the assistant's texts."""
        last_read = 0
        sql = "SELECT id, step, split, plan, tokens FROM groups WHERE live AND id > ? ORDER BY id LIMIT ?"
        while page := self._db.rows(sql, last_read, _PAGE):
            for group_id, step, split, plan, tokens in page:
                rows = self._db.rows("SELECT verdicts, response FROM rollouts WHERE group_id = ?", group_id)
                stored_verdicts, responses = zip(*rows, strict=True)
                texts = []
                for response in responses:
                    texts += [turn["text"] for turn in unpacked(response) if turn["role"] == "assistant"]
                verdicts = json.loads(f"[{','.join(stored_verdicts)}]")
                yield GroupFigures(step, split, plan, tokens, verdicts, texts)
            last_read = page[-1][0]
