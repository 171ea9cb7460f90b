"""`rubricate rescore`."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Annotated, Any

import typer

from rubricate.cli import options
from rubricate.cli.options import JUDGE, RANKING, RUBRIC, with_families
from rubricate.cli.output import check_destination, open_results, result_lines
from rubricate.cli.terminal import Summary, progress, say
from rubricate.core import Criterion, Group, InputError, Known, Plan, Score
from rubricate.inputs.images import without_images
from rubricate.judging.opening import MAIN
from rubricate.judging.protocol import Question
from rubricate.judging.questions import questions_in
from rubricate.models.prompts import Templates
from rubricate.scoring.conditions import Decisions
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
    check_destination(output, options.files_in(given, None, folder))
    from rubricate.diagnosis.intervals import GroupedMean

    summary, moved, groups_moved, shifts, rewards_moved = Summary(), 0, 0, GroupedMean(), 0
    with closing(RunStore(folder, reads_only=True)) as store:
        if (last := store.groups.newest()) is None:
            raise InputError(f"{folder}: the run holds no rollouts")
        began = from_recorded(store.facts.templates())
        pipeline = _pipeline(last, began, given, mode or last.plan.mode, judge)
        pipeline.settings.guard_choice.kept = store.facts.get("guard")
        asked = [name for name, value in given.items() if value is not None]
        with (
            closing(pipeline),
            open_results(output) as results,
            progress(store.figures.totals()["rollouts"], pipeline.usage) as advance,
            closing(pipeline.stream(store.groups, lambda stored: _request(stored, pipeline, began, asked))) as stream,
        ):
            for stored, (_, scores) in stream:
                old, new = _ranks(stored.scores), _ranks(scores)
                for index, line in enumerate(result_lines(stored.group, scores)):
                    before = {"previous_reward": stored.scores[index].reward, "previous_rank": old[index]}
                    results.write_line(line | {"split": stored.group.split, "rank": new[index], **before})
                changes = sum(pair[0] != pair[1] for pair in zip(old, new, strict=True) if None not in pair)
                moved, groups_moved = moved + changes, groups_moved + bool(changes)
                rewards = ((a.reward, b.reward) for a, b in zip(stored.scores, scores, strict=True))
                shifts.add(own_shifts := [b - a for a, b in rewards if a is not None and b is not None])
                rewards_moved += sum(abs(each) > _TIE for each in own_shifts)
                summary.add(scores)
                advance(len(scores))
    for said in summary.lines(pipeline.usage):
        say(said)
    if shift := shifts.estimate(is_difference=True):
        say(f"{rewards_moved:,} rewards changed, and their mean by {shift.worded('+.3f')}.")
    say(f"{moved:,} rollouts changed rank, in {groups_moved:,} of the groups.")
    raise typer.Exit(options.SOME_UNSCORED if summary.unscored else 0)


class _AbsentJudge:
    """Stands for the Python judge of a run, which holds no code. The settings' `refusal` keeps it from being asked."""

    def verdicts(self, questions: list[Question]) -> list[None]:
        return [None] * len(questions)


def _pipeline(
    last: StoredGroup, began: Mapping[str, Templates], given: dict[str, Any], mode: str, judge: str | None
) -> Pipeline:
    """Where the run's judge is asked again, it keeps the run's options, but for those that are given."""
    was, is_served = last.judge, given["base_url"] is not None
    kept = {}
    if judge in (None, was.name) and was.kind == ("served" if is_served else "local"):
        names = ["context", "dtype", "judge_thinks", *(RANKING if mode == last.plan.mode else ())]
        names = [name for name in names if not (name == "orders" and given["strategy"] == "pairwise")]
        kept = {name: was.options.get(name) for name in names if given[name] is None}
    if was.kind == "python" and not judge:
        kept["refusal"] = f"new verdicts are needed, and the judge {was.name!r} was Python code; give --judge"
    elif was.kind == "served" and not (judge or is_served):
        # A folder may come from someone else, so it never says where the API key is sent.
        kept["refusal"] = f"new verdicts are needed from the served judge {was.name!r}; give --base-url"
    kept |= {"judge": judge or was.name, "mode": mode, "show_thinking": was.show_thinking}
    settings = options.settings_in(given, **kept)
    if was.kind == "python" and not judge:
        # As in the run, there is then no language model to ask the guard's question.
        settings = replace(settings, own_judge=_AbsentJudge())
    pipeline = Pipeline(settings)
    templates = pipeline.grader.templates
    has_new_prompts = given["templates"] is not None or judge not in (None, was.name)
    for name in templates.keys() & began.keys():
        if name != MAIN or not has_new_prompts:
            templates[name] = began[name]
    return pipeline


