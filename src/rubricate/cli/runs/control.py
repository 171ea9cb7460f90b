"""The commands that steer a run, whether or not a job is scoring into it."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.terminal import indented, safe_text, say
from rubricate.evolution import control
from rubricate.evolution import status as run_status
from rubricate.evolution.history import criterion_line
from rubricate.inputs.rubrics.loading import load_rubric
from rubricate.scoring.settings import reading_from
from rubricate.store.memories import Screening
from rubricate.store.run_store import RunStore

Proposal = Annotated[int, Argument(metavar="PROPOSAL", help="Its number, as `status` shows it.")]


def status(folder: options.RunFolder, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Show the findings that hold now, and the proposals that wait for `approve` or `veto`."""
    with closing(RunStore(folder, reads_only=True)) as store:
        state = run_status.status(store)
    if as_json:
        print(json.dumps(state, indent=1))
        return

    console = Console()
    reached = "No step has begun" if state["step"] is None else f"Step {state['step']}"
    counts = f"Findings: {len(state['findings'])}. Proposals: {len(state['proposals'])}."
    console.print(safe_text(f"{reached}, version {state['version']} of the rubric. {counts}", "bold"))
    for finding in state["findings"]:
        colour = "red" if finding["is_exploit"] else "yellow"
        console.print(safe_text(f"Step {finding['step']}, {finding['kind']}: {finding['evidence']}", colour))
    for entry in state.get("student", ()):
        console.print(safe_text(f"In this step: {run_status.students_line(entry)}"))
    for entry in state.get("watched", ()):
        step = entry.pop("step")
        console.print(safe_text(f"Step {step}: {Screening(**entry).text}"))
    for proposal in state["proposals"]:
        _print_proposal(console, proposal)


def _print_proposal(console: Console, proposal: dict[str, Any]) -> None:
    """Prints the criteria that a proposal would remove and add, and its evidence."""
    console.print(safe_text(f"Proposal {proposal['id']}, from step {proposal['step']}", "bold"))
    for edit in proposal["edits"]:
        for criterion in edit["removed"]:
            console.print(indented(safe_text(f"- {criterion_line(criterion)}", "red")))
        for criterion in edit["added"]:
            console.print(indented(safe_text(f"+ {criterion_line(criterion)}", "green")))
    console.print(indented(safe_text(proposal["evidence"])))


def approve(folder: options.RunFolder, proposal: Proposal) -> None:
    """Adopt an edit that evolution only proposed. A running job takes it up."""
    with closing(RunStore(folder)) as store:
        version = control.approve(store, proposal)
    say(f"Version {version.number} has proposal {proposal}, and applies from step {version.step}.")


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
    criteria = load_rubric(rubric, reading_from(checks))
    with closing(RunStore(folder)) as store:
        version = control.set_rubric(store, criteria)
    say(f"Version {version.number} has this rubric, and applies from step {version.step}.")
