"""The settings of the model that writes rubrics."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, StrictBool, StrictInt

from rubricate.core import SettingsError, validated


class Writing(BaseModel, frozen=True, defer_build=True):
    """How rubrics are written. Field names are those of `Scorer`'s arguments, so a complaint names the right one."""

    writer: str = Field(min_length=1)
    writer_url: str | None = None
    writer_prompt: Path | None = None
    writer_candidates: StrictInt = Field(default=1, ge=1, le=64)
    writer_pairs: Path | None = None
    writer_sees_rollouts: StrictBool = False
    writer_unfiltered: StrictBool = False


def writing_from(options: Mapping[str, Any]) -> Writing | None:
    """Returns the writer's settings among `Scorer`'s arguments, or None if there is no writer."""
    values = {name: options[name] for name in Writing.model_fields if options.get(name) is not None}
    writer = values.get("writer")
    if writer is None:
        stray = [name for name, value in values.items() if value != Writing.model_fields[name].default]
        if stray:
            raise SettingsError(f"'{stray[0]}' needs 'writer', the model that writes rubrics")
        return None
    if isinstance(writer, os.PathLike):
        values["writer"] = os.fspath(writer)
    writing = validated(Writing, values)
    has_candidates = writing.writer_candidates > 1
    has_pairs = writing.writer_pairs is not None
    if has_candidates != has_pairs:
        raise SettingsError("give both 'writer_candidates', above 1, and the 'writer_pairs' by which one is chosen")
    return writing
