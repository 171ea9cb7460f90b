"""The library's entry point: prompts and responses in, scores out."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self, TypeVar

from rubricate.engine import Engine
from rubricate.errors import InputError, JudgeDownError, SettingsError, located, quoted
from rubricate.evolution.settings import Evolution, evolution_from
from rubricate.files.layout import Layout
from rubricate.files.rows import OPTIONAL_FIELDS, parse_row
from rubricate.judging.sheet import EMPTY_NOTE
from rubricate.models.settings import (
    DEFAULT_CONCURRENCY,
    DEFAULT_JUDGE,
    DEFAULT_RETRIES,
    DEFAULT_TIMEOUT,
    ModelSettings,
)
from rubricate.rollout import Group
from rubricate.run import Run, under
from rubricate.score import Score
from rubricate.writing.settings import writing_from
from rubricate.writing.writer import RubricWriter

T = TypeVar("T")
Text = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Scorer:
    """Scores groups of rollouts against a rubric. docs/python.md describes every argument.

    The judge is opened when it is first needed. One scorer may be shared by threads and event loops,
    and can be pickled.
    """

    def __init__(
        self,
        rubric: Any = None,
        judge: str | os.PathLike[str] = DEFAULT_JUDGE,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        mode: str = "criteria",
        strategy: str | None = None,
        orders: int = 1,
        seed: int = 0,
        show_thinking: bool = False,
        context: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        token_budget: int | None = None,
        device: str | None = None,
        dtype: str = "float32",
        retries: int = DEFAULT_RETRIES,
        concurrency: int = DEFAULT_CONCURRENCY,
        timeout: float = DEFAULT_TIMEOUT,
        extra_body: Mapping[str, Any] | None = None,
        max_failed_batches: int | None = 5,
        run: str | os.PathLike[str] | None = None,
        evolve: bool | Evolution | Mapping[str, Any] = False,
        writer: str | os.PathLike[str] | None = None,
        writer_url: str | None = None,
        writer_prompt: str | os.PathLike[str] | None = None,
        writer_candidates: int = 1,
        writer_pairs: str | os.PathLike[str] | None = None,
    ) -> None:
        writing = writing_from(locals())
        settings = ModelSettings.checked(
            judge=os.fspath(judge) if isinstance(judge, os.PathLike) else judge,
            base_url=base_url,
            api_key=api_key,
            context=context,
            cache=cache,
            token_budget=token_budget,
            device=None if device is None else str(device),
            dtype=dtype,
            retries=retries,
            concurrency=concurrency,
            timeout=timeout,
            extra_body=extra_body or {},
        )
        if not isinstance(max_failed_batches, int | None) or (max_failed_batches or 0) < 0:
            raise SettingsError(f"'max_failed_batches' is {max_failed_batches!r}: expected a count or None")
        self._engine = Engine(rubric, mode, show_thinking, settings, strategy, orders, seed)
        self._writer = writing and RubricWriter(writing, self._engine)
        self._layout = Layout()
        self._max_failed_batches = max_failed_batches
        self._failed_batches = 0
        evolution = evolution_from(evolve)
        if not isinstance(run, str | os.PathLike | None) or run == "":
            raise SettingsError(f"'run' is {quoted(run)}: expected a folder")
        if evolution and run is None:
            raise SettingsError("'evolve' needs 'run', a folder in which to keep its memory and the rubric's versions")
        self._run = None if run is None else Run(Path(run), self._engine, evolution, detects_resumption=True)
        # Under a trainer only the first process uses the store, and the others may be on other machines.
        if self._run and os.environ.get("RANK", "0") == "0":
            self._run.open()

    @property
    def tokens_used(self) -> int:
        """The tokens that the judge and the writer have read and written for this scorer."""
        return self._engine.usage.tokens

    def score(self, prompt: Text | None, responses: Sequence[Text], **fields: Any) -> list[Score]:
        """A score per response, in order. `fields` are a row's: `rubric`, `reference`, `tools`, `step`, ..."""
        return self._score([self._group(prompt, responses, fields)])[0]

    async def ascore(self, prompt: Text | None, responses: Sequence[Text], **fields: Any) -> list[Score]:
        """`score`, without blocking the event loop."""
        return (await self._ascore([self._group(prompt, responses, fields)]))[0]

    def score_groups(self, groups: Iterable[Mapping[str, Any]]) -> list[list[Score]]:
        """Scores for many groups, judged together. Each is a mapping with `prompt` and `responses`."""
        return self._score(self._groups(groups))

    async def ascore_groups(self, groups: Iterable[Mapping[str, Any]]) -> list[list[Score]]:
        """`score_groups`, without blocking the event loop."""
        return await self._ascore(self._groups(groups))

    def resume_at(self, step: int) -> None:
        """Set aside what the run holds of this step and later ones, and go on under this step's rubric."""
        if self._run is None:
            raise SettingsError("resume_at needs a scorer with a 'run'")
        if not isinstance(step, int) or step < 0:
            raise SettingsError(f"'step' is {quoted(step)}: expected a whole number from 0")
        self._run.resume_at(step)

    def close(self) -> None:
        """End the run's last step, and free the judge's memory and connections. Scoring again reopens it."""
        try:
            if self._run:
                self._run.close()
        finally:
            if self._writer:
                self._writer.close()
            self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _group(self, prompt: Text | None, responses: Sequence[Text], fields: dict[str, Any]) -> Group:
        if unknown := sorted(fields.keys() - set(OPTIONAL_FIELDS)):
            raise TypeError(f"unexpected argument {unknown[0]!r}; expected one of {', '.join(OPTIONAL_FIELDS)}")
        return self._parsed({"prompt": prompt, "responses": responses, **fields})

    def _groups(self, rows: Iterable[Mapping[str, Any]]) -> list[Group]:
        groups = []
        for number, row in enumerate(rows, 1):
            with located(f"group {number}"):
                groups.append(self._parsed(self._layout.fields_of(row)))
        return groups

    def _parsed(self, fields: dict[str, Any]) -> Group:
        if fields.get("responses") is None:
            raise InputError("field 'responses' is missing")
        group = parse_row(fields).group
        (self._writer.check if self._writer else self._engine.plan)(group)
        return group

    def _written(self, groups: list[Group]) -> list[Group]:
        return _result(self._writer.start(groups)) if self._writer else groups

    def _score(self, groups: list[Group]) -> list[list[Score]]:
        groups = self._written(groups)
        if self._run is None:
            return self._unless_down(self._judge(groups))
        with self._run.tickets(groups) as tickets:
            scored = self._judge(under(tickets, groups))
            self._run.record(groups, tickets, scored)
        return self._unless_down(scored)

    def _judge(self, groups: list[Group]) -> list[list[Score]]:
        return _result(self._engine.start(groups))

    async def _ascore(self, groups: list[Group]) -> list[list[Score]]:
        if self._writer:
            groups = await asyncio.wrap_future(await asyncio.to_thread(self._writer.start, groups))
        if (run := self._run) is None:
            return self._unless_down(await self._ajudge(groups))
        tickets = await asyncio.to_thread(run.begin, groups)
        try:
            scored = await self._ajudge(under(tickets, groups))
            await asyncio.to_thread(run.record, groups, tickets, scored)
        finally:
            run.end(tickets)
        return self._unless_down(scored)

    async def _ajudge(self, groups: list[Group]) -> list[list[Score]]:
        return await asyncio.wrap_future(await asyncio.to_thread(self._engine.start, groups))

    def _unless_down(self, batch: list[list[Score]]) -> list[list[Score]]:
        judged = [score for scores in batch for score in scores if EMPTY_NOTE not in score.notes]
        if judged:
            self._failed_batches = self._failed_batches + 1 if all(score.error for score in judged) else 0
            if self._max_failed_batches and self._failed_batches >= self._max_failed_batches:
                raise JudgeDownError(
                    f"no rollout was scored in {self._failed_batches} batches in a row: {judged[-1].error}"
                )
        return batch


def _result(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # an interrupted caller stops the spending too
