"""Gets the verdicts of jobs' checks."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from rubricate.core import Check, Criterion, Job
from rubricate.judging import blame
from rubricate.judging.checks import Verdicts, run_check
from rubricate.judging.scores import Distinct, Places, as_result, parts_for, put
from rubricate.judging.tool_checks import RowError
from rubricate.models import background
from rubricate.models.protocol import Answer, Result

_FUNCTIONS_REMEMBERED = 1024


class _Column(NamedTuple):
    """One group's entries, or their turns, under the check at the place `at` of their plan."""

    entries: list[Distinct]
    at: int
    criterion: Criterion
    check: Check


class CheckRunner:
    """`slots` bounds the calls of async checks that are under way."""

    def __init__(self, slots: asyncio.Semaphore) -> None:
        self._slots = slots
        # By the id of a function. A check may raise on most texts, so one that it has read is its best control.
        self._last_answered: dict[int, blame.Response] = {}

    def start(self, jobs: Sequence[Job], entries: Sequence[list[Distinct]], is_dry: bool) -> list[Awaitable[None]]:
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
                verdicts = run_check(columns[0].check, [entry.rollout for entry, _ in places], self._slots)
            if isinstance(verdicts, list):
                put(places, verdicts)
                _run_here(self._settle(columns, may_wait=False))
            else:
                pending.append(self._finish(columns, places, verdicts))
        return pending

    async def _finish(self, columns: list[_Column], places: Places, verdicts: Awaitable[Verdicts]) -> None:
        put(places, await verdicts)
        await self._settle(columns, may_wait=True)

    async def _settle(self, columns: list[_Column], may_wait: bool) -> None:
        check = columns[0].check
        if callable(check.test):
            self._remember_an_answered(columns)
        for entries, at, criterion, _ in columns:
            if blame.has_suspects(entries, at):
                ask = partial(self._ask, check, may_wait)
                await blame.settle(entries, at, criterion, ask, self._last_answered.get(id(check.test)))
            failure = next((entry.results[at] for entry in entries if isinstance(entry.results[at], RowError)), None)
            if failure:
                put([(entry, at) for entry in entries], [failure] * len(entries))

    def _remember_an_answered(self, columns: list[_Column]) -> None:
        if len(self._last_answered) > _FUNCTIONS_REMEMBERED:
            self._last_answered.clear()
        for entries, at, _, check in columns:
            for entry in entries:
                if isinstance(entry.results[at], Answer) and not entry.is_empty:
                    self._last_answered[id(check.test)] = entry.rollout.response
                    return

    async def _ask(self, check: Check, may_wait: bool, entry: Distinct) -> Result:
        verdicts = run_check(check, [entry.rollout], self._slots)
        if isinstance(verdicts, list):
            return as_result(verdicts[0])
        if may_wait:
            return as_result((await verdicts)[0])
        # The function raised for every rollout before it could show that it is async.
        return as_result(background.result_of(background.submit(_awaited(verdicts)))[0])


async def _awaited(verdicts: Awaitable[Verdicts]) -> Verdicts:
    return await verdicts


def _batch_key(check: Check, job_number: int) -> object:
    """Rows that bring the same function share its batch. Built-in checks go by group, to share its words."""
    scope = None if callable(check.test) else job_number
    return id(check.test), check.argument, check.is_penalty, check.takes_batch, check.reads, scope


def _run_here(work: Coroutine[Any, Any, None]) -> None:
    """Runs a coroutine that never has to wait. A plain check is promised the caller's thread, which has no loop."""
    with suppress(StopIteration):
        work.send(None)
