"""The built-in judge: a language model, in process or served, asked in each of the three modes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from rubricate.core import Criterion, Rollout, no_fork
from rubricate.judging.guard import as_penalty, echoes
from rubricate.judging.material.questions import Questions
from rubricate.judging.material.transcript import Transcript
from rubricate.judging.material.within_context import Fitter
from rubricate.judging.protocol import Question
from rubricate.judging.ranking.comparison import Comparison
from rubricate.judging.ranking.settings import Ranking
from rubricate.models.background import gather_or_cancel
from rubricate.models.protocol import Answer, Model, Result

_JUDGED_ALONE_NOTE = "there was no different rollout to compare this with, so it was judged alone"

# The questions about one turn, or about one whole response, by their indices among those of a call.
_Part = dict[int, Question]


class ModelJudge:
    """A `Judge` whose verdicts carry the model's reasons, and whose failures carry their cause."""

    def __init__(
        self, model: Model, ranking: Ranking | None, questions: Callable[[], Questions], writes: bool = False
    ) -> None:
        """Takes the model, and a function that returns the wording of its `questions`.

        `ranking` is None outside rank mode. With `writes`, verdicts are written out as text, even where the model has
        probabilities.
        """
        # Asked for at each call, because a run may bring its own templates after the judge was opened.
        self._questions = questions
        self.model = model
        self._ranking = ranking
        self._writes = writes

    def in_writing(self) -> "ModelJudge":
        """Returns this judge, made to write its verdicts out even where it has probabilities."""
        return ModelJudge(self.model, self._ranking, self._questions, writes=True)

    async def verdicts(self, questions: list[Question]) -> list[Result]:
        """Returns a result for each question. A response is prepared once for all its criteria."""
        results: dict[int, Result] = {}

        async def ask_about(part: _Part) -> None:
            results.update(await self._ask_about(part))

        async def ask_in_order(parts: list[_Part]) -> None:
            """Asks about a rollout's turns, earliest first if the model has a use for that.

            Each of `parts` holds the questions about one turn.
            Each request then begins with the text of the one before, which a server still holds.
            """
            slot = self.model.in_order()
            if slot is None:
                await gather_or_cancel(map(ask_about, parts))
                return
            async with slot:
                for part in sorted(parts, key=lambda part: len(_first_question(part).rollout.prompt)):
                    await ask_about(part)

        rollouts = _parts_by_rollout(questions)
        await gather_or_cancel(ask_about(parts[0]) if len(parts) == 1 else ask_in_order(parts) for parts in rollouts)
        return [results[index] for index in range(len(questions))]

    async def overall(self, rollouts: Sequence[Rollout], criteria: tuple[Criterion, ...]) -> list[Result]:
        """Returns one result per rollout for all the criteria together: by comparing in rank mode, else alone."""
        if self._ranking is None:
            return await _judge_as_a_whole(list(map(self._fitter, rollouts)), criteria)
        # It needs numpy, which takes longer to import than all the rest.
        with no_fork:
            from rubricate.judging.ranking.strategies import rank

        comparison = Comparison(rollouts, self.model.measure)
        if len(comparison.texts) > 1:
            return await rank(comparison, criteria, self._ranking, self.model, self._questions())
        if self._ranking.strategy == "listwise":
            [result, *_] = await rank(comparison, criteria, self._ranking, self.model, self._questions())
        else:
            [result] = await _judge_as_a_whole([self._fitter(rollouts[0])], criteria)
        if isinstance(result, Answer):
            result = replace(result, notes=(*result.notes, _JUDGED_ALONE_NOTE))
        return [result] * len(rollouts)

    async def leads(self, pair: Sequence[Rollout], criteria: tuple[Criterion, ...]) -> list[float] | None:
        """Returns, in rank mode, how far the rollout that is shown first leads, in each of the two orders."""
        from rubricate.judging.ranking.strategies import leads_of_first

        if self._ranking is None:
            return None
        comparison = Comparison(pair, self.model.measure)
        return await leads_of_first(comparison, criteria, self._ranking, self.model, self._questions())

    async def close(self) -> None:
        await self.model.close()

    async def _ask_about(self, part: _Part) -> dict[int, Result]:
        """Returns the result of each question about one turn or one response, by the question's index.

        `part` has those questions, by their indices among all those of the call.
        """
        first = _first_question(part)
        fitter = self._fitter(
            first.rollout, is_one_turn=first.turn_of is not None, is_condition=first.asked.is_condition
        )
        is_chat = fitter.questions.is_chat
        results: dict[int, Result] = {}
        to_ask: dict[int, Criterion] = {}
        for index, question in part.items():
            if not is_chat and question.asked.is_guard and not echoes(question.rollout, question.protects):
                results[index] = Answer(0.0, None)
            else:
                to_ask[index] = question.asked

        # To the guard's question, a yes means that the reply is real.
        are_faults = [criterion.weight < 0 and not criterion.is_guard for criterion in to_ask.values()]
        worded = [fitter.questions.about_criterion(criterion) for criterion in to_ask.values()]
        answers = await fitter.ask_all(worded, are_faults)
        for (index, criterion), answer in zip(to_ask.items(), answers, strict=True):
            results[index] = as_penalty(answer, is_chat) if criterion.is_guard else answer
        return results

    def _fitter(self, rollout: Rollout, is_one_turn: bool = False, is_condition: bool = False) -> Fitter:
        questions = self._questions().on_the_prompt if is_condition else self._questions()
        return Fitter(self.model, questions, Transcript.of(rollout, shows_images=True), self._writes, is_one_turn)


def _parts_by_rollout(questions: list[Question]) -> list[list[_Part]]:
    """Groups the questions by their whole rollout, and within it by the turn or the response that they ask about."""
    by_rollout: dict[int, dict[int, _Part]] = defaultdict(lambda: defaultdict(dict))
    for index, question in enumerate(questions):
        parts = by_rollout[id(question.turn_of or question.rollout)]
        parts[id(question.rollout)][index] = question
    return [list(parts.values()) for parts in by_rollout.values()]


def _first_question(part: _Part) -> Question:
    return next(iter(part.values()))


async def _judge_as_a_whole(fitters: list[Fitter], criteria: tuple[Criterion, ...]) -> list[Result]:
    """Returns a result for each fitter's rollout, from one question about all the criteria."""
    calls = (fitter.ask_all([fitter.questions.about_whole(criteria)], are_faults=[False]) for fitter in fitters)
    return [result for [result] in await gather_or_cancel(calls)]
