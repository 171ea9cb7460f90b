"""A classifier as a judge: an entailment model, a reward model, or one whose labels are the criteria."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rubricate.core import Criterion, JudgmentError, Rollout, quoted
from rubricate.judging.judges.reuse import Reuse
from rubricate.judging.material.readings import THE_CONTEXT
from rubricate.judging.material.token_cuts import windows_of
from rubricate.judging.material.transcript import Transcript, join_turns
from rubricate.judging.material.within_context import NoRoomError, worst_of
from rubricate.judging.protocol import Question
from rubricate.models.background import gather_or_cancel, or_failure
from rubricate.models.protocol import Answer, Result, TooLongError, blind_judge_error
from rubricate.models.usage import Budget

if TYPE_CHECKING:
    from rubricate.models.local.classifier import Classifier, Input

_SPECIAL_TOKENS = 16
_LEAST_WINDOW = 48
_IN_WINDOWS = f"the response is too long for {THE_CONTEXT}, so its worst window decided"


class ClassifierJudge:
    """A judge whose verdicts are a classifier's probabilities, of entailment or of the label that a criterion names."""

    def __init__(self, model: "Classifier", cache: Path | None, budget: Budget) -> None:
        self._model = model
        self._reuse = Reuse(model.identity, cache, budget.usage, is_dry=bool(budget.dry_run))
        entailment_indices = (index for index, label in enumerate(model.labels) if label.startswith("entail"))
        self._entailment_index = next(entailment_indices, None)

    async def verdicts(self, questions: list[Question]) -> list[Result]:
        """Returns a result for each question. A text that exceeds the context is read in windows."""
        self._refuse_images([question.rollout for question in questions if not question.asked.is_guard])
        settled = [self._result_without_asking(question.asked) for question in questions]
        to_ask = [question for question, result in zip(questions, settled, strict=True) if result is None]
        texts = {id(question.rollout): _text_for(question) for question in to_ask}
        results = await self._ask([(texts[id(question.rollout)], question.asked) for question in to_ask])

        too_long = [index for index, result in enumerate(results) if isinstance(result, TooLongError)]
        windowed = await gather_or_cancel(or_failure(self._ask_in_windows(to_ask[index])) for index in too_long)
        for index, result in zip(too_long, windowed, strict=True):
            results[index] = result
        answers = iter(results)
        return [next(answers) if result is None else result for result in settled]

    async def overall(self, rollouts: Sequence[Rollout], criteria: tuple[Criterion, ...]) -> list[Result]:
        """Returns a reward model's scores or, with criteria, the weighted mean of the verdicts on them."""
        if criteria:
            questions = [Question(rollout, criterion) for rollout in rollouts for criterion in criteria]
            verdicts = await self.verdicts(questions)
            count = len(criteria)
            by_rollout = [verdicts[start : start + count] for start in range(0, len(verdicts), count)]
            return [_weighted_mean(results, criteria) for results in by_rollout]
        self._refuse_images(rollouts)
        if not self._model.is_reward_model:
            fault = f"{self._model.name} is no reward model, and cannot rate overall quality; use criteria mode"
            return [JudgmentError(fault)] * len(rollouts)
        conversations = [self._conversation(rollout) for rollout in rollouts]
        return await self._classify(conversations, lambda _, logits: _to_unit_interval(logits[0]))

    async def leads(self, pair: Sequence[Rollout], criteria: tuple[Criterion, ...]) -> None:
        """Returns None. A classifier sees one rollout at a time, so there is no order to favour."""

    async def close(self) -> None:
        await self._model.close()
        self._reuse.close()

    def _refuse_images(self, rollouts: Sequence[Rollout]) -> None:
        if any(rollout.images for rollout in rollouts):
            raise blind_judge_error(self._model.name, "It is a classifier of text")

    def _result_without_asking(self, criterion: Criterion) -> Result | None:
        """Returns the result for a criterion that this model cannot be asked about, or None for any other."""
        if criterion.is_guard:
            return Answer(0.0, None)
        fault = self._why_unaskable(criterion)
        return JudgmentError(fault) if fault else None

    def _why_unaskable(self, criterion: Criterion) -> str:
        """Returns why this model cannot judge the criterion, or "" if it can."""
        name = self._model.name
        labels = self._model.labels
        if criterion.levels or criterion.examples:
            return f"{name} is a classifier, and reads no 'scoring_levels' or 'examples'"
        if self._entailment_index is not None or criterion.text.casefold() in labels:
            return ""
        fault = f"{quoted(criterion.text)} is not a label of {name}, which has {', '.join(labels[:20])}"
        if self._model.is_reward_model:
            fault += "; as a reward model, it is for whole mode with no judged criteria"
        return fault

    async def _ask(self, asked: list[tuple[str, Criterion]]) -> list[Result]:
        """Returns the probability that each text entails its criterion, or has the label that the criterion names."""

        def probability(index: int, logits: list[float]) -> float:
            label_index = self._entailment_index
            if label_index is None:
                _, criterion = asked[index]
                label_index = self._model.labels.index(criterion.text.casefold())
            # Where several labels can hold at once, the softmax against 0 is the label's sigmoid.
            rivals = logits if self._model.has_one_answer else [logits[label_index], 0.0]
            highest = max(rivals)
            return math.exp(logits[label_index] - highest) / sum(math.exp(logit - highest) for logit in rivals)

        if self._entailment_index is None:
            return await self._classify([(text,) for text, _ in asked], probability)
        return await self._classify([(text, criterion.text) for text, criterion in asked], probability)

    async def _classify(self, inputs: "list[Input]", value: Callable[[int, list[float]], float]) -> list[Result]:
        """Runs the model on the inputs that are new, and returns an answer for each input.

        `value` makes the verdict from an input's index and its logits.
        """
        keys = list(map(self._reuse.key_of, inputs))
        rows = await self._reuse.each_once(keys, lambda places: self._model.logits([inputs[index] for index in places]))
        notes = list(map(self._model.notes_on, inputs))
        return [
            row if isinstance(row, JudgmentError) else Answer(value(index, row), None, notes=notes[index])
            for index, row in enumerate(rows)
        ]

    async def _ask_in_windows(self, question: Question) -> Result:
        """Asks about a long text window by window. The one that earns least decides, so that padding hides nothing.

        A window is an excerpt that fits the model's context, and overlaps the next.
        """
        model = self._model
        criterion = question.asked
        size = model.context - model.measure(criterion.text) - _SPECIAL_TOKENS
        if size < _LEAST_WINDOW:
            raise NoRoomError
        windows = windows_of(_text_for(question), size, model.measure)
        results = await self._ask([(window, criterion) for window in windows])
        return worst_of(results, (_IN_WINDOWS,), is_fault=criterion.weight < 0)

    def _conversation(self, rollout: Rollout) -> "Input":
        """Returns the rollout as the input of a reward model.

        A plain chat goes turn by turn, as the model was trained. Tool calls and results are written out.
        """
        turns = rollout.prompt + rollout.response
        transcript = Transcript.of(rollout)
        if not self._model.reads_chats:
            return transcript.background.prompt, join_turns(transcript.turns)
        if rollout.prompt and not any(turn.tool_calls or turn.role == "tool" for turn in turns):
            return [(turn.role, turn.text) for turn in turns]
        return [("user", transcript.background.prompt), ("assistant", join_turns(transcript.turns))]


def _to_unit_interval(score: float) -> float:
    """Maps a reward model's score to 0 to 1. A sigmoid would make scores of 20 and 30 a tie, and leave no advantage."""
    return 0.5 + 0.5 * score / (2 + abs(score))


def _weighted_mean(results: Sequence[Result], criteria: tuple[Criterion, ...]) -> Result:
    """Returns the mean of the verdicts, weighted as their criteria are, or the first failure among them."""
    answers = [result for result in results if isinstance(result, Answer)]
    if len(answers) < len(results):
        return next(result for result in results if isinstance(result, JudgmentError))
    earned = sum(criterion.weight * answer.value for criterion, answer in zip(criteria, answers, strict=True))
    notes = tuple(note for answer in answers for note in answer.notes)
    total_weight = sum(criterion.weight for criterion in criteria)
    return Answer(earned / total_weight, None, notes=notes)


def _text_for(question: Question) -> str:
    """Returns the text to classify: the prompt for a condition, and else the response."""
    transcript = Transcript.of(question.rollout)
    return transcript.background.prompt if question.asked.is_condition else join_turns(transcript.turns)
