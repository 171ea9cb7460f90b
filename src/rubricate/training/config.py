"""Reads and checks the training file."""

import inspect
import os
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, Field, InstanceOf, StrictInt

from rubricate.core import InputError, Rubric, located, quoted, validated
from rubricate.evolution.settings import evolution_from
from rubricate.inputs.rubrics.loading import load_rubric, ready_rubrics, rubric_path
from rubricate.inputs.rubrics.rubric_yaml import rubric_at, yaml_errors
from rubricate.inputs.text import MIB, file_errors, read_text
from rubricate.inputs.values import unique_keys
from rubricate.scoring.remote import RemoteScorer
from rubricate.scoring.scorer import Scorer
from rubricate.scoring.settings import reading_from

Location = str | os.PathLike[str]

MAX_CONFIG_BYTES = 1 * MIB

# The key comes from the environment, so that a file can be shared.
_SCORER_KEYS = inspect.signature(Scorer).parameters.keys() - {"rubric", "api_key"}
_PATHS = ("prompts", "held_out", "output", "cache", "run", "checks", "writer_prompt", "writer_pairs", "memory_from")
# For each key that names a model, the keys which say that a server has it. Its name is then no local path.
_URL_KEYS_OF_MODEL: dict[str, set[str]] = {"model": set(), "judge": {"base_url"}, "writer": {"base_url", "writer_url"}}


class Config(BaseModel, frozen=True, defer_build=True):
    """The contents of a training file. `judging` holds the keys that are arguments of `Scorer`."""

    model: str = Field(min_length=1)
    output: Path
    prompts: Path = Path()
    rubric: InstanceOf[Rubric] | None = None
    held_out: Annotated[StrictInt, Field(ge=1)] | Path | None = None
    system: str | None = None
    fields: dict[str, str] = Field(default_factory=dict)
    lora: bool | dict[str, Any] = False
    trl: dict[str, Any] = Field(default_factory=dict)
    cotrain: dict[str, Any] | None = None
    service: str | None = None
    judging: dict[str, Any]

    @property
    def evolves(self) -> bool:
        return evolution_from(self.judging.get("evolve")) is not None

    def scorer(self, **changed: Any) -> Scorer:
        """Returns a `Scorer` with the file's settings, and with `changed` in place of any of them.

        Evolution keeps its run beside the checkpoints, unless it is given another folder.
        """
        defaults: dict[str, Any] = {"run": self.output if self.evolves else None}
        settings = defaults | self.judging | changed
        return Scorer(self.rubric, **settings)

    def remote_scorer(self) -> RemoteScorer | None:
        return None if self.service is None else RemoteScorer(self.service, **self.judging)

    def check_judging(self) -> None:
        """Raises what a scorer would for a wrong setting, and writes nothing.

        With a `service`, it refuses the settings that only the service can choose.
        """
        local_keys = sorted(self.judging.keys() - {"max_failed_batches"})
        if self.rubric:
            local_keys.append("rubric")
        if self.service is not None and local_keys:
            raise InputError(f"with a 'service', '{local_keys[0]}' is set on rubricate serve; leave it out here")
        if self.remote_scorer() is None:
            self.scorer(run=None, evolve=False)


class _Loader(yaml.SafeLoader):
    """Reads 3e-5 as a number, and `no` as a word, which is what TRL's settings mean by them."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Builds a mapping, and refuses one that has a key twice."""
        with located(f"line {node.start_mark.line + 1} on"):
            unique_keys([(str(key.value), None) for key, _ in node.value])
        return super().construct_mapping(node, deep)

    def construct_boolean(self, node: yaml.ScalarNode) -> bool | str:
        """Returns a boolean for `true` and `false`, and leaves `yes`, `no`, `on` and `off` as words."""
        return {"true": True, "false": False}.get(node.value.lower(), str(node.value))


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_boolean)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def load_config(path: Path, output: Location | None = None, run: Location | None = None) -> Config:
    """Reads a training file, in which paths are relative to the file. `output` and `run` replace the file's own."""
    with file_errors(path), located(str(path)):
        text = read_text(path, MAX_CONFIG_BYTES)
    with located(str(path)):
        values = _values_in(text)
        known = (Config.model_fields.keys() - {"judging"}) | _SCORER_KEYS
        refuse_unknown(values, known, "TRL's own settings go under 'trl', and co-training's under 'cotrain'")
        _check_required_keys(values)
        values = _with_paths_resolved(path.parent, values)
        if "rubric" in values:
            values["rubric"] = _rubric_in(values, path.parent, text)
        if run:
            values["run"] = Path(run)
        values["output"] = output or values.get("output") or Path("runs", path.stem)
        values["judging"] = {key: values.pop(key) for key in values.keys() & _SCORER_KEYS}
        return validated(Config, values, InputError)


