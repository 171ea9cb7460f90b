"""Keeps the patterns that requests bring from holding up the service."""

import signal
from collections.abc import Sequence
from typing import Any

from anyio import BrokenWorkerProcess, CapacityLimiter, to_process, to_thread

from rubricate.core import Check, Criterion, Group, InputError, Known, Rubric, located, quoted
from rubricate.inputs.read_options import Reading
from rubricate.inputs.rubrics.loading import inline_rubric, looks_like_a_path
from rubricate.judging.checks.catalog import built_in_verdict

# Of processor time, so that a busy machine refuses no rubric.
_SECONDS_TO_READ = 4
_AT_ONCE = 4


class Patterns:
    def __init__(self, show_thinking: bool, reading: Reading) -> None:
        self._reading = reading
        self._show_thinking = show_thinking
        # Apart, so that slow patterns in some requests never hold up those that bring none.
        self._own, self._brought = CapacityLimiter(_AT_ONCE), CapacityLimiter(_AT_ONCE)

    async def with_rubric_read(self, row: dict[str, Any]) -> dict[str, Any]:
        """Reading a rubric compiles its patterns, and one that is text is itself read with patterns."""
        rubric = row.get("rubric")
        if not (rubric.strip() if isinstance(rubric, str) else "pattern" in str(rubric).lower()):
            return row
        with located(field="rubric"):
            try:
                return row | {"rubric": await to_process.run_sync(_read, rubric, self._reading, limiter=self._brought)}
            except BrokenWorkerProcess:
                raise InputError(f"it takes over {_SECONDS_TO_READ} s to read; simplify its patterns") from None

    async def verdicts(self, group: Group, own: Sequence[Criterion]) -> tuple[Known, ...]:
        """Returns each rollout's verdicts on the regex checks, which the pipeline then has no need to run."""
        brought = _patterns_in(group.rubric.criteria)
        if not (checks := _patterns_in(own) | brought):
            return ()
        return await to_thread.run_sync(self._search, checks, group, limiter=self._brought if brought else self._own)

    def _search(self, checks: dict[str, Check], group: Group) -> tuple[Known, ...]:
        judged = (rollout.as_judged(self._show_thinking) for rollout in group.rollouts)
        return tuple({key: built_in_verdict(check, each) for key, check in checks.items()} for each in judged)


def _patterns_in(criteria: Sequence[Criterion]) -> dict[str, Check]:
    return {c.key: c.check for c in criteria if c.check and c.check.test == "regex" and not c.per_turn}


def _read(rubric: Any, reading: Reading) -> Rubric:
    """This runs in another process, as compiling has no time limit and holds the interpreter."""
    if isinstance(rubric, str) and looks_like_a_path(rubric):
        raise InputError(f"a request cannot name a file; send the criteria, not {quoted(rubric)}")
    # A signal to the service's whole process group must leave the work in flight alone.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Unhandled, this one ends the process, wherever it is stuck.
    signal.setitimer(signal.ITIMER_PROF, _SECONDS_TO_READ)
    try:
        return inline_rubric(rubric, "", reading)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
