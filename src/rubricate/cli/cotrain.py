"""`rubricate cotrain`."""

import os
from pathlib import Path
from typing import Annotated

from rich import box
from rich.console import Console
from rich.table import Table
from typer import Argument

from rubricate.cli import options
from rubricate.cli.terminal import say

_FIGURES = {"reward": ".2f", "valid": ".0%", "margin": "+.3f"}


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
        say(f"The policy is in {result['policy']}, and the writer in {result['writer']}.")
