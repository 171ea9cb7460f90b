"""Reads and checks the argument `templates`, and keeps the templates that a run began with."""

import os
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from rubricate.core import InputError, SettingsError, located, logger, quoted
from rubricate.inputs.text import file_errors, read_text
from rubricate.models.prompts import Templates

MAX_TEMPLATE_BYTES = 1024 * 1024


_BACKGROUND = ("prompt", "reference", "tools")
# What each template is given. It has to show every text among them.
_GIVEN = {
    "preface": (),
    "background": _BACKGROUND,
    "material": (*_BACKGROUND, "response"),
    "pair": (*_BACKGROUND, "first", "second"),
    "listing": (*_BACKGROUND, "replies", "criteria"),
    "criterion": ("criterion", "has_examples", "is_bad"),
    "levels": ("criterion",),
    "whole": ("criteria",),
    "overall": (),
    "which": ("criteria",),
    "guard": (),
}


def _sample(name: str) -> str:
    """Long, so that a template which cuts it is found out."""
    return f"<{name}>{' and so on' * 20_000}</{name}>"


def _samples(name: str, key: str) -> tuple[Any, ...]:
    """Returns the values to try for one variable. A template may branch on any that a row can lack."""
    if key in ("has_examples", "is_bad"):
        return True, False
    if key == "replies":
        return [_sample("one"), _sample("another")], [_sample("one")]
    return (_sample(key), "") if key in _BACKGROUND or (key == "criteria" and name != "whole") else (_sample(key),)


def templates_from(given: Any) -> Templates:
    """Returns the built-in templates, with the files of the given folder in place of their own."""
    if given is None:
        return Templates()
    if not isinstance(given, str | os.PathLike) or not os.path.isdir(os.path.expanduser(given)):  # noqa: PTH111, PTH112
        raise SettingsError(f"'templates' is {quoted(str(given))}: expected a folder")
    folder = Path(given).expanduser()
    try:
        templates = Templates().with_own({path.stem: _read(path) for path in _files_in(folder)})
        for name, keys in _GIVEN.items():
            _check(templates, name, keys)
    except (InputError, SettingsError) as fault:
        raise SettingsError(f"'templates' ({folder}): {fault}") from None
    return templates


def _files_in(folder: Path) -> list[Path]:
    """A file of any other name may be a template that is misnamed, and would silently go unused."""
    with file_errors(folder):
        files = sorted(path for path in folder.iterdir() if not (path.name.startswith(".") or path.name.endswith("~")))
    known = [f"{name}.jinja" for name in _GIVEN]
    if unknown := [path.name for path in files if path.name not in known] or not files:
        found = f"it holds {quoted(unknown[0])}" if isinstance(unknown, list) else "it is empty"
        raise SettingsError(f"{found}; expected only {', '.join(known)}")
    return files


def _read(path: Path) -> str:
    with file_errors(path), located(path.name):
        return read_text(path, MAX_TEMPLATE_BYTES).replace("\r\n", "\n")


def _check(templates: Templates, name: str, keys: tuple[str, ...]) -> None:
    for given in (dict(zip(keys, each, strict=True)) for each in product(*(_samples(name, key) for key in keys))):
        text = templates.word(name, given).text
        for key, value in given.items():
            for shown in (
                each for each in (value if isinstance(value, list) else [value]) if each and each is not True
            ):
                before, found, after = text.partition(shown)
                if not found:
                    raise SettingsError(f"{name}.jinja does not show '{key}' whole and as it is")
                is_quoted = before.rstrip().endswith('"""') and after.lstrip().startswith('"""')
                if not (is_quoted or key in ("criterion", "criteria")):
                    raise SettingsError(
                        f'{name}.jinja must put \'{key}\' between """ marks, which no rollout can close'
                    )
        if not text and name not in ("preface", "background"):
            raise SettingsError(f"{name}.jinja asks nothing" + " when there are no criteria" * ("criteria" in keys))


def as_recorded(templates: Mapping[str, Templates]) -> dict[str, dict[str, str]]:
    """Returns the source of every template, by the judge's name and then the template's."""
    return {judge: dict(prompts.sources) for judge, prompts in templates.items()}


def from_recorded(recorded: Mapping[str, Mapping[str, str]]) -> dict[str, Templates]:
    return {judge: Templates.of(sources) for judge, sources in recorded.items()}


def keep_recorded(templates: dict[str, Templates], recorded: Mapping[str, Mapping[str, str]]) -> None:
    """Puts the templates that a run began with in place of those given, and says so where they differ."""
    began = from_recorded(recorded)
    differing = {judge: began[judge] for judge in templates if judge in began and began[judge] != templates[judge]}
    if differing:
        templates.update(differing)
        logger.warning("The run keeps the judge's prompts that it began with. To change them, use a new folder.")
