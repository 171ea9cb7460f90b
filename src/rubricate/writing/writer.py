"""Gives each group a rubric that a model wrote for its question, chosen by its margin on preference pairs."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from rubricate.core import (
    NO_RUBRIC,
    Group,
    Job,
    JudgmentError,
    Mode,
    Rubric,
    Score,
    plan_for,
)
from rubricate.core.rubric import MAX_CRITERIA
from rubricate.inputs.labels.pairs import read_pairs
from rubricate.inputs.rows.parsing import RUBRIC_ERROR_PREFIX
from rubricate.inputs.rubrics.criteria import parse_rubric
from rubricate.judging.grader import Grader, says_nothing
from rubricate.judging.judges.opening import open_model
from rubricate.models import background
from rubricate.models.background import Handle, gather_or_cancel, or_failure
from rubricate.models.protocol import Form, Model, TooLongError
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Usage
from rubricate.writing.filters import filter_rubric, is_the_example
from rubricate.writing.request import WriterInput, question_of, system_message
from rubricate.writing.settings import Writing
from rubricate.writing.shape import SCHEMA, SCHEMA_IN_PROCESS, usable

GROUPS_UNDER_WAY = 64

_ROOM_FOR_A_REPLY = 1024
_SHORTEST_QUESTION = 200


class Written(NamedTuple):
    """A row's rubric, with any criteria that were written for it. `failure` is why none were."""

    rubric: Rubric
    notes: tuple[str, ...] = ()
    failure: str | None = None

    @classmethod
    def as_given(cls, group: Group) -> "Written":
        """Returns the rubric that the group came with, for when nothing is to be written."""
        return cls(group.rubric, (), group.rubric_error)

    def remarks(self, own: Rubric) -> tuple[tuple[str, ...], str | None]:
        """Returns the warnings for the group's scores, and an error if it has no rubric at all, not even the user's.

        `own` is the rubric that the user gave for all rows.
        """
        if self.failure is None:
            return self.notes, None
        if own.has_weight or self.rubric.has_weight:
            return (f"no rubric was written, so yours serves alone: {self.failure}",), None
        return (), RUBRIC_ERROR_PREFIX + self.failure


class RubricWriter:
    """Has a model write a rubric for each group's question. `grader` judges the pairs that candidates are tried on."""

    def __init__(self, writing: Writing, model: ModelSettings, grader: Grader, own: Rubric, mode: Mode) -> None:
        """Sets up the writer, and reads any preference pairs.

        `own` is the user's rubric, beside which written criteria have to fit. `mode` is how the pairs are scored.
        """
        self._writing = writing
        self._best_of = partial(best_of, grader, mode)
        most_by_the_user = max(len(own.for_task(task).criteria) for task in (None, *own.tasks))
        self._most_criteria = MAX_CRITERIA - most_by_the_user
        self.system = system_message(writing.writer_prompt, writing.writer)
        self._pairs: dict[str, list[Group]] = defaultdict(list)
        if writing.writer_pairs:
            for pair in read_pairs(writing.writer_pairs.expanduser()):
                if is_telling(pair):
                    self._pairs[question_of(pair)].append(pair)
        self.usage = Usage()
        self._model = Handle(partial(open_model, model, grader.budget, self.usage))
        self._schema = SCHEMA if model.base_url else SCHEMA_IN_PROCESS

    def start(self, groups: Sequence[Group], draws: Sequence[int] = ()) -> Future[list[Written]]:
        """Begins to write a rubric for each group that has no written one yet.

        `draws` has a number for each group: 0 asks for the likeliest rubric, and any other is the seed of a sample.
        """
        model = None if all(group.rubric.written for group in groups) else self._model.get()
        draws = draws or [0] * len(groups)
        work = [self._with_rubric(group, draw, model) for group, draw in zip(groups, draws, strict=True)]
        return background.submit(gather_or_cancel(work))

    def close(self) -> None:
        self._model.close()

    async def _with_rubric(self, group: Group, draw: int, model: Model | None) -> Written:
        """Returns the group's rubric with written criteria added to it, or without them and with the reason.

        A `draw` of 0 asks for the likeliest rubric, and any other is the seed of a sample.
        """
        if model is None or group.rubric.written:
            return Written.as_given(group)
        notes: list[str] = []
        try:
            written = await self._write(group, draw, model, notes)
            criteria = group.rubric.criteria + written.criteria
            if len(criteria) > self._most_criteria:
                raise JudgmentError(f"with it there would be more than {MAX_CRITERIA} criteria")
        except JudgmentError as failure:
            return Written(group.rubric, (), str(failure))
        return Written(Rubric(criteria, written.written), tuple(dict.fromkeys(notes)))

    async def _write(self, group: Group, draw: int, model: Model, notes: list[str]) -> Rubric:
        """Returns the best rubric that the model writes for the group. Raises `JudgmentError`.

        `draw` is the seed of the first candidate, where 0 asks for the likeliest. Warnings for the user are added to
        `notes`.
        """
        shown = WriterInput.of(group, self._writing.writer_sees_rollouts)
        if not shown.question:
            raise JudgmentError("the prompt is empty")
        if not shown.reference and any(turn.images for rollout in group.rollouts for turn in rollout.prompt):
            raise JudgmentError("the writer cannot see the prompt's image, so the row needs a reference")
        if self._writing.writer_sees_rollouts and not shown.replies:
            notes.append("the writer saw no rollout, as it needs two that differ and, under write, both in one row")
        pairs = self._pairs.get(shown.question)
        if self._writing.writer_pairs and not pairs:
            notes.append("no usable preference pair has this prompt, so the first rubric written was kept")

        candidate_count = self._writing.writer_candidates if pairs else 1
        seeds = range(draw, draw + candidate_count)
        results = await gather_or_cancel(or_failure(self._candidate(shown, seed, model, notes)) for seed in seeds)
        written = list(dict.fromkeys(result for result in results if isinstance(result, Rubric)))
        if isinstance(results[0], JudgmentError) and not written:
            raise results[0]

        notes_by_candidate = dict(map(self._filter, written))
        best = await self._choose(list(notes_by_candidate), pairs, notes)
        notes += notes_by_candidate[best]
        return best

    async def _choose(self, candidates: list[Rubric], pairs: list[Group] | None, notes: list[str]) -> Rubric:
        """Returns the candidate that does best on the preference pairs, or the first if they cannot decide.

        Each pair is a group of a chosen and a rejected answer. If they cannot decide, a warning is added to `notes`.
        """
        if len(candidates) == 1:
            return candidates[0]
        best = await self._best_of(candidates, pairs) if pairs else None
        if best is None:
            notes.append("the preference pairs could not be judged, so the first rubric written was kept")
            return candidates[0]
        return best

    async def _candidate(self, shown: WriterInput, draw: int, model: Model, notes: list[str]) -> Rubric:
        """Returns one rubric as the model writes it, before any filter.

        A `draw` of 0 asks for the likeliest, and any other is the seed of a sample. If what the writer is `shown` has
        to be cut, a warning is added to `notes`.
        """

        def form_of(characters: int) -> Form:
            return Form(shown.message(characters), self._schema, _ROOM_FOR_A_REPLY, usable, self.system, draw)

        written, is_cut = await fill_form_within_context(model, form_of, shown.longest)
        if is_cut:
            notes.append("the writer saw only the start and the end of the question, or of what came with it")
        rubric = parse_rubric(written)
        if is_the_example(rubric, shown.question):
            raise JudgmentError("the writer copied the example in its instructions; try a larger model")
        return rubric

    def _filter(self, rubric: Rubric) -> tuple[Rubric, list[str]]:
        """Returns the rubric without vague and doubled criteria, unless that is turned off, and notes on those."""
        if self._writing.writer_unfiltered:
            return rubric, []
        return filter_rubric(rubric)


