"""Asks about one rollout within the judge's context, whose size a server may not state. See docs/judges.md."""

from dataclasses import replace
from functools import lru_cache

from rubricate.core import JudgmentError, cached_property
from rubricate.judging import shortening
from rubricate.judging.questions import Questions
from rubricate.judging.transcript import Transcript, joined
from rubricate.models.background import or_failure, together
from rubricate.models.protocol import Answer, Model, MultipleChoice, Result, TooLongError, answer_to

_LEAST_ROOM = 48
# Rooms are rounded down to this, so that criteria of like length are shown the same text, which caches then hold.
_ROOM_STEP = 16
_SLACK = 8
_SHRINK = 0.6


class NoRoomError(JudgmentError):
    def __init__(self) -> None:
        super().__init__("the rubric leaves no room for the response in the judge's context")


def next_room(context: int | None, frame: int, refused: float) -> int:
    """Returns the room to try for text inside `frame` after `refused` tokens were too many, or 0 if too little."""
    # A server may not state its limit, or count more tokens than were estimated.
    room = context - frame - _SLACK if context else refused
    room = int(room if room < refused else refused * _SHRINK) // _ROOM_STEP * _ROOM_STEP
    return room if room >= _LEAST_ROOM else 0


class Fitter:
    """Puts questions about one transcript to a model, and shortens what others wrote where it does not fit."""

    def __init__(self, model: Model, questions: Questions, transcript: Transcript, writes: bool) -> None:
        self._writes = writes
        self.questions = questions
        self._model = model
        self._transcript = transcript
        self._response = joined(transcript.turns)
        self._material = questions.material(transcript.background, self._response)

    @cached_property
    def _measure(self) -> shortening.Measure:
        return lru_cache(None)(self._model.measure)

    async def ask_all(self, questions: list[MultipleChoice]) -> list[Result]:
        if self._writes:
            questions = [replace(question, is_written=True) for question in questions]
        results = await self._model.answers(self._material, questions)
        limits = {at: result.context for at, result in enumerate(results) if isinstance(result, TooLongError)}
        if limits:
            fitted = await together(or_failure(self._ask_fitted(questions[at], limits[at])) for at in limits)
            for at, result in zip(limits, fitted, strict=True):
                results[at] = result
        return results

    async def _ask_fitted(self, question: MultipleChoice, context: int | None) -> Answer:
        background = self._transcript.background
        frame = self._model.size(replace(question, material=self.questions.material(background.headings, "")))
        refused = sum(map(self._measure, (*background, self._response)))
        while room := next_room(context, frame, refused):
            shown = shortening.within(room, background, [self._transcript.turns], self._measure)
            material = self.questions.material(shown.background, shown.texts[0])
            if material == self._material:
                raise shortening.OverlongError
            try:
                answer = await answer_to(self._model, replace(question, material=material))
            except TooLongError as error:
                if not shown.seems_to_fit:
                    raise shortening.OverlongError from None
                context, refused = error.context, room
            else:
                return replace(answer, notes=(*answer.notes, *shown.notes[0]))
        raise NoRoomError
