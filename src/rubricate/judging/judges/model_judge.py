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
from rubricate.models.background import together
from rubricate.models.protocol import Answer, Model, Result

_ALONE = "there was no different rollout to compare this with, so it was judged alone"


class ModelJudge:
    """A `Judge` whose verdicts carry the model's reasons, and whose failures carry their cause."""

    def __init__(
        self, model: Model, ranking: Ranking | None, questions: Callable[[], Questions], writes: bool = False
    ) -> None:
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
        # By the ids of the whole rollout and of the part that is asked about, which is one turn or all of it.
        places: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for at, question in enumerate(questions):
            places[id(question.turn_of or question.rollout)][id(question.rollout)].append(at)
        results: dict[int, Result] = {}

        async def ask_about(part: list[int]) -> None:
            first = questions[part[0]]
            fitter = self._fitter(first.rollout, first.turn_of is not None, first.asked.is_condition)
            for at in part if not fitter.questions.is_chat else ():
                if questions[at].asked.is_guard and not echoes(questions[at].rollout, questions[at].protects):
                    results[at] = Answer(0.0, None)
            asked = [at for at in part if at not in results]
            criteria = [questions[at].asked for at in asked]
            # To the guard's question, a yes means that the reply is real.
            are_faults = [criterion.weight < 0 and not criterion.is_guard for criterion in criteria]
            answers = await fitter.ask_all(list(map(fitter.questions.about_criterion, criteria)), are_faults)
            for at, answer in zip(asked, answers, strict=True):
                results[at] = as_penalty(answer, fitter.questions.is_chat) if questions[at].asked.is_guard else answer

        async def ask_in_order(parts: list[list[int]]) -> None:
            """Each request then begins with the text of the one before, which a server still holds."""
            if (turn := self.model.in_order()) is None:
                await together(map(ask_about, parts))
                return
            async with turn:
                for part in sorted(parts, key=lambda part: len(questions[part[0]].rollout.prompt)):
                    await ask_about(part)

        rollouts = (list(parts.values()) for parts in places.values())
        await together(ask_about(parts[0]) if len(parts) == 1 else ask_in_order(parts) for parts in rollouts)
        return [results[at] for at in range(len(questions))]

    async def overall(self, rollouts: Sequence[Rollout], criteria: tuple[Criterion, ...]) -> list[Result]:
        """Returns one result per rollout for all the criteria together: by comparing in rank mode, else alone."""
        if self._ranking is None:
            return await _as_a_whole(list(map(self._fitter, rollouts)), criteria)
        # It needs numpy, which takes longer to import than all the rest.
        with no_fork:
            from rubricate.judging.ranking.strategies import rank

        comparison = Comparison(rollouts, self.model.measure)
        if len(comparison.texts) > 1:
            return await rank(comparison, criteria, self._ranking, self.model, self._questions())
        if self._ranking.strategy == "listwise":
            [result, *_] = await rank(comparison, criteria, self._ranking, self.model, self._questions())
        else:
            [result] = await _as_a_whole([self._fitter(rollouts[0])], criteria)
        noted = replace(result, notes=(*result.notes, _ALONE)) if isinstance(result, Answer) else result
        return [noted] * len(rollouts)

    async def leads(self, pair: Sequence[Rollout], criteria: tuple[Criterion, ...]) -> list[float] | None:
        """Returns, in rank mode, how far the rollout that is shown first leads, in each of the two orders."""
        from rubricate.judging.ranking.strategies import leads_of_first

        if self._ranking is None:
            return None
        comparison = Comparison(pair, self.model.measure)
        return await leads_of_first(comparison, criteria, self._ranking, self.model, self._questions())

    async def close(self) -> None:
        await self.model.close()

    def _fitter(self, rollout: Rollout, is_one_turn: bool = False, is_condition: bool = False) -> Fitter:
        questions = self._questions().on_the_prompt if is_condition else self._questions()
        return Fitter(self.model, questions, Transcript.of(rollout, shows_images=True), self._writes, is_one_turn)


async def _as_a_whole(fitters: list[Fitter], criteria: tuple[Criterion, ...]) -> list[Result]:
    asked = await together(fitter.ask_all([fitter.questions.about_whole(criteria)], [False]) for fitter in fitters)
    return [result for [result] in asked]
