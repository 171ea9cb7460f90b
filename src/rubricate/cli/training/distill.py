"""`rubricate distill`."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Table
from typer import Option

from rubricate.cli import options
from rubricate.cli.terminal import safe_text, say
from rubricate.core import InputError, SettingsError, quoted, require_extra
from rubricate.store.run_store import RunStore
from rubricate.student import DESCRIPTION

_LEAST_AGREEMENT = 0.95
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
    from rubricate.student.distillation import distil_run
    from rubricate.student.features import Features

    output = output.expanduser()
    _check_is_free(output, {DESCRIPTION, saved.WEIGHTS})
    with closing(RunStore(folder, reads_only=True)) as store, store.db.snapshot():
        learned, left_out = distil_run(store.groups, Features(encoder, device))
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
    heads = {result.criterion: result.head for result in learned}
    try:
        saved.save(output, heads, encoder, {"measured": figures})
    except OSError as error:
        raise SettingsError(f"cannot write {output}: {error.strerror}") from None

    if as_json:
        print(json.dumps(figures, indent=1))
    else:
        Console().print(_agreement_table(figures))
    for result in learned:
        if result.right < _LEAST_AGREEMENT * result.held_out:
            say(f"The student is no stand-in for the judge on {quoted(result.criterion.text)}.", "yellow")
    for criterion in left_out[:_LEFT_OUT_NAMED]:
        say(f"Too few verdicts to learn {quoted(criterion.text)}.", "yellow")
    say(f"The student is in {output}. Nothing checks it there, so for training use --student instead.")


def _agreement_table(figures: list[dict[str, Any]]) -> Table:
    """Returns a table of how often the student agrees with the judge on each criterion's held-out verdicts."""
    table = Table("Criterion", "Agreement", "95% interval", "Commoner answer", "Held out", "Trained on", box=None)
    for row in figures:
        low, high = row["interval"]
        table.add_row(
            safe_text(row["criterion"]),
            f"{row['agreement']:.1%}",
            f"{low:.1%} to {high:.1%}",
            f"{row['commoner_answer']:.1%}",
            f"{row['held_out']:,}",
            f"{row['trained_on']:,}",
        )
    return table


def _check_is_free(folder: Path, student_files: set[str]) -> None:
    """Raises unless the folder is new, is empty, or holds nothing but an earlier student.

    `student_files` are the names of the files that a saved student has.
    """
    if not folder.exists():
        return
    holds_only_a_student = folder.is_dir() and {path.name for path in folder.iterdir()} <= student_files
    if not holds_only_a_student:
        raise SettingsError(f"{folder} already holds something other than a student; give -o a new folder")
