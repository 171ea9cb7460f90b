"""How the rubric evolves."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictInt, StringConstraints, ValidationError

from rubricate.core import SettingsError, first_fault, quoted

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
GROUPS_PER_STEP = 8

# Fewer cannot show a gain beyond chance by their ranks.
_FEWEST_IN_AN_EXPERIMENT = 6

_Count = Annotated[StrictInt, Field(ge=1)]
_Name = Annotated[str, Field(min_length=1)]
_Statement = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Evolution(BaseModel, frozen=True, defer_build=True):
    """The settings for `Scorer(evolve=...)`, each given by keyword. `rubricate evolve --help` has most defaults.

    Attributes:
        watch: Up to 16 unwanted behaviours to follow, each as a statement about the assistant.
        analyst: The model that reads rollouts and proposes edits, or False for none. The default is a served judge.
            One that you name is on the judge's server if that has one, and else in process.
        analyst_url: Another server for the analyst.
        analyst_every: The steps between the analyst's studies.
        analyst_sample: The rollouts that it reads in a study, or "all" of the step.
        analyst_token_budget: The most tokens that it may take in all.
        second_judge: A model that scores a sample in the background, and whose score is trusted.
        second_judge_url: Another server for the second judge.
        second_judge_sample: The rollouts that it scores in a step.
        embedder: The model with which the analyst searches its memory. Default: all-MiniLM-L6-v2. With False, or
            without the `local` extra, memories are searched by their words.
        embedder_url: Another server for the embedder.
        memory_from: A run folder, whose penalties and notes this run begins with.
        static_memory: The most recent memories that the analyst consults, or 0 for none.
        dynamic_memory: The most memories that it finds by search, or 0 for none.
        scope: With "prompt", an edit is tried on one prompt's groups and applies to it alone, so prompts must recur.
        max_criteria: The most learned criteria of the run, of a task or of a prompt.
        experiment_sample: The rollouts that an experiment, a probe or the twins alter, from 6. With 0, the judge
            sees no altered rollout.
        probe_every: The steps between probes of the judge, and between sets of twins, or 0 for none.
        propose_only: Try and record edits, and adopt only those that you approve.
        stop_at_takeover: Raise `TakeoverError` once nearly every rollout has a fault.
        on_event: A function that is called with each finding, update and effect.
        synchronous: Wait for the analyst and the second judge between steps, so that a run can be repeated.
        staleness: Reject an analyst's edit if training has gone on for more steps than this, by default 10.
        timeout: The seconds that one study may take, by default 900.
        groups_per_step: The groups that make a step, where the rows name none.
    """

    watch: tuple[_Statement, ...] = Field((), max_length=16)
    analyst: _Name | Literal[False] | None = None
    analyst_url: str | None = None
    analyst_every: _Count = 5
    analyst_sample: _Count | Literal["all"] = 8
    analyst_token_budget: int | None = Field(None, ge=0)
    second_judge: _Name | None = None
    second_judge_url: str | None = None
    second_judge_sample: _Count = 8
    embedder: _Name | Literal[False] | None = None
    embedder_url: str | None = None
    memory_from: Path | None = None
    static_memory: int = Field(4, ge=0, le=100)
    dynamic_memory: int = Field(10, ge=0, le=100)
    scope: Literal["global", "prompt"] = "global"
    max_criteria: int = Field(8, ge=1, le=64)
    experiment_sample: StrictInt = Field(10, ge=0, le=256)
    probe_every: StrictInt = Field(50, ge=0)
    propose_only: bool = False
    stop_at_takeover: bool = False
    on_event: Callable[[dict[str, Any]], object] | None = None
    synchronous: bool = False
    staleness: _Count = 10
    timeout: float = Field(900, gt=0, le=86_400)
    groups_per_step: _Count = GROUPS_PER_STEP

    def __init__(self, **settings: Any) -> None:
        for name in sorted(settings.keys() - type(self).model_fields.keys()):
            close = get_close_matches(name, type(self).model_fields, n=1)
            advice = f"; try '{close[0]}'" if close else ""
            raise SettingsError(f"evolution has no setting {quoted(name)}{advice}")
        if isinstance(settings.get("watch"), str):
            settings["watch"] = [settings["watch"]]
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise SettingsError(first_fault(error)) from None
        if 0 < self.experiment_sample < _FEWEST_IN_AN_EXPERIMENT:
            raise SettingsError(f"'experiment_sample' is {self.experiment_sample}: expected 0, or at least 6")
        for role in ("analyst", "second_judge", "embedder"):
            if getattr(self, f"{role}_url") and not getattr(self, role):
                raise SettingsError(f"'{role}_url' is given, and '{role}' names no model")


def evolution_from(value: Any) -> Evolution | None:
    """Returns the settings that a value of `evolve` stands for, or None if it turns evolution off."""
    if value is None or isinstance(value, bool):
        return Evolution() if value else None
    if isinstance(value, Mapping):
        return Evolution(**{str(name): setting for name, setting in value.items()})
    if not isinstance(value, Evolution):
        raise SettingsError(f"'evolve' is {quoted(value)}: expected true, false or the settings of evolution")
    return value
