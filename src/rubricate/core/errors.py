"""Errors, named for the boundary that failed."""

import importlib.util
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)


class RubricateError(Exception):
    """Base of every error that rubricate raises on purpose."""


class InputError(RubricateError, ValueError):
    """A rubric or a rollout is malformed, or past a limit. `field` is the row's field at fault, if one is."""

    def __init__(self, *args: object, field: str | None = None) -> None:
        super().__init__(*args)
        self.field = field


class SettingsError(RubricateError, ValueError):
    """The judge cannot work as it is set up: a wrong key, an unknown model, a missing extra."""


class JudgeDownError(RubricateError):
    """Several batches in a row got no reward, so training would learn from nothing."""


class TakeoverError(RubricateError):
    """Nearly every rollout has an exploit, and evolution was told to stop training there."""


class UnscoredError(RubricateError):
    """The judge gave no usable score, where a trainer needs one."""


class StoreError(RubricateError):
    """A run folder cannot be read or written."""


class JudgmentError(Exception):
    """One verdict could not be had, as in an outage. It never reaches the caller: the rollout becomes unscored."""


class ContentError(JudgmentError):
    """One verdict could not be had, and the text that was read may be why: it was refused, say, or is too long.

    Only `judging/blame.py` decides whether the rollout is at fault, or its prompt or the judge.
    """


class LimitError(ContentError):
    """The text is past a limit of length or time, which chance cannot explain."""


def field_error(field: str, complaint: str) -> InputError:
    """Returns an error about one field of a row. In its message, `complaint` follows the field's name."""
    return InputError(f"field '{field}'{complaint}", field=field)


class located:
    """A `with` block that puts a file, a line or a field in front of any `InputError` raised inside it."""

    def __init__(self, place: str = "", field: str | None = None) -> None:
        self._place = place
        self._field = field

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError) and (self._place or self._field):
            place = f"field '{self._field}'" if self._field else self._place
            raise InputError(f"{place}: {error}", field=self._field or error.field) from None


def quoted(value: object) -> str:
    """Returns a value for an error message, cut to a readable length."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 70
    return shortener.repr(value)


def first_fault(error: ValidationError) -> str:
    """Returns the first of pydantic's complaints, as one line."""
    fault = error.errors()[0]
    message = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        return message
    return f"'{fault['loc'][0]}' is {quoted(fault['input'])}: {message[0].lower()}{message[1:]}"


def validated(model: type[M], values: Mapping[str, Any], kind: type[RubricateError] = SettingsError) -> M:
    """Returns the model built from `values`, or raises an error of this kind with its first complaint."""
    try:
        return model(**values)
    except ValidationError as error:
        raise kind(first_fault(error)) from None


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises `SettingsError`, with the command that installs the extra, unless all of `modules` can be imported."""
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        raise SettingsError(
            f"{purpose} needs {' and '.join(missing)}. In a clone of rubricate, run: pip install '.[{extra}]'"
        )