async def fill_form_within_context(model: Model, form_of: Callable[[int], Form], longest: int) -> tuple[Any, bool]:
    """Has the model fill in a form, and returns what it writes and whether the form's texts had to be cut.

    `form_of` is given the most characters that each text may have. That is halved until the form fits the context. A
    form is a request for JSON that follows a schema. `longest` is the length of its longest text, uncut.
    """
    characters = longest
    while True:
        try:
            return await model.fill(form_of(characters)), characters < longest
        except TooLongError:
            characters //= 2
            if characters < _SHORTEST_QUESTION:
                raise JudgmentError("the question does not fit the writer's context") from None


def start_pairs(grader: Grader, mode: Mode, trials: Sequence[tuple[Rubric, Group]]) -> Future[list[list[Score]]]:
    """Begins to score each pair under its rubric alone. The user's criteria would earn every rubric the same margin."""
    return grader.start([Job(pair, plan_for(NO_RUBRIC, rubric, mode)) for rubric, pair in trials])


def is_telling(pair: Group) -> bool:
    """Returns whether a preference pair can tell rubrics apart: its answers differ, and neither is empty.

    Against an empty answer any rubric wins, and one that everything meets wins most.
    """
    chosen, rejected = (rollout.as_judged(show_thinking=False) for rollout in pair.rollouts)
    return chosen != rejected and not says_nothing(chosen) and not says_nothing(rejected)


def margin(scores: Sequence[Score]) -> float | None:
    """Returns the chosen answer's reward less the rejected one's, or None if either is unscored.

    It is the worst margin if an answer could not be read, as a long rubric could crowd the rejected one out. `scores`
    are those of one preference pair, with the chosen answer first.
    """
    if any(score.is_blamed for score in scores):
        return -1.0
    chosen, rejected = (score.reward for score in scores)
    return None if chosen is None or rejected is None else chosen - rejected


async def best_of(grader: Grader, mode: Mode, candidates: Sequence[Rubric], pairs: Sequence[Group]) -> Rubric | None:
    """Returns the candidate with the best mean margin on the pairs that were judged under them all, if any were.

    Each pair is a group of a chosen and a rejected answer. Its margin is the first's reward less the second's.
    """
    trials = [(rubric, pair) for pair in pairs for rubric in candidates]
    started = await asyncio.to_thread(start_pairs, grader, mode, trials)
    margins = [margin(scores) for scores in await asyncio.wrap_future(started)]
    by_pair = [margins[start : start + len(candidates)] for start in range(0, len(margins), len(candidates))]
    fully_judged = [pair_margins for pair_margins in by_pair if None not in pair_margins]
    totals = [sum(candidate_margins) for candidate_margins in zip(*fully_judged, strict=True)]
    if not totals:
        return None
    return candidates[totals.index(max(totals))]
