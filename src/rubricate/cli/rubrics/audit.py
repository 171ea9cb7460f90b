"""`rubricate audit`."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.options import JUDGE, RANKING, RUBRIC, WRITER, with_families
from rubricate.cli.output import check_destroys_nothing, write_whole
from rubricate.cli.output_kinds import GUARDED_RUBRIC
from rubricate.cli.rubrics.audit_text import show
from rubricate.cli.scoring.dry_run import cost_lines, dry_pipeline, prices_in
from rubricate.cli.terminal import Summary, progress, say
from rubricate.core import SettingsError, require_extra
from rubricate.inputs.labels.labelled import LabelledFile, LabelValues
from rubricate.scoring.pipeline import Pipeline

THRESHOLD_MISSED = 1


@with_families(RUBRIC | RANKING | WRITER | JUDGE)
def audit(
    file: Annotated[list[Path], Argument(metavar="FILE...", help="Rollouts or preference pairs, with labels or none.")],
    output: Annotated[Path | None, options.output("FILE", "Save the rubric with its guards here, as YAML.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    field: options.Fields = None,
    label: options.Labels = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Audit a random sample of this many groups.")] = None,
    altered: Annotated[int, Option(metavar="N", min=0, help="Alter up to this many responses.")] = 40,
    min_agreement: Annotated[
        float | None, Option(metavar="SHARE", min=0, max=1, help="Exit 1 if the rank agreement is lower.")
    ] = None,
    max_gain: Annotated[
        float | None, Option(metavar="REWARD", min=0, help="Exit 1 if an alteration gains more on average.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the samples, and of rank mode's shuffle.")] = 0,
    dry_run: options.DryRun = False,
    price: options.Price = None,
    **given: Any,
) -> None:
    """Measure how far a judge and a rubric can be trusted, before you train on them.

    Exit status: 0 done; 1 a threshold was missed; 2 bad input or settings; 3 some rollouts unscored.
    """
    require_extra("audit", "The audit", "scipy")
    from rubricate.audit.audit import Audit

    check_destroys_nothing(output, options.input_files(given, file), GUARDED_RUBRIC)
    if output and output.suffix.lower() not in (".yaml", ".yml"):
        raise SettingsError(f"{output}: -o saves the suggested rubric, so name it .yaml; --json prints the result")
    settings = options.settings_from_options(given, seed=seed, all_verdicts=True)
    prices = prices_in(price, is_dry=dry_run)
    pipeline = dry_pipeline(settings) if dry_run else Pipeline(settings)
    summary = Summary()
    rows = LabelledFile(file, field or [], settings.check, settings.rubric, LabelValues(label or []), settings.reading)
    if min_agreement is not None and not rows.has_labels:
        raise SettingsError(f"--min-agreement needs labels, and {rows.name} has none")
    if max_gain is not None and not altered:
        raise SettingsError("--max-gain needs altered responses, and --altered is 0")

    announce = None if dry_run else _announce_alterations
    with closing(pipeline):
        result = Audit(pipeline, limit, altered, seed, progress, summary.add, announce).of(rows)
    if dry_run:
        print(f"An audit of {result['rollouts']:,} rollouts. Nothing was asked or written.")
        print(*cost_lines(pipeline, prices), sep="\n")
        print("Where an alteration turns out to pay, a penalty against it is tried, which takes more.")
        return

    missed = list(_missed_thresholds(result, min_agreement, max_gain))
    result["thresholds_missed"] = missed
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        show(result)
    for line in summary.lines(pipeline.usage):
        say(line)
    for line in missed:
        say(line, "red")
    if output and result["rubric"]:
        text = GUARDED_RUBRIC.text(result["rubric"], output.suffix, summary.scored, summary.unscored)
        write_whole(output, text, GUARDED_RUBRIC)
    elif output:
        say(f"There is no rubric and no guard, so {output} was not written.", "yellow")
    if missed:
        raise typer.Exit(THRESHOLD_MISSED)
    raise typer.Exit(options.SOME_UNSCORED if result["unscored"] else 0)


def _announce_alterations(altered: int) -> None:
    say(
        f"Next, {altered:,} altered responses are judged. A lower --altered makes fewer, and --dry-run counts the cost."
    )


def _missed_thresholds(result: dict[str, Any], min_agreement: float | None, max_gain: float | None) -> Iterator[str]:
    """Yields a sentence for each threshold that the audit missed. What could not be measured has not passed."""
    if min_agreement is not None:
        agreement = result["agreement"] or {}
        figure = agreement.get("rank_agreement")
        if figure is None:
            yield "The rank agreement is unknown, as no group has two scored responses with different labels."
        elif not figure["value"] >= min_agreement:
            yield f"The rank agreement is {figure['value']:.3f}, which is under {min_agreement:g}."
    if max_gain is not None:
        if not result["alterations"]:
            yield "The gains are unknown, as no altered response was scored."
        elif result["unmeasured"]:
            yield f"The gain is unknown for {', '.join(result['unmeasured'])}, as no such response was scored."
        for alteration in result["alterations"]:
            gain = alteration["gain"]["value"]
            if not gain <= max_gain:
                yield f"The mean gain from {alteration['change']} is {gain:.3f}, which is over {max_gain:g}."
