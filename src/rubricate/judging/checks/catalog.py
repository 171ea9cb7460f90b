"""Verdicts that code decides. The built-in checks and the user's functions are called in the same way."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any

from rubricate.core import Check, JudgmentError, Rollout
from rubricate.judging import guard
from rubricate.judging.checks import text_checks, tool_checks
from rubricate.judging.checks.call_lines import line_of
from rubricate.judging.protocol import outcome_of, verdicts_in
from rubricate.models.background import gather_or_cancel

# It takes the response's text, and whatever in `_OFFERED` it has a parameter for. It returns a number from 0 to 1.
CheckFunction = Callable[..., Any]
Verdicts = list[float | JudgmentError]

# A built-in one returns how badly the rollout fails. Any parameter that is not offered is a key of its entry.
TEXT_CHECKS: dict[str, CheckFunction] = {
    "regex": text_checks.regex,
    "max_words": text_checks.max_words,
    "min_words": text_checks.min_words,
    "valid_json": text_checks.valid_json,
    "no_repetition": text_checks.no_repetition,
    "no_prompt_copy": text_checks.no_prompt_copy,
    "no_prompt_echo": text_checks.no_prompt_echo,
    "no_phrase": text_checks.no_phrase,
    "no_stuffing": text_checks.no_stuffing,
}
TOOL_CHECKS: dict[str, CheckFunction] = {
    "outcome": tool_checks.outcome,
    "calls_tool": tool_checks.calls_tool,
    "max_tool_calls": tool_checks.max_tool_calls,
    "no_repeated_calls": tool_checks.no_repeated_calls,
    "valid_tool_calls": tool_checks.valid_tool_calls,
}
CHECKS = TEXT_CHECKS | TOOL_CHECKS
# A rubric cannot name the guard's.
_BUILT_IN: dict[str, CheckFunction] = CHECKS | {"no_recital": guard.no_recital, "no_blanks": guard.no_blanks}


def calls_text(rollout: Rollout) -> str:
    """Returns the names and arguments of the response's tool calls, a call a line. `reads: calls` reads this."""
    return "\n".join(map(line_of, rollout.calls))


def _other_columns(rollout: Rollout) -> dict[str, Any]:
    """Returns the other columns of the rollout's row. Raises `JudgmentError` for a rollout from a run folder."""
    if rollout.row is None:
        raise JudgmentError("the check asks for the 'row', whose other columns a run folder does not keep")
    return dict(rollout.row)


_OFFERED: dict[str, Callable[[Rollout], Any]] = {
    "prompt": lambda rollout: rollout.prompt_text,
    "prompt_turns": lambda rollout: [turn.text for turn in rollout.prompt],
    "reference": lambda rollout: rollout.reference or None,
    "messages": lambda rollout: rollout.messages,
    "tools": lambda rollout: rollout.tool_schemas,
    "outcome": lambda rollout: rollout.outcome,
    "row": _other_columns,
}
_FOR_BUILT_INS = _OFFERED | {"text": attrgetter("text"), "calls": attrgetter("calls")}
# An agent has to say things again, as when it asks for confirmation, so its own earlier turns are no prompt to copy.
_FOR_BUILT_INS["prompt_turns"] = lambda rollout: [turn.text for turn in rollout.prompt if turn.role != "assistant"]
_NO_DEFAULT = inspect.Parameter.empty
_TEXTS: dict[str, Callable[[Rollout], str]] = {
    "answer": attrgetter("text"),
    "thinking": lambda rollout: "\n".join(parts.thinking for parts in rollout.parts if parts.thinking),
    "raw": lambda rollout: "\n".join(parts.raw for parts in rollout.parts if parts.raw),
    "calls": calls_text,
}


@cache
def settings_of(name: str) -> dict[str, inspect.Parameter]:
    """Returns the keys, such as `limit`, that a built-in check takes in a rubric. Those with a default are optional."""
    parameters = inspect.signature(_BUILT_IN[name]).parameters
    return {key: parameter for key, parameter in parameters.items() if key not in _FOR_BUILT_INS}


def settings_in(check: Check) -> dict[str, Any]:
    """Returns the settings that a built-in check was given, by their keys."""
    values = check.argument if isinstance(check.argument, tuple) else (check.argument,)
    keys = settings_of(str(check.test))
    return {key: value for key, value in zip(keys, values, strict=False) if value is not None}


def asks_for(check: Check) -> list[str]:
    """Returns what a check is given of a rollout besides its text."""
    function = _BUILT_IN.get(check.test) if isinstance(check.test, str) else check.test
    return [name for name in _parameter_defaults(function) if name in _OFFERED] if function else []


