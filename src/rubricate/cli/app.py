"""The command's entry point."""

import errno
import io
import logging
import os
import sys
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated

import typer

from rubricate.cli.commands import COMMANDS
from rubricate.cli.help import CommandWithHelp, GroupWithHelp
from rubricate.cli.terminal import LogHandler, say
from rubricate.core import RubricateError

BAD_INPUT = 2

app = typer.Typer(
    cls=GroupWithHelp, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in COMMANDS.values():
    app.command(command.name, cls=CommandWithHelp)(command.function)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("rubricate"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Turn plain-English criteria into rewards for GRPO training."""


def main() -> None:
    """Runs the command. Bad input, or a disk that is full or failing, ends it with one line and exit status 2."""
    # The bars that transformers draws would garble ours.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    logger = logging.getLogger("rubricate")
    logger.handlers = [LogHandler()]
    logger.setLevel(logging.INFO)
    try:
        try:
            app(prog_name="rubricate")
        finally:
            # Left to the interpreter, a failure to write the last of the output would be a traceback.
            with suppress(BrokenPipeError):
                sys.stdout.flush()
    except RubricateError as error:
        say(f"Error: {error}", "red")
        sys.exit(BAD_INPUT)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
            raise
        say(f"Error: {error.filename or 'the output cannot be written'}: {error.strerror}", "red")
        # Otherwise the interpreter would flush standard output at exit, and fail again.
        sys.stdout = io.StringIO()
        sys.exit(BAD_INPUT)
