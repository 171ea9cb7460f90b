"""`rubricate score`."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.options import JUDGE, RANKING, RUBRIC, WRITER, option, with_families
from rubricate.cli.output import check_destination, open_results
from rubricate.cli.scoring.dry_run import cost_of_scoring, prices_in
from rubricate.cli.scoring.reward_table import ResultTables
from rubricate.cli.terminal import Summary, progress, say, written_line
from rubricate.core import Group, InputError, SettingsError
from rubricate.inputs.rows.rollout_file import RolloutFile
from rubricate.scoring.pipeline import Pipeline, Request
from rubricate.scoring.settings import Settings


@with_families(RUBRIC | RANKING | WRITER | JUDGE | options.SAVINGS)
def score(
    file: Annotated[
        list[Path], Argument(metavar="FILE...", help="Rollouts or a trainer's logs: files, folders or globs.")
    ],
    output: options.Output = None,
    run: options.RecordingRun = None,
    table: Annotated[bool, Option("--table", help="Print the table, even with -o or into a pipe.")] = False,
    field: options.Fields = None,
    limit: Annotated[int | None, option("Evaluation", "N", "Score only the first N groups.", min=1)] = None,
    by: Annotated[list[str] | None, option("Evaluation", "COLUMN", "Give the mean for each value. Repeatable.")] = None,
    keep_columns: Annotated[bool, option("Evaluation", "", "Copy the rows' other columns.", "--keep-columns")] = False,
    dry_run: options.DryRun = False,
    price: options.Price = None,
    ray: Annotated[str | None, option("Ray", "ADDRESS", "Judge on this cluster; 'auto' finds it.")] = None,
    ray_workers: Annotated[int | None, option("Ray", "N", "Default: one per GPU, or per CPU up to 8.", min=1)] = None,
    **given: Any,
) -> None:
    """Give each rollout a reward and an advantage.

    Exit status: 0 all scored; 2 bad input or settings; 3 some unscored, the rest written.
    """
    if ray is None and ray_workers:
        raise SettingsError("--ray-workers needs --ray")
    if ray is not None and given["token_budget"] is not None:
        raise SettingsError("--ray cannot be used with --token-budget, which needs one process to see all")
    check_destination(output, options.input_files(given, file, run))
    settings = options.settings_from_options(given, run=run)
    prices = prices_in(price, is_dry=dry_run)
    rollouts, group_names = _open_rollouts(file, field or [], settings, by or [], limit)
    if dry_run:
        print(*cost_of_scoring(settings, rollouts, prices), sep="\n")
        return

    # `Means` needs numpy, which takes longer to import than all the rest.
    from rubricate.cli.scoring.means import Means

    pipeline = Pipeline(settings)
    summary = Summary()
    means = Means(by or [])
    tables = None
    if table or (output is None and sys.stdout.isatty()):
        tables = ResultTables(show_thinking=settings.show_thinking)
    with ExitStack() as stack:
        stack.callback(pipeline.close)
        results = None
        # On standard output, the tables take the place of the JSON lines.
        if output or not tables:
            results = stack.enter_context(open_results(output, keeps_columns=keep_columns))
        advance = stack.enter_context(progress(rollouts.rollout_count, pipeline.usage))
        workers = None
        if ray is not None:
            from rubricate.integrations.ray import workers_on

            workers = stack.enter_context(workers_on(ray, ray_workers, pipeline))
        if pipeline.recorder:
            pipeline.recorder.store.note_scored_from_files()
        scored = pipeline.stream(rollouts, lambda placed: Request(placed.group), workers)
        for placed, (job, scores) in stack.enter_context(closing(scored)):
            if tables:
                tables.add(job, scores)
            if results:
                results.write(placed, scores, is_named=placed.group.name in group_names)
            summary.add(scores)
            means.add(placed.group, scores)
            advance(len(scores))

    if tables:
        tables.show()
    for line in summary.lines(pipeline.usage):
        say(line)
    if pipeline.writer:
        say(written_line(pipeline.writer.usage))
    for line in means.lines(summary.unscored):
        say(line)
    raise typer.Exit(options.SOME_UNSCORED if summary.unscored else 0)


def _open_rollouts(
    files: list[Path], fields: list[str], settings: Settings, by_columns: list[str], limit: int | None
) -> tuple[RolloutFile, set[str | None]]:
    """Returns the checked rollouts, and the names that the rows give their groups.

    It raises if no row has a value in one of `by_columns`, so that a mistyped column is found before any judging.

    `fields` are the values of `--field`, as NAME=COLUMN, and `limit` is the most groups to read.
    """
    from rubricate.cli.scoring.means import NO_VALUE, column_values

    unseen_columns = set(by_columns)
    group_names: set[str | None] = set()

    def check(group: Group) -> None:
        settings.check(group)
        group_names.add(group.name)
        for column in list(unseen_columns):
            if any(column_values(column, group, rollout) != [NO_VALUE] for rollout in group.rollouts):
                unseen_columns.remove(column)

    rollouts = RolloutFile(files, fields, check, settings.reading, limit)
    if unseen_columns:
        raise InputError(f"{rollouts.name}: --by {min(unseen_columns)}: no row has a value in that column")
    return rollouts, group_names
