"""`rubricate distill`."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.table import Table
from typer import Option

from rubricate.cli import options
from rubricate.cli.terminal import plain, say
from rubricate.core import InputError, SettingsError, quoted, require_extra
from rubricate.store.run_store import RunStore
from rubricate.student import DESCRIPTION

_GOOD_ENOUGH = 0.95
_LEFT_OUT_NAMED = 5


def distill(
    folder: options.RunFolder,
    output: Annotated[Path, options.output("DIR", "Save the student here, for --judge DIR.")],
    encoder: Annotated[str | None, Option(metavar="MODEL", help="An encoder that reads beside the words.")] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="The encoder's. Default: the best.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Train a small model on a run's verdicts, and show how well it agrees with the judge."""
    require_extra("student", "A student", "sklearn")
    from rubricate.student import saved
    from rubricate.student.distillation import distilled
    from rubricate.student.features import Features

    output = output.expanduser()
    _check_is_free(output, {DESCRIPTION, saved.WEIGHTS})
    with closing(RunStore(folder, reads_only=True)) as store, store.db.snapshot():
        learned, left_out = distilled(store.groups, Features(encoder, device))
    if not learned:
        raise InputError(
            f"{folder}: no criterion that rows share has enough of the judge's verdicts. "
            "It takes about 60, on 5 prompts or more, in criteria mode"
        )

    figures = [
        {
            "criterion": result.criterion.text,
            "agreement": result.right / result.held_out,
            "interval": result.interval,
            "commoner_answer": result.usual,
            "held_out": result.held_out,
            "trained_on": result.trained_on,
        }
        for result in learned
    ]
    try:
        saved.save(output, {result.criterion: result.head for result in learned}, encoder, {"measured": figures})
    except OSError as error:
        raise SettingsError(f"cannot write {output}: {error.strerror}") from None

    if as_json:
        print(json.dumps(figures, indent=1))
    else:
        table = Table("Criterion", "Agreement", "95% interval", "Commoner answer", "Held out", "Trained on", box=None)
        for result in learned:
            low, high = result.interval
            shares = f"{result.right / result.held_out:.1%}", f"{low:.1%} to {high:.1%}", f"{result.usual:.1%}"
            table.add_row(plain(result.criterion.text), *shares, f"{result.held_out:,}", f"{result.trained_on:,}")
        Console().print(table)
    for result in learned:
        if result.right < _GOOD_ENOUGH * result.held_out:
            say(f"The student is no stand-in for the judge on {quoted(result.criterion.text)}.", "yellow")
    for criterion in left_out[:_LEFT_OUT_NAMED]:
        say(f"Too few verdicts to learn {quoted(criterion.text)}.", "yellow")
    say(f"The student is in {output}. Nothing checks it there, so for training use --student instead.")


def _check_is_free(folder: Path, own_files: set[str]) -> None:
    is_taken = folder.exists() and not (folder.is_dir() and {path.name for path in folder.iterdir()} <= own_files)
    if is_taken:
        raise SettingsError(f"{folder} already holds something other than a student; give -o a new folder")
