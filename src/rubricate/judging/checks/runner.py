"""Gets the verdicts of jobs' checks."""

import asyncio
from collections.abc import Awaitable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from rubricate.core import Check, Criterion, Job, JudgmentError
from rubricate.judging import blame
from rubricate.judging.checks.catalog import Verdicts, run_check
from rubricate.judging.checks.tool_checks import RowError
from rubricate.judging.scores import Distinct, Places, as_result, parts_for, put
from rubricate.models import background
from rubricate.models.protocol import Answer, Result

_FUNCTIONS_REMEMBERED = 1024


class _Column(NamedTuple):
    """One group's entries, or their turns, under the check at `criterion_index` in their plan."""

    entries: list[Distinct]
    criterion_index: int
    criterion: Criterion


class _Batch(NamedTuple):
    """The columns that get their verdicts from one run of a check."""

    check: Check
    columns: list[_Column]


class CheckRunner:
    """Runs jobs' checks in batches, and settles the blame for their failures.

    `slots` bounds the calls of async checks that are under way.
    """

    def __init__(self, slots: asyncio.Semaphore) -> None:
        self._slots = slots
        # By the id of a function. A check may raise on most texts, so one that it has read is its best control.
        self._last_answered: dict[int, blame.Response] = {}

    def start(self, jobs: Sequence[Job], entries: Sequence[list[Distinct]], is_dry: bool) -> list[Awaitable[None]]:
        """Runs the plain checks now, on this thread, and returns the work that is left for the async ones.

        `entries` has each job's distinct rollouts, in whose `results` the verdicts are stored. `is_dry` marks a dry
        run, in which the user's own functions are not called.
        """
        pending: list[Awaitable[None]] = []
        for batch in _batches(jobs, entries):
            places = _open_places(batch)
            verdicts: Verdicts | Awaitable[Verdicts]
            # The user's own check may call something that is paid for. It is taken to pass, which costs the most.
            if (is_dry and callable(batch.check.test)) or not places:
                verdicts = [1 - batch.columns[0].criterion.worst] * len(places)
            else:
                verdicts = run_check(batch.check, [entry.rollout for entry, _ in places], self._slots)
            if isinstance(verdicts, list):
                self._finish_plain(batch, places, verdicts)
            else:
                pending.append(self._finish_async(batch, places, verdicts))
        return pending

    def _finish_plain(self, batch: _Batch, places: Places, verdicts: Verdicts) -> None:
        """Stores the verdicts of a check that is not async, and finds on this thread who caused any failures.

        `places` says where each verdict goes: to a distinct rollout, under a criterion's index.
        """
        put(places, verdicts)
        self._remember_a_control(batch)
        for column in filter(_has_failure, batch.columns):
            _run_without_a_loop(self._settle(batch.check, column, partial(self._ask_plain, batch.check)))

    async def _finish_async(self, batch: _Batch, places: Places, verdicts: Awaitable[Verdicts]) -> None:
        """Awaits and stores an async check's verdicts, and finds who caused any failures.

        `places` says where each verdict goes: to a distinct rollout, under a criterion's index.
        """
        put(places, await verdicts)
        self._remember_a_control(batch)
        for column in filter(_has_failure, batch.columns):
            await self._settle(batch.check, column, partial(self._ask_async, batch.check))

    async def _settle(self, check: Check, column: _Column, ask: blame.Ask) -> None:
        """Charges a rollout with a failure that it caused, and the whole group with one that its row did.

        `column` is one group's rollouts under this check, and `ask` runs the check again on one of them.
        """
        entries, index, criterion = column
        await blame.settle(entries, index, criterion, ask, self._last_answered.get(id(check.test)))
        row_errors = [entry.results[index] for entry in entries if isinstance(entry.results[index], RowError)]
        if row_errors:
            for entry in entries:
                entry.results[index] = row_errors[0]

    def _remember_a_control(self, batch: _Batch) -> None:
        """Remembers a response on which a user's check gave a verdict, as a control for its later failures.

        If the check fails on another response and still works on this one, that other response is to blame.
        """
        if not callable(batch.check.test):
            return
        if len(self._last_answered) > _FUNCTIONS_REMEMBERED:
            self._last_answered.clear()
        for entries, index, _ in batch.columns:
            for entry in entries:
                if isinstance(entry.results[index], Answer) and not entry.is_empty:
                    self._last_answered[id(batch.check.test)] = entry.rollout.response
                    return

    async def _ask_plain(self, check: Check, entry: Distinct) -> Result:
        """Runs a plain check on one entry. This is a coroutine because `blame` takes one, but it never awaits."""
        verdicts = run_check(check, [entry.rollout], self._slots)
        if not isinstance(verdicts, list):
            # The function raised for every rollout before it could show that it is async.
            verdicts = background.result_of(background.submit(_awaited(verdicts)))
        return as_result(verdicts[0])

    async def _ask_async(self, check: Check, entry: Distinct) -> Result:
        verdicts = await _awaited(run_check(check, [entry.rollout], self._slots))
        return as_result(verdicts[0])


def _batches(jobs: Sequence[Job], entries: Sequence[list[Distinct]]) -> list[_Batch]:
    """Returns the jobs' checks in batches, each of which is one check with all the rollouts that it is run on at once.

    `entries` has each job's distinct rollouts.
    Rows that bring the same function share its batch. Built-in checks go by group, to share its words.
    """
    batches: dict[object, _Batch] = {}
    for number, job in enumerate(jobs):
        for index, criterion in enumerate(job.plan.rubric.criteria):
            if check := criterion.check:
                scope = None if callable(check.test) else number
                key = id(check.test), check.argument, check.is_penalty, check.takes_batch, check.reads, scope
                batch = batches.setdefault(key, _Batch(check, []))
                batch.columns.append(_Column(parts_for(entries[number], index, criterion), index, criterion))
    return list(batches.values())


def _open_places(batch: _Batch) -> Places:
    """Returns the verdicts that a batch still lacks, each as a distinct rollout and a criterion's index."""
    places: Places = []
    for entries, index, _ in batch.columns:
        places += [(entry, index) for entry in entries if index not in entry.results]
    return places


def _has_failure(column: _Column) -> bool:
    return any(isinstance(entry.results[column.criterion_index], JudgmentError) for entry in column.entries)


async def _awaited(verdicts: Verdicts | Awaitable[Verdicts]) -> Verdicts:
    return verdicts if isinstance(verdicts, list) else await verdicts


def _run_without_a_loop(work: Coroutine[Any, Any, None]) -> None:
    """Runs a coroutine that never has to wait, and so ends at its first step.

    It uses no event loop because a plain check is promised the caller's thread.
    """
    with suppress(StopIteration):
        work.send(None)