def _request(stored: StoredGroup, pipeline: Pipeline, began: Mapping[str, Templates], asked: list[str]) -> Request:
    """Keeps the verdicts that hold: a check's unless its code differs, the judge's unless an `asked` option does."""
    was, plan = stored.judge, stored.plan
    own, now = pipeline.settings.rubric, pipeline.settings.stored_judge
    changed = {name for name in asked if name in now.options and now.options[name] != was.options.get(name)}
    changed -= {"judges", "guard"}
    is_same = (was.name, was.show_thinking) == (now.name, now.show_thinking) and changed <= RANKING.keys()
    is_same = is_same and pipeline.grader.templates[MAIN] == began[MAIN]
    before, given = was.options.get("judges", {}), now.options.get("judges", {})
    replaced = {name for name in given if given[name] != before.get(name)} | (set() if is_same else {None})
    stale = {key for key, c in zip(plan.keys, plan.rubric.criteria, strict=True) if not c.check and c.judge in replaced}
    weights = {criterion.key: criterion.weight for criterion in own.criteria if not criterion.check}
    for criterion in plan.rubric.criteria if was.kind != "python" else ():
        if _is_reworded(criterion, weights.get(criterion.key, criterion.weight), began):
            stale.add(criterion.key)
    # The options of rank mode bear only on the verdict that comes from comparing, which is the first.
    stale |= {plan.keys[0]} if changed and plan.merged is not None else set()
    # A function of the row's cannot be run again. One of the run's own rubric may have been edited since.
    codes = {each.key: (each.check.code, each.check.state) for each in own.criteria if each.is_function and each.check}
    for key, each in zip(plan.keys, plan.rubric.criteria, strict=True):
        if each.check and codes.get(each.key, was_code := (each.check.code, each.check.state)) != was_code:
            stale |= {key} if each.check not in (row.check for row in plan.row.criteria) else set()
    # A judged criterion is asked anew for the whole group or for none of it, so that its verdicts are of one kind.
    can_ask = not pipeline.settings.model.refusal
    for at, criterion in enumerate(plan.rubric.criteria):
        has_gap = any(_is_a_gap(score, at) for score in stored.scores)
        if has_gap and can_ask and not criterion.check and criterion.judge in (None, *given):
            stale.add(plan.keys[at])
    known = tuple(_known(plan, score, stale) for score in stored.scores)
    group = _by_its_text(stored.group) if pipeline.settings.reading.ignores_images else stored.group
    return Request(group, known, conditions=Decisions(plan.decided if is_same else {}))


def _by_its_text(group: Group) -> Group:
    rollouts = (
        replace(rollout, prompt=without_images(rollout.prompt), response=without_images(rollout.response))
        for rollout in group.rollouts
    )
    return replace(group, rollouts=tuple(rollouts))


def _is_a_gap(score: Score, at: int) -> bool:
    """Whether the judge owes this verdict."""
    verdict = score.verdicts[at]
    return score.is_blamed or verdict.by_student or (verdict.p is None and score.lacks_a_verdict)


def _is_reworded(criterion: Criterion, weight: float, began: Mapping[str, Templates]) -> bool:
    """Whether the new weight changes the question, as it does where a fault is asked about in words of its own."""
    if (weight < 0) == (criterion.weight < 0):
        return False
    templates, flipped = began[criterion.judge or MAIN], replace(criterion, weight=weight)
    # The run does not say which kind of model an in-process judge is.
    wordings = [questions_in(templates, is_chat).about_criterion for is_chat in (True, False)]
    return any(about(criterion).ask != about(flipped).ask for about in wordings)


def _known(plan: Plan, score: Score, stale: set[str]) -> Known:
    pairs = zip(plan.keys, score.verdicts, strict=True)
    kept: dict[str, Any] = {key: each.turns or each.p for key, each in pairs if each.p is not None and key not in stale}
    return kept


def _ranks(scores: Sequence[Score]) -> list[int | None]:
    """1 for the best. Equal rewards share a rank."""
    rewards = sorted(score.reward for score in scores if score.reward is not None)
    return [None if each.reward is None else len(rewards) - bisect(rewards, each.reward + _TIE) + 1 for each in scores]
