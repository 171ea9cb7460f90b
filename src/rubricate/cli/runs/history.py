"""The commands on a run folder that score nothing: `history`, `rollback` and `report`."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.text import Text
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.output import check_page_destination, write_whole
from rubricate.cli.terminal import indented, safe_text, say
from rubricate.core import SettingsError, quoted
from rubricate.evolution import history as run_history
from rubricate.evolution.status import student_criteria, students_line
from rubricate.store.memories import Handover
from rubricate.store.run_store import RunStore, files_of
from rubricate.store.versions import GLOBAL, is_of_a_prompt

_SCOPES_SHOWN = 20


def history(
    folder: options.RunFolder,
    as_json: Annotated[bool, Option("--json", help="Print the versions as a JSON list.")] = False,
    prompt: options.PromptId = None,
    task: options.TaskName = None,
) -> None:
    """Show how a run's rubric changed, on what evidence, and to what effect."""
    with closing(RunStore(folder, reads_only=True)) as store:
        scope = run_history.scope_named(store, prompt, task)
        versions = run_history.history(store, scope)
        if as_json:
            print(json.dumps(versions, indent=1))
            return
        events = _events(store, scope, versions)
        console = Console()
        for heading, *details in events:
            console.print(heading, *map(indented, details), "", sep="\n")
        if scope == GLOBAL:
            for entry in student_criteria(store, 0):
                console.print(safe_text(f"In all: {students_line(entry)}"))
            _print_other_scopes(console, store)


def _events(store: RunStore, scope: str, versions: list[dict[str, Any]]) -> list[list[Text]]:
    """Returns the lines of each version, finding, unadopted edit and handover, in the order of their steps.

    `scope` says whose rubric it is: the whole run's, a task's or a prompt's. A handover is a student's taking a
    criterion over from the judge, or giving it back.
    """
    events: list[tuple[float, list[Text]]] = []
    for index, version in enumerate(versions):
        lines = list(_version_lines(version, is_first=index == 0))
        # A version comes before what was seen in its first step.
        events.append((version["step"] - 0.5, lines))
    for step, text in run_history.findings(store, scope):
        events.append((step, [safe_text(text, "yellow")]))
    for step, text in run_history.unadopted_lines(store, scope):
        events.append((step, [safe_text(text, "dim")]))
    if scope == GLOBAL:
        for memory in store.memories.latest(Handover):
            events.append((memory.step, [safe_text(f"Step {memory.step}: {memory.text}", "cyan")]))
    events.sort(key=lambda event: event[0])
    return [lines for _, lines in events]


def _print_other_scopes(console: Console, store: RunStore) -> None:
    """Prints the tasks, and then the prompts, that have learned criteria of their own."""
    scopes = sorted(store.versions.scopes(), key=is_of_a_prompt)
    if not scopes:
        return
    lines = [run_history.scope_line(store, scope) for scope in scopes[:_SCOPES_SHOWN]]
    if len(scopes) > _SCOPES_SHOWN:
        lines.append(f"and {len(scopes) - _SCOPES_SHOWN} more")
    console.print("With learned criteria of their own, for --task or --prompt:")
    console.print(*(indented(safe_text(line)) for line in lines))


def rollback(
    folder: options.RunFolder,
    version: Annotated[int, Argument(metavar="VERSION", help="The version to return to.")],
    prompt: options.PromptId = None,
    task: options.TaskName = None,
) -> None:
    """Return to the learned criteria of an earlier version, as a new version. A running job takes it up."""
    with closing(RunStore(folder)) as store:
        scope = run_history.scope_named(store, prompt, task)
        added = store.versions.roll_back(scope, version)
    say(f"Version {added.number} has the learned criteria of version {version}, and applies from step {added.step}.")


def _version_lines(version: dict[str, Any], is_first: bool) -> Iterator[Text]:
    """Yields a version's heading, its edits, and their evidence and effect. The first also lists its criteria."""
    yield safe_text(
        f"Version {version['version']}, from step {version['step']}: {run_history.cause_of(version)}", "bold"
    )
    if is_first:
        for criterion in version["criteria"]:
            yield safe_text(run_history.criterion_line(criterion))
        for name in version.get("functions", ()):
            yield safe_text(f"{name} (a Python function)")
    for edit in version["edits"]:
        for criterion in edit["removed"]:
            yield safe_text(f"- {run_history.criterion_line(criterion)}", "red")
        for criterion in edit["added"]:
            yield safe_text(f"+ {run_history.criterion_line(criterion)}", "green")
    if replay := version.get("replay"):
        yield safe_text(f"Evidence: {version['evidence']}")
        yield safe_text(f"Consulted: {_memories_phrase(version['consulted'])}")
        yield safe_text(run_history.replay_line(replay))
        yield safe_text(f"Effect: {run_history.effect_line(version)}")


def _memories_phrase(memories: list[dict[str, Any]]) -> str:
    """Returns the memories' kinds and steps, as in "finding of step 3, 5; update of step 4".

    The memories are the records of earlier findings and edits that evolution consulted for an edit.
    """
    steps_by_kind: dict[str, set[int]] = {}
    for memory in memories:
        steps_by_kind.setdefault(memory["kind"], set()).add(memory["step"])
    phrases = []
    for kind, steps in steps_by_kind.items():
        listed = ", ".join(str(step) for step in sorted(steps))
        phrases.append(f"{kind} of step {listed}")
    return "; ".join(phrases) or "nothing"


def report(
    folder: options.RunFolder,
    output: Annotated[Path, options.output("FILE.html", "Write the page here.")],
    steps: Annotated[str | None, Option(metavar="FIRST-LAST", help="List only the groups of these steps.")] = None,
    search: Annotated[str, Option(metavar="TEXT", help="List only the groups that hold this text or id.")] = "",
) -> None:
    """Show a run, finished or in progress, as one page that works offline."""
    from rubricate.report.page import report_of
    from rubricate.report.shown_groups import Selection

    check_page_destination(output, files_of(folder))
    if folder.is_file():
        raise SettingsError(
            f"{folder} is no run folder. For a trainer's log, use `rubricate diagnose LOG -o FILE.html`"
        )
    selection = Selection(text=search.strip())
    if steps is not None:
        first, last = _step_range(steps)
        selection = selection._replace(first=first, last=last)
    write_whole(output, report_of(folder, selection))
    say(f"The report is in {output}.")


def _step_range(flag: str) -> tuple[int, int]:
    """Returns the first and last step that `--steps` names, as "20-30" or as one step."""
    if match := re.fullmatch(r"(\d{1,13})(?:-(\d{1,13}))?", flag):
        first = int(match[1])
        last = int(match[2] or match[1])
        if first <= last:
            return first, last
    raise SettingsError(f"--steps is {quoted(flag)}: expected a step, or a range such as 20-30")
