"""`rubricate learn`."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rubricate.cli import options
from rubricate.cli.options import JUDGE, RUBRIC, WRITER, with_families
from rubricate.cli.output import check_destroys_nothing, write_whole
from rubricate.cli.output_kinds import LEARNED_RUBRIC
from rubricate.cli.rubrics.learn_text import print_result, result_as_json, warnings_on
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

if TYPE_CHECKING:
    from rubricate.learning.learn import LearnedRubric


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
    from rubricate.learning.split import split_by_prompt

    check_destroys_nothing(output, options.input_files(given, file), LEARNED_RUBRIC)
    settings = options.settings_from_options(given, writer=writer, guard=False)
    _check_settings(settings, output, max_criteria)

    pairs = _read_pairs(file, field or [], label or [], settings)
    training, held_out = split_by_prompt(pairs, seed, limit)
    learned = _learn_rubric(training, held_out, settings, rounds, max_criteria)
    if not any(criterion.weight for criterion in learned.criteria):
        raise InputError("no criterion tells the preferred responses from the others, so no rubric was saved")

    result = result_as_json(learned, pairs, training, held_out)
    result["warnings"] = list(warnings_on(learned, settings.rubric.criteria))
    _report_result(result, learned, as_json=as_json)
    # Saving comes last, so that what was paid for has been shown even if it fails.
    _save_rubric(result, output)
    raise typer.Exit(options.SOME_UNSCORED if learned.unscored else 0)


def _check_settings(settings: Settings, output: Path, max_criteria: int) -> None:
    """Raises `SettingsError` if `learn` cannot work with these settings, or cannot save a rubric as `output`."""
    users_criteria = settings.rubric.criteria
    if output.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise SettingsError(f"{output}: -o saves a rubric, so name it .yaml or .json")
    if settings.rubric.tasks:
        raise SettingsError("`learn` fits one rubric, and yours has 'tasks'; run it on each task's pairs and criteria")
    if settings.rubric.conditions:
        raise SettingsError("`learn` fits criteria that always apply, and one of yours has 'applies_if'")
    if not (users_criteria or settings.writing):
        raise SettingsError("give --writer, a model that proposes criteria, or --rubric, whose weights are fitted")
    if settings.writing and len(users_criteria) >= max_criteria:
        count = len(users_criteria)
        raise SettingsError(f"your rubric leaves the writer no room: it has {count} criteria; raise --max-criteria")
    if any(criterion.check and criterion.check.test == "outcome" for criterion in users_criteria):
        raise SettingsError("the rubric has the check 'outcome', which is the label itself; leave it out here")
    settings.check_judges(users_criteria)


def _read_pairs(files: list[Path], fields: list[str], labels: list[str], settings: Settings) -> Preferences:
    """Returns the preference pairs in the files, with the policy's thinking marks filled in.

    `fields` are the values of `--field`, as NAME=COLUMN, and `labels` those of `--label`, as VALUE=MEANING.
    """
    rows = LabelledFile(files, fields, check_has_prompt, settings.rubric, LabelValues(labels), settings.reading)
    pairs = Preferences.of(rows)
    # The writer and the measure of length read the pairs without the pipeline, which would infer the marks.
    marks = MarksTally().plus(pairs.groups).names
    pairs = replace(pairs, groups=[with_marks(group, marks) for group in pairs.groups])
    if any(group.rubric.criteria for group in pairs.groups):
        logger.warning("%s: the rows' own rubrics are not used, since one rubric is learned for all.", rows.name)
    return pairs


def _learn_rubric(
    training: Preferences, held_out: Preferences, settings: Settings, rounds: int, max_criteria: int
) -> "LearnedRubric":
    """Returns the fitted and tested rubric: the user's criteria and, if there is a writer, its useful proposals.

    The judge and the writer are opened here, and closed before it returns.
    """
    from rubricate.learning.learn import fit_and_evaluate, search_for_criteria
    from rubricate.learning.pair_verdicts import PairVerdicts
    from rubricate.learning.proposing import CriteriaProposer

    summary = Summary()
    pipeline = Pipeline(replace(settings, rubric=NO_RUBRIC, writing=None))
    score_groups = partial(_score_with_progress, pipeline, summary)
    training_verdicts = PairVerdicts(training, score_groups)
    held_out_verdicts = PairVerdicts(held_out, score_groups)
    with ExitStack() as stack:
        stack.enter_context(closing(pipeline))
        # What a check prints stays out of the result.
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.callback(_say_what_was_judged, summary, pipeline.usage)
        criteria = list(settings.rubric.criteria)
        writer_settings = settings.roles.writer
        if writer_settings:
            model = Handle(partial(open_model, writer_settings, pipeline.grader.budget, Usage()))
            stack.callback(model.close)
            proposer = CriteriaProposer(model, is_served=bool(writer_settings.base_url), training=training.groups)
            criteria = search_for_criteria(criteria, training_verdicts, proposer, rounds, max_criteria)
        return fit_and_evaluate(criteria, len(settings.rubric.criteria), training_verdicts, held_out_verdicts)


def _score_with_progress(pipeline: Pipeline, summary: Summary, groups: Sequence[Group]) -> Iterator[list[Score]]:
    """Yields each group's scores, while it shows a progress bar and counts them in `summary`."""
    rollout_count = sum(len(group.rollouts) for group in groups)
    with progress(rollout_count, pipeline.usage) as advance:
        for _, (_, scores) in pipeline.stream(groups, Request):
            summary.add(scores)
            advance(len(scores))
            yield scores


def _say_what_was_judged(summary: Summary, usage: Usage) -> None:
    """Prints the errors and notes from judging, and what the judge used, if anything.

    The summary's first line counts the responses. It would mislead, since a response is scored once in each round.
    """
    lines = list(summary.lines(usage))[1:]
    if not (usage.tokens or usage.reused):
        lines = lines[:-1]
    for line in lines:
        say(line)


def _report_result(result: dict[str, Any], learned: "LearnedRubric", as_json: bool) -> None:
    """Prints the result, as JSON or as text, and logs its warnings."""
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        print_result(result, learned)
    for warning in result["warnings"]:
        logger.warning("%s", warning)


def _save_rubric(result: dict[str, Any], output: Path) -> None:
    """Writes the result's rubric to `output`, in the format that its suffix names."""
    scored_count = result["pairs"] - result["unscored"]
    text = LEARNED_RUBRIC.text(result["rubric"], output.suffix, scored_count, result["unscored"])
    write_whole(output, text, LEARNED_RUBRIC)
