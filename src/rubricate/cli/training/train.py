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
from rubricate.cli.scoring.reward_table import excerpt, number
from rubricate.cli.terminal import plain, say
from rubricate.inputs.conversations.messages import parse_messages

_PROMPTS_SHOWN = 4
_CRITERIA_SHOWN = 20
_STAGES = ("before", "after")
_FIGURES = {"reward": ".2f", "valid": ".0%", "margin": "+.3f"}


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
    if os.environ.get("RANK", "0") == "0":
        console = Console()
        console.print(_replies(result["prompts"][:_PROMPTS_SHOWN]))
        console.print(_means(result))
        say(f"Training ended at step {result['steps']:,}. The model is in {result['model']}, beside held_out.json.")
    raise typer.Exit(options.SOME_UNSCORED if any(result[stage]["unscored"] for stage in _STAGES) else 0)


def _replies(rows: list[dict[str, Any]]) -> Table:
    table = Table("Held-out prompt", "Before", "After", box=box.HORIZONTALS, show_lines=True)
    for row in rows:
        replies = [row[stage][0] for stage in _STAGES]
        said = ((each["reward"], parse_messages(each["response"], "assistant")) for each in replies)
        cells = (f"[{number(reward, '.2f')}] {excerpt(turns)}" for reward, turns in said)
        table.add_row(*map(plain, (excerpt(parse_messages(row["prompt"], "user")[-1:]), *cells)))
    return table


def _means(result: dict[str, Any]) -> Table:
    before, after = (result[stage] for stage in _STAGES)
    table = Table(f"Mean of {after['replies']:,} held-out replies", "Before", "After", box=box.SIMPLE_HEAD)
    rows = [("Reward", before["reward"], after["reward"])]
    rows += [(f"  {text}", before["criteria"][text], p) for text, p in after["criteria"].items()][:_CRITERIA_SHOWN]
    if after["outcome"] is not None:
        rows.append(("Outcome", before["outcome"], after["outcome"]))
    for name, *means in rows:
        table.add_row(plain(name), *(number(mean, ".2f") for mean in means))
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
    if os.environ.get("RANK", "0") == "0":
        table = Table("Round", "Trained", "Mean reward", "Valid rubrics", "Margin", box=box.SIMPLE_HEAD)
        for phase in result["phases"]:
            figures = (format(phase[name], form) if name in phase else "" for name, form in _FIGURES.items())
            table.add_row(str(phase["round"]), phase["role"], *figures)
        Console().print(table)
        say(" ".join(f"The {role} is in {result[role]}." for role in ("policy", "writer") if role in result))
