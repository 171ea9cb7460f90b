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
from rubricate.models.background import together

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
    "thinking": lambda rollout: "\n".join(each.thinking for each in rollout.parts if each.thinking),
    "raw": lambda rollout: "\n".join(each.raw for each in rollout.parts if each.raw),
    "calls": calls_text,
}


@cache
def settings_of(name: str) -> dict[str, inspect.Parameter]:
    """Returns the keys, such as `limit`, that a built-in check takes in a rubric. Those with a default are optional."""
    return {
        key: each for key, each in inspect.signature(_BUILT_IN[name]).parameters.items() if key not in _FOR_BUILT_INS
    }


def settings_in(check: Check) -> dict[str, Any]:
    """Returns the settings that a built-in check was given, by their keys."""
    values = check.argument if isinstance(check.argument, tuple) else (check.argument,)
    return {key: value for key, value in zip(settings_of(str(check.test)), values, strict=False) if value is not None}


def asks_for(check: Check) -> list[str]:
    """Returns what a check is given of a rollout besides its text."""
    function = _BUILT_IN.get(check.test) if isinstance(check.test, str) else check.test
    return [name for name in _parameters(function) if name in _OFFERED] if function else []


def run_built_in(check: Check, rollout: Rollout) -> float:
    """Returns 1 where the rollout passes and 0 where it fails or, for a penalty, how badly it fails."""
    failure = _built_in(check)(rollout)
    if check.test == "outcome" and not check.is_penalty:
        return rollout.outcome or 0.0
    return failure if check.is_penalty else float(failure == 0)


def run_check(check: Check, rollouts: Sequence[Rollout], slots: asyncio.Semaphore) -> Verdicts | Awaitable[Verdicts]:
    """Returns a verdict for each rollout. For an async function they must be awaited, and `slots` bounds its calls."""
    if not callable(function := check.test):
        return [built_in_verdict(check, rollout) for rollout in rollouts]
    caller, size = _caller(function, check), len(rollouts) if check.takes_batch else 1

    def call(given: Rollout | Sequence[Rollout]) -> Any:
        try:
            return caller(given)
        except (Exception, SystemExit) as error:
            return error

    async def awaited(value: Any) -> Any:
        async with slots:
            return await outcome_of(value)

    def verdicts(values: list[Any]) -> Verdicts:
        lists = (value if check.takes_batch or isinstance(value, BaseException) else [value] for value in values)
        passed = (p for each in lists for p in verdicts_in(each, size, "the check"))
        return [1 - p if check.is_penalty and isinstance(p, float) else p for p in passed]

    async def later() -> Verdicts:
        return verdicts(await together(map(awaited, returned)))

    returned = [call(rollouts)] if check.takes_batch else list(map(call, rollouts))
    return later() if any(map(inspect.isawaitable, returned)) else verdicts(returned)


def built_in_verdict(check: Check, rollout: Rollout) -> float | JudgmentError:
    """Returns what `run_built_in` does, or the error that it raises."""
    try:
        return run_built_in(check, rollout)
    except JudgmentError as failure:
        return failure


@lru_cache(1024)
def _built_in(check: Check) -> Callable[[Rollout], float]:
    if (function := _BUILT_IN.get(str(check.test))) is None:
        raise JudgmentError("the check was a Python function, and the run holds no verdict from it")
    offered, settings = _FOR_BUILT_INS | {"text": _TEXTS[check.reads]}, settings_in(check)
    asked = {name: offered[name] for name in _parameters(function) if name in offered}
    return lambda rollout: function(**{name: read(rollout) for name, read in asked.items()}, **settings)


def _caller(function: CheckFunction, check: Check) -> Callable[[Any], Any]:
    """Returns what calls a function on a rollout, or on a list of them. The signature is read once, as that is slow."""
    parameters, reads = _parameters(function), _OFFERED | {"": _TEXTS[check.reads]}
    if check.takes_batch:
        reads = {name: partial(lambda read, batch: [*map(read, batch)], read) for name, read in reads.items()}
    text, asked = reads[""], {name: reads[name] for name in parameters if name in _OFFERED}
    if not asked:
        return lambda given: function(text(given))
    if next(iter(parameters)) in asked:
        # The text goes to the first other parameter that has to be given a value, if there is one.
        unfilled = [name for name, default in parameters.items() if name not in asked and default is _NO_DEFAULT]
        asked |= dict.fromkeys(unfilled[:1], text)
        return lambda given: function(**{name: read(given) for name, read in asked.items()})
    return lambda given: function(text(given), **{name: read(given) for name, read in asked.items()})


def _parameters(function: CheckFunction) -> dict[str, Any]:
    """Returns the default of each named parameter."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some of Python's own functions have none
        return {}
    return {parameter.name: parameter.default for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD}
