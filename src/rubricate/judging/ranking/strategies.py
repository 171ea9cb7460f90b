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
from rubricate.models.background import gather_or_cancel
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
    """Has the model compare a group's rollouts on the criteria, and returns a score or a failure for each.

    `comparison` is the group as the judge is shown it. If it has to be read in parts, a rollout's worst part decides.
    """
    strategy = _strategy(comparison, criteria, ranking, model, questions)
    try:
        by_reading, notes = await _attempt_within_context(comparison, strategy, model, strategy.results)
    except JudgmentError as failure:
        return [failure] * len(comparison.places)
    results = [worst_of(text_results, notes, is_fault=False) for text_results in zip(*by_reading, strict=True)]
    return [results[place] for place in comparison.places]


async def leads_of_first(
    comparison: Comparison, criteria: tuple[Criterion, ...], ranking: Ranking, model: Model, questions: Questions
) -> list[float] | None:
    """Shows the judge two rollouts in both orders, and returns how far it puts the first shown ahead each time.

    Each lead is from -1 to 1. It returns None on failure, or unless `comparison` has two different texts.
    """
    strategy = _strategy(comparison, criteria, ranking, model, questions)

    async def both_ways(shown: Shown, _room: float) -> list[float]:
        return await gather_or_cancel([strategy.lead(shown, 0, 1), strategy.lead(shown, 1, 0)])

    if len(comparison.texts) != 2:
        return None
    try:
        leads_by_reading, _ = await _attempt_within_context(comparison, strategy, model, both_ways)
    except JudgmentError:
        return None
    return leads_by_reading[0]


def _strategy(
    comparison: Comparison, criteria: tuple[Criterion, ...], ranking: Ranking, model: Model, questions: Questions
) -> "_Ranker":
    """Returns the listwise or the pairwise ranker, as `ranking` says, with its shuffles of the group's texts."""
    orders = ranking_math.orders(comparison.texts, ranking.orders, ranking.seed)
    if ranking.strategy == "listwise":
        return _Listwise(model, questions, criteria, orders)
    return _Pairwise(model, questions, criteria, orders)


async def _attempt_within_context(
    comparison: Comparison, strategy: "_Ranker", model: Model, attempt: Callable[[Shown, float], Awaitable[T]]
) -> tuple[list[T], tuple[str, ...]]:
    """Calls `attempt` on the group, split into as many readings as the context needs, and shrinks them if refused.

    A reading is what the judge is shown at once. `attempt` is given one, and the tokens which its shared background
    leaves for the responses. Returns what each call gave, and remarks for the user on what was cut or split.
    """
    frame = strategy.frame(comparison.background.headings)
    context = model.context
    # The size of the last attempt that the model refused as too long.
    refused = math.inf
    while True:
        has_known_limit = context or refused < math.inf
        room = next_room(context, frame, refused) if has_known_limit else None
        if room == 0:
            raise NoRoomError
        readings = comparison.within(room)
        rooms = [(room or math.inf) - sum(map(comparison.measure, shown.background)) for shown in readings.parts]
        try:
            return await gather_or_cancel(map(attempt, readings.parts, rooms)), readings.notes
        except TooLongError as error:
            if not readings.seem_to_fit:
                raise OverlongError from None
            # A limit that is news needs no further caution.
            is_news = error.context is not None and error.context != context
            context = error.context
            refused = math.inf if is_news else min(room or math.inf, comparison.size)


class _Listwise:
    """Ranks a group by showing the judge a list of its texts, and asking for a score for each."""

    def __init__(
        self, model: Model, questions: Questions, criteria: tuple[Criterion, ...], orders: list[list[int]]
    ) -> None:
        self._model = model
        self._orders = orders
        self._listing = partial(questions.listing, criteria=criteria)

    def frame(self, headings: Background) -> int:
        """Returns the tokens of a call on two empty texts."""
        return self._size(headings, 2)

    async def results(self, shown: Shown, room: float) -> list[Result]:
        """Returns a score or a failure for each response in `shown`.

        Each shuffle of the group takes one call, or overlapping calls if the responses exceed `room` tokens.
        """
        # The frame has paid for two entries. Each further one needs its heading and room for its explanation.
        entry_size = self._size(shown.background, 3) - self._size(shown.background, 2) + 1
        sizes = [self._model.measure(text) + entry_size for text in shown.texts]
        calls: list[list[int]] = []
        for order in self._orders:
            calls += ranking_math.windows(order, sizes, room + 2 * entry_size)
        outcomes = await gather_or_cancel(_or_failure(self._ask(shown, call)) for call in calls)
        notes = (_WINDOWED,) if len(calls) > len(self._orders) else ()
        return _results_from_calls(len(shown.texts), calls, outcomes, partial(_fit_lists, notes=notes))

    async def lead(self, shown: Shown, first: int, second: int) -> float:
        """Returns how far one call puts the text that it shows first ahead of the second, from -1 to 1."""
        (first_score, _), (second_score, _) = await self._ask(shown, [first, second])
        return float(first_score - second_score)

    def _ask(self, shown: Shown, call: _Call) -> Awaitable[list[tuple[float, str]]]:
        """Asks for a score and a reason for each text that the call shows."""
        texts = [shown.texts[index] for index in call]
        return self._model.fill(self._listing(shown.background, texts))

    def _size(self, background: Background, count: int) -> int:
        """Returns the tokens of a call on `count` empty texts."""
        return self._model.size(self._listing(background, [""] * count))


