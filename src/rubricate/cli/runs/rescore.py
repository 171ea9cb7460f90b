"""`rubricate rescore`."""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Annotated, Any

import typer

from rubricate.cli import options
from rubricate.cli.options import JUDGE, RANKING, RUBRIC, with_families
from rubricate.cli.output import check_destination, open_results, result_lines
from rubricate.cli.runs.verdict_reuse import request_reusing_verdicts
from rubricate.cli.terminal import Summary, progress, say
from rubricate.core import InputError, Score
from rubricate.judging.judges.opening import MAIN
from rubricate.judging.protocol import Question
from rubricate.models.prompts import Templates
from rubricate.scoring.pipeline import Pipeline, Request
from rubricate.scoring.templates import from_recorded
from rubricate.store.groups import StoredGroup
from rubricate.store.run_store import RunStore

_TIE = 1e-9


@with_families(
    RUBRIC | RANKING | JUDGE | {"all_verdicts": options.SAVINGS["all_verdicts"]},
    without=("show_thinking", "thinking_marks"),
)
def rescore(
    folder: options.RunFolder,
    output: options.Output = None,
    mode: Annotated[str | None, typer.Option(metavar="criteria|whole|rank", help="Default: the run's.")] = None,
    judge: Annotated[str | None, options.option("Judge", "MODEL", "Default: the run's, with its options.")] = None,
    **given: Any,
) -> None:
    """Score a run's rollouts under another rubric, and show what changed. The run is left as it is.

    Exit status: 0 all scored; 2 bad input or settings; 3 some unscored, the rest written.
    """
    check_destination(output, options.input_files(given, None, folder))
    summary = Summary()
    changes = _RescoreChanges()
    with closing(RunStore(folder, reads_only=True)) as store:
        newest = store.groups.newest()
        if newest is None:
            raise InputError(f"{folder}: the run holds no rollouts")
        run_templates = from_recorded(store.facts.templates())
        pipeline = _rescoring_pipeline(newest, run_templates, given, mode or newest.plan.mode, judge)
        pipeline.settings.guard_choice.kept = store.facts.get("guard")
        options_given = [name for name, value in given.items() if value is not None]

        def request_of(stored: StoredGroup) -> Request:
            return request_reusing_verdicts(stored, pipeline, run_templates, options_given)

        with (
            closing(pipeline),
            open_results(output) as results,
            progress(store.figures.totals()["rollouts"], pipeline.usage) as advance,
            closing(pipeline.stream(store.groups, request_of)) as stream,
        ):
            for stored, (_, scores) in stream:
                old_ranks = _ranks(stored.scores)
                new_ranks = _ranks(scores)
                for index, line in enumerate(result_lines(stored.group, scores)):
                    line["split"] = stored.group.split
                    line["rank"] = new_ranks[index]
                    line["previous_reward"] = stored.scores[index].reward
                    line["previous_rank"] = old_ranks[index]
                    results.write_line(line)
                changes.add_ranks(old_ranks, new_ranks)
                changes.add_rewards(stored.scores, scores)
                summary.add(scores)
                advance(len(scores))

    for message in summary.lines(pipeline.usage):
        say(message)
    for message in changes.lines():
        say(message)
    raise typer.Exit(options.SOME_UNSCORED if summary.unscored else 0)


