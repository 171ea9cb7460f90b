"""Asks about one rollout within the judge's context, whose size a server may not state.

See docs/reference/judges.md.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from rubricate.core import JudgmentError, cached_property
from rubricate.judging.material.questions import Questions
from rubricate.judging.material.readings import OverlongError, readings_within
from rubricate.judging.material.token_cuts import Measure
from rubricate.judging.material.transcript import Transcript, join_turns
from rubricate.models.background import gather_or_cancel, or_failure
from rubricate.models.protocol import Model, MultipleChoice, Result, TooLongError, answer_to

_LEAST_ROOM = 48
# Rooms are rounded down to this, so that criteria of like length are shown the same text, which caches then hold.
_ROOM_STEP = 16
_SLACK = 8
_SHRINK = 0.6


class NoRoomError(JudgmentError):
    def __init__(self) -> None:
        super().__init__("the rubric leaves no room for the response in the judge's context")


def next_room(context: int | None, frame: int, refused: float) -> int:
    """Returns how many tokens of a rollout to try showing the judge next, or 0 if too few would fit.

    `context` is the judge's limit, if it is known, and `frame` is the tokens of the question around the rollout.
    `refused` is the number of tokens that last proved too many.
    """
    # A server may not state its limit, or count more tokens than were estimated.
    room = context - frame - _SLACK if context else refused
    if room >= refused:
        room = refused * _SHRINK
    rounded = int(room) // _ROOM_STEP * _ROOM_STEP
    return rounded if rounded >= _LEAST_ROOM else 0


def worst_of(results: Sequence[Result], notes: tuple[str, ...], is_fault: bool) -> Result:
    """Returns the result that earns least, of those on the parts of one long rollout, or the failure of any.

    `notes` are remarks to add to it for the user. `is_fault` says that a yes costs reward, so the highest is worst.
    """
    answers = []
    for result in results:
        if isinstance(result, JudgmentError):
            return result
        answers.append(result)
    pick_worst = max if is_fault else min
    worst = pick_worst(answers, key=lambda answer: answer.value)
    return replace(worst, notes=(*worst.notes, *notes))


class Fitter:
    """Puts questions about one transcript to a model, in several readings where it does not fit.

    With `is_one_turn`, the prompt holds the policy's earlier turns, so none of it may be left out.
    """

    def __init__(
        self, model: Model, questions: Questions, transcript: Transcript, writes: bool, is_one_turn: bool
    ) -> None:
        """Prepares to ask about one transcript. `questions` words what the model is shown.

        With `writes`, verdicts are written out as text. With `is_one_turn`, the prompt holds the policy's earlier
        turns, so none of it may be left out.
        """
        self.questions = questions
        self._model = model
        self._transcript = transcript
        self._writes = writes
        self._may_cut = not is_one_turn
        self._response = join_turns(transcript.turns)
        self._material = questions.material(transcript.background, self._response)

    @cached_property
    def _measure(self) -> Measure:
        return lru_cache(None)(self._model.measure)

    async def ask_all(self, questions: list[MultipleChoice], are_faults: Sequence[bool]) -> list[Result]:
        """Returns a result for each question. Where the transcript is too long, it is asked again on parts of it.

        `are_faults` says, for each question, whether a yes costs reward.
        """
        if self._writes:
            questions = [replace(question, is_written=True) for question in questions]
        results = await self._model.answers(self._material, questions)
        limits = {index: result.context for index, result in enumerate(results) if isinstance(result, TooLongError)}
        if limits:
            retries = (self._ask_fitted(questions[index], limits[index], are_faults[index]) for index in limits)
            fitted_results = await gather_or_cancel(map(or_failure, retries))
            for index, result in zip(limits, fitted_results, strict=True):
                results[index] = result
        return results

    async def _ask_fitted(self, question: MultipleChoice, context: int | None, is_fault: bool) -> Result:
        """Asks one question on ever smaller parts of the transcript until they fit, and returns the worst answer.

        `context` is the model's limit in tokens, if it is known. `is_fault` says that a yes costs reward.
        """
        background, turns = self._transcript
        frame = self._model.size(replace(question, material=self.questions.material(background.headings, "")))
        refused = sum(map(self._measure, (*background, self._response)))
        while room := next_room(context, frame, refused):
            readings = readings_within(room, background, [turns], self._measure, self._may_cut)
            materials = [self.questions.material(shown.background, shown.texts[0]) for shown in readings.parts]
            if materials == [self._material]:
                raise OverlongError
            fitted_questions = [replace(question, material=material) for material in materials]
            try:
                answers = await gather_or_cancel(answer_to(self._model, fitted) for fitted in fitted_questions)
            except TooLongError as error:
                if not readings.seem_to_fit:
                    raise OverlongError from None
                context = error.context
                refused = room
            else:
                return worst_of(answers, readings.notes, is_fault)
        raise NoRoomError
