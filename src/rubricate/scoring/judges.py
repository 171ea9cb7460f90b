"""Reads the arguments `judge` and `judges`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.core import SettingsError, quoted, require_extra
from rubricate.judging.judges.opening import JudgeChoice
from rubricate.judging.protocol import Judge
from rubricate.models.settings import MODEL_OPTIONS, ModelSettings, key_variable, origin_of
from rubricate.scoring.templates import templates_from
from rubricate.student import DESCRIPTION

_NOT_FOR_USERS = {"token_budget", "role", "refusal", "key_variables"}
_OWN_SETTINGS = sorted(MODEL_OPTIONS - _NOT_FOR_USERS | {"templates"})
_VARIABLES_OF_ROLES = set(map(key_variable, ("writer", "analyst", "second judge", "embedder")))


def judge_in(judge: Any, argument: str = "'judge'") -> tuple[str, Judge | None]:
    """Returns the judge's name and, unless that is a model's, the user's object."""
    if isinstance(judge, str | os.PathLike):
        return os.fspath(judge), _student_in(os.fspath(judge))
    if isinstance(judge, type) or not callable(getattr(judge, "verdicts", None)):
        raise SettingsError(f"{argument} is {quoted(judge)}: expected a model's name, or an object with 'verdicts'")
    return type(judge).__name__, judge


def _student_in(name: str) -> Judge | None:
    folder = Path(os.path.expanduser(name))  # noqa: PTH111
    if not (name and os.path.isfile(folder / DESCRIPTION)):  # noqa: PTH113
        return None
    require_extra("student", "A student", "sklearn")
    from rubricate.student.saved import SavedStudent

    return SavedStudent(folder)


def named_judges(given: Any, main: ModelSettings, hardware: Mapping[str, Any]) -> dict[str, JudgeChoice]:
    """`hardware` has the `device` and `dtype` for those that run in process."""
    if not isinstance(given or {}, Mapping) or not all(isinstance(name, str) and name for name in given or ()):
        raise SettingsError("'judges' must be a mapping from a name to a judge")
    choices = {name: _choice(name, judge, main, hardware) for name, judge in (given or {}).items()}
    _check_key_variables([choice.model for choice in choices.values()])
    return choices


def _check_key_variables(judges: list[ModelSettings]) -> None:
    """Names such as "a-b" and "a_b" spell one variable, whose key would then go to both servers."""
    origins: dict[str, str] = {}
    for judge in judges:
        variable, origin = judge.key_variables[0], origin_of(judge.base_url or "")
        if origin and origins.setdefault(variable, origin) != origin:
            raise SettingsError(f"judges on two servers would share the key in {variable}; rename one of them")


def _choice(name: str, given: Any, main: ModelSettings, hardware: Mapping[str, Any]) -> JudgeChoice:
    """It is in process unless it has a server of its own."""
    options = dict(given) if isinstance(given, Mapping) else {"judge": given}
    if unknown := [key for key in options if key not in _OWN_SETTINGS]:
        raise SettingsError(f"the judge {quoted(name)} has {quoted(unknown[0])}; expected {', '.join(_OWN_SETTINGS)}")
    model, own = judge_in(options.pop("judge", None), f"the judge {quoted(name)}")
    url, templates = options.pop("base_url", None), templates_from(options.pop("templates", None))
    shared = {key: getattr(main, key) for key in ("cache", "timeout", "retries")}
    shared |= {} if url else {"base_url": None, "api_key": None, **hardware}
    # A judge that is called "writer" must not be sent the writer's key.
    key_name = f"judge {name}" if key_variable(name) in _VARIABLES_OF_ROLES else name
    return JudgeChoice(main.for_role(f"{name} judge", model, url, key_name, **shared | options), own, templates)
