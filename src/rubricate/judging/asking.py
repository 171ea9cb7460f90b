"""Gets a job's verdicts from its judges, so that no rollout gains by failing and all are judged in one way."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rubricate.core import ContentError, Criterion, Job
from rubricate.judging import blame
from rubricate.judging.protocol import Question
from rubricate.judging.scores import Distinct, NotAskedError, Places, put
from rubricate.models.background import together
from rubricate.models.protocol import Answer, Result, is_mixed

_APART = "the rollouts could not be compared in one call, so each was judged alone"


async def ask_judges(judges: Mapping[str | None, Any], job: Job, entries: list[Distinct], places: Places) -> None:
    """Fills these places of a job's entries. `judges` has each judge by its name, and the main one under None."""
    criteria, is_merged = job.plan.rubric.criteria, job.plan.merged is not None
    by_judge: dict[str | None, Places] = defaultdict(list)
    needs_overall = False
    for entry, at in places:
        if is_merged and at == 0:
            needs_overall = True
        else:
            by_judge[criteria[at].judge].append((entry, at))
    calls = [_ask_criteria(judges[name], job, own) for name, own in by_judge.items()]
    if needs_overall:
        # The whole group is judged again, since one overall verdict means something only beside the others.
        group = [entry for entry in entries if not (entry.is_empty or isinstance(entry.results.get(0), NotAskedError))]
        calls.append(_ask_overall(judges[None], job, group))
    await together(calls)


async def _ask_criteria(judge: Any, job: Job, places: Places) -> None:
    results = await judge.verdicts(_questions(job, places))
    put(places, results)
    if all(isinstance(result, Answer) for result in results) and not is_mixed(results):
        return
    by_criterion: dict[int, list[Distinct]] = defaultdict(list)
    for entry, at in places:
        by_criterion[at].append(entry)
    await together(_mend_criterion(judge, job, entries, at) for at, entries in by_criterion.items())


async def _mend_criterion(judge: Any, job: Job, entries: list[Distinct], at: int) -> None:
    async def ask(entry: Distinct) -> Result:
        results: list[Result] = await judge.verdicts(_questions(job, [(entry, at)]))
        return results[0]

    await blame.settle(entries, at, job.plan.rubric.criteria[at], ask)
    if is_mixed([entry.results[at] for entry in entries]):
        unwritten = [entry for entry in entries if _is_probability(entry.results[at])]
        await _ask_criteria(judge.in_writing(), job, [(entry, at) for entry in unwritten])


async def _ask_overall(judge: Any, job: Job, group: list[Distinct]) -> None:
    judged = await _judge_overall(judge, job, group)
    if is_mixed([entry.results[0] for entry in judged]):
        await _judge_overall(judge.in_writing(), job, judged)


async def _judge_overall(judge: Any, job: Job, group: list[Distinct]) -> list[Distinct]:
    """Returns those that were judged beside each other, as they did not spoil the call."""

    async def ask_together(entries: list[Distinct]) -> None:
        results = await judge.overall([entry.rollout for entry in entries], job.plan.merged)
        put([(entry, 0) for entry in entries], results)

    async def ask_alone(entry: Distinct) -> Result:
        results: list[Result] = await judge.overall([entry.rollout], job.plan.merged)
        return results[0]

    await ask_together(group)
    if blame.has_suspects(group, 0):
        at_fault = await blame.settle(group, 0, job.plan.rubric.criteria[0], ask_alone)
        group = [entry for entry in group if entry not in at_fault and not isinstance(entry.results[0], ContentError)]
        if group:
            await ask_together(group)
        if blame.has_suspects(group, 0):
            alone = await together(map(ask_alone, group))
            put([(entry, 0) for entry in group], [_noted(result, _APART) for result in alone])
            await blame.settle(group, 0, job.plan.rubric.criteria[0], ask_alone)
    return group


def _questions(job: Job, places: Places) -> list[Question]:
    criteria = job.plan.rubric.criteria
    protected = _judged_in(job)
    return [
        Question(entry.rollout, criteria[at], entry.turn_of, protected if criteria[at].is_guard else ())
        for entry, at in places
    ]


def _judged_in(job: Job) -> tuple[Criterion, ...]:
    own = job.plan.rubric.original.criteria
    return tuple(criterion for at in range(len(own)) for criterion in job.plan.behind(at) if not criterion.check)


def _is_probability(result: Result) -> bool:
    return isinstance(result, Answer) and result.written is False


def _noted(result: Result, note: str) -> Result:
    return replace(result, notes=(note, *result.notes)) if isinstance(result, Answer) else result
