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
_VARIABLES = {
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


def _sample_text(name: str) -> str:
    """Returns a text to try a template on. It is long, so that a template which cuts it is found out."""
    return f"<{name}>{' and so on' * 20_000}</{name}>"


def _sample_values(name: str, key: str) -> tuple[Any, ...]:
    """Returns the values to try for the variable `key` of the template `name`.

    A template may branch on any that a row can lack.
    """
    if key in ("has_examples", "is_bad"):
        return True, False
    if key == "replies":
        return [_sample_text("one"), _sample_text("another")], [_sample_text("one")]
    may_be_empty = key in _BACKGROUND or (key == "criteria" and name != "whole")
    if may_be_empty:
        return _sample_text(key), ""
    return (_sample_text(key),)


def templates_from(argument: Any) -> Templates:
    """Returns the built-in templates, each replaced by any file of its name in the folder that `argument` gives.

    With None, none is replaced. Raises `SettingsError` if the folder or a template in it cannot be used.
    """
    if argument is None:
        return Templates()
    is_path = isinstance(argument, str | os.PathLike)
    if not is_path or not os.path.isdir(os.path.expanduser(argument)):  # noqa: PTH111, PTH112
        raise SettingsError(f"'templates' is {quoted(str(argument))}: expected a folder")
    folder = Path(argument).expanduser()
    try:
        templates = Templates().with_overrides({path.stem: _read_template(path) for path in _template_files_in(folder)})
        for name, keys in _VARIABLES.items():
            _check_template(templates, name, keys)
    except (InputError, SettingsError) as fault:
        raise SettingsError(f"'templates' ({folder}): {fault}") from None
    return templates


def _template_files_in(folder: Path) -> list[Path]:
    """Returns the folder's templates. Raises `SettingsError` if it has none, or has any other visible file.

    A file of any other name may be a template that is misnamed, and would silently go unused.
    """
    with file_errors(folder):
        files = sorted(path for path in folder.iterdir() if not (path.name.startswith(".") or path.name.endswith("~")))
    known = [f"{name}.jinja" for name in _VARIABLES]
    unknown = [path.name for path in files if path.name not in known]
    if unknown or not files:
        fault = f"it holds {quoted(unknown[0])}" if unknown else "it is empty"
        raise SettingsError(f"{fault}; expected only {', '.join(known)}")
    return files


def _read_template(path: Path) -> str:
    with file_errors(path), located(path.name):
        return read_text(path, MAX_TEMPLATE_BYTES).replace("\r\n", "\n")


def _check_template(templates: Templates, name: str, keys: tuple[str, ...]) -> None:
    """Renders a template on every combination of sample values. Raises `SettingsError` if it hides one or is empty.

    `name` is the template's, and `keys` are the variables that it is given.
    """
    samples_by_key = [_sample_values(name, key) for key in keys]
    for combination in product(*samples_by_key):
        values = dict(zip(keys, combination, strict=True))
        rendered = templates.word(name, values).text
        for key, value in values.items():
            samples = value if isinstance(value, list) else [value]
            for sample in samples:
                if sample and isinstance(sample, str):
                    _check_shown(rendered, sample, name, key)
        if not rendered and name not in ("preface", "background"):
            when = " when there are no criteria" if "criteria" in keys else ""
            raise SettingsError(f"{name}.jinja asks nothing{when}")


def _check_shown(rendered: str, sample: str, name: str, key: str) -> None:
    """Raises `SettingsError` unless the rendered text holds the sample whole, and quoted if a rollout supplies it.

    `sample` is the text that the template `name` was given for its variable `key`.
    """
    before, match, after = rendered.partition(sample)
    if not match:
        raise SettingsError(f"{name}.jinja does not show '{key}' whole and as it is")
    is_quoted = before.rstrip().endswith('"""') and after.lstrip().startswith('"""')
    if not (is_quoted or key in ("criterion", "criteria")):
        raise SettingsError(f'{name}.jinja must put \'{key}\' between """ marks, which no rollout can close')


def as_recorded(templates: Mapping[str, Templates]) -> dict[str, dict[str, str]]:
    """Returns the source of every template, by the judge's name and then the template's."""
    return {judge: dict(prompts.sources) for judge, prompts in templates.items()}


def from_recorded(recorded: Mapping[str, Mapping[str, str]]) -> dict[str, Templates]:
    """Returns each judge's templates, from the sources that `as_recorded` gave."""
    return {judge: Templates.of(sources) for judge, sources in recorded.items()}


def keep_recorded(templates: dict[str, Templates], recorded: Mapping[str, Mapping[str, str]]) -> None:
    """Puts the templates that a run began with in place of those given, and says so where they differ.

    `templates` is changed in place. `recorded` has the run's sources, by the judge's name and then the template's.
    """
    original = from_recorded(recorded)
    differing = {
        judge: original[judge] for judge in templates if judge in original and original[judge] != templates[judge]
    }
    if differing:
        templates.update(differing)
        logger.warning("The run keeps the judge's prompts that it began with. To change them, use a new folder.")
