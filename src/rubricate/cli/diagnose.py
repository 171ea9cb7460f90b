"""`rubricate diagnose`."""

import json
import shlex
import tempfile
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
_READING = ("show_thinking", "thinking_marks")
# Any of these says how the run was scored, which an experiment has to know.
_SCORING = ("rubric", "mode", "checks")


@with_families(RUBRIC | RANKING | JUDGE)
def diagnose(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="A run folder, or a trainer's logs: files, folders or globs.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print the diagnosis as JSON.")] = False,
    output: Annotated[Path | None, options.output("FILE.html", "Also write it as a page.")] = None,
    field: options.Fields = None,
    watch: options.Watch = None,
    **given: Any,
) -> None:
    """Say what a run's policy has learned, and what its reward pays for. With --judge, a model reads it for meaning.

    Exit status: 0 no fault found; 2 bad input or settings; 4 not healthy, or needs a look.
    """
    # These need numpy, which takes longer to import than all the rest.
    from rubricate.cli import diagnose_text
    from rubricate.diagnosis.meaning import DEFAULT_TOKENS
    from rubricate.diagnosis.survey import survey
    from rubricate.report.page import page

    statements = Evolution(watch=watch or []).watch
    has_model = bool(statements) or any(value is not None for name, value in given.items() if name not in _READING)
    budget = DEFAULT_TOKENS if given["token_budget"] is None else given["token_budget"]
    settings = options.settings_in(given, token_budget=budget)
    folder = next((path for path in paths if files_of(path)[0].is_file()), None)
    if folder and (len(paths) > 1 or field):
        raise SettingsError(f"{folder} is a run folder, which is diagnosed alone and takes no --field")
    if output:
        check_page_destination(output, options.files_in(given, None if folder else paths, folder))
    with ExitStack() as stack:
        run = _opened(folder or paths, field or [], settings, has_model, stack)
        if not run.rollouts:
            raise InputError(f"{paths[0]}: the run holds no rollouts")
        if has_model:
            pipeline = stack.enter_context(closing(Pipeline(settings)))
            # A rubric of checks alone needs no model, so none is fetched for it unasked.
            reads = statements or settings.rubric.needs_judge or any(given[name] is not None for name in JUDGE)
            has_rubric = any(given[name] is not None for name in _SCORING) or _rows_have_rubrics(run)
            result = _with_a_model(run, pipeline, statements, bool(reads), has_rubric)
        else:
            result = survey(run)
        if output:
            write_whole(output, page(run, result))
    if as_json:
        print(json.dumps(diagnose_text.data(run, result)))
    else:
        words = list(map(str, paths))
        marks = given["thinking_marks"] or ()
        for flag, values in (("--field", field or ()), ("--watch", statements), ("--thinking-marks", marks)):
            words += [word for value in values for word in (flag, value)]
        if settings.show_thinking:
            words.append("--show-thinking")
        source = shlex.join(words)
        Console(soft_wrap=True, highlight=False).print(*diagnose_text.lines(run, result, source), sep="\n")
    if output:
        say(f"The report is in {output}.")
    raise typer.Exit(NOT_HEALTHY if result.grave else 0)


def _rows_have_rubrics(run: "Recording") -> bool:
    latest = [header for step in run.scored_steps[-1:] for header in run.at_step(step)]
    return bool(latest) and all(run.read(header.id).group.rubric.criteria for header in latest)


def _with_a_model(
    run: "Recording", pipeline: Pipeline, watch: tuple[str, ...], reads: bool, has_rubric: bool
) -> "Survey":
    from rubricate.behaviours.reading.choice import readers_of
    from rubricate.diagnosis.meaning import MeaningReader
    from rubricate.diagnosis.survey import survey
    from rubricate.scoring.experiments import Experimenter

    model, usage = pipeline.settings.model, pipeline.usage
    budget = model.token_budget or 0
    reader = None
    if reads:
        say(f"{model.judge} will read a sample, in at most {budget:,} tokens. --token-budget changes that.")
        # The experiments come last, and need a part of it.
        allowance = budget * 2 // 3 if has_rubric else budget
        reader = MeaningReader(readers_of(pipeline.grader), watch, lambda: allowance - usage.tokens)
    result = survey(run, reader, Experimenter(pipeline) if has_rubric else None)
    if reads:
        say(f"It took {usage.tokens:,} tokens.")
    return result


def _opened(
    source: Path | list[Path], fields: list[str], settings: Settings, has_model: bool, stack: ExitStack
) -> "Recording":
    from rubricate.diagnosis.logged_run import LoggedRun
    from rubricate.diagnosis.recording import StoredRun

    if isinstance(source, Path):
        store = stack.enter_context(closing(RunStore(source, reads_only=True)))
        stack.enter_context(store.db.snapshot())
        return StoredRun(store)
    sample = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it
    return LoggedRun(Listing(source), fields, sample, settings.reading, settings.show_thinking, has_model)
