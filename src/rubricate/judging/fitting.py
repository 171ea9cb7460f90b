"""Asks about a rollout however long it is. docs/judges.md gives the rule."""

from dataclasses import replace
from functools import lru_cache

from rubricate.core import JudgmentError, cached_property
from rubricate.judging.questions import Questions
from rubricate.judging.transcript import Background, Transcript, joined
from rubricate.judging.windows import Measure, TextWindows, fair_shares, keep_ends
from rubricate.models.background import or_failure, together
from rubricate.models.protocol import Answer, Model, MultipleChoice, Result, TooLongError, answer_to

_LEAST_ROOM = 48
# Rooms are rounded down to this, so that criteria of like length share their windows.
_ROOM_STEP = 16
_SLACK = 8
_SHRINK = 0.6


class NeedsWindowsError(JudgmentError):
    """The question cannot be asked of the whole response at once."""


def next_room(context: int | None, frame: int, refused: float) -> int:
    """Returns the room to try for text inside `frame` after `refused` tokens were too many, or 0 if too little."""
    # A server may not state its limit, or count more tokens than were estimated.
    room = context - frame - _SLACK if context else refused
    room = int(room if room < refused else refused * _SHRINK) // _ROOM_STEP * _ROOM_STEP
    return room if room >= _LEAST_ROOM else 0


class Fitter:
    """Puts questions about one transcript to a model, shortened or in windows where it does not fit."""

    def __init__(self, model: Model, questions: Questions, transcript: Transcript) -> None:
        self.questions = questions
        self._model = model
        self._transcript = transcript
        self._response = joined(transcript.turns)
        self._material = questions.material(transcript.background, self._response)
        self._windows: dict[int, TextWindows] = {}

    @cached_property
    def _measure(self) -> Measure:
        return lru_cache(None)(self._model.measure)

    async def ask(self, question: MultipleChoice, allow_windows: bool = True) -> Answer:
        try:
            return await answer_to(self._model, replace(question, material=self._material))
        except TooLongError as error:
            return await self._ask_fitted(question, error.context, allow_windows)

    async def ask_all(self, questions: list[MultipleChoice]) -> list[Result]:
        results = await self._model.answers(self._material, questions)
        if long := {at: each.context for at, each in enumerate(results) if isinstance(each, TooLongError)}:
            fitted = await together(or_failure(self._ask_fitted(questions[at], long[at], True)) for at in long)
            for at, result in zip(long, fitted, strict=True):
                results[at] = result
        return results

    async def _ask_fitted(self, question: MultipleChoice, context: int | None, allow_windows: bool) -> Answer:
        headings = self.questions.material(Background(*(text[:1] for text in self._transcript.background)), "")
        frame = self._model.size(replace(question, material=headings))
        refused = self._measure(self._response) + sum(self._background_sizes())
        while True:
            if not (room := next_room(context, frame, refused)):
                kind = JudgmentError if allow_windows else NeedsWindowsError
                raise kind("the criterion leaves no room for the response in the judge's context")
            try:
                return await self._ask_within(room, question, allow_windows)
            except TooLongError as error:
                context, refused = error.context, room

    async def _ask_within(self, room: int, question: MultipleChoice, allow_windows: bool) -> Answer:
        response_size = self._measure(self._response)
        background, notes = self._shortened(max(room - response_size, room // 3))
        room -= min(sum(self._background_sizes()), room // 3)

        async def ask_of(response: str) -> Answer:
            material = self.questions.material(background, response)
            return await answer_to(self._model, replace(question, material=material))

        if response_size <= room:
            answer = await ask_of(self._response)
            return replace(answer, notes=(*answer.notes, *notes))
        if not allow_windows:
            raise NeedsWindowsError("the response does not fit the judge's context")
        if room not in self._windows:
            self._windows[room] = TextWindows(self._transcript.turns, (room - _SLACK) // 2, self._measure)
        windows = self._windows[room]
        answers = await together(ask_of(windows.text(at)) for at in range(len(windows)))
        # The highest window holds any evidence for the criterion and the lowest any against it.
        # The judge reads the two together, so it is the one to decide which kind of evidence counts.
        ranked = sorted(range(len(windows)), key=lambda at: answers[at].value)
        answer = await ask_of(windows.text(ranked[0], ranked[-1]))
        notes.append("the response is too long for the judge's context and was judged in windows")
        notes += [note for each in (*answers, answer) for note in each.notes]
        return replace(answer, notes=tuple(dict.fromkeys(notes)))

    def _background_sizes(self) -> list[int]:
        return [self._measure(text) for text in self._transcript.background]

    def _shortened(self, room: int) -> tuple[Background, list[str]]:
        whole = self._transcript.background
        shares = fair_shares(self._background_sizes(), room)
        short = Background(*(keep_ends(text, share, self._measure) for text, share in zip(whole, shares, strict=True)))
        cut = [name for name, before, after in zip(whole._fields, whole, short, strict=True) if before != after]
        return short, [f"the middle of the {name} was left out to fit the judge's context" for name in cut]
