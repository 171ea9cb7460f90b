"""A table that shows why each rollout got its reward."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rubricate.cli.terminal import safe_text
from rubricate.core import Job, Message, Rubric, Score, Verdict

_ROLLOUTS_SHOWN = 200
_CHARACTERS_SHOWN = 240


class ResultTables:
    """Holds a table for each of the first groups until scoring is over, so that none crosses the progress bar."""

    def __init__(self, show_thinking: bool) -> None:
        self._show_thinking = show_thinking
        self._tables: list[Table] = []
        self._rollouts_shown = 0
        self._rollouts_left_out = 0

    def add(self, job: Job, scores: Sequence[Score]) -> None:
        """Keeps a table for the group or, once there are enough, only counts its rollouts."""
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
        """Returns one group's table, with each rollout's reward, advantage, response and verdicts."""
        group = job.group
        step = "" if group.step is None else f", step {group.step}"
        title = safe_text(f"Group {group.name}{step}: {excerpt(group.rollouts[0].prompt[-1:])}", "bold")
        table = Table(title=title, title_justify="left", box=box.HORIZONTALS, show_lines=True, expand=True)
        for heading in ("#", "Reward", "Adv."):
            table.add_column(heading, justify="right", no_wrap=True)
        table.add_column("Response", ratio=2, overflow="fold")
        table.add_column("Verdict × weight", ratio=3, overflow="fold")
        for index, (rollout, score) in enumerate(zip(group.rollouts, scores, strict=True)):
            response = safe_text(excerpt(rollout.as_judged(self._show_thinking).response))
            reward = format_number(score.reward, ".2f")
            advantage = format_number(score.advantage, "+.2f")
            table.add_row(str(index), reward, advantage, response, _verdicts_cell(score, job.plan.rubric))
        return table


def _verdicts_cell(score: Score, rubric: Rubric) -> Table:
    """Returns the cell that explains a reward: each verdict with its weight, then any error, reasons and notes.

    Notes are the score's remarks, such as that the response is empty. A guard whose verdict is 0 is left out.
    """
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for criterion, verdict in zip(rubric.criteria, score.verdicts, strict=True):
        if criterion.is_guard and verdict.p == 0:
            continue
        earned = Text(f"{format_number(verdict.p, '.2f')} × {verdict.weight:.3g}", _colour(verdict))
        label = verdict.criterion
        if verdict.by_student:
            label += " (by the student)"
        grid.add_row(earned, safe_text(label))
        if verdict.turns:
            grid.add_row("by turn", safe_text(" ".join(format_number(p, ".2f") for p in verdict.turns), "dim"))
    if score.error:
        grid.add_row(Text("unscored", "red"), safe_text(score.error))
    for reason in (score.explanation or "").splitlines():
        grid.add_row("reason", safe_text(reason, "dim"))
    for note in score.notes:
        grid.add_row("note", safe_text(note, "dim"))
    return grid


def _colour(verdict: Verdict) -> str:
    """Returns green for a merit that is met or a fault that is not, red for the reverse, and yellow for no verdict."""
    if verdict.p is None:
        return "yellow"
    is_met = verdict.p >= 0.5
    is_merit = verdict.weight >= 0
    return "green" if is_met == is_merit else "red"


def format_number(value: float | None, form: str) -> str:
    """Returns the number in the format `form`, or "-" for None."""
    return "-" if value is None else format(value, form)


def excerpt(turns: Sequence[Message]) -> str:
    """Returns the turns' text and tool calls, joined by slashes, and cut short if that is long."""
    turn_texts = []
    for turn in turns:
        calls = [f"{call.name}({call.arguments})" for call in turn.tool_calls]
        turn_texts.append(" ".join([turn.text, *calls]).strip())
    text = " / ".join(turn_texts)
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"
