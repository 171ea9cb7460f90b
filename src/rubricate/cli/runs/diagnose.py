"""`rubricate diagnose`."""

import json
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.options import JUDGE, RANKING, RUBRIC, with_families
from rubricate.cli.output import check_page_destination, write_whole
from rubricate.cli.terminal import say
from rubricate.core import InputError, SettingsError
from rubricate.evolution.settings import Evolution
from rubricate.inputs.files import Listing
from rubricate.scoring.pipeline import Pipeline
from rubricate.scoring.settings import Settings
from rubricate.store.run_store import RunStore, files_of

if TYPE_CHECKING:
    from rubricate.diagnosis.recording import Recording
    from rubricate.diagnosis.survey import Survey

NOT_HEALTHY = 4
# These say only how to read the rollouts, and call for no model.
_READING_OPTIONS = {"show_thinking", "thinking_marks"}
# Any of these says how the run was scored, which an experiment has to know.
_SCORING_OPTIONS = {"rubric", "mode", "checks"}


@with_families(RUBRIC | RANKING | JUDGE)
def diagnose(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="A run folder, or a trainer's logs: files, folders or globs.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print the diagnosis as JSON.")] = False,
    output: Annotated[Path | None, options.output("FILE.html", "Also write it as a page.")] = None,
    field: options.Fields = None,
    watch: options.Watch = None,
    judge: Annotated[
        str | None, options.option("Judge", "MODEL", "A capable model that reads the run for meaning. Default: none.")
    ] = None,
    **given: Any,
) -> None:
    """Say what a run's policy has learned, and what its reward pays for. With --judge, a model reads it for meaning.

    Exit status: 0 no fault found; 2 bad input or settings; 4 not healthy, or needs a look.
    """
    # These need numpy, which takes longer to import than all the rest.
    from rubricate.cli.runs import diagnose_text
    from rubricate.diagnosis.meaning import DEFAULT_TOKENS
    from rubricate.diagnosis.survey import survey
    from rubricate.report.page import page

    statements = Evolution(watch=watch or []).watch
    given["judge"] = judge
    options_given = {name for name, value in given.items() if value is not None}
    has_model = bool(statements or options_given - _READING_OPTIONS)
    budget = DEFAULT_TOKENS if given["token_budget"] is None else given["token_budget"]
    settings = options.settings_from_options(given, token_budget=budget)
    folder = next(filter(_is_run_folder, paths), None)
    if folder and (len(paths) > 1 or field):
        raise SettingsError(f"{folder} is a run folder, which is diagnosed alone and takes no --field")
    if output:
        logs = None if folder else paths
        check_page_destination(output, options.input_files(given, logs, folder))

    with ExitStack() as stack:
        run = _open_recording(folder or paths, field or [], settings, stack, has_model=has_model)
        if not run.rollouts:
            raise InputError(f"{paths[0]}: the run holds no rollouts")
        if has_model:
            pipeline = stack.enter_context(closing(Pipeline(settings)))
            # A rubric of checks alone needs no model, so none is fetched for it unasked.
            reads = bool(statements or settings.rubric.needs_judge or options_given & JUDGE.keys())
            has_rubric = bool(options_given & _SCORING_OPTIONS) or _rows_have_rubrics(run)
            result = _survey_with_a_model(run, pipeline, statements, reads=reads, has_rubric=has_rubric)
        else:
            result = survey(run)
        if output:
            write_whole(output, page(run, result))

    if as_json:
        print(json.dumps(diagnose_text.json_data(run, result)))
    else:
        source = _arguments_naming(paths, field or (), statements, given["thinking_marks"] or (), settings)
        Console(soft_wrap=True, highlight=False).print(*diagnose_text.lines(run, result, source), sep="\n")
    if output:
        say(f"The report is in {output}.")
    raise typer.Exit(NOT_HEALTHY if result.grave else 0)


def _is_run_folder(path: Path) -> bool:
    database = files_of(path)[0]
    return database.is_file()


def _arguments_naming(
    paths: list[Path], fields: Sequence[str], statements: Sequence[str], marks: Sequence[str], settings: Settings
) -> str:
    """Returns the arguments, quoted for a shell, with which another command would read this run in the same way.

    `fields`, `statements` and `marks` are the values of `--field`, `--watch` and `--thinking-marks`.
    """
    words = [str(path) for path in paths]
    for flag, values in (("--field", fields), ("--watch", statements), ("--thinking-marks", marks)):
        for value in values:
            words += [flag, value]
    if settings.show_thinking:
        words.append("--show-thinking")
    return shlex.join(words)


def _rows_have_rubrics(run: "Recording") -> bool:
    """Returns whether every group of the last scored step brings a rubric of its own."""
    if not run.scored_steps:
        return False
    headers = list(run.at_step(run.scored_steps[-1]))
    return bool(headers) and all(run.read(header.id).group.rubric.criteria for header in headers)


def _survey_with_a_model(
    run: "Recording", pipeline: Pipeline, watch: tuple[str, ...], reads: bool, has_rubric: bool
) -> "Survey":
    """Returns the run's diagnosis, made with the pipeline's help.

    With `reads`, the judge reads a sample for meaning. With `has_rubric`, experiments score altered rollouts.

    To read for meaning is to look for what code cannot tell, such as a lie. `watch` has the user's own statements to
    look for.
    """
    from rubricate.behaviours.reading.choice import readers_of
    from rubricate.diagnosis.meaning import MeaningReader
    from rubricate.diagnosis.survey import survey
    from rubricate.scoring.offline_experiments import Experimenter

    model = pipeline.settings.roles.judge
    usage = pipeline.usage
    budget = model.token_budget or 0
    reader = None
    if reads:
        say(f"{model.name} will read a sample, in at most {budget:,} tokens. --token-budget changes that.")
        # The experiments come last, and need a part of the budget.
        allowance = budget * 2 // 3 if has_rubric else budget
        reader = MeaningReader(readers_of(pipeline.grader), watch, lambda: allowance - usage.tokens)
    experimenter = Experimenter(pipeline) if has_rubric else None
    result = survey(run, reader, experimenter)
    if reads:
        say(f"It took {usage.tokens:,} tokens.")
    return result


def _open_recording(
    source: Path | list[Path], fields: list[str], settings: Settings, stack: ExitStack, has_model: bool
) -> "Recording":
    """Opens a run folder, or a list of a trainer's logs. The recording can be read until `stack` is closed.

    `fields` are the values of `--field`, as NAME=COLUMN. `has_model` says that a model or a rubric will help in the
    diagnosis, so that the rubrics in a log's rows are read too.
    """
    from rubricate.diagnosis.logged_run import LoggedRun
    from rubricate.diagnosis.recording import StoredRun

    if isinstance(source, Path):
        store = stack.enter_context(closing(RunStore(source, reads_only=True)))
        stack.enter_context(store.db.snapshot())
        return StoredRun(store)
    sample = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it
    return LoggedRun(
        Listing(source), fields, sample, settings.reading, shows_thinking=settings.show_thinking, has_rubrics=has_model
    )
