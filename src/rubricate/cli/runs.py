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
from rubricate.cli.terminal import indented, plain, say
from rubricate.core import SettingsError, quoted
from rubricate.evolution import history as record
from rubricate.evolution.status import students_line, students_part
from rubricate.store.memories import Handover
from rubricate.store.run_store import RunStore, files_of
from rubricate.store.versions import GLOBAL, is_of_a_prompt

_PROMPTS_SHOWN = 20


def history(
    folder: options.RunFolder,
    as_json: Annotated[bool, Option("--json", help="Print the versions as a JSON list.")] = False,
    prompt: options.PromptId = None,
    task: options.TaskName = None,
) -> None:
    """Show how a run's rubric changed, on what evidence, and to what effect."""
    with closing(RunStore(folder, reads_only=True)) as store:
        scope = record.scope_named(store, prompt, task)
        versions = record.history(store, scope)
        if as_json:
            print(json.dumps(versions, indent=1))
            return
        # A version comes before what was seen in its first step.
        events = [(each["step"] - 0.5, list(_version(each, each is versions[0]))) for each in versions]
        events += [(step, [plain(text, "yellow")]) for step, text in record.findings(store, scope)]
        events += [(step, [plain(text, "dim")]) for step, text in record.unadopted(store, scope)]
        for memory in store.memories.latest(Handover) if scope == GLOBAL else ():
            events.append((memory.step, [plain(f"Step {memory.step}: {memory.text}", "cyan")]))
        console = Console()
        for _, (heading, *details) in sorted(events, key=lambda event: event[0]):
            console.print(heading, *map(indented, details), "", sep="\n")
        for entry in students_part(store, 0) if scope == GLOBAL else ():
            console.print(plain(f"In all: {students_line(entry)}"))
        scopes = sorted(store.versions.scopes(), key=is_of_a_prompt) if scope == GLOBAL else []
        if scopes:
            lines = [record.scope_line(store, own) for own in scopes[:_PROMPTS_SHOWN]]
            if len(scopes) > _PROMPTS_SHOWN:
                lines.append(f"and {len(scopes) - _PROMPTS_SHOWN} more")
            console.print("With learned criteria of their own, for --task or --prompt:")
            console.print(*(indented(plain(line)) for line in lines))


def rollback(
    folder: options.RunFolder,
    version: Annotated[int, Argument(metavar="VERSION", help="The version to return to.")],
    prompt: options.PromptId = None,
    task: options.TaskName = None,
) -> None:
    """Return to the learned criteria of an earlier version, as a new version. A running job takes it up."""
    with closing(RunStore(folder)) as store:
        scope = record.scope_named(store, prompt, task)
        new = store.versions.roll_back(scope, version)
    say(f"Version {new.number} has the learned criteria of version {version}, and applies from step {new.step}.")


def _version(version: dict[str, Any], is_first: bool) -> Iterator[Text]:
    yield plain(f"Version {version['version']}, from step {version['step']}: {record.cause_of(version)}", "bold")
    if is_first:
        yield from (plain(record.criterion_line(each)) for each in version["criteria"])
        yield from (plain(f"{name} (a Python function)") for name in version.get("functions", ()))
    for edit in version["edits"]:
        yield from (plain(f"- {record.criterion_line(each)}", "red") for each in edit["removed"])
        yield from (plain(f"+ {record.criterion_line(each)}", "green") for each in edit["added"])
    if replay := version.get("replay"):
        yield plain(f"Evidence: {version['evidence']}")
        yield plain(f"Consulted: {_consulted(version['consulted'])}")
        yield plain(record.replay_line(replay))
        yield plain(f"Effect: {record.effect_line(version)}")


def _consulted(memories: list[dict[str, Any]]) -> str:
    steps: dict[str, set[int]] = {}
    for memory in memories:
        steps.setdefault(memory["kind"], set()).add(memory["step"])
    return "; ".join(f"{kind} of step {', '.join(map(str, sorted(each)))}" for kind, each in steps.items()) or "nothing"


def report(
    folder: options.RunFolder,
    output: Annotated[Path, options.output("FILE.html", "Write the page here.")],
    steps: Annotated[str | None, Option(metavar="FIRST-LAST", help="List only the groups of these steps.")] = None,
    search: Annotated[str, Option(metavar="TEXT", help="List only the groups that hold this text or id.")] = "",
) -> None:
    """Show a run, finished or in progress, as one page that works offline."""
    from rubricate.report.groups import Selection
    from rubricate.report.page import report_of

    check_page_destination(output, files_of(folder))
    if folder.is_file():
        raise SettingsError(
            f"{folder} is no run folder. For a trainer's log, use `rubricate diagnose LOG -o FILE.html`"
        )
    wanted = Selection(text=search.strip())
    if steps is not None:
        if not (span := re.fullmatch(r"(\d{1,13})(?:-(\d{1,13}))?", steps)) or int(span[1]) > int(span[2] or span[1]):
            raise SettingsError(f"--steps is {quoted(steps)}: expected a step, or a range such as 20-30")
        wanted = wanted._replace(first=int(span[1]), last=int(span[2] or span[1]))
    write_whole(output, report_of(folder, wanted))
    say(f"The report is in {output}.")
