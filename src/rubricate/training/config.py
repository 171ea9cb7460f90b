"""The training file."""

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
_SERVED_BY = {"model": set(), "judge": {"base_url"}, "writer": {"base_url", "writer_url"}}


class Config(BaseModel, frozen=True, defer_build=True):
    """`judging` holds the keys that are arguments of `Scorer`."""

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
        """Evolution keeps its run beside the checkpoints, unless it is given another folder."""
        usual: dict[str, Any] = {"run": self.output if self.evolves else None}
        return Scorer(self.rubric, **usual | self.judging | changed)

    def remote_scorer(self) -> RemoteScorer | None:
        return None if self.service is None else RemoteScorer(self.service, **self.judging)

    def check_judging(self) -> None:
        """Raises what a scorer would for a wrong setting, and writes nothing."""
        given = sorted(self.judging.keys() - {"max_failed_batches"}) + ["rubric"] * bool(self.rubric)
        if self.service is not None and given:
            raise InputError(f"with a 'service', '{given[0]}' is set on rubricate serve; leave it out here")
        self.remote_scorer() or self.scorer(run=None, evolve=False)


class _Loader(yaml.SafeLoader):
    """Reads 3e-5 as a number, and `no` as a word, which is what TRL's settings mean by them."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        with located(f"line {node.start_mark.line + 1} on"):
            unique_keys([(str(key.value), None) for key, _ in node.value])
        return super().construct_mapping(node, deep)

    def construct_truth(self, node: yaml.ScalarNode) -> bool | str:
        return {"true": True, "false": False}.get(node.value.lower(), str(node.value))


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_truth)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def load_config(path: Path, output: Location | None = None, run: Location | None = None) -> Config:
    """Paths in the file are relative to it."""
    with file_errors(path), located(str(path)):
        text = read_text(path, MAX_CONFIG_BYTES)
    with located(str(path)):
        values = _values_in(text)
        known = Config.model_fields.keys() - {"judging"} | _SCORER_KEYS
        refuse_unknown(values, known, "TRL's own settings go under 'trl', and co-training's under 'cotrain'")
        # A writer that is trained alone takes its prompts from its pairs.
        has_policy = not isinstance(cotrain := values.get("cotrain"), dict) or cotrain.get("policy_steps") != 0
        for key in ["model"] + ["prompts"] * has_policy:
            if key not in values:
                raise InputError(f"'{key}' is missing")
        values = _beside(path.parent, values)
        values |= {"rubric": _rubric_in(values, path.parent, text)} if "rubric" in values else {}
        values |= {"run": Path(run)} if run else {}
        values["output"] = output or values.get("output") or Path("runs", path.stem)
        values["judging"] = {key: values.pop(key) for key in values.keys() & _SCORER_KEYS}
        return validated(Config, values, InputError)


def refuse_unknown(keys: Iterable[str], known: Collection[str], advice: str) -> None:
    for key in keys:
        if key not in known:
            close = get_close_matches(str(key), known, n=1, cutoff=0.75)
            raise InputError(f"unknown key {quoted(key)}; " + (f"did you mean '{close[0]}'?" if close else advice))


def _values_in(text: str) -> dict[str, Any]:
    with yaml_errors():
        root = yaml.compose(text, _Loader)
        if not isinstance(root, yaml.MappingNode):
            raise InputError("expected keys such as 'model' and 'prompts'")
        values = {}
        for key, node in unique_keys([(str(key.value).lower(), node) for key, node in root.value]).items():
            is_inline_rubric = key == "rubric" and not isinstance(node, yaml.ScalarNode)
            values[key] = node if is_inline_rubric else _Loader("").construct_document(node)
    return {key: value for key, value in values.items() if value is not None or key == "max_failed_batches"}


def _rubric_in(values: dict[str, Any], folder: Path, text: str) -> Any:
    """The rubric is read last, as it may name the functions of the `checks` file."""
    reading, given = reading_from(values.get("checks")), values["rubric"]
    if isinstance(given, yaml.Node):
        return rubric_at(given, text, reading)
    if not isinstance(given, str):
        return given
    path = folder / os.path.expanduser(given)  # noqa: PTH111
    if given in ready_rubrics() and not path.is_file():
        path = ready_rubrics()[given]
    return load_rubric(path if os.path.exists(path) or rubric_path(given) else given, reading)  # noqa: PTH110


def _beside(folder: Path, values: dict[str, Any]) -> dict[str, Any]:
    """The values with their paths resolved."""
    resolved = dict(values)
    for key, value in values.items():
        if key == "judges" and isinstance(value, dict):
            full = {name: each if isinstance(each, dict) else {"judge": each} for name, each in value.items()}
            if any("api_key" in each for each in full.values()):
                raise InputError("one of 'judges' has an 'api_key'; the key comes from the environment")
            resolved[key] = {name: _beside(folder, each) for name, each in full.items()}
        if key == "evolve" and isinstance(value, dict):
            resolved[key] = _beside(folder, value)
        if not isinstance(value, str):
            continue
        # os.path, unlike pathlib, does not raise on a sentence that is too long to be a path.
        path = folder / os.path.expanduser(value)  # noqa: PTH111
        exists = os.path.exists(path)  # noqa: PTH110
        if key == "held_out" and not exists and re.fullmatch(r"[\d.]+ ?%?", value):
            if not value.isdecimal():
                raise InputError(f"'held_out' is {quoted(value)}: expected a number of prompts, or a file")
            resolved[key] = int(value)
        elif key in _PATHS:
            resolved[key] = path
        elif key == "templates" or (exists and key in _SERVED_BY and not _SERVED_BY[key] & values.keys()):
            resolved[key] = str(path.resolve())
    return resolved
