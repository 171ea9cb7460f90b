"""`rubricate train` and `rubricate cotrain`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from typer import Argument

from rubricate.cli import options
from rubricate.cli.scoring.reward_table import excerpt, format_number
from rubricate.cli.terminal import safe_text, say
from rubricate.inputs.conversations.messages import parse_messages

_PROMPTS_SHOWN = 4
_CRITERIA_SHOWN = 20
_STAGES = ("before", "after")
_PHASE_FORMATS = {"reward": ".2f", "valid": ".0%", "margin": "+.3f"}


def train(
    config: Annotated[Path, Argument(metavar="CONFIG", help="A YAML file with model, prompts, rubric and judge.")],
    output: options.TrainingOutput = None,
    run: options.TrainingRun = None,
) -> None:
    """Train a model on the rewards with GRPO, and compare it before and after on held-out prompts.

    Exit status: 0 done; 2 bad input or settings; 3 done, but some held-out replies are unscored.
    """
    from rubricate import training

    result = training.train(config, output=output, run=run)
    if _is_main_process():
        console = Console()
        console.print(_replies_table(result["prompts"][:_PROMPTS_SHOWN]))
        console.print(_means_table(result))
        say(f"Training ended at step {result['steps']:,}. The model is in {result['model']}, beside held_out.json.")
    has_unscored = any(result[stage]["unscored"] for stage in _STAGES)
    raise typer.Exit(options.SOME_UNSCORED if has_unscored else 0)


def _is_main_process() -> bool:
    """Returns whether this is the one process that prints, of the several that a launcher may have started."""
    return os.environ.get("RANK", "0") == "0"


def _replies_table(rows: list[dict[str, Any]]) -> Table:
    """Returns a table of held-out prompts, each with its first reply and that reply's reward, before and after."""
    table = Table("Held-out prompt", "Before", "After", box=box.HORIZONTALS, show_lines=True)
    for row in rows:
        last_turn = parse_messages(row["prompt"], "user")[-1:]
        cells = [excerpt(last_turn)]
        for stage in _STAGES:
            reply = row[stage][0]
            turns = parse_messages(reply["response"], "assistant")
            cells.append(f"[{format_number(reply['reward'], '.2f')}] {excerpt(turns)}")
        table.add_row(*map(safe_text, cells))
    return table


def _means_table(result: dict[str, Any]) -> Table:
    """Returns a table of the held-out replies' mean reward, verdicts and outcome, before and after training."""
    before = result["before"]
    after = result["after"]
    table = Table(f"Mean of {after['replies']:,} held-out replies", "Before", "After", box=box.SIMPLE_HEAD)
    criterion_rows = [(f"  {text}", before["criteria"][text], mean) for text, mean in after["criteria"].items()]
    rows = [("Reward", before["reward"], after["reward"]), *criterion_rows[:_CRITERIA_SHOWN]]
    if after["outcome"] is not None:
        rows.append(("Outcome", before["outcome"], after["outcome"]))
    for name, mean_before, mean_after in rows:
        table.add_row(safe_text(name), format_number(mean_before, ".2f"), format_number(mean_after, ".2f"))
    table.add_row("Unscored replies", str(before["unscored"]), str(after["unscored"]))
    return table


def cotrain(
    config: Annotated[Path, Argument(metavar="CONFIG", help="A YAML file with model, prompts and judge.")],
    output: options.TrainingOutput = None,
    run: options.TrainingRun = None,
) -> None:
    """Train a policy and the writer of its rubrics in turn, with no labels.

    Exit status: 0 done; 2 bad input or settings.
    """
    from rubricate import training

    result = training.cotrain(config, output=output, run=run)
    if _is_main_process():
        Console().print(_phases_table(result["phases"]))
        sentences = [f"The {role} is in {result[role]}." for role in ("policy", "writer") if role in result]
        say(" ".join(sentences))


def _phases_table(phases: list[dict[str, Any]]) -> Table:
    """Returns a table with a row for each phase of co-training. A figure that a phase lacks is left blank.

    A phase is the part of a round in which either the policy or the writer is trained.
    """
    table = Table("Round", "Trained", "Mean reward", "Valid rubrics", "Margin", box=box.SIMPLE_HEAD)
    for phase in phases:
        figures = [format(phase[name], form) if name in phase else "" for name, form in _PHASE_FORMATS.items()]
        table.add_row(str(phase["round"]), phase["role"], *figures)
    return table
