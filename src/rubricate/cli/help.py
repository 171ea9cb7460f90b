"""Lays out `--help`. The manual's reference is made from the same sections."""

import shutil
import textwrap
from collections import defaultdict
from typing import Any, NamedTuple

from typer.core import TyperArgument, TyperCommand, TyperGroup

from rubricate.cli.commands import COMMANDS, EXAMPLE, JOBS, Command

_MOST_COLUMNS = 110
_MOST_NAME_COLUMNS = 34


class Entry(NamedTuple):
    """One line of help: a command or an option as it is typed, and what it does."""

    typed: str
    meaning: str


def usage_of(command: Any) -> str:
    arguments = [str(parameter.metavar) for parameter in command.params if isinstance(parameter, TyperArgument)]
    return " ".join(["rubricate", command.name, *arguments, "[OPTIONS]"])


def sections_of(command: Any) -> dict[str, list[Entry]]:
    """Returns a command's arguments, then its main options, and then the other options by subject."""
    main_names = COMMANDS[command.name].main_options
    by_name = {parameter.name: parameter for parameter in command.params}
    sections: dict[str, list[Entry]] = defaultdict(list)
    for parameter in command.params:
        if isinstance(parameter, TyperArgument):
            sections["Arguments"].append(Entry(str(parameter.metavar), parameter.help or ""))
    for name in main_names:
        sections["Main options"].append(entry_of(by_name[name]))
    for parameter in command.params:
        if not isinstance(parameter, TyperArgument) and parameter.name not in main_names:
            sections[parameter.rich_help_panel or "Options"].append(entry_of(parameter))
    return sections


def entry_of(option: Any) -> Entry:
    """Returns an option's line of help: its flags and value as typed, and its meaning with any default."""
    typed = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    meaning = option.help
    if option.is_flag:
        return Entry(typed, meaning)
    if option.required:
        meaning += " Required."
    elif option.default not in (None, ""):
        meaning += f" Default: {option.default}."
    return Entry(f"{typed} {option.metavar}", meaning)


def _command_entry(command: Command) -> Entry:
    return Entry(command.name, command.summary)


def _laid_out(usage: str, description: str, example: str, sections: dict[str, list[Entry]]) -> str:
    """Returns a page of help, wrapped to the terminal. `sections` has the commands or options under each heading."""
    width = min(shutil.get_terminal_size().columns, _MOST_COLUMNS)
    blocks = [f"Usage: {usage}"]
    blocks += [textwrap.fill(paragraph, width) for paragraph in description.split("\n\n")]
    blocks.append(f"Example:\n  {example}")
    longest_name = max(len(entry.typed) for entries in sections.values() for entry in entries)
    name_columns = min(longest_name + 4, _MOST_NAME_COLUMNS)
    for title, entries in sections.items():
        lines = [f"{title}:"]
        for entry in entries:
            name = f"  {entry.typed}  ".ljust(name_columns)
            lines.append(textwrap.fill(name + entry.meaning, width, subsequent_indent=" " * name_columns))
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


class CommandWithHelp(TyperCommand):
    def format_usage(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"Usage: {usage_of(self)}\n")

    def format_help(self, ctx: Any, formatter: Any) -> None:
        example = COMMANDS[str(self.name)].example
        formatter.write(_laid_out(usage_of(self), self.help or "", example, sections_of(self)))


class GroupWithHelp(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Writes the top-level help, which lists the commands under the jobs that they are for."""
        sections = {job: [_command_entry(command) for command in commands] for job, commands in JOBS.items()}
        sections["Options"] = [
            Entry("--help", "Show this page, or a command's: rubricate score --help."),
            Entry("--version", "Print the version."),
        ]
        formatter.write(_laid_out("rubricate COMMAND [OPTIONS]", self.help or "", EXAMPLE, sections))
