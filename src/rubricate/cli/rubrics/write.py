"""`rubricate write`."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.options import JUDGE, RUBRIC, WRITER, with_families
from rubricate.cli.output import check_destination, open_results
from rubricate.cli.output_kinds import WRITTEN_ROWS
from rubricate.cli.terminal import commonest_lines, progress, say, tally, written_line
from rubricate.inputs.rows.layout import WRITER_REMARKS
from rubricate.inputs.rows.prompt_file import QuestionFile
from rubricate.inputs.rubrics.criteria import rubric_data
from rubricate.models.background import results_in_order
from rubricate.scoring.pipeline import Pipeline
from rubricate.writing.writer import GROUPS_UNDER_WAY


@with_families({"checks": RUBRIC["checks"]} | WRITER | JUDGE)
def write(
    file: Annotated[Path, Argument(metavar="FILE", help="Prompts or rollouts, as JSONL, JSON, CSV, TSV or Parquet.")],
    writer: Annotated[str, options.option("Writer", "MODEL", "The writer: a hub name, a folder, or a served model.")],
    output: options.Output = None,
    field: options.Fields = None,
    mode: Annotated[str, Option(metavar="criteria|whole|rank", help="How candidates are tried on pairs.")] = "criteria",
    judge: Annotated[str | None, options.option("Judge", "MODEL", "What tries candidates on pairs.")] = None,
    **given: Any,
) -> None:
    """Have a model write a rubric for each row's question.

    Exit status: 0 every row has a rubric; 2 bad input or settings; 3 some have none, the rest written.
    """
    check_destination(output, options.input_files(given, file), WRITTEN_ROWS)
    settings = options.settings_from_options(given, writer=writer, judge=judge, mode=mode)
    pipeline = Pipeline(settings)
    rows = QuestionFile(file, field or [], settings.check, settings.reading)
    errors: Counter[str] = Counter()
    notes: Counter[str] = Counter()
    rubric_writer = pipeline.writer
    assert rubric_writer

    # Each row's work begins only when `results_in_order` reads it, and has a size of 1.
    started = (((row, group), rubric_writer.start([group]), 1) for row, group in rows)
    with (
        closing(pipeline),
        open_results(output, kind=WRITTEN_ROWS) as results,
        progress(rows.row_count, rubric_writer.usage, doing="Writing", counted="rows", answers="rubrics") as advance,
        closing(results_in_order(started, GROUPS_UNDER_WAY)) as stream,
    ):
        for (row, group), [written] in stream:
            line = {name: value for name, value in row.items() if name not in WRITER_REMARKS}
            remarks, error = written.remarks(settings.rubric.for_task(group.task))
            if written.rubric != group.rubric:
                line["rubric"] = rubric_data(written.rubric)
            if error:
                line |= {"rubric": None, "rubric_error": error}
                tally(errors, error)
            if remarks:
                line["rubric_notes"] = list(remarks)
            for note in remarks:
                tally(notes, note)
            results.write_line(line)
            advance(1)
    say(f"Rows with a rubric: {rows.row_count - errors.total():,} of {rows.row_count:,}.")
    for message in (*commonest_lines(errors, "without one"), *commonest_lines(notes, "noted")):
        say(message)
    say(f"{pipeline.usage.tokens:,} tokens used. {written_line(rubric_writer.usage)}")
    raise typer.Exit(options.SOME_UNSCORED if errors else 0)
