"""Reads and checks the argument `templates`, and finds the templates that a run began with."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.core import InputError, SettingsError, located, logger, quoted
from rubricate.inputs.text import file_errors, read_text
from rubricate.judging.opening import MAIN
from rubricate.models.prompts import EDITIONS, Templates
from rubricate.store.groups import StoredJudge

MAX_TEMPLATE_BYTES = 1024 * 1024

_BACKGROUND = {"prompt": "<the prompt>", "reference": "<the reference>", "tools": "<the tools>"}
# What each template is given. It has to show every text among them.
_GIVEN: dict[str, dict[str, Any]] = {
    "preface": {},
    "background": _BACKGROUND,
    "material": _BACKGROUND | {"response": "<the response>"},
    "pair": _BACKGROUND | {"first": "<the first>", "second": "<the second>"},
    "listing": _BACKGROUND | {"replies": ["<one reply>", "<another reply>"], "criteria": "<the criteria>"},
    "criterion": {"criterion": "<the criterion>", "has_examples": True, "is_bad": True},
    "levels": {"criterion": "<the criterion>"},
    "whole": {"criteria": "<the criteria>"},
    "overall": {},
    "which": {"criteria": "<the criteria>"},
    "guard": {},
}


def templates_from(given: Any) -> Templates:
    """Returns an edition by its name, or the newest with the files of a folder in place of its own."""
    if given is None or given in EDITIONS:
        return Templates(given) if given else Templates()
    if not isinstance(given, str | os.PathLike) or not os.path.isdir(os.path.expanduser(given)):  # noqa: PTH111, PTH112
        raise SettingsError(f"'templates' is {quoted(str(given))}: expected a folder, {' or '.join(EDITIONS)}")
    folder = Path(given).expanduser()
    try:
        templates = Templates(own=tuple((path.stem, _read(path)) for path in _files_in(folder)))
        for name, values in _GIVEN.items():
            _check(templates, name, values)
    except (InputError, SettingsError) as fault:
        raise SettingsError(f"'templates' ({folder}): {fault}") from None
    return templates


def _files_in(folder: Path) -> list[Path]:
    """A file of any other name may be a template that is misnamed, and would silently go unused."""
    with file_errors(folder):
        files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    known = [f"{name}.jinja" for name in _GIVEN]
    if unknown := [path.name for path in files if path.name not in known] or not files:
        found = f"it holds {quoted(unknown[0])}" if isinstance(unknown, list) else "it is empty"
        raise SettingsError(f"{found}; expected only {', '.join(known)}")
    return files


def _read(path: Path) -> str:
    with file_errors(path), located(path.name):
        return read_text(path, MAX_TEMPLATE_BYTES).replace("\r\n", "\n")


def _check(templates: Templates, name: str, values: Mapping[str, Any]) -> None:
    """It is tried with every value, and again with none of those that a row may lack."""
    lacking = {
        key: type(value)()
        for key, value in values.items()
        if key in (*_BACKGROUND, "criteria", "has_examples", "is_bad")
    }
    for given in (values, {**values, **lacking}):
        text = templates.render(name, **given)
        for key, value in given.items():
            if any(
                each not in text for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
            ):
                raise SettingsError(f"{name}.jinja does not show '{key}' as it is, so the judge would never see it")
        if not text and name not in ("preface", "background"):
            raise SettingsError(f"{name}.jinja asks nothing" + " when there are no criteria" * ("criteria" in values))


def as_recorded(templates: Mapping[str, Templates]) -> dict[str, Any]:
    return {name: each.to_data() for name, each in templates.items()}


def with_templates(judge: StoredJudge, templates: Mapping[str, Templates]) -> StoredJudge:
    return judge._replace(options={**judge.options, "templates": as_recorded(templates)})


def from_recorded(recorded: Mapping[str, Any] | None) -> dict[str, Templates]:
    """A run that recorded none had the first edition."""
    return {name: Templates.from_data(data) for name, data in (recorded or {MAIN: {"edition": EDITIONS[0]}}).items()}


def keep_recorded(templates: dict[str, Templates], recorded: Mapping[str, Any] | None) -> None:
    """Puts the templates that a run began with in place of those given, and says so where they differ."""
    for name, began in from_recorded(recorded).items():
        if templates.get(name, began) != began:
            templates[name], named = began, began.edition + ", with templates of its own" * bool(began.own)
            logger.warning(
                "The run keeps the judge's prompts that it began with (%s). To change, use a new folder.", named
            )
