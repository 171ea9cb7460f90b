"""Gets a job's verdicts from its judges, so that no rollout gains by failing and all are judged in one way."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rubricate.core import ContentError, Criterion, Job
from rubricate.judging import blame
from rubricate.judging.protocol import Question
from rubricate.judging.scores import Distinct, NotAskedError, Places, put
from rubricate.models.background import gather_or_cancel
from rubricate.models.protocol import Answer, Result, is_mixed

_JUDGED_APART_NOTE = "the rollouts could not be compared in one call, so each was judged alone"


async def ask_judges(judges: Mapping[str | None, Any], job: Job, entries: list[Distinct], places: Places) -> None:
    """Asks the judges for the verdicts that `places` lists, and stores each in its entry's `results`.

    `entries` are the job's distinct rollouts, and a place is an entry with the index of a criterion.
    `judges` has each judge by its name, and the main one under None.
    """
    criteria = job.plan.rubric.criteria
    is_merged = job.plan.merged is not None
    by_judge: dict[str | None, Places] = defaultdict(list)
    needs_overall = False
    for entry, index in places:
        if is_merged and index == 0:
            needs_overall = True
        else:
            by_judge[criteria[index].judge].append((entry, index))
    calls = [_ask_criteria(judges[name], job, judge_places) for name, judge_places in by_judge.items()]
    if needs_overall:
        # The whole group is judged again, since one overall verdict means something only beside the others.
        group = [entry for entry in entries if not (entry.is_empty or isinstance(entry.results.get(0), NotAskedError))]
        calls.append(_ask_overall(judges[None], job, group))
    await gather_or_cancel(calls)


async def _ask_criteria(judge: Any, job: Job, places: Places) -> None:
    """Gets and stores one judge's verdict for each of `places`: a distinct rollout and a criterion's index.

    If any failed, or the judge wrote some out as text and gave others as probabilities, it looks at them again.
    """
    results = await judge.verdicts(_questions(job, places))
    put(places, results)
    if all(isinstance(result, Answer) for result in results) and not is_mixed(results):
        return
    by_criterion: dict[int, list[Distinct]] = defaultdict(list)
    for entry, index in places:
        by_criterion[index].append(entry)
    await gather_or_cancel(
        _resolve_failures_and_mixing(judge, job, entries, index) for index, entries in by_criterion.items()
    )


async def _resolve_failures_and_mixing(judge: Any, job: Job, entries: list[Distinct], index: int) -> None:
    """Gives the worst verdict to those of the distinct rollouts, `entries`, that made the criterion at `index` fail.

    If the judge wrote only some verdicts out as text, it has the rest written too, since the two kinds do not compare.
    """

    async def ask(entry: Distinct) -> Result:
        results: list[Result] = await judge.verdicts(_questions(job, [(entry, index)]))
        return results[0]

    await blame.settle(entries, index, job.plan.rubric.criteria[index], ask)
    if is_mixed([entry.results[index] for entry in entries]):
        unwritten = [entry for entry in entries if _is_probability(entry.results[index])]
        await _ask_criteria(judge.in_writing(), job, [(entry, index) for entry in unwritten])


async def _ask_overall(judge: Any, job: Job, group: list[Distinct]) -> None:
    """Gets the group's overall verdicts. If only some were written, it asks for all of them again in writing."""
    judged = await _judge_overall(judge, job, group)
    if is_mixed([entry.results[0] for entry in judged]):
        await _judge_overall(judge.in_writing(), job, judged)


async def _judge_overall(judge: Any, job: Job, group: list[Distinct]) -> list[Distinct]:
    """Gets each rollout's one verdict on the merged criteria, and returns those that did not spoil the call.

    After a failure, those at fault get the worst verdict, and the others are asked about again without them.
    If that fails too, each is judged alone.
    """

    async def ask_together(entries: list[Distinct]) -> None:
        results = await judge.overall([entry.rollout for entry in entries], job.plan.merged)
        put([(entry, 0) for entry in entries], results)

    async def ask_alone(entry: Distinct) -> Result:
        results: list[Result] = await judge.overall([entry.rollout], job.plan.merged)
        return results[0]

    await ask_together(group)
    if not blame.has_suspects(group, 0):
        return group

    overall = job.plan.rubric.criteria[0]
    at_fault = await blame.settle(group, 0, overall, ask_alone)
    others = [entry for entry in group if entry not in at_fault and not isinstance(entry.results[0], ContentError)]
    if others:
        await ask_together(others)
    if blame.has_suspects(others, 0):
        results_alone = await gather_or_cancel(map(ask_alone, others))
        noted_results = [_with_note(result, _JUDGED_APART_NOTE) for result in results_alone]
        put([(entry, 0) for entry in others], noted_results)
        await blame.settle(others, 0, overall, ask_alone)
    return others


def _questions(job: Job, places: Places) -> list[Question]:
    """Returns the judge's question for each of `places`: a distinct rollout and a criterion's index.

    The guard's question also carries the criteria that it protects.
    """
    criteria = job.plan.rubric.criteria
    protected = _judged_criteria(job)
    return [
        Question(entry.rollout, criteria[index], entry.turn_of, protected if criteria[index].is_guard else ())
        for entry, index in places
    ]


def _judged_criteria(job: Job) -> tuple[Criterion, ...]:
    """Returns the criteria of the job's original rubric that a judge decides, with merged ones listed singly.

    In whole and rank mode, several criteria are merged into one that gets a single verdict.
    """
    judged: list[Criterion] = []
    for index in range(len(job.plan.rubric.original.criteria)):
        judged += [criterion for criterion in job.plan.behind(index) if not criterion.check]
    return tuple(judged)


def _is_probability(result: Result) -> bool:
    return isinstance(result, Answer) and result.written is False


def _with_note(result: Result, note: str) -> Result:
    return replace(result, notes=(note, *result.notes)) if isinstance(result, Answer) else result
