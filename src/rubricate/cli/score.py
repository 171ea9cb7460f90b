"""`rubricate score`."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rubricate.cli.summary import Summary
from rubricate.cli.table import ResultTables
from rubricate.cli.terminal import progress, say
from rubricate.engine import Engine
from rubricate.errors import SettingsError
from rubricate.files.results import ResultWriter, check_destination, open_results
from rubricate.files.rollouts import RolloutFile
from rubricate.files.rubrics import rubric_path
from rubricate.models.settings import (
    DEFAULT_CONCURRENCY,
    DEFAULT_JUDGE,
    DEFAULT_RETRIES,
    DEFAULT_TIMEOUT,
    ModelSettings,
)

SOME_UNSCORED = 3


def _option(panel: str, metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel=panel)


def score(
    file: Annotated[Path, Argument(metavar="FILE", help="Rollouts, as JSONL, JSON, CSV, TSV or Parquet.")],
    rubric: Annotated[
        str | None, Option(metavar="FILE", help="The criteria: a YAML, JSON, CSV or text file, or one sentence.")
    ] = None,
    mode: Annotated[
        str,
        Option(metavar="criteria|whole|rank", help="Ask per criterion, ask once, or compare a group's rollouts."),
    ] = "criteria",
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write JSON lines here.")] = None,
    table: Annotated[bool, Option("--table", help="Print the table, even with -o or into a pipe.")] = False,
    field: Annotated[
        list[str] | None, Option(metavar="NAME=COLUMN", help="Read a field from another column. Repeatable.")
    ] = None,
    show_thinking: Annotated[
        bool, Option("--show-thinking", help="Let the judge and the checks see the policy's thinking.")
    ] = False,
    strategy: Annotated[
        str | None, _option("Rank mode", "listwise|pairwise", "Default: listwise if served, else pairwise.")
    ] = None,
    orders: Annotated[int, _option("Rank mode", "N", "Listwise: average this many orders of a group.")] = 1,
    seed: Annotated[int, _option("Rank mode", "N", "The seed of the shuffle.")] = 0,
    judge: Annotated[str, _option("Judge", "MODEL", "A hub name, a folder, or a served model.")] = DEFAULT_JUDGE,
    context: Annotated[int | None, _option("Judge", "N", "The judge's context, in tokens.")] = None,
    cache: Annotated[Path | None, _option("Judge", "DIR", "Keep verdicts here, and reuse them.")] = None,
    token_budget: Annotated[int | None, _option("Judge", "N", "Stop judging at this many tokens.")] = None,
    device: Annotated[str | None, _option("In process", "NAME", "cpu, cuda, cuda:1, mps. Default: the best.")] = None,
    dtype: Annotated[str, _option("In process", "NAME", "float32, bfloat16 or float16.")] = "float32",
    base_url: Annotated[str | None, _option("Served", "URL", "An OpenAI-compatible server.")] = None,
    retries: Annotated[int, _option("Served", "N", "Tries after the first, per verdict.")] = DEFAULT_RETRIES,
    concurrency: Annotated[int, _option("Served", "N", "Requests under way at once.")] = DEFAULT_CONCURRENCY,
    timeout: Annotated[float, _option("Served", "SECONDS", "How long one try may take.")] = DEFAULT_TIMEOUT,
    extra_body: Annotated[str | None, _option("Served", "JSON", "Fields to add to every request.")] = None,
) -> None:
    """Give each rollout a reward and an advantage.

    Exit status: 0 all scored; 2 bad input or settings; 3 some unscored, the rest written.
    """
    settings = ModelSettings.checked(
        judge=judge,
        base_url=base_url,
        context=context,
        cache=cache,
        token_budget=token_budget,
        device=device,
        dtype=dtype,
        retries=retries,
        concurrency=concurrency,
        timeout=timeout,
        extra_body=_json_option(extra_body or "{}"),
    )
    check_destination(output, [file, rubric_path(rubric) or file])
    engine = Engine(rubric, mode, show_thinking, settings, strategy, orders, seed)
    rollouts = RolloutFile(file, field or [], engine.plan)
    tables = ResultTables(show_thinking) if table or (output is None and sys.stdout.isatty()) else None
    summary = Summary()
    with ExitStack() as stack:
        stack.enter_context(closing(engine))
        writers: list[ResultWriter | ResultTables] = [tables] if tables else []
        if output or not tables:
            writers.append(stack.enter_context(open_results(output)))
        advance = stack.enter_context(progress(rollouts.rollout_count, engine.usage))
        for placed, scores in stack.enter_context(closing(engine.stream(rollouts, lambda placed: placed.group))):
            for writer in writers:
                writer.write(placed, scores)
            summary.add(scores)
            advance(len(scores))
    if tables:
        tables.show()
    for line in summary.lines(engine.usage):
        say(line)
    raise typer.Exit(SOME_UNSCORED if summary.unscored else 0)


def _json_option(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise SettingsError(f"--extra-body is not valid JSON: {error}") from None
