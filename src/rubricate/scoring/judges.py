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
_NAMED_JUDGE_SETTINGS = sorted(MODEL_OPTIONS - _NOT_FOR_USERS | {"templates"})
_VARIABLES_OF_ROLES = set(map(key_variable, ("writer", "analyst", "second judge", "embedder")))


def judge_in(judge: Any, argument: str = "'judge'") -> tuple[str, Judge | None]:
    """Returns the judge's name and, unless that is a model's, the user's object or a saved student.

    `argument` is what an error calls the setting that gave `judge`.
    """
    if isinstance(judge, str | os.PathLike):
        return os.fspath(judge), _saved_student_in(os.fspath(judge))
    if isinstance(judge, type) or not callable(getattr(judge, "verdicts", None)):
        raise SettingsError(f"{argument} is {quoted(judge)}: expected a model's name, or an object with 'verdicts'")
    return type(judge).__name__, judge


def _saved_student_in(name: str) -> Judge | None:
    """Returns the student that is saved in the folder of this name, or None if there is no such student."""
    folder = Path(os.path.expanduser(name))  # noqa: PTH111
    if not (name and os.path.isfile(folder / DESCRIPTION)):  # noqa: PTH113
        return None
    require_extra("student", "A student", "sklearn")
    from rubricate.student.saved import SavedStudent

    return SavedStudent(folder)


def named_judges(judges: Any, main: ModelSettings, hardware: Mapping[str, Any]) -> dict[str, JudgeChoice]:
    """Checks the argument `judges`, and returns each judge by its name.

    `hardware` has the `device` and `dtype` for those that run in process.
    """
    judges = judges or {}
    if not isinstance(judges, Mapping) or not all(isinstance(name, str) and name for name in judges):
        raise SettingsError("'judges' must be a mapping from a name to a judge")
    choices = {name: _named_judge(name, judge, main, hardware) for name, judge in judges.items()}
    _check_key_variables([choice.model for choice in choices.values()])
    return choices


def _check_key_variables(judges: list[ModelSettings]) -> None:
    """Raises `SettingsError` if judges on two servers would read their key from the same environment variable.

    Names such as "a-b" and "a_b" spell one variable, whose key would then go to both servers.
    """
    origins: dict[str, str] = {}
    for judge in judges:
        variable = judge.key_variables[0]
        origin = origin_of(judge.base_url or "")
        if origin and origins.setdefault(variable, origin) != origin:
            raise SettingsError(f"judges on two servers would share the key in {variable}; rename one of them")


def _named_judge(name: str, entry: Any, main: ModelSettings, hardware: Mapping[str, Any]) -> JudgeChoice:
    """Returns the judge that one entry of `judges` describes. It runs in process unless it has a server of its own.

    `entry` is a model's name, the user's object or a mapping of settings. `main` is the main judge's settings, some of
    which it inherits, and `hardware` has the `device` and `dtype` for running in process.
    """
    options = dict(entry) if isinstance(entry, Mapping) else {"judge": entry}
    unknown = [key for key in options if key not in _NAMED_JUDGE_SETTINGS]
    if unknown:
        expected = ", ".join(_NAMED_JUDGE_SETTINGS)
        raise SettingsError(f"the judge {quoted(name)} has {quoted(unknown[0])}; expected {expected}")
    model_name, own_judge = judge_in(options.pop("judge", None), f"the judge {quoted(name)}")
    url = options.pop("base_url", None)
    templates = templates_from(options.pop("templates", None))

    defaults = {key: getattr(main, key) for key in ("cache", "timeout", "retries")}
    if not url:
        defaults |= {"base_url": None, "api_key": None, **hardware}
    # A judge that is called "writer" must not be sent the writer's key.
    key_name = f"judge {name}" if key_variable(name) in _VARIABLES_OF_ROLES else name
    model = main.for_role(f"{name} judge", model_name, url, key_name, **(defaults | options))
    return JudgeChoice(model, own_judge, templates)