def _check_required_keys(values: dict[str, Any]) -> None:
    """Raises `InputError` if the training file's values lack `model` or, where they are needed, `prompts`."""
    cotrain = values.get("cotrain")
    # A writer that is trained alone takes its prompts from its pairs.
    trains_writer_alone = isinstance(cotrain, dict) and cotrain.get("policy_steps") == 0
    required = ["model"] if trains_writer_alone else ["model", "prompts"]
    for key in required:
        if key not in values:
            raise InputError(f"'{key}' is missing")


def refuse_unknown(keys: Iterable[str], known: Collection[str], advice: str) -> None:
    """Raises `InputError` for the first key that is not `known`, with a close match or else the `advice`."""
    for key in keys:
        if key not in known:
            close = get_close_matches(str(key), known, n=1, cutoff=0.75)
            hint = f"did you mean '{close[0]}'?" if close else advice
            raise InputError(f"unknown key {quoted(key)}; {hint}")


def _values_in(text: str) -> dict[str, Any]:
    """Returns the file's top-level values, by their keys in lower case. An inline rubric stays a YAML node.

    A null counts as left out, but for `max_failed_batches`, where it means that there is no limit.
    """
    with yaml_errors():
        root = yaml.compose(text, _Loader)
        if not isinstance(root, yaml.MappingNode):
            raise InputError("expected keys such as 'model' and 'prompts'")
        nodes = unique_keys([(str(key.value).lower(), node) for key, node in root.value])
        values = {}
        for key, node in nodes.items():
            is_inline_rubric = key == "rubric" and not isinstance(node, yaml.ScalarNode)
            values[key] = node if is_inline_rubric else _Loader("").construct_document(node)
    return {key: value for key, value in values.items() if value is not None or key == "max_failed_batches"}


def _rubric_in(values: dict[str, Any], folder: Path, text: str) -> Any:
    """Returns the file's rubric, which is written inline, or names a file or a ready rubric.

    The rubric is read last, as it may name the functions of the `checks` file.

    `values` are the training file's top-level values, `folder` is where it lies, and `text` is its source.
    """
    reading = reading_from(values.get("checks"))
    rubric = values["rubric"]
    if isinstance(rubric, yaml.Node):
        return rubric_at(rubric, text, reading)
    if not isinstance(rubric, str):
        return rubric
    path = folder / os.path.expanduser(rubric)  # noqa: PTH111
    if rubric in ready_rubrics() and not path.is_file():
        path = ready_rubrics()[rubric]
    is_path = os.path.exists(path) or rubric_path(rubric)  # noqa: PTH110
    return load_rubric(path if is_path else rubric, reading)


def _with_paths_resolved(folder: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Returns the values with their paths taken as relative to `folder`, and a count in `held_out` as a number."""
    resolved = dict(values)
    for key, value in values.items():
        if key == "judges" and isinstance(value, dict):
            resolved[key] = _resolved_judges(folder, value)
        if key == "evolve" and isinstance(value, dict):
            resolved[key] = _with_paths_resolved(folder, value)
        if not isinstance(value, str):
            continue
        # os.path, unlike pathlib, does not raise on a sentence that is too long to be a path.
        path = folder / os.path.expanduser(value)  # noqa: PTH111
        exists = os.path.exists(path)  # noqa: PTH110
        # A model's name is taken for a folder only if that exists, and the model has no server.
        is_local_model = exists and key in _URL_KEYS_OF_MODEL and _URL_KEYS_OF_MODEL[key].isdisjoint(values)
        if key == "held_out" and not exists and re.fullmatch(r"[\d.]+ ?%?", value):
            if not value.isdecimal():
                raise InputError(f"'held_out' is {quoted(value)}: expected a number of prompts, or a file")
            resolved[key] = int(value)
        elif key in _PATHS:
            resolved[key] = path
        elif key == "templates" or is_local_model:
            resolved[key] = str(path.resolve())
    return resolved


def _resolved_judges(folder: Path, judges: dict[str, Any]) -> dict[str, Any]:
    """Returns each named judge as a mapping of settings, with its paths resolved. An `api_key` is refused."""
    by_name = {name: judge if isinstance(judge, dict) else {"judge": judge} for name, judge in judges.items()}
    if any("api_key" in settings for settings in by_name.values()):
        raise InputError("one of 'judges' has an 'api_key'; the key comes from the environment")
    return {name: _with_paths_resolved(folder, settings) for name, settings in by_name.items()}
