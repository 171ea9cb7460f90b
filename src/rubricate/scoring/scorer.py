"""The library's entry point: prompts and responses in, scores out."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from rubricate.core import JudgeDownError, Score, SettingsError, field_error, located, quoted
from rubricate.core.score import NONE_APPLIES
from rubricate.evolution import control
from rubricate.evolution.settings import Evolution
from rubricate.evolution.status import metrics_in, status
from rubricate.inputs.rows.layout import Layout
from rubricate.inputs.rows.parsing import OPTIONAL_FIELDS, parse_row
from rubricate.inputs.rubrics.loading import load_rubric
from rubricate.judging.protocol import Judge
from rubricate.models.prompts import Templates
from rubricate.models.settings import DEFAULT_JUDGE, DEFAULT_RETRIES, DEFAULT_TIMEOUT, DEFAULT_VERDICTS_PER_CALL
from rubricate.scoring.pipeline import Pipeline, Request, Workers
from rubricate.scoring.settings import Settings
from rubricate.store.run_store import RunStore

T = TypeVar("T")
Text = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Failures:
    """Counts the batches in a row in which no rollout got all its verdicts."""

    def __init__(self, limit: int | None) -> None:
        if not isinstance(limit, int | None) or (limit or 0) < 0:
            raise SettingsError(f"'max_failed_batches' is {limit!r}: expected a count or None")
        self._limit = limit
        self._count = 0

    def note(self, batch: Iterable[Score]) -> None:
        """Counts a batch in which every judgment failed, or else starts again. Raises `JudgeDownError` at the limit."""
        judged = [score for score in batch if not (score.is_empty or score.is_settled or score.error == NONE_APPLIES)]
        if not judged:
            return
        self._count = self._count + 1 if all(map(_has_failed, judged)) else 0
        if self._limit and self._count >= self._limit:
            cause = next((score.error for score in reversed(judged) if score.error), "verdicts are missing")
            raise JudgeDownError(f"no rollout was scored in {self._count} batches in a row: {cause}")


def _has_failed(score: Score) -> bool:
    """Returns whether a judgment failed, even if a failed `required` check gave a reward all the same."""
    return bool(score.error) or score.lacks_a_verdict


class BaseScorer(ABC, Generic[T]):
    """What a scorer offers, whether it judges in this process or asks a service. `T` is a checked group."""

    _own_fields: tuple[str, ...] = ()
    _sends_other_columns = True
    _evolves = True

    def __init__(self, max_failed_batches: int | None) -> None:
        self._layout = Layout()
        self._failures = Failures(max_failed_batches)

    def score(self, prompt: Text | None, responses: Sequence[Text], **fields: Any) -> list[Score]:
        """Scores the responses to one prompt as a group, and returns a `Score` for each, in order.

        Each is text or chat messages. `fields` are a row's others, such as `rubric`, `reference`, `tools` and `step`.
        Bad input raises `InputError`. A failed judgment does not raise, but gives a score with no reward.
        """
        return self._unless_down(self._score([self._group(prompt, responses, fields)]))[0]

    async def ascore(self, prompt: Text | None, responses: Sequence[Text], **fields: Any) -> list[Score]:
        """Does what `score` does, without blocking the event loop."""
        return self._unless_down(await self._ascore([self._group(prompt, responses, fields)]))[0]

    def score_groups(self, groups: Iterable[Mapping[str, Any]]) -> list[list[Score]]:
        """Takes mappings with `prompt` and `responses`, judges them together, and returns the scores of each."""
        return self._unless_down(self._score(self._groups(groups)))

    async def ascore_groups(self, groups: Iterable[Mapping[str, Any]]) -> list[list[Score]]:
        """Does what `score_groups` does, without blocking the event loop."""
        return self._unless_down(await self._ascore(self._groups(groups)))

    def metrics(self) -> dict[str, float]:
        """Returns the findings and each behaviour's share, for a trainer's log. It is empty without evolution."""
        return metrics_in(self.status()) if self._evolves else {}

    def begin_training(self, step: int, checkpoints: Path | None = None) -> None:
        """Rewinds the run, if there is one, to the step at which an integration says that training starts."""
        self._rewind(step, checkpoints)

    def end_step(self, step: int) -> None:
        """Notes that this step has no more groups, so that its review can begin at once. Integrations call it."""

    @property
    def reads_other_columns(self) -> bool:
        """Whether a check in this process asks for the `row`."""
        return False

    @property
    def thinking_marks(self) -> tuple[str, ...] | None:
        """The names of the policy's marks, if this scorer was given any."""
        return None

    def resume_at(self, step: int) -> None:
        """Sets aside what the run holds of this step and later ones, and goes on under this step's rubric."""
        if not isinstance(step, int) or step < 0:
            raise SettingsError(f"'step' is {quoted(step)}: expected a whole number from 0")
        if not self._rewind(step):
            raise SettingsError("resume_at needs a scorer with a 'run'")

    @abstractmethod
    def status(self) -> dict[str, Any]:
        """Returns the run's `step` and `version`, the `findings` that hold, and the `proposals` that wait."""

    @abstractmethod
    def approve(self, proposal: int) -> None:
        """Adopts the proposal with this `id`, from the next step."""

    @abstractmethod
    def veto(self, proposal: int) -> None:
        """Rejects the proposal with this `id`, and later ones like it."""

    @abstractmethod
    def set_rubric(self, rubric: Any) -> None:
        """Gives the run a new rubric, from the next step. What evolution has learned stays."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _checked(self, fields: dict[str, Any]) -> T: ...

    @abstractmethod
    def _score(self, groups: list[T]) -> list[list[Score]]: ...

    @abstractmethod
    async def _ascore(self, groups: list[T]) -> list[list[Score]]: ...

    @abstractmethod
    def _rewind(self, step: int, checkpoints: Path | None = None) -> bool:
        """Returns whether there is a run to rewind."""

    def _group(self, prompt: Text | None, responses: Sequence[Text], fields: dict[str, Any]) -> T:
        known = OPTIONAL_FIELDS + self._own_fields
        if unknown := sorted(fields.keys() - set(known)):
            raise TypeError(f"unexpected argument {unknown[0]!r}; expected one of {', '.join(known)}")
        return self._parsed({"prompt": prompt, "responses": responses, **fields})

    def _groups(self, rows: Iterable[Mapping[str, Any]]) -> list[T]:
        """Returns each row as a checked group. Raises `InputError`, with its number, for one that is not valid."""
        groups = []
        for number, row in enumerate(rows, 1):
            with located(f"group {number}"):
                fields = self._layout.fields_of(row)
                # Other columns can be large, and need not be JSON, so a service gets only those given as `row`.
                if not self._sends_other_columns and fields.get("row") is not row.get("row"):
                    fields["row"] = None
                groups.append(self._parsed(fields | {name: row.get(name) for name in self._own_fields}))
        return groups

    def _parsed(self, fields: dict[str, Any]) -> T:
        if fields.get("responses") is None:
            raise field_error("responses", " is missing")
        return self._checked(fields)

    def _unless_down(self, batch: list[list[Score]]) -> list[list[Score]]:
        """Returns the batch, or raises `JudgeDownError` if it is one too many in a row that nothing was scored in."""
        self._failures.note(score for scores in batch for score in scores)
        return batch


class Scorer(BaseScorer[Request]):
    """Scores groups of rollouts against a rubric.

    The judge is opened when it is first needed. The plain methods also work inside a running event loop, as in a
    notebook, and threads may share a scorer. It pickles if its checks and its judge do; a copy opens its own judge
    and has its own token budget. Warnings go to the `rubricate` logger.

    Args:
        rubric: A path, a ready rubric's name, a sentence, a list of criteria, or a mapping with `criteria`.
        judge: A model's hub name or folder, the server's name for its model, or a `Judge` of your own.
        judges: Further judges by name, which a criterion may pick with its key `judge`.
        base_url: The OpenAI-compatible server that has the judge. Without one, the judge runs in this process.
        api_key: That server's key, in place of `RUBRICATE_API_KEY`. A pickle of the scorer holds it.
        mode: "criteria" asks about each criterion, "whole" about all at once, and "rank" compares a group.
        guard: False switches off the guard against replies that only look right.
        all_verdicts: Ask the judge even where a failed `required` check has settled the reward.
        strategy: In rank mode, "listwise" or "pairwise". The default is listwise if the judge is served.
        orders: In listwise ranking, how many orders of a group to average, up to 16.
        seed: The seed of rank mode's shuffle.
        show_thinking: Let the judge and the checks see the policy's thinking.
        thinking_marks: The marks around that thinking, such as "<think>...</think>", or "none".
        checks: A Python file whose functions a rubric may name as checks.
        images_from: The folders or URLs from which a row's images may be loaded.
        ignore_images: Judge by the text alone.
        templates: A folder of your own templates for the judge's prompts.
        context: The judge's context in tokens, from 128. The default is the model's own, or unlimited if served.
        cache: A folder in which to keep verdicts, so that none is paid for twice.
        token_budget: Stop judging at this many tokens.
        device: In process, "cpu", "cuda", "cuda:1" or "mps". The default is the best that there is.
        dtype: In process, "float32", "bfloat16" or "float16". "auto" is bfloat16 on a GPU that has it, else float32.
        retries: For a server, the tries after the first.
        concurrency: For a server, the most requests under way at once. The default is what it can take.
        judge_thinks: Let a served judge think before each verdict.
        verdicts_per_call: The most written verdicts that a server is asked for in one call.
        timeout: The seconds that one try may take, with its wait in the server's queue.
        extra_body: Fields to add to every request. A value of None removes a field.
        max_failed_batches: Raise `JudgeDownError` after this many calls in a row that score no rollout, empty
            responses aside. With None it is never raised.
        run: A folder in which to record every rollout, and every version of the rubric.
        evolve: True, an `Evolution` or a mapping of its settings, to repair the rubric during training. It needs `run`.
        student: Let a small model answer where it has proved right. A name gives it that encoder to read with.
        writer: A chat model that writes a rubric for each question.
        writer_url: The writer's server, if it is not `base_url`.
        writer_prompt: A file with the writer's system message, in place of rubricate's.
        writer_candidates: Write this many rubrics, and keep the one that does best on `writer_pairs`.
        writer_pairs: A file of preference pairs.
        writer_sees_rollouts: Show the writer some of each group's rollouts, so that its criteria tell them apart.
        writer_unfiltered: Keep written criteria that are vague or doubled.
    """

    def __init__(
        self,
        rubric: Any = None,
        judge: str | os.PathLike[str] | Judge = DEFAULT_JUDGE,
        *,
        judges: Mapping[str, Any] | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        mode: str = "criteria",
        guard: bool | None = None,
        all_verdicts: bool = False,
        strategy: str | None = None,
        orders: int = 1,
        seed: int = 0,
        show_thinking: bool = False,
        thinking_marks: str | Sequence[str] | None = None,
        checks: str | os.PathLike[str] | None = None,
        images_from: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
        ignore_images: bool = False,
        templates: str | os.PathLike[str] | None = None,
        context: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        token_budget: int | None = None,
        device: str | None = None,
        dtype: str = "auto",
        retries: int = DEFAULT_RETRIES,
        concurrency: int | None = None,
        judge_thinks: bool = False,
        verdicts_per_call: int = DEFAULT_VERDICTS_PER_CALL,
        timeout: float = DEFAULT_TIMEOUT,
        extra_body: Mapping[str, Any] | None = None,
        max_failed_batches: int | None = 5,
        run: str | os.PathLike[str] | None = None,
        evolve: bool | Evolution | Mapping[str, Any] = False,
        student: bool | str = False,
        writer: str | os.PathLike[str] | None = None,
        writer_url: str | None = None,
        writer_prompt: str | os.PathLike[str] | None = None,
        writer_candidates: int = 1,
        writer_pairs: str | os.PathLike[str] | None = None,
        writer_sees_rollouts: bool = False,
        writer_unfiltered: bool = False,
    ) -> None:
        settings = Settings.of(
            rubric=rubric,
            judge=judge,
            judges=judges,
            base_url=base_url,
            api_key=api_key,
            mode=mode,
            guard=guard,
            all_verdicts=all_verdicts,
            strategy=strategy,
            orders=orders,
            seed=seed,
            show_thinking=show_thinking,
            thinking_marks=thinking_marks,
            checks=checks,
            images_from=images_from,
            ignore_images=ignore_images,
            templates=templates,
            context=context,
            cache=cache,
            token_budget=token_budget,
            device=device,
            dtype=dtype,
            retries=retries,
            concurrency=concurrency,
            judge_thinks=judge_thinks,
            verdicts_per_call=verdicts_per_call,
            timeout=timeout,
            extra_body=extra_body,
            run=run,
            evolve=evolve,
            student=student,
            writer=writer,
            writer_url=writer_url,
            writer_prompt=writer_prompt,
            writer_candidates=writer_candidates,
            writer_pairs=writer_pairs,
            writer_sees_rollouts=writer_sees_rollouts,
            writer_unfiltered=writer_unfiltered,
        )
        self._pipeline = Pipeline(settings)
        settings.check_judges(settings.rubric.criteria)
        super().__init__(max_failed_batches)
        self._evolves = settings.evolution is not None
        # Under a trainer only the first process uses the store, and the others may be on other machines.
        if self._pipeline.recorder and os.environ.get("RANK", "0") == "0":
            self._pipeline.recorder.open()

    @property
    def tokens_used(self) -> int:
        """The tokens that the judge and the writer have read and written for this scorer."""
        return self._pipeline.usage.tokens

    @property
    def reads_other_columns(self) -> bool:
        return self._pipeline.settings.reads_other_columns

    @property
    def thinking_marks(self) -> tuple[str, ...] | None:
        return self._pipeline.settings.reading.marks

    def end_step(self, step: int) -> None:
        if recorder := self._pipeline.recorder:
            recorder.review_soon(step + 1)

    def score_among(
        self, workers: Workers, groups: Iterable[Mapping[str, Any]], is_recorded: bool = True
    ) -> list[list[Score]]:
        """Scores groups with the judging shared among processes. Each then gives its share to `check_not_down`."""
        return [scored.scores for scored in self._pipeline.score(self._groups(groups), workers, is_recorded)]

    def check_not_down(self, scored: list[list[Score]]) -> None:
        self._unless_down(scored)

    def status(self) -> dict[str, Any]:
        return status(self._store("status"))

    def approve(self, proposal: int) -> None:
        control.approve(self._store("approve"), proposal)

    def veto(self, proposal: int) -> None:
        control.veto(self._store("veto"), proposal)

    def set_rubric(self, rubric: Any) -> None:
        settings = self._pipeline.settings
        new = load_rubric(rubric, settings.reading)
        settings.check_judges(new.criteria)
        control.set_rubric(self._store("set_rubric"), new, settings.tasks)
        settings.later_tasks.update(new.tasks)

    def close(self) -> None:
        """Ends the run's last step, and frees the judge's memory and connections. Scoring again reopens them."""
        self._pipeline.close()

    @property
    def _templates(self) -> dict[str, Templates]:
        return self._pipeline.grader.templates

    def _what_decides_rewards(self) -> list[object]:
        """Returns what tells this scorer from another, for the cache key of a user's judge that calls it."""
        settings = self._pipeline.settings
        asked = [(criterion.key, criterion.weight) for criterion in settings.rubric.criteria]
        described = settings.stored_judge, settings.roles.judge.base_url, settings.mode, asked, self._templates
        return [repr(described), settings.own_judge, *(choice.own for choice in settings.judges.values())]

    def _store(self, method: str) -> RunStore:
        if self._pipeline.recorder is None:
            raise SettingsError(f"{method} needs a scorer with a 'run'")
        return self._pipeline.recorder.store

    def _rewind(self, step: int, checkpoints: Path | None = None) -> bool:
        if recorder := self._pipeline.recorder:
            recorder.resume_at(step, checkpoints)
        return recorder is not None

    def _checked(self, fields: dict[str, Any]) -> Request:
        settings = self._pipeline.settings
        group = parse_row(fields, settings.reading).group
        settings.check(group)
        return Request(group)

    def _score(self, groups: list[Request]) -> list[list[Score]]:
        return [scored.scores for scored in self._pipeline.score(groups)]

    async def _ascore(self, groups: list[Request]) -> list[list[Score]]:
        return [scored.scores for scored in await self._pipeline.ascore(groups)]
