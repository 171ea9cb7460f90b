"""Gets the verdicts of jobs' checks."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Coroutine, Sequence
from functools import partial
from typing import Any, NamedTuple

from rubricate.core import Check, Criterion, Job, Rollout
from rubricate.judging import blame
from rubricate.judging.checks import Verdicts, run_check
from rubricate.judging.scores import Distinct, Places, as_result, parts_for, put
from rubricate.models.protocol import Result


class _Column(NamedTuple):
    """One group's entries, or their turns, under the check at the place `at` of their plan."""

    entries: list[Distinct]
    at: int
    criterion: Criterion
    check: Check


def start_checks(
    jobs: Sequence[Job], entries: Sequence[list[Distinct]], slots: asyncio.Semaphore, is_dry: bool
) -> list[Awaitable[None]]:
    """Runs the plain checks now, on this thread, and returns the work that is left for the async ones."""
    batches: dict[object, list[_Column]] = defaultdict(list)
    for number, job in enumerate(jobs):
        for at, criterion in enumerate(job.plan.rubric.criteria):
            if check := criterion.check:
                column = _Column(parts_for(entries[number], at, criterion), at, criterion, check)
                batches[_batch_key(check, number)].append(column)

    pending: list[Awaitable[None]] = []
    for columns in batches.values():
        places = [(entry, c.at) for c in columns for entry in c.entries if c.at not in entry.results]
        verdicts: Verdicts | Awaitable[Verdicts]
        # The user's own check may call something that is paid for.
        if is_dry or not places:
            verdicts = [0.0] * len(places)
        else:
            verdicts = run_check(columns[0].check, [entry.rollout for entry, _ in places], slots)
        if isinstance(verdicts, list):
            put(places, verdicts)
            _run_here(_settle(columns, slots))
        else:
            pending.append(_finish(columns, places, verdicts, slots))
    return pending


def _batch_key(check: Check, job_number: int) -> object:
    """Rows that bring the same function share its batch. Built-in checks go by group, to share its words."""
    scope = None if callable(check.test) else job_number
    return id(check.test), check.argument, check.is_penalty, check.takes_batch, check.reads, scope


async def _finish(
    columns: list[_Column], places: Places, verdicts: Awaitable[Verdicts], slots: asyncio.Semaphore
) -> None:
    put(places, await verdicts)
    await _settle(columns, slots)


async def _settle(columns: list[_Column], slots: asyncio.Semaphore) -> None:
    for entries, at, criterion, check in columns:
        if blame.has_suspects(entries, at):
            await blame.settle(entries, at, criterion, partial(_ask, check, slots))


async def _ask(check: Check, slots: asyncio.Semaphore, rollout: Rollout) -> Result:
    verdicts = run_check(check, [rollout], slots)
    [verdict] = verdicts if isinstance(verdicts, list) else await verdicts
    return as_result(verdict)


def _run_here(work: Coroutine[Any, Any, None]) -> None:
    """Runs a coroutine that never has to wait. A plain check is promised the caller's thread, which has no loop."""
    for _ in work.__await__():
        raise RuntimeError("a check was plain for one rollout and async for another")
