"""Decides which model fills each role, and which of the judge's settings it inherits."""

from importlib.util import find_spec
from typing import Any

from rubricate.evolution.settings import DEFAULT_EMBEDDER, Evolution
from rubricate.models.roles import Roles
from rubricate.models.settings import ModelSettings
from rubricate.writing.settings import Writing


def roles_for(judge: ModelSettings, has_own_judge: bool, writing: Writing | None, evolution: Evolution | None) -> Roles:
    """Returns the settings of every model. `has_own_judge` says that the judge is the user's Python object."""
    writer = _writer(judge, writing) if writing else None
    if evolution is None:
        return Roles(judge, writer)
    return Roles(
        judge=judge,
        writer=writer,
        analyst=_analyst(judge, has_own_judge, evolution),
        second_judge=_second_judge(judge, evolution),
        embedder=_embedder(judge, evolution),
    )


def _writer(judge: ModelSettings, writing: Writing) -> ModelSettings:
    """Returns the writer's settings. With no server of its own, it inherits more of the judge's."""
    inherited = ["cache", "retries", "concurrency", "timeout"]
    if not writing.writer_url:
        inherited += ["dtype", "extra_body"]
    return judge.for_role("writer", writing.writer, writing.writer_url, **_values_of(judge, inherited))


def _analyst(judge: ModelSettings, has_own_judge: bool, evolution: Evolution) -> ModelSettings | None:
    """Returns the analyst's settings. A served judge is the analyst, unless another is named or none is wanted.

    `has_own_judge` says that the judge is the user's Python object, which cannot be the analyst.
    """
    # A server that answers one request at a time keeps the last one waiting for most of a study.
    timeout = evolution.timeout
    if evolution.analyst:
        return judge.for_role("analyst", evolution.analyst, evolution.analyst_url, timeout=timeout)
    if evolution.analyst is False or has_own_judge or not judge.base_url:
        return None
    inherited = _values_of(judge, ["extra_body", "judge_thinks", "context"])
    return judge.for_role("analyst", judge.name, None, timeout=timeout, **inherited)


def _second_judge(judge: ModelSettings, evolution: Evolution) -> ModelSettings | None:
    if evolution.second_judge is None:
        return None
    return judge.for_role("second judge", evolution.second_judge, evolution.second_judge_url)


def _embedder(judge: ModelSettings, evolution: Evolution) -> ModelSettings | None:
    """Returns the embedder's settings. By default, a small one runs in process if the `local` extra is installed."""
    if evolution.embedder:
        return judge.for_role("embedder", evolution.embedder, evolution.embedder_url, dtype="float32")
    if evolution.embedder is None and find_spec("torch") and find_spec("transformers"):
        return ModelSettings.model_validate({"judge": DEFAULT_EMBEDDER, "role": "embedder"})
    return None


def _values_of(judge: ModelSettings, names: list[str]) -> dict[str, Any]:
    return {name: getattr(judge, name) for name in names}