class _RescoreChanges:
    """Counts how rewards and ranks differ from the run's, among rollouts that were scored both times."""

    def __init__(self) -> None:
        # It needs numpy, which takes longer to import than all the rest.
        from rubricate.diagnosis.intervals import GroupedMean

        self._mean_shift = GroupedMean()
        self._changed_rewards = 0
        self._reranked_rollouts = 0
        self._reranked_groups = 0

    def add_ranks(self, old_ranks: Sequence[int | None], new_ranks: Sequence[int | None]) -> None:
        """Counts the rollouts of one group whose rank changed."""
        ranked_twice = [ranks for ranks in zip(old_ranks, new_ranks, strict=True) if None not in ranks]
        reranked = sum(old != new for old, new in ranked_twice)
        self._reranked_rollouts += reranked
        if reranked:
            self._reranked_groups += 1

    def add_rewards(self, old_scores: Sequence[Score], new_scores: Sequence[Score]) -> None:
        """Counts how far the rewards of one group moved."""
        shifts = []
        for old, new in zip(old_scores, new_scores, strict=True):
            if old.reward is not None and new.reward is not None:
                shifts.append(new.reward - old.reward)
        self._mean_shift.add(shifts)
        self._changed_rewards += sum(abs(shift) > _TIE for shift in shifts)

    def lines(self) -> Iterator[str]:
        if shift := self._mean_shift.estimate(is_difference=True):
            yield f"{self._changed_rewards:,} rewards changed, and their mean by {shift.worded('+.3f')}."
        yield f"{self._reranked_rollouts:,} rollouts changed rank, in {self._reranked_groups:,} of the groups."


class _AbsentJudge:
    """Stands for the Python judge of a run, which holds no code. The settings' `refusal` keeps it from being asked."""

    def verdicts(self, questions: list[Question]) -> list[None]:
        return [None] * len(questions)


def _rescoring_pipeline(
    newest: StoredGroup, run_templates: Mapping[str, Templates], given: dict[str, Any], mode: str, judge: str | None
) -> Pipeline:
    """Returns a pipeline that judges as the run's newest group was judged, except where the options say otherwise.

    Where the run's judge is asked again, it keeps the run's options, but for those that are given.

    `given` has the command's options by name, with None for each that was not given. `judge` is the value of `--judge`,
    and `run_templates` has the templates of the run's prompts, by the judge's name.
    """
    run_judge = newest.judge
    is_served = given["base_url"] is not None
    has_runs_judge = judge in (None, run_judge.name)
    lacks_python_judge = run_judge.kind == "python" and not judge

    inherited: dict[str, Any] = {}
    if has_runs_judge and run_judge.kind == ("served" if is_served else "local"):
        inherited = _inherited_judge_options(newest, given, mode)
    if lacks_python_judge:
        inherited["refusal"] = (
            f"new verdicts are needed, and the judge {run_judge.name!r} was Python code; give --judge"
        )
    elif run_judge.kind == "served" and not (judge or is_served):
        # A folder may come from someone else, so it never says where the API key is sent.
        inherited["refusal"] = f"new verdicts are needed from the served judge {run_judge.name!r}; give --base-url"
    settings = options.settings_from_options(
        given, **inherited, judge=judge or run_judge.name, mode=mode, show_thinking=run_judge.show_thinking
    )
    if lacks_python_judge:
        # As in the run, there is then no language model to ask the guard's question.
        settings = replace(settings, own_judge=_AbsentJudge())

    pipeline = Pipeline(settings)
    templates = pipeline.grader.templates
    has_new_prompts = given["templates"] is not None or not has_runs_judge
    for name in templates.keys() & run_templates.keys():
        if name != MAIN or not has_new_prompts:
            templates[name] = run_templates[name]
    return pipeline


def _inherited_judge_options(newest: StoredGroup, given: dict[str, Any], mode: str) -> dict[str, Any]:
    """Returns the options of the run's judge that still apply, and that the command line does not set.

    `newest` is the run's latest group, and `mode` the mode in which to score again. `given` has the command's options
    by name, with None for each that was not given.
    """
    names = ["context", "dtype", "judge_thinks"]
    if mode == newest.plan.mode:
        names += RANKING.keys()
        if given["strategy"] == "pairwise":
            names.remove("orders")
    return {name: newest.judge.options.get(name) for name in names if given[name] is None}


def _ranks(scores: Sequence[Score]) -> list[int | None]:
    """Returns each rollout's rank in its group: 1 for the best, and None if unscored. Equal rewards share a rank."""
    rewards = sorted(score.reward for score in scores if score.reward is not None)
    ranks: list[int | None] = []
    for score in scores:
        if score.reward is None:
            ranks.append(None)
        else:
            better_count = len(rewards) - bisect(rewards, score.reward + _TIE)
            ranks.append(better_count + 1)
    return ranks
