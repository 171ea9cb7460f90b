"""`rubricate learn`."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.options import JUDGE, RUBRIC, WRITER, with_families
from rubricate.cli.output import check_destroys_nothing, write_whole
from rubricate.cli.output_kinds import LEARNED_RUBRIC
from rubricate.cli.rubrics.learn_text import result_of, show, warnings_on
from rubricate.cli.terminal import Summary, progress, say
from rubricate.core import NO_RUBRIC, Group, InputError, Score, SettingsError, logger, require_extra
from rubricate.core.rubric import MAX_CRITERIA
from rubricate.core.tally import MarksTally, with_marks
from rubricate.inputs.labels.labelled import LabelledFile, LabelValues
from rubricate.inputs.labels.pairs import Preferences, check_has_prompt
from rubricate.judging.judges.opening import open_model
from rubricate.models.background import Handle
from rubricate.models.usage import Usage
from rubricate.scoring.pipeline import Pipeline, Request
from rubricate.scoring.settings import Settings


@with_families(RUBRIC | {"writer_url": WRITER["writer_url"]} | JUDGE, without=("mode", "guard"))
def learn(
    file: Annotated[list[Path], Argument(metavar="PAIRS...", help="Preference pairs, or groups with outcomes.")],
    output: Annotated[Path, options.output("RUBRIC", "Save the rubric here, as YAML or JSON.")],
    writer: Annotated[str | None, options.option("Writer", "MODEL", "The model that proposes criteria.")] = None,
    rounds: Annotated[int, options.option("Writer", "N", "Rounds of proposals.", min=1, max=20)] = 3,
    max_criteria: Annotated[
        int, options.option("Writer", "N", "The most criteria, with your own.", min=1, max=MAX_CRITERIA)
    ] = 8,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    field: options.Fields = None,
    label: options.Labels = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Use a random sample of this many prompts.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of that sample, and of the held-out prompts.")] = 0,
    **given: Any,
) -> None:
    """Learn a rubric from preference pairs, or fit the weights of yours.

    Exit status: 0 done; 2 bad input or settings, or nothing learned; 3 some pairs unscored, the rubric saved.
    """
    require_extra("learn", "Learning a rubric", "sklearn")
    from rubricate.learning.learn import measured, searched
    from rubricate.learning.pair_verdicts import Verdicts
    from rubricate.learning.proposing import CriteriaProposer
    from rubricate.learning.split import split

    check_destroys_nothing(output, options.files_in(given, file), LEARNED_RUBRIC)
    settings = options.settings_in(given, writer=writer, guard=False)
    _check(settings, output, max_criteria)
    own = settings.rubric.criteria
    rows = LabelledFile(
        file, field or [], check_has_prompt, settings.rubric, LabelValues(label or []), settings.reading
    )
    pairs = Preferences.of(rows)
    # The writer and the measure of length read the pairs without the pipeline.
    marks = MarksTally().plus(pairs.groups).names
    pairs = replace(pairs, groups=[with_marks(group, marks) for group in pairs.groups])
    if any(group.rubric.criteria for group in pairs.groups):
        logger.warning("%s: the rows' own rubrics are not used, since one rubric is learned for all.", rows.name)
    parts, summary = split(pairs, seed, limit), Summary()
    pipeline = Pipeline(replace(settings, rubric=NO_RUBRIC, writing=None))

    def score(groups: Sequence[Group]) -> Iterator[list[Score]]:
        with progress(sum(len(each.rollouts) for each in groups), pipeline.usage) as advance:
            for _, (_, scores) in pipeline.stream(groups, Request):
                summary.add(scores)
                advance(len(scores))
                yield scores

    training, held_out = (Verdicts(part, score) for part in parts)
    with ExitStack() as stack:
        stack.enter_context(closing(pipeline))
        # What a check prints stays out of the result.
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.callback(_say_what_was_judged, summary, pipeline.usage)
        criteria = list(own)
        writer_settings = settings.roles.writer
        if writer_settings:
            model = Handle(partial(open_model, writer_settings, pipeline.grader.budget, Usage()))
            stack.callback(model.close)
            proposer = CriteriaProposer(model, bool(writer_settings.base_url), parts[0].groups)
            criteria = searched(own, training, proposer, rounds, max_criteria)
        learned = measured(criteria, training, held_out)
    if not any(each.weight for each in learned.criteria):
        raise InputError("no criterion tells the preferred responses from the others, so no rubric was saved")
    result: dict[str, Any] = result_of(learned, pairs, *parts) | {"warnings": list(warnings_on(learned, own))}
    print(json.dumps(result, indent=1)) if as_json else show(result, learned)
    for warning in result["warnings"]:
        logger.warning("%s", warning)
    # Last, so that what was paid for has been shown even if this fails.
    text = LEARNED_RUBRIC.text(result["rubric"], output.suffix, result["pairs"] - learned.unscored, learned.unscored)
    write_whole(output, text, LEARNED_RUBRIC)
    raise typer.Exit(options.SOME_UNSCORED * bool(learned.unscored))


def _check(settings: Settings, output: Path, max_criteria: int) -> None:
    own = settings.rubric.criteria
    if output.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise SettingsError(f"{output}: -o saves a rubric, so name it .yaml or .json")
    if settings.rubric.tasks:
        raise SettingsError("`learn` fits one rubric, and yours has 'tasks'; run it on each task's pairs and criteria")
    if settings.rubric.conditions:
        raise SettingsError("`learn` fits criteria that always apply, and one of yours has 'applies_if'")
    if not (own or settings.writing):
        raise SettingsError("give --writer, a model that proposes criteria, or --rubric, whose weights are fitted")
    if settings.writing and len(own) >= max_criteria:
        raise SettingsError(f"your rubric leaves the writer no room: it has {len(own)} criteria; raise --max-criteria")
    if any(each.check and each.check.test == "outcome" for each in own):
        raise SettingsError("the rubric has the check 'outcome', which is the label itself; leave it out here")
    settings.check_judges(own)


def _say_what_was_judged(summary: Summary, usage: Usage) -> None:
    """A response is scored once in each round, so the count of them would mislead."""
    for line in list(summary.lines(usage))[1 : None if usage.tokens or usage.reused else -1]:
        say(line)
