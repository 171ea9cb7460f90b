"""Keeps the patterns that requests bring from holding up the service."""

import signal
from collections.abc import Sequence
from typing import Any

from anyio import BrokenWorkerProcess, CapacityLimiter, to_process, to_thread

from rubricate.core import Check, Criterion, Group, InputError, Known, Rubric, located, quoted
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rubrics.loading import inline_rubric, looks_like_a_path
from rubricate.judging.checks.catalog import built_in_verdict

# Of processor time, so that a busy machine refuses no rubric.
_SECONDS_TO_READ = 4
_AT_ONCE = 4


class Patterns:
    """Compiles and runs regex checks off the event loop, a few at a time."""

    def __init__(self, show_thinking: bool, reading: ReadOptions) -> None:
        self._reading = reading
        self._show_thinking = show_thinking
        # Apart, so that slow patterns in some requests never hold up those that bring none.
        self._service_limiter = CapacityLimiter(_AT_ONCE)
        self._request_limiter = CapacityLimiter(_AT_ONCE)

    async def with_rubric_read(self, row: dict[str, Any]) -> dict[str, Any]:
        """Returns the row with its rubric read in another process, if the rubric is text or may hold a pattern.

        Reading a rubric compiles its patterns, and one that is text is itself read with patterns.
        """
        rubric = row.get("rubric")
        may_be_slow = bool(rubric.strip()) if isinstance(rubric, str) else "pattern" in str(rubric).lower()
        if not may_be_slow:
            return row
        with located(field="rubric"):
            try:
                parsed = await to_process.run_sync(
                    _read_within_time_limit, rubric, self._reading, limiter=self._request_limiter
                )
            except BrokenWorkerProcess:
                raise InputError(f"it takes over {_SECONDS_TO_READ} s to read; simplify its patterns") from None
        return row | {"rubric": parsed}

    async def verdicts(self, group: Group, service_criteria: Sequence[Criterion]) -> tuple[Known, ...]:
        """Returns each rollout's verdicts on the regex checks, which the pipeline then has no need to run.

        The checks are those in the group's own rubric, and those among `service_criteria`, the service's rubric.
        """
        request_checks = _regex_checks_in(group.rubric.criteria)
        checks = _regex_checks_in(service_criteria) | request_checks
        if not checks:
            return ()
        limiter = self._request_limiter if request_checks else self._service_limiter
        return await to_thread.run_sync(self._search, checks, group, limiter=limiter)

    def _search(self, checks: dict[str, Check], group: Group) -> tuple[Known, ...]:
        """Runs the checks on each rollout as it is judged, and returns each rollout's verdicts by criterion key."""
        verdicts = []
        for rollout in group.rollouts:
            judged = rollout.as_judged(self._show_thinking)
            verdicts.append({key: built_in_verdict(check, judged) for key, check in checks.items()})
        return tuple(verdicts)


def _regex_checks_in(criteria: Sequence[Criterion]) -> dict[str, Check]:
    """Returns the regex checks that apply to a whole response, by criterion key."""
    return {
        criterion.key: criterion.check
        for criterion in criteria
        if criterion.check and criterion.check.test == "regex" and not criterion.per_turn
    }


def _read_within_time_limit(rubric: Any, reading: ReadOptions) -> Rubric:
    """Parses a request's rubric under the options in `reading`, and has this process killed if that takes too long.

    This runs in another process, as compiling has no time limit and holds the interpreter.
    """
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
