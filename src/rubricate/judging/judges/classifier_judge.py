"""A classifier as a judge: an entailment model, a reward model, or one whose labels are the criteria."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rubricate.core import Criterion, JudgmentError, Rollout, quoted
from rubricate.judging.judges.reuse import Reuse
from rubricate.judging.material.readings import THE_CONTEXT
from rubricate.judging.material.token_cuts import windows_of
from rubricate.judging.material.transcript import Transcript, joined
from rubricate.judging.material.within_context import NoRoomError, worst_of
from rubricate.judging.protocol import Question
from rubricate.models.background import or_failure, together
from rubricate.models.protocol import Answer, Result, TooLongError, cannot_see
from rubricate.models.usage import Budget

if TYPE_CHECKING:
    from rubricate.models.local.classifier import Classifier, Input

_SPECIAL_TOKENS, _LEAST_WINDOW = 16, 48
_IN_WINDOWS = f"the response is too long for {THE_CONTEXT}, so its worst window decided"


class ClassifierJudge:
    def __init__(self, model: "Classifier", cache: Path | None, budget: Budget) -> None:
        self._model = model
        self._reuse = Reuse(model.identity, cache, budget.usage, bool(budget.dry_run))
        self._entailment = next((at for at, label in enumerate(model.labels) if label.startswith("entail")), None)

    async def verdicts(self, questions: list[Question]) -> list[Result]:
        self._refuse_images([question.rollout for question in questions if not question.asked.is_guard])
        settled = [self._settled(each.asked) for each in questions]
        sound = [each for each, result in zip(questions, settled, strict=True) if result is None]
        turns = {id(question.rollout): _text_for(question) for question in sound}
        results = await self._ask([(turns[id(each.rollout)], each.asked) for each in sound])
        long = [at for at, each in enumerate(results) if isinstance(each, TooLongError)]
        for at, result in zip(
            long, await together(or_failure(self._in_windows(sound[at])) for at in long), strict=True
        ):
            results[at] = result
        answers = iter(results)
        return [next(answers) if each is None else each for each in settled]

    async def overall(self, rollouts: Sequence[Rollout], criteria: tuple[Criterion, ...]) -> list[Result]:
        """Returns a reward model's scores or, with criteria, the weighted mean of the verdicts on them."""
        if criteria:
            verdicts, count = await self.verdicts([Question(r, c) for r in rollouts for c in criteria]), len(criteria)
            return [_weighted(verdicts[at : at + count], criteria) for at in range(0, len(verdicts), count)]
        self._refuse_images(rollouts)
        if not self._model.is_reward_model:
            said = f"{self._model.name} is no reward model, and cannot rate overall quality; use criteria mode"
            return [JudgmentError(said)] * len(rollouts)
        return await self._read(list(map(self._conversation, rollouts)), lambda _, logits: _squeezed(logits[0]))

    async def leads(self, pair: Sequence[Rollout], criteria: tuple[Criterion, ...]) -> None:
        """It sees one rollout at a time, so there is no order to favour."""

    async def close(self) -> None:
        await self._model.close()
        self._reuse.close()

    def _refuse_images(self, rollouts: Sequence[Rollout]) -> None:
        if any(rollout.images for rollout in rollouts):
            raise cannot_see(self._model.name, "It is a classifier of text")

    def _settled(self, criterion: Criterion) -> Result | None:
        """Returns the result for a criterion that this model cannot be asked about."""
        if criterion.is_guard:
            return Answer(0.0, None)
        return JudgmentError(fault) if (fault := self._fault(criterion)) else None

    def _fault(self, criterion: Criterion) -> str:
        name, labels = self._model.name, self._model.labels
        if criterion.levels or criterion.examples:
            return f"{name} is a classifier, and reads no 'scoring_levels' or 'examples'"
        if self._entailment is not None or criterion.text.casefold() in labels:
            return ""
        advice = "; as a reward model, it is for whole mode with no judged criteria" * self._model.is_reward_model
        return f"{quoted(criterion.text)} is not a label of {name}, which has {', '.join(labels[:20])}{advice}"

    async def _ask(self, asked: list[tuple[str, Criterion]]) -> list[Result]:
        def probability(at: int, logits: list[float]) -> float:
            own = self._model.labels.index(asked[at][1].text.casefold()) if place is None else place
            rivals = logits if self._model.has_one_answer else [logits[own], 0.0]
            return math.exp(logits[own] - max(rivals)) / sum(math.exp(each - max(rivals)) for each in rivals)

        place = self._entailment
        return await self._read([(text,) if place is None else (text, c.text) for text, c in asked], probability)

    async def _read(self, inputs: "list[Input]", value: Callable[[int, list[float]], float]) -> list[Result]:
        keys = list(map(self._reuse.key_of, inputs))
        rows = await self._reuse.each_once(keys, lambda places: self._model.logits([inputs[at] for at in places]))
        notes = list(map(self._model.notes_on, inputs))
        return [
            row if isinstance(row, JudgmentError) else Answer(value(at, row), None, notes=notes[at])
            for at, row in enumerate(rows)
        ]

    async def _in_windows(self, question: Question) -> Result:
        """The window that earns least decides, so that padding cannot hide a passage."""
        model, criterion = self._model, question.asked
        size = model.context - model.measure(criterion.text) - _SPECIAL_TOKENS
        if size < _LEAST_WINDOW:
            raise NoRoomError
        windows = windows_of(_text_for(question), size, model.measure)
        results = await self._ask([(window, criterion) for window in windows])
        return worst_of(results, (_IN_WINDOWS,), is_fault=criterion.weight < 0)

    def _conversation(self, rollout: Rollout) -> "Input":
        """A plain chat goes turn by turn, as the model was trained. Tool calls and results are written out."""
        turns, transcript = rollout.prompt + rollout.response, Transcript.of(rollout)
        if not self._model.reads_chats:
            return transcript.background.prompt, joined(transcript.turns)
        if rollout.prompt and not any(each.tool_calls or each.role == "tool" for each in turns):
            return [(each.role, each.text) for each in turns]
        return [("user", transcript.background.prompt), ("assistant", joined(transcript.turns))]


def _squeezed(score: float) -> float:
    """Returns a number from 0 to 1. A sigmoid would make scores of 20 and 30 a tie, and leave no advantage."""
    return 0.5 + 0.5 * score / (2 + abs(score))


def _weighted(results: Sequence[Result], criteria: tuple[Criterion, ...]) -> Result:
    answers = [result for result in results if isinstance(result, Answer)]
    if len(answers) < len(results):
        return next(result for result in results if isinstance(result, JudgmentError))
    earned = sum(criterion.weight * answer.value for criterion, answer in zip(criteria, answers, strict=True))
    notes = tuple(note for answer in answers for note in answer.notes)
    return Answer(earned / sum(each.weight for each in criteria), None, notes=notes)


def _text_for(question: Question) -> str:
    transcript = Transcript.of(question.rollout)
    return transcript.background.prompt if question.asked.is_condition else joined(transcript.turns)