class _Pairwise:
    """Ranks a group by asking the judge which of two texts is better, for many pairs and in both orders."""

    def __init__(
        self, model: Model, questions: Questions, criteria: tuple[Criterion, ...], orders: list[list[int]]
    ) -> None:
        self._model = model
        self._order = orders[0]
        self._about_pair = partial(questions.about_pair, criteria=criteria)

    def frame(self, headings: Background) -> int:
        """Returns the tokens of a call on two empty texts."""
        return self._model.size(self._about_pair(headings, "", ""))

    async def results(self, shown: Shown, _room: float) -> list[Result]:
        """Returns a score or a failure for each response in `shown`, from comparing them in pairs.

        If the judge wrote some answers out as text and gave others as probabilities, all are asked for again in
        writing.
        """
        pairs = ranking_math.pairs(self._order)

        async def ask_all(is_written: bool) -> list[list[Answer] | JudgmentError]:
            ask = partial(self._ask, shown, is_written=is_written)
            both_orders = (gather_or_cancel([ask(first, second), ask(second, first)]) for first, second in pairs)
            return await gather_or_cancel(map(_or_failure, both_orders))

        outcomes = await ask_all(is_written=False)
        answered = [outcome for outcome in outcomes if isinstance(outcome, list)]
        if is_mixed(answer for answers in answered for answer in answers):
            outcomes = await ask_all(is_written=True)
        return _results_from_calls(len(shown.texts), pairs, outcomes, _fit_pairs)

    async def lead(self, shown: Shown, first: int, second: int) -> float:
        """Returns how far one call puts the text that it shows first ahead of the second, from -1 to 1."""
        answer = await self._ask(shown, first, second)
        return 2 * answer.value - 1

    def _ask(self, shown: Shown, first: int, second: int, is_written: bool = False) -> Awaitable[Answer]:
        """Asks for the chance that the text at `first` is better than the one at `second`."""
        question = self._about_pair(shown.background, shown.texts[first], shown.texts[second])
        return answer_to(self._model, replace(question, is_written=is_written))


_Ranker = _Listwise | _Pairwise


def _fit_lists(
    answered: list[tuple[Sequence[int], list[tuple[float, str]]]], notes: tuple[str, ...]
) -> dict[int, Answer]:
    """Returns each text's answer from listwise calls: its score on their common scale, and the first reason given.

    `answered` has, for each call, the indices of the texts that it showed, and a score and a reason for each. `notes`
    are remarks for the user, which go on every answer.
    """
    scores_by_call = []
    reasons: dict[int, str] = {}
    for call, entries in answered:
        call_scores = {}
        for index, (score, reason) in zip(call, entries, strict=True):
            call_scores[index] = score
            reasons.setdefault(index, reason)
        scores_by_call.append(call_scores)
    scores = ranking_math.align_scores(scores_by_call)
    return {index: Answer(score, None, reasons[index], notes) for index, score in scores.items()}


def _fit_pairs(answered: list[tuple[Sequence[int], list[Answer]]]) -> dict[int, Answer]:
    """Returns each text's answer from pairs that were asked in both orders: its mean chance of beating the rest.

    `answered` has each pair's two indices, with the chance that the text shown first is better in each order.
    """
    wins = {}
    answers_about: dict[int, list[Answer]] = {}
    for (first, second), (forward, backward) in answered:
        wins[first, second] = (forward.value + 1 - backward.value) / 2
        for index in (first, second):
            answers_about.setdefault(index, []).extend((forward, backward))

    fitted = {}
    for index, score in ranking_math.bradley_terry(wins).items():
        answers = answers_about[index]
        notes = dict.fromkeys(note for answer in answers for note in answer.notes)
        fitted[index] = Answer(score, written=any(answer.written for answer in answers), notes=tuple(notes))
    return fitted


def _results_from_calls(
    count: int, calls: Sequence[_Call], outcomes: Sequence[T | JudgmentError], fit: _Fit[T]
) -> list[Result]:
    """Returns a result for each of `count` texts, from the outcomes of the calls that showed them.

    A text in a call that failed gets that failure. The others are scored by `fit` if calls still link them.
    Each of `calls` has the indices of its texts, and `outcomes` has each call's answer or error.
    """
    failures: dict[int, JudgmentError] = {}
    answered: list[tuple[_Call, T]] = []
    for call, outcome in zip(calls, outcomes, strict=True):
        if isinstance(outcome, JudgmentError):
            failures.update(dict.fromkeys(call, outcome))
        else:
            answered.append((call, outcome))
    linked = ranking_math.largest_linked([call for call, _ in answered])
    linked_calls = [(call, outcome) for call, outcome in answered if call[0] in linked]
    answers = fit(linked_calls) if linked else {}
    return [failures.get(index) or answers.get(index) or JudgmentError(_UNLINKED) for index in range(count)]


async def _or_failure(call: Awaitable[T]) -> T | JudgmentError:
    """Returns the call's result, or the `JudgmentError` that it raised.

    A `TooLongError` is let through to end the whole attempt, since the group has to be fitted anew.
    """
    try:
        return await call
    except TooLongError:
        raise
    except JudgmentError as failure:
        return failure