def run_built_in(check: Check, rollout: Rollout) -> float:
    """Returns 1 where the rollout passes and 0 where it fails or, for a penalty, how badly it fails."""
    failure = _bind_built_in(check)(rollout)
    if check.test == "outcome" and not check.is_penalty:
        return rollout.outcome or 0.0
    return failure if check.is_penalty else float(failure == 0)


def run_check(check: Check, rollouts: Sequence[Rollout], slots: asyncio.Semaphore) -> Verdicts | Awaitable[Verdicts]:
    """Returns a verdict for each rollout. For an async function they must be awaited, and `slots` bounds its calls."""
    if not callable(check.test):
        return [built_in_verdict(check, rollout) for rollout in rollouts]
    call_function = _bind_function(check.test, check)
    verdicts_per_call = len(rollouts) if check.takes_batch else 1

    def value_or_error(rollout_or_batch: Rollout | Sequence[Rollout]) -> Any:
        try:
            return call_function(rollout_or_batch)
        except (Exception, SystemExit) as error:
            return error

    async def await_in_a_slot(value: Any) -> Any:
        async with slots:
            return await outcome_of(value)

    async def await_verdicts(values: list[Any]) -> Verdicts:
        outcomes = await gather_or_cancel(map(await_in_a_slot, values))
        return _read_verdicts(check, outcomes, verdicts_per_call)

    returned = [value_or_error(rollouts)] if check.takes_batch else list(map(value_or_error, rollouts))
    if any(map(inspect.isawaitable, returned)):
        return await_verdicts(returned)
    return _read_verdicts(check, returned, verdicts_per_call)


def _read_verdicts(check: Check, outcomes: list[Any], verdicts_per_call: int) -> Verdicts:
    """Returns the verdicts in what each call of a user's check returned or raised. A penalty's are inverted.

    `outcomes` has that value or exception for each call. A user's check says how well a rollout passes, and a penalty's
    verdict is how badly it fails.
    """
    verdicts: Verdicts = []
    for outcome in outcomes:
        is_single_value = not (check.takes_batch or isinstance(outcome, BaseException))
        verdicts += verdicts_in([outcome] if is_single_value else outcome, verdicts_per_call, "the check")
    if check.is_penalty:
        return [1 - verdict if isinstance(verdict, float) else verdict for verdict in verdicts]
    return verdicts


def built_in_verdict(check: Check, rollout: Rollout) -> float | JudgmentError:
    """Returns what `run_built_in` does, or the error that it raises."""
    try:
        return run_built_in(check, rollout)
    except JudgmentError as failure:
        return failure


@lru_cache(1024)
def _bind_built_in(check: Check) -> Callable[[Rollout], float]:
    """Returns a function that runs a built-in check, with its settings, on a rollout, and says how badly it fails."""
    function = _BUILT_IN.get(str(check.test))
    if function is None:
        raise JudgmentError("the check was a Python function, and the run holds no verdict from it")
    offered = _FOR_BUILT_INS | {"text": _TEXTS[check.reads]}
    settings = settings_in(check)
    readers = {name: offered[name] for name in _parameter_defaults(function) if name in offered}

    def failure_of(rollout: Rollout) -> float:
        arguments = {name: read(rollout) for name, read in readers.items()}
        failure: float = function(**arguments, **settings)
        return failure

    return failure_of


def _bind_function(function: CheckFunction, check: Check) -> Callable[[Any], Any]:
    """Returns what calls a user's function on a rollout or, if the check takes a batch, on a list of them.

    The signature is read once, as that is slow.
    """
    defaults = _parameter_defaults(function)
    read_text: Callable[[Any], Any] = _TEXTS[check.reads]
    readers: dict[str, Callable[[Any], Any]] = {name: _OFFERED[name] for name in defaults if name in _OFFERED}
    if check.takes_batch:
        read_text = partial(_read_batch, read_text)
        readers = {name: partial(_read_batch, read) for name, read in readers.items()}
    if not readers:
        return lambda source: function(read_text(source))

    def named_arguments(source: Any) -> dict[str, Any]:
        return {name: read(source) for name, read in readers.items()}

    first_parameter = next(iter(defaults))
    if first_parameter not in readers:
        return lambda source: function(read_text(source), **named_arguments(source))
    # The text goes to the first other parameter that has to be given a value, if there is one.
    unfilled = [name for name, default in defaults.items() if name not in readers and default is _NO_DEFAULT]
    if unfilled:
        readers[unfilled[0]] = read_text
    return lambda source: function(**named_arguments(source))


def _read_batch(read: Callable[[Rollout], Any], rollouts: Sequence[Rollout]) -> list[Any]:
    return [read(rollout) for rollout in rollouts]


def _parameter_defaults(function: CheckFunction) -> dict[str, Any]:
    """Returns the default of each named parameter."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some of Python's own functions have none
        return {}
    return {parameter.name: parameter.default for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD}
