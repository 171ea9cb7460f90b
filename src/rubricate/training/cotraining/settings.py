"""The `cotrain` section of a training file, what the rest may hold beside it, and the phases that it makes."""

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
    examples: Path
    fields: dict[str, str] = Field(default_factory=dict)
    steps: Count = 40
    batch_size: Count = 4
    learning_rate: float = Field(1e-4, gt=0, allow_inf_nan=False)
    max_criteria: StrictInt = Field(5, ge=FEWEST_CRITERIA, le=MOST_CRITERIA)
    max_tokens: Count = 2048


class Cotraining(BaseModel, frozen=True, defer_build=True):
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
    """`writer` is None where the policy's weights are the writer's too."""

    config: Config
    cotraining: Cotraining
    writer: str | None
    writer_prompt: Path | None


def load_setup(path: Path, output: Location | None, run: Location | None) -> Setup:
    config = load_config(path, output, run)
    if config.service is not None:
        raise InputError(f"{path}: co-training needs the judge in its own process, so it cannot use a 'service'")
    judging = {"mode": "whole", "run": config.output, **config.judging}
    writer, writer_prompt = judging.pop("writer", None), judging.pop("writer_prompt", None)
    with located(str(path)):
        with located("'cotrain'"):
            cotraining = _section(config.cotrain or {}, path.parent)
        if judging["mode"] == "rank":
            raise InputError("'mode' is 'rank': co-training judges in 'whole' or 'criteria' mode")
        if unused := [key for key in judging if key.startswith("writer")] + ["held_out"] * bool(config.held_out):
            raise InputError(f"'{unused[0]}' has no meaning in co-training")
        if not cotraining.policy_steps and writer:
            raise InputError("with no 'policy_steps' only the writer is trained, so name it as 'model'")
        if not isinstance(writer, str | None) or not isinstance(writer_prompt, Path | None):
            raise InputError("'writer' is a model's name or folder, and 'writer_prompt' a file")
        for key, value in (*config.trl.items(), *cotraining.writer_trl.items()):
            if (key == "trust_remote_code" and value) or (key == "model_init_kwargs" and set(value or ()) - {"dtype"}):
                raise InputError(f"co-training loads each model plainly between phases, so it cannot use this '{key}'")
            if key in _SET_BY_THE_SCHEDULE:
                raise InputError(f"co-training sets '{key}' itself; see 'rounds', 'policy_steps' and 'writer_steps'")
        for key in _SHARDING if writer is None and cotraining.policy_steps else ():
            is_launched = os.environ.get(f"ACCELERATE_USE_{key.upper()}", "").lower() == "true"
            if is_launched or key in config.trl or key in cotraining.writer_trl:
                raise InputError(f"'{key}' needs two models; name a 'writer'")
    if writer and (beside := path.parent / writer).is_dir():
        writer = str(beside.resolve())
    return Setup(config.model_copy(update={"judging": judging}), cotraining, writer, writer_prompt)


def _section(given: dict[str, Any], folder: Path) -> Cotraining:
    values = {key: value for key, value in given.items() if value is not None}
    if "writer" in values:
        raise InputError("'writer' goes at the top of the file, beside 'model'")
    if "preferences" in values:
        values["preferences"] = folder / Path(str(values["preferences"])).expanduser()
    usual = ["temporal"] * (values.get("policy_steps") != 0) + ["preferences"] * ("preferences" in values)
    sources = values.get("sources", usual)
    sources = [sources] if isinstance(sources, str) else sources
    values["sources"] = dict.fromkeys(map(str, sources), 1) if isinstance(sources, list) else sources
    if isinstance(values["sources"], dict):
        refuse_unknown(values["sources"], get_args(Source), f"the sources are {', '.join(get_args(Source))}")
    if (warm_up := values.get("warm_up")) is not None:
        with located("'warm_up'"):
            warm_up = {"examples": warm_up} if isinstance(warm_up, str) else warm_up
            if not isinstance(warm_up, dict) or not warm_up.get("examples"):
                raise InputError(f"expected a file of examples, or a mapping with 'examples', got {quoted(warm_up)}")
            examples = folder / Path(str(warm_up["examples"])).expanduser()
            values["warm_up"] = _built(WarmUp, warm_up | {"examples": examples})
    cotraining = _built(Cotraining, values)
    if cotraining.min_age > cotraining.max_age:
        raise InputError(f"'min_age' is {cotraining.min_age}, which is above 'max_age', {cotraining.max_age}")
    if not cotraining.policy_steps and {name for name, share in cotraining.sources.items() if share} != {"preferences"}:
        raise InputError("with no 'policy_steps', the pairs come from a file of 'preferences', and no other source")
    if not any(cotraining.sources.values()) or not (cotraining.margin or cotraining.format):
        raise InputError("the writer would learn nothing: every source, or both 'margin' and 'format', are 0")
    if bool(cotraining.sources.get("preferences")) != bool(cotraining.preferences):
        raise InputError("give both the file 'preferences' and that name among the 'sources', or neither")
    return cotraining


def _built(kind: type[M], values: dict[str, Any]) -> M:
    refuse_unknown(values, kind.model_fields, f"the keys are {', '.join(kind.model_fields)}")
    return validated(kind, values, InputError)


class Phase(NamedTuple):
    """Each role counts its own steps. This phase takes it from `start` to `end`."""

    round: int
    role: Role
    start: int
    end: int

    @property
    def name(self) -> str:
        return f"round-{self.round}-{self.role}"


def phases_of(cotraining: Cotraining) -> list[Phase]:
    lengths = [each for each in zip(ROLES, (cotraining.policy_steps, cotraining.writer_steps), strict=True) if each[1]]
    rounds = range(cotraining.rounds)
    return sorted(Phase(at + 1, role, at * steps, (at + 1) * steps) for role, steps in lengths for at in rounds)


def trained_last(steps: dict[Role, int], cotraining: Cotraining) -> Role:
    """Whose checkpoint has the newer weights, where the two roles share them."""
    rounds_begun = -(-steps["policy"] // cotraining.policy_steps) if cotraining.policy_steps else 0
    return "writer" if steps["writer"] > (rounds_begun - 1) * cotraining.writer_steps else "policy"
