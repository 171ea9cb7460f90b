"""Writes the reference's pages on the command and on the thresholds, from the code.

They are kept in the repository, so that they can be read without building the site.
"""

import inspect
import re
from pathlib import Path
from typing import Any

import typer

from rubricate.behaviours import thresholds
from rubricate.cli import options
from rubricate.cli.app import app
from rubricate.cli.commands import JOBS
from rubricate.cli.help import Entry, entry_of, sections_of, usage_of

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by `make docs`. Change the code, and not this page. -->"
SHARED = options.RUBRIC | options.JUDGE | options.RANKING | options.WRITER | options.SAVINGS | options.EVOLUTION


def table(headings: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def options_table(entries: list[Entry]) -> str:
    rows = [(f"`{entry.typed}`", re.sub(r"(?<![\w`])--[a-z-]*[a-z]", r"`\g<0>`", entry.meaning)) for entry in entries]
    return table(("Argument or option", "Meaning"), rows)


def shared_options(serve: Any) -> dict[str, list[Entry]]:
    """Returns the options that several commands share, by subject. `serve` takes them all."""
    by_subject: dict[str, list[Entry]] = {}
    for parameter in serve.params:
        if parameter.name in SHARED:
            by_subject.setdefault(parameter.rich_help_panel or "Evolution", []).append(entry_of(parameter))
    return by_subject


def command_blocks(command: Any, example: str, shared: dict[str, list[Entry]]) -> list[str]:
    entries = [entry for section in sections_of(command).values() for entry in section]
    own_entries = [entry for entry in entries if not any(entry in family for family in shared.values())]
    blocks = [f"### {command.name}", f"`{usage_of(command)}`", command.help, f"```sh\n{example}\n```"]
    blocks.append(options_table(own_entries))

    also_taken = []
    for subject, family in shared.items():
        flags = [f"`{entry.typed.split()[0].rstrip(',')}`" for entry in family if entry in entries]
        link = f"[{subject}](#{subject.lower().replace(' ', '-')})"
        if len(flags) == len(family):
            also_taken.append(link)
        elif flags:
            also_taken.append(f"{link} ({', '.join(flags)})")
    if also_taken:
        blocks.append(f"It also takes these shared options: {'; '.join(also_taken)}.")
    return blocks


def command_page() -> str:
    commands = typer.main.get_command(app).commands
    shared = shared_options(commands["serve"])
    blocks = ["# The command", NOTICE]
    blocks.append("`rubricate --help` lists the commands, and `rubricate --version` prints the version.")
    for job, listed in JOBS.items():
        blocks.append(f"## {job}")
        for command in listed:
            blocks += command_blocks(commands[command.name], command.example, shared)
    blocks.append("## Shared options")
    blocks.append(
        "With underscores for hyphens, these are also the arguments of [`Scorer`](python.md#rubricate.Scorer) and "
        "the keys of [a training file](training.md). Those of evolution go to "
        "[`Evolution`](python.md#rubricate.Evolution), or under the key `evolve`."
    )
    for subject, family in shared.items():
        blocks += [f"### {subject}", options_table(family)]
    return "\n\n".join(blocks) + "\n"


def thresholds_page() -> str:
    blocks = ["# Thresholds", NOTICE]
    blocks.append(
        'Where the pages on diagnosis and evolution say "common", "clearly" or "nearly all", these are the numbers. '
        "They are not settings. A limit on input stands on the page that describes that input."
    )
    for paragraph in inspect.getsource(thresholds).split("\n\n"):
        rows = re.findall(r"(?m)^([A-Z_]+) = (.+?)  # (.+)$", paragraph)
        if rows:
            blocks.append("## " + paragraph.splitlines()[0].strip("# ."))
            blocks.append(table(("Name", "Value", "Reason"), [(f"`{name}`", *rest) for name, *rest in rows]))
    return "\n\n".join(blocks) + "\n"


PAGES = {REFERENCE / "command.md": command_page, REFERENCE / "thresholds.md": thresholds_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
