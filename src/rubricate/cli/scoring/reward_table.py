"""A table that shows why each rollout got its reward."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rubricate.cli.terminal import plain
from rubricate.core import Job, Message, Rubric, Score, Verdict

_ROLLOUTS_SHOWN = 200
_CHARACTERS_SHOWN = 240


class ResultTables:
    """Keeps the first groups until scoring is over, so that the tables do not cross the progress bar."""

    def __init__(self, show_thinking: bool) -> None:
        self._show_thinking = show_thinking
        self._tables: list[Table] = []
        self._rollouts_shown = self._rollouts_left_out = 0

    def write(self, job: Job, scores: Sequence[Score]) -> None:
        if self._rollouts_shown < _ROLLOUTS_SHOWN:
            self._tables.append(self._table(job, scores))
            self._rollouts_shown += len(scores)
        else:
            self._rollouts_left_out += len(scores)

    def show(self) -> None:
        console = Console()
        for table in self._tables:
            console.print(table)
        if self._rollouts_left_out:
            console.print(f"{self._rollouts_left_out:,} more rollouts are not shown. -o FILE keeps every result.")

    def _table(self, job: Job, scores: Sequence[Score]) -> Table:
        group = job.group
        step = "" if group.step is None else f", step {group.step}"
        title = plain(f"Group {group.name}{step}: {excerpt(group.rollouts[0].prompt[-1:])}", "bold")
        table = Table(title=title, title_justify="left", box=box.HORIZONTALS, show_lines=True, expand=True)
        for heading in ("#", "Reward", "Adv."):
            table.add_column(heading, justify="right", no_wrap=True)
        table.add_column("Response", ratio=2, overflow="fold")
        table.add_column("Verdict × weight", ratio=3, overflow="fold")
        for index, (rollout, score) in enumerate(zip(group.rollouts, scores, strict=True)):
            response = plain(excerpt(rollout.as_judged(self._show_thinking).response))
            figures = number(score.reward, ".2f"), number(score.advantage, "+.2f")
            table.add_row(str(index), *figures, response, _why(score, job.plan.rubric))
        return table


def _why(score: Score, rubric: Rubric) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for criterion, verdict in zip(rubric.criteria, score.verdicts, strict=True):
        if criterion.is_guard and verdict.p == 0:
            continue
        earned = Text(f"{number(verdict.p, '.2f')} × {verdict.weight:.3g}", _colour(verdict))
        grid.add_row(earned, plain(verdict.criterion + (" (by the student)" if verdict.by_student else "")))
        if verdict.turns:
            grid.add_row("by turn", plain(" ".join(number(p, ".2f") for p in verdict.turns), "dim"))
    if score.error:
        grid.add_row(Text("unscored", "red"), plain(score.error))
    for reason in (score.explanation or "").splitlines():
        grid.add_row("reason", plain(reason, "dim"))
    for note in score.notes:
        grid.add_row("note", plain(note, "dim"))
    return grid


def _colour(verdict: Verdict) -> str:
    if verdict.p is None:
        return "yellow"
    return "green" if (verdict.p >= 0.5) == (verdict.weight >= 0) else "red"


def number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def excerpt(turns: Sequence[Message]) -> str:
    said = (" ".join([turn.text, *(f"{call.name}({call.arguments})" for call in turn.tool_calls)]) for turn in turns)
    text = " / ".join(part.strip() for part in said)
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"
