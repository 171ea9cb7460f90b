"""The `cotrain` section of a training file, what the rest may hold beside it, and the phases that it makes."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, Field, StrictBool, StrictInt

from rubricate.core import InputError, located, quoted, validated
from rubricate.training.config import Config, Location, load_config, refuse_unknown
from rubricate.writing.shape import FEWEST_CRITERIA, MOST_CRITERIA

Source = Literal["temporal", "inferred_question", "rubric_conditioned", "preferences"]
Count = Annotated[StrictInt, Field(ge=1)]
Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]

M = TypeVar("M", bound=BaseModel)

_SET_BY_THE_SCHEDULE = ("max_steps", "num_train_epochs", "shuffle_dataset", "ignore_data_skip")
# These load a checkpoint in their own way, and would bring back one role's older weights.
_SHARDING = ("deepspeed", "fsdp")
Role = Literal["policy", "writer"]

ROLES: tuple[Role, Role] = ("policy", "writer")


class WarmUp(BaseModel, frozen=True, defer_build=True):
    """The settings of the supervised steps that the writer takes on example rubrics, before the first round."""

    examples: Path
    fields: dict[str, str] = Field(default_factory=dict)
    steps: Count = 40
    batch_size: Count = 4
    learning_rate: float = Field(1e-4, gt=0, allow_inf_nan=False)
    max_criteria: StrictInt = Field(5, ge=FEWEST_CRITERIA, le=MOST_CRITERIA)
    max_tokens: Count = 2048


class Cotraining(BaseModel, frozen=True, defer_build=True):
    """The `cotrain` section of a training file."""

    rounds: Count = 10
    policy_steps: StrictInt = Field(50, ge=0)
    writer_steps: Count = 50
    margin: Share = 0.7
    format: Share = 0.3
    sources: dict[Source, Share]
    preferences: Path | None = None
    min_age: Count = 20
    max_age: Count = 100
    keep_flagged: StrictBool = False
    warm_up: WarmUp | None = None
    writer_trl: dict[str, Any] = Field(default_factory=dict)


class Setup(NamedTuple):
    """A training file, as co-training reads it. `writer` is None where the policy's weights are the writer's too."""

    config: Config
    cotraining: Cotraining
    writer: str | None
    writer_prompt: Path | None


def load_setup(path: Path, output: Location | None, run: Location | None) -> Setup:
    """Reads a training file for co-training, and refuses the settings that co-training cannot honour."""
    config = load_config(path, output, run)
    if config.service is not None:
        raise InputError(f"{path}: co-training needs the judge in its own process, so it cannot use a 'service'")
    judging = {"mode": "whole", "run": config.output, **config.judging}
    writer = judging.pop("writer", None)
    writer_prompt = judging.pop("writer_prompt", None)
    with located(str(path)):
        with located("'cotrain'"):
            cotraining = _parse_cotraining(config.cotrain or {}, path.parent)
        if judging["mode"] == "rank":
            raise InputError("'mode' is 'rank': co-training judges in 'whole' or 'criteria' mode")
        unused = [key for key in judging if key.startswith("writer")]
        if config.held_out:
            unused.append("held_out")
        if unused:
            raise InputError(f"'{unused[0]}' has no meaning in co-training")
        if not cotraining.policy_steps and writer:
            raise InputError("with no 'policy_steps' only the writer is trained, so name it as 'model'")
        if not isinstance(writer, str | None) or not isinstance(writer_prompt, Path | None):
            raise InputError("'writer' is a model's name or folder, and 'writer_prompt' a file")
        _check_trl_keys(config, cotraining)
        shares_weights = writer is None and cotraining.policy_steps > 0
        if shares_weights:
            _check_not_sharded(config, cotraining)
    if writer:
        writer_folder = path.parent / writer
        if writer_folder.is_dir():
            writer = str(writer_folder.resolve())
    return Setup(config.model_copy(update={"judging": judging}), cotraining, writer, writer_prompt)


def _check_trl_keys(config: Config, cotraining: Cotraining) -> None:
    """Refuses TRL settings that change how a model is loaded, or that the schedule of phases decides."""
    for key, value in (*config.trl.items(), *cotraining.writer_trl.items()):
        runs_remote_code = key == "trust_remote_code" and value
        has_load_options = key == "model_init_kwargs" and set(value or ()) - {"dtype"}
        if runs_remote_code or has_load_options:
            raise InputError(f"co-training loads each model plainly between phases, so it cannot use this '{key}'")
        if key in _SET_BY_THE_SCHEDULE:
            raise InputError(f"co-training sets '{key}' itself; see 'rounds', 'policy_steps' and 'writer_steps'")


def _check_not_sharded(config: Config, cotraining: Cotraining) -> None:
    """Refuses DeepSpeed and FSDP, whether the file or `accelerate launch` turns them on."""
    for key in _SHARDING:
        is_launched = os.environ.get(f"ACCELERATE_USE_{key.upper()}", "").lower() == "true"
        if is_launched or key in config.trl or key in cotraining.writer_trl:
            raise InputError(f"'{key}' needs two models; name a 'writer'")


def _parse_cotraining(section: dict[str, Any], folder: Path) -> Cotraining:
    """Returns the `cotrain` section, checked, with its paths taken as relative to `folder`."""
    values = {key: value for key, value in section.items() if value is not None}
    if "writer" in values:
        raise InputError("'writer' goes at the top of the file, beside 'model'")
    if "preferences" in values:
        values["preferences"] = folder / Path(str(values["preferences"])).expanduser()
    values["sources"] = _source_shares(values)
    if "warm_up" in values:
        with located("'warm_up'"):
            values["warm_up"] = _parse_warm_up(values["warm_up"], folder)
    cotraining = _validated_section(Cotraining, values)
    _check_consistent(cotraining)
    return cotraining


def _source_shares(values: dict[str, Any]) -> Any:
    """Returns the section's `sources` as a share for each. Sources that are only named get equal shares.

    A source is a way to get the preference pairs that train the writer. `values` is the file's `cotrain` section.
    """
    defaults = []
    if values.get("policy_steps") != 0:
        defaults.append("temporal")
    if "preferences" in values:
        defaults.append("preferences")
    sources = values.get("sources", defaults)
    if isinstance(sources, str):
        sources = [sources]
    if isinstance(sources, list):
        sources = dict.fromkeys(map(str, sources), 1)
    if isinstance(sources, dict):
        refuse_unknown(sources, get_args(Source), f"the sources are {', '.join(get_args(Source))}")
    return sources


def _parse_warm_up(warm_up: Any, folder: Path) -> WarmUp:
    """Returns the settings of the warm-up, which the file gives as a mapping or as the path of its examples."""
    if isinstance(warm_up, str):
        warm_up = {"examples": warm_up}
    if not isinstance(warm_up, dict) or not warm_up.get("examples"):
        raise InputError(f"expected a file of examples, or a mapping with 'examples', got {quoted(warm_up)}")
    examples = folder / Path(str(warm_up["examples"])).expanduser()
    return _validated_section(WarmUp, warm_up | {"examples": examples})


def _check_consistent(cotraining: Cotraining) -> None:
    """Refuses settings that contradict each other, or under which the writer would learn nothing."""
    if cotraining.min_age > cotraining.max_age:
        raise InputError(f"'min_age' is {cotraining.min_age}, which is above 'max_age', {cotraining.max_age}")
    used_sources = {name for name, share in cotraining.sources.items() if share}
    if not cotraining.policy_steps and used_sources != {"preferences"}:
        raise InputError("with no 'policy_steps', the pairs come from a file of 'preferences', and no other source")
    if not used_sources or not (cotraining.margin or cotraining.format):
        raise InputError("the writer would learn nothing: every source, or both 'margin' and 'format', are 0")
    if ("preferences" in used_sources) != bool(cotraining.preferences):
        raise InputError("give both the file 'preferences' and that name among the 'sources', or neither")


def _validated_section(kind: type[M], values: dict[str, Any]) -> M:
    refuse_unknown(values, kind.model_fields, f"the keys are {', '.join(kind.model_fields)}")
    return validated(kind, values, InputError)


class Phase(NamedTuple):
    """One role's training in one round. Each role counts its own steps, and this takes it from `start` to `end`."""

    round: int
    role: Role
    start: int
    end: int

    @property
    def name(self) -> str:
        return f"round-{self.round}-{self.role}"


def phases_of(cotraining: Cotraining) -> list[Phase]:
    """Returns the phases in the order in which they run. In each round, the policy's comes before the writer's.

    A phase is one model's training in one round.
    """
    steps_per_round: dict[Role, int] = {"policy": cotraining.policy_steps, "writer": cotraining.writer_steps}
    phases = []
    for number in range(1, cotraining.rounds + 1):
        for role, steps in steps_per_round.items():
            if steps:
                phases.append(Phase(number, role, start=(number - 1) * steps, end=number * steps))
    return phases


def trained_last(steps: dict[Role, int], cotraining: Cotraining) -> Role:
    """Returns the role whose checkpoint has the newer weights, where the two roles share them."""
    rounds_begun = math.ceil(steps["policy"] / cotraining.policy_steps) if cotraining.policy_steps else 0
    writer_steps_before_round = (rounds_begun - 1) * cotraining.writer_steps
    return "writer" if steps["writer"] > writer_steps_before_round else "policy"
