"""The models that a scorer calls. Whatever its role, each is described by one `ModelSettings`."""

from dataclasses import dataclass

from rubricate.models.settings import ModelSettings


@dataclass(frozen=True)
class Roles:
    """The settings of the model in each role. A role that no model fills is None."""

    judge: ModelSettings
    writer: ModelSettings | None = None
    analyst: ModelSettings | None = None
    second_judge: ModelSettings | None = None
    embedder: ModelSettings | None = None
