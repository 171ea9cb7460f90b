"""Rank mode: scores from comparing the rollouts of a group."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from rubricate.core import Criterion, JudgmentError
from rubricate.judging.material.questions import Questions
from rubricate.judging.material.readings import OverlongError, Shown
from rubricate.judging.material.transcript import Background
from rubricate.judging.material.within_context import NoRoomError, next_room, worst_of
from rubricate.judging.ranking import ranking_math
from rubricate.judging.ranking.comparison import Comparison
from rubricate.judging.ranking.settings import Ranking
from rubricate.models.background import together
from rubricate.models.protocol import Answer, Model, Result, TooLongError, answer_to, is_mixed

T = TypeVar("T")
# The places of the texts that one call shows, and what turns the answered calls into an answer for each place.
_Call = Sequence[int]
_Fit = Callable[[list[tuple[_Call, T]]], Mapping[int, Answer]]


_WINDOWED = "the group is too large for one call, and was ranked in overlapping windows"
_UNLINKED = "a failed call left it with no comparison to the rest of its group"


async def rank(
    comparison: Comparison, criteria: tuple[Criterion, ...], ranking: Ranking, model: Model, questions: Questions
) -> list[Result]:
    """Returns a result for each of the rollouts that `comparison` was made from."""
    strategy = _strategy(comparison, criteria, ranking, model, questions)
    try:
        by_reading, notes = await _fitted(comparison, strategy, model, strategy.results)
    except JudgmentError as failure:
        return [failure] * len(comparison.places)
    results = [worst_of(own, notes, is_fault=False) for own in zip(*by_reading, strict=True)]
    return [results[place] for place in comparison.places]


async def leads_of_first(
    comparison: Comparison, criteria: tuple[Criterion, ...], ranking: Ranking, model: Model, questions: Questions
) -> list[float] | None:
    """Returns, for a comparison of two, the lead of whichever is shown first in each order, or None on failure."""
    strategy = _strategy(comparison, criteria, ranking, model, questions)

    async def both_ways(shown: Shown, _room: float) -> list[float]:
        return await together([strategy.lead(shown, 0, 1), strategy.lead(shown, 1, 0)])

    if len(comparison.texts) != 2:
        return None
    try:
        [leads, *_], _ = await _fitted(comparison, strategy, model, both_ways)
    except JudgmentError:
        return None
    return leads


def _strategy(
    comparison: Comparison, criteria: tuple[Criterion, ...], ranking: Ranking, model: Model, questions: Questions
) -> "_Ranker":
    orders = ranking_math.orders(comparison.texts, ranking.orders, ranking.seed)
    return (_Listwise if ranking.strategy == "listwise" else _Pairwise)(model, questions, criteria, orders)


async def _fitted(
    comparison: Comparison, strategy: "_Ranker", model: Model, attempt: Callable[[Shown, float], Awaitable[T]]
) -> tuple[list[T], tuple[str, ...]]:
    """Makes the attempt on each reading that fits the context, and returns the outcomes and the readings' notes.

    The attempt is also given the room which the background leaves for the texts.
    """
    frame = strategy.frame(comparison.background.headings)
    context, refused = model.context, math.inf
    while (room := next_room(context, frame, refused) if context or refused < math.inf else None) != 0:
        readings = comparison.within(room)
        rooms = [(room or math.inf) - sum(map(comparison.measure, shown.background)) for shown in readings.parts]
        try:
            return await together(map(attempt, readings.parts, rooms)), readings.notes
        except TooLongError as error:
            if not readings.seem_to_fit:
                raise OverlongError from None
            # A limit that is news needs no further caution.
            is_news = error.context is not None and error.context != context
            context, refused = error.context, math.inf if is_news else min(room or math.inf, comparison.size)
    raise NoRoomError


class _Listwise:
    def __init__(
        self, model: Model, questions: Questions, criteria: tuple[Criterion, ...], orders: list[list[int]]
    ) -> None:
        self._model, self._orders = model, orders
        self._listing = partial(questions.listing, criteria=criteria)

    def frame(self, headings: Background) -> int:
        return self._size(headings, 2)

    async def results(self, shown: Shown, room: float) -> list[Result]:
        # The frame has paid for two entries. Each further one needs its heading and room for its explanation.
        entry = self._size(shown.background, 3) - self._size(shown.background, 2) + 1
        sizes = [self._model.measure(text) + entry for text in shown.texts]
        calls = [call for order in self._orders for call in ranking_math.windows(order, sizes, room + 2 * entry)]
        filled = await together(
            _or_failure(self._model.fill(self._listing(shown.background, [shown.texts[at] for at in call])))
            for call in calls
        )
        notes = (_WINDOWED,) if len(calls) > len(self._orders) else ()

        def fit(answered: list[tuple[Sequence[int], list[tuple[float, str]]]]) -> dict[int, Answer]:
            entries = [dict(zip(call, entries, strict=True)) for call, entries in answered]
            reasons = {at: reason for call in reversed(entries) for at, (_, reason) in call.items()}
            scores = ranking_math.aligned([{at: score for at, (score, _) in call.items()} for call in entries])
            return {at: Answer(score, None, reasons[at], notes) for at, score in scores.items()}

        return _results(len(shown.texts), calls, filled, fit)

    async def lead(self, shown: Shown, first: int, second: int) -> float:
        texts = [shown.texts[first], shown.texts[second]]
        (one, _), (other, _) = await self._model.fill(self._listing(shown.background, texts))
        return float(one - other)

    def _size(self, background: Background, count: int) -> int:
        return self._model.size(self._listing(background, [""] * count))


class _Pairwise:
    def __init__(
        self, model: Model, questions: Questions, criteria: tuple[Criterion, ...], orders: list[list[int]]
    ) -> None:
        self._model, self._order = model, orders[0]
        self._about_pair = partial(questions.about_pair, criteria=criteria)

    def frame(self, headings: Background) -> int:
        return self._model.size(self._about_pair(headings, "", ""))

    async def results(self, shown: Shown, _room: float) -> list[Result]:
        pairs = ranking_math.pairs(self._order)

        async def ask_all(is_written: bool) -> list[list[Answer] | JudgmentError]:
            ask = partial(self._ask, shown, is_written=is_written)
            return await together(_or_failure(together([ask(*pair), ask(*pair[::-1])])) for pair in pairs)

        both_ways = await ask_all(is_written=False)
        if is_mixed(answer for answers in both_ways if isinstance(answers, list) for answer in answers):
            both_ways = await ask_all(is_written=True)
        return _results(len(shown.texts), pairs, both_ways, _fit_pairs)

    async def lead(self, shown: Shown, first: int, second: int) -> float:
        return 2 * (await self._ask(shown, first, second)).value - 1

    def _ask(self, shown: Shown, first: int, second: int, is_written: bool = False) -> Awaitable[Answer]:
        question = self._about_pair(shown.background, shown.texts[first], shown.texts[second])
        return answer_to(self._model, replace(question, is_written=is_written))


# `frame` is the size of a call on two empty texts. `lead` is how far one call puts the first text ahead, from -1 to 1.
_Ranker = _Listwise | _Pairwise


def _fit_pairs(answered: list[tuple[Sequence[int], list[Answer]]]) -> dict[int, Answer]:
    wins = {(first, second): (one.value + 1 - other.value) / 2 for (first, second), (one, other) in answered}
    own: dict[int, list[Answer]] = {}
    for pair, answers in answered:
        for at in pair:
            own.setdefault(at, []).extend(answers)
    notes = {at: tuple(dict.fromkeys(note for answer in own[at] for note in answer.notes)) for at in own}
    scores = ranking_math.bradley_terry(wins)
    return {at: Answer(score, any(each.written for each in own[at]), "", notes[at]) for at, score in scores.items()}


def _results(count: int, calls: Sequence[_Call], outcomes: Sequence[T | JudgmentError], fit: _Fit[T]) -> list[Result]:
    """A rollout in a call that failed gets that failure. The others are scored if calls still link them."""
    made = list(zip(calls, outcomes, strict=True))
    failures = {at: outcome for call, outcome in made if isinstance(outcome, JudgmentError) for at in call}
    answered = [(call, outcome) for call, outcome in made if not isinstance(outcome, JudgmentError)]
    linked = ranking_math.largest_linked([call for call, _ in answered])
    answers = fit([(call, outcome) for call, outcome in answered if call[0] in linked]) if linked else {}
    return [failures.get(at) or answers.get(at) or JudgmentError(_UNLINKED) for at in range(count)]


async def _or_failure(call: Awaitable[T]) -> T | JudgmentError:
    """A call that is too long ends the whole attempt, since the group has to be fitted anew."""
    try:
        return await call
    except TooLongError:
        raise
    except JudgmentError as failure:
        return failure
