"""Which of a run's stored verdicts `rescore` can reuse, and which are stale and must be got again."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rubricate.cli.options import RANKING
from rubricate.core import Criterion, Group, Known, Plan, Rubric, Score
from rubricate.inputs.conversations.image_placing import without_images
from rubricate.judging.judges.opening import MAIN
from rubricate.judging.material.questions import questions_in
from rubricate.models.prompts import Templates
from rubricate.scoring.conditions import Decisions
from rubricate.scoring.pipeline import Pipeline, Request
from rubricate.store.groups import StoredGroup, StoredJudge


def request_reusing_verdicts(
    stored: StoredGroup, pipeline: Pipeline, run_templates: Mapping[str, Templates], options_given: list[str]
) -> Request:
    """Returns a request to score a stored group again, with those of its verdicts that still hold.

    A check's verdict holds unless its code differs. A judge's holds unless the judge, its question or one of
    `options_given` differs.

    `options_given` names the options on the command line. `run_templates` has the templates of the prompts that the
    run's judges were asked with, by the judge's name.
    """
    plan = stored.plan
    settings = pipeline.settings
    old_judge = stored.judge
    new_judge = settings.stored_judge
    changed_options = _changed_options(old_judge, new_judge, options_given)
    is_same_judge = (
        old_judge.name == new_judge.name
        and old_judge.show_thinking == new_judge.show_thinking
        and changed_options <= RANKING.keys()
        and pipeline.grader.templates[MAIN] == run_templates[MAIN]
    )

    old_named_judges = old_judge.options.get("judges", {})
    named_judges = new_judge.options.get("judges", {})
    replaced_judges = {name for name in named_judges if named_judges[name] != old_named_judges.get(name)}
    if not is_same_judge:
        # The main judge has no name.
        replaced_judges.add(None)

    stale_keys = set(_keys_judged_by(plan, replaced_judges))
    if old_judge.kind != "python":
        stale_keys.update(_keys_of_reworded_criteria(plan, settings.rubric, run_templates))
    if changed_options and plan.merged is not None:
        # The options of rank mode bear only on the verdict that comes from comparing, which is the first.
        stale_keys.add(plan.keys[0])
    stale_keys.update(_keys_of_edited_functions(plan, settings.rubric))
    if not settings.roles.judge.refusal:
        stale_keys.update(_keys_with_gaps(stored, available_judges={None, *named_judges}))

    known = tuple(_reusable_verdicts(plan, score, stale_keys) for score in stored.scores)
    group = _text_only(stored.group) if settings.reading.ignores_images else stored.group
    return Request(group, known, conditions=Decisions(plan.decided if is_same_judge else {}))


def _changed_options(old_judge: StoredJudge, new_judge: StoredJudge, options_given: list[str]) -> set[str]:
    """Returns those of `options_given` that bear on the main judge's verdicts, and that differ from the run's."""
    recorded = [name for name in options_given if name in new_judge.options]
    changed = {name for name in recorded if new_judge.options[name] != old_judge.options.get(name)}
    return changed - {"judges", "guard"}


def _keys_judged_by(plan: Plan, judges: set[str | None]) -> Iterator[str]:
    """Yields the key of each verdict that one of these judges gave."""
    for key, criterion in zip(plan.keys, plan.rubric.criteria, strict=True):
        if not criterion.check and criterion.judge in judges:
            yield key


def _keys_of_reworded_criteria(plan: Plan, new_rubric: Rubric, run_templates: Mapping[str, Templates]) -> Iterator[str]:
    """Yields the key of each criterion that the judge is asked about in other words, under its new weight.

    `plan` is what the run asked about a group, and `run_templates` has each judge's templates of prompts.
    """
    new_weights = {criterion.key: criterion.weight for criterion in new_rubric.criteria if not criterion.check}
    for criterion in plan.rubric.criteria:
        new_weight = new_weights.get(criterion.key, criterion.weight)
        if _is_reworded(criterion, new_weight, run_templates):
            yield criterion.key


def _is_reworded(criterion: Criterion, new_weight: float, run_templates: Mapping[str, Templates]) -> bool:
    """Returns whether the new weight changes the question, as where a fault is asked about in words of its own.

    A fault here is a criterion with a negative weight. `run_templates` has each judge's templates of prompts.
    """
    if (new_weight < 0) == (criterion.weight < 0):
        return False
    templates = run_templates[criterion.judge or MAIN]
    flipped = replace(criterion, weight=new_weight)
    # The run does not say which kind of model an in-process judge is.
    wordings = [questions_in(templates, is_chat) for is_chat in (True, False)]
    return any(wording.about_criterion(criterion).ask != wording.about_criterion(flipped).ask for wording in wordings)


def _keys_of_edited_functions(plan: Plan, new_rubric: Rubric) -> Iterator[str]:
    """Yields the key of each Python check whose code or state differs in the new rubric.

    A function of the run's own rubric may have been edited since. One of the row's cannot be run again, so it stays.

    `plan` is what the run asked about a group, and `plan.row` the criteria that the group's own row brought.
    """
    new_code = {
        criterion.key: (criterion.check.code, criterion.check.state)
        for criterion in new_rubric.criteria
        if criterion.is_function and criterion.check
    }
    for key, criterion in zip(plan.keys, plan.rubric.criteria, strict=True):
        check = criterion.check
        if not check or criterion.key not in new_code:
            continue
        is_edited = new_code[criterion.key] != (check.code, check.state)
        if is_edited and check not in (row_criterion.check for row_criterion in plan.row.criteria):
            yield key


def _keys_with_gaps(stored: StoredGroup, available_judges: set[str | None]) -> Iterator[str]:
    """Yields the key of each criterion on which one of these judges owes any rollout a verdict.

    A judged criterion is asked anew for the whole group or for none of it, so that its verdicts are of one kind.

    `available_judges` has their names, with None for the main judge. A verdict is owed if it is missing, or if
    something else, such as a student's, stands in for it.
    """
    for index, criterion in enumerate(stored.plan.rubric.criteria):
        has_gap = any(_is_a_gap(score, index) for score in stored.scores)
        if has_gap and not criterion.check and criterion.judge in available_judges:
            yield stored.plan.keys[index]


def _is_a_gap(score: Score, index: int) -> bool:
    """Returns whether the judge owes the verdict at `index`: it is missing, or something else stands in for it."""
    verdict = score.verdicts[index]
    return score.is_blamed or verdict.by_student or (verdict.p is None and score.lacks_a_verdict)


def _reusable_verdicts(plan: Plan, score: Score, stale_keys: set[str]) -> Known:
    """Returns one rollout's verdicts by key, without those that are missing or stale.

    `stale_keys` are those of the criteria to be decided again. One that is judged per turn has a value for each turn.
    """
    reusable: dict[str, Any] = {}
    for key, verdict in zip(plan.keys, score.verdicts, strict=True):
        if verdict.p is not None and key not in stale_keys:
            reusable[key] = verdict.turns or verdict.p
    return reusable


def _text_only(group: Group) -> Group:
    """Returns the group without the images in its prompts and responses."""
    rollouts = (
        replace(rollout, prompt=without_images(rollout.prompt), response=without_images(rollout.response))
        for rollout in group.rollouts
    )
    return replace(group, rollouts=tuple(rollouts))
