"""The commands that steer a run, whether or not a job is scoring into it."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.terminal import indented, plain, say
from rubricate.evolution import control
from rubricate.evolution import status as state
from rubricate.evolution.history import criterion_line
from rubricate.inputs.rubrics import load_rubric
from rubricate.scoring.settings import reading_from
from rubricate.store.memories import Screening
from rubricate.store.run_store import RunStore

Proposal = Annotated[int, Argument(metavar="PROPOSAL", help="Its number, as `status` shows it.")]


def status(folder: options.RunFolder, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Show the findings that hold now, and the proposals that wait for `approve` or `veto`."""
    with closing(RunStore(folder, reads_only=True)) as store:
        now = state.status(store)
    if as_json:
        print(json.dumps(now, indent=1))
        return
    console, reached = Console(), "No step has begun" if now["step"] is None else f"Step {now['step']}"
    counted = f"Findings: {len(now['findings'])}. Proposals: {len(now['proposals'])}."
    console.print(plain(f"{reached}, version {now['version']} of the rubric. {counted}", "bold"))
    for each in now["findings"]:
        console.print(
            plain(f"Step {each['step']}, {each['kind']}: {each['evidence']}", "red" if each["is_exploit"] else "yellow")
        )
    for entry in now.get("student", ()):
        console.print(plain(f"In this step: {state.students_line(entry)}"))
    for entry in now.get("watched", ()):
        console.print(plain(f"Step {entry.pop('step')}: {Screening(**entry).text}"))
    for each in now["proposals"]:
        console.print(plain(f"Proposal {each['id']}, from step {each['step']}", "bold"))
        for edit in each["edits"]:
            for sign, side, colour in (("-", "removed", "red"), ("+", "added", "green")):
                for entry in edit[side]:
                    console.print(indented(plain(f"{sign} {criterion_line(entry)}", colour)))
        console.print(indented(plain(each["evidence"])))


def approve(folder: options.RunFolder, proposal: Proposal) -> None:
    """Adopt an edit that evolution only proposed. A running job takes it up."""
    with closing(RunStore(folder)) as store:
        new = control.approve(store, proposal)
    say(f"Version {new.number} has proposal {proposal}, and applies from step {new.step}.")


def veto(folder: options.RunFolder, proposal: Proposal) -> None:
    """Reject an edit that evolution only proposed, and later ones like it."""
    with closing(RunStore(folder)) as store:
        control.veto(store, proposal)
    say(f"Proposal {proposal} is rejected, and will not be made again.")


def set_rubric(
    folder: options.RunFolder,
    rubric: Annotated[str, Argument(metavar="RUBRIC", help="The new criteria, as for --rubric.")],
    checks: Annotated[Path | None, Option(metavar="FILE.py", help="The file of checks that the job has.")] = None,
) -> None:
    """Give a run a new rubric, keeping what it has learned. A running job takes it up."""
    criteria = load_rubric(rubric, reading_from({"checks": checks}))
    with closing(RunStore(folder)) as store:
        new = control.set_rubric(store, criteria)
    say(f"Version {new.number} has this rubric, and applies from step {new.step}.")
