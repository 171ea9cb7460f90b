"""`rubricate diagnose`."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.text import Text
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.options import JUDGE, RANKING, RUBRIC, with_families
from rubricate.cli.output import check_page_destination, write_whole
from rubricate.cli.terminal import plain, say
from rubricate.core import InputError, SettingsError
from rubricate.inputs.files import Listing
from rubricate.scoring.pipeline import Pipeline
from rubricate.scoring.settings import Settings
from rubricate.store.run_store import RunStore, files_of

if TYPE_CHECKING:
    from rubricate.diagnosis.recording import Recording
    from rubricate.diagnosis.survey import Problem, Survey

NOT_HEALTHY = 4
_READING = ("show_thinking", "thinking_marks")
_COLOURS = {"unhealthy": "bold red", "watch": "bold yellow", "healthy": "bold green", "early": "bold"}


@with_families(RUBRIC | RANKING | JUDGE)
def diagnose(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="A run folder, or a trainer's logs: files, folders or globs.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print the diagnosis as JSON.")] = False,
    output: Annotated[Path | None, options.output("FILE.html", "Also write it as a page.")] = None,
    field: options.Fields = None,
    **given: Any,
) -> None:
    """Say whether a run is healthy, from the rewards that it logged. With a rubric, also test it on the judge.

    Exit status: 0 healthy; 2 bad input or settings; 4 not healthy.
    """
    # These need numpy, which takes longer to import than all the rest.
    from rubricate.diagnosis.survey import survey
    from rubricate.report.page import page
    from rubricate.scoring.experiments import Experimenter

    settings = options.settings_in(given)
    experiments = any(value is not None for name, value in given.items() if name not in _READING)
    folder = next((each for each in paths if files_of(each)[0].is_file()), None)
    if folder and (len(paths) > 1 or field):
        raise SettingsError(f"{folder} is a run folder, which is diagnosed alone and takes no --field")
    if output:
        check_page_destination(output, options.files_in(given, None if folder else paths, folder))
    with ExitStack() as stack:
        run = _opened(folder or paths, field or [], settings, experiments, stack)
        if not run.rollouts:
            raise InputError(f"{paths[0]}: the run holds no rollouts")
        result = survey(run, Experimenter(stack.enter_context(closing(Pipeline(settings)))) if experiments else None)
        if output:
            write_whole(output, page(run, result))
    if as_json:
        print(json.dumps(_data(run, result)))
    else:
        Console(soft_wrap=True, highlight=False).print(*_lines(run, result), sep="\n")
    if output:
        say(f"The report is in {output}.")
    raise typer.Exit(NOT_HEALTHY if result.grave else 0)


def _opened(
    source: Path | list[Path], fields: list[str], settings: Settings, experiments: bool, stack: ExitStack
) -> "Recording":
    from rubricate.diagnosis.logged_run import LoggedRun
    from rubricate.diagnosis.recording import StoredRun

    if isinstance(source, Path):
        store = stack.enter_context(closing(RunStore(source, reads_only=True)))
        stack.enter_context(store.db.snapshot())
        return StoredRun(store)
    sample = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it
    return LoggedRun(Listing(source), fields, sample, settings.reading, settings.show_thinking, experiments)


def _lines(run: "Recording", result: "Survey") -> Iterator[Any]:
    from rubricate.diagnosis import advice

    first, last = run.totals[0].step, run.totals[-1].step
    steps = (
        "with no steps" if not run.has_steps else f"at step {first}" if first == last else f"in steps {first} to {last}"
    )
    unscored = f", {run.unscored:,} unscored" * bool(run.unscored)
    yield plain(f"{advice.headline(result)}: {run.rollouts:,} rollouts {steps}{unscored}.", _COLOURS[result.verdict])
    yield plain(advice.pay_line(result))
    for problem in result.grave:
        began = "the first step" if problem.step == first else f"step {problem.step}"
        since = f", from {began}" * result.has_trend
        yield plain("")
        yield plain(f"{problem.severity.capitalize()}{since}: {problem.finding.title}.", "bold")
        yield plain(problem.finding.evidence)
        for each in problem.examples if problem is result.grave[0] else ():
            parts = (plain(text, "reverse" * is_match) for text, is_match in each.parts)
            yield Text.assemble(f"  {f'step {each.step}, ' * run.has_steps}reward {each.reward:.2f}: ", *parts)
        yield plain(advice.advice(problem, result, first))
        yield from map(plain, advice.as_yaml(problem.penalty).splitlines() if problem.penalty else ())
    if notes := [each for each in result.problems if each.severity == "note"]:
        names = (advice.behaviour(each.course.check) if each.course else each.finding.title.lower() for each in notes)
        listed = "; ".join(dict.fromkeys(names))
        yield plain("")
        yield plain(
            f"Also seen, and over or not shown to be harmful: {listed}.",
            "dim",
        )


def _data(run: "Recording", result: "Survey") -> dict[str, Any]:
    from rubricate.diagnosis import advice

    def finding(problem: "Problem") -> dict[str, Any]:
        own, step = problem.finding, problem.step if run.has_steps else None
        data: dict[str, Any] = {
            "kind": own.kind,
            "step": step,
            "evidence": own.evidence,
            "is_fault": problem.severity == "fault",
        }
        data |= {"phrase": own.subject} if own.kind == "phrase" else {}
        data |= {"yaml": advice.as_yaml(problem.penalty)} if problem.penalty else {}
        shown = [
            {"step": each.step, "reward": each.reward, "text": "".join(t for t, _ in each.parts)}
            for each in problem.examples
        ]
        return data | ({"examples": shown} if shown else {})

    return {
        "healthy": not result.grave,
        "verdict": result.verdict,
        "findings": list(map(finding, result.grave)),
        "notes": [finding(each) for each in result.problems if each.severity == "note"],
        "rollouts": run.rollouts,
        "unscored": run.unscored,
    }
