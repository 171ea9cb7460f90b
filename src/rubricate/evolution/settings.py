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
    """The settings for `Scorer(evolve=...)`. docs/evolution.md describes each."""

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
            raise SettingsError(f"evolution has no setting {quoted(name)}" + "".join(f"; try '{c}'" for c in close))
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
    if value is None or isinstance(value, bool):
        return Evolution() if value else None
    if isinstance(value, Mapping):
        return Evolution(**{str(name): setting for name, setting in value.items()})
    if not isinstance(value, Evolution):
        raise SettingsError(f"'evolve' is {quoted(value)}: expected true, false or the settings of evolution")
    return value
