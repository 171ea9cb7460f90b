"""Has identical work done once."""

import asyncio
import hashlib
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from rubricate.core import JudgmentError, logger
from rubricate.judging.judges.spot_check import Difference, SpotCheck, Standing, between_probabilities, between_written
from rubricate.judging.protocol import second_look
from rubricate.models.protocol import Answer, Form, Labels, Model, MultipleChoice, Result
from rubricate.models.usage import Usage
from rubricate.store.cache import Cached, VerdictCache

# Raise this when the same model and question come to give another answer.
_ANSWERS_VERSION = 2
_REMEMBERED = 50_000

# Given places among some keys, it returns an answer or a failure for each.
Ask = Callable[[list[int]], Awaitable[list[Any]]]
# Given a cached answer and a new one to the same question.
Compare = Callable[[Any, Any], Difference]


def _between_own_verdicts(old: list[float], new: list[float]) -> Difference:
    return between_probabilities(old[0], new[0])


def _between_answers(old: Sequence[Any], new: Sequence[Any]) -> Difference:
    """Returns how far a model's new answer is from its cached one. Both are in the form that `_to_stored` gives."""
    old_value, was_written, *_ = old
    new_value, is_written, *_ = new
    if was_written or is_written:
        return between_written([old_value], [new_value])
    return between_probabilities(old_value, new_value)


def _between_rankings(old: list[list[Any]], new: list[list[Any]]) -> Difference:
    return between_written([entry[0] for entry in old], [entry[0] for entry in new])


@dataclass(eq=False)
class _InFlight:
    """A request that is under way for some keys, and how many callers wait for it."""

    task: asyncio.Task[dict[bytes, Any]]
    keys: list[bytes]
    waiters: int = 0


class Reuse:
    """Looks among recent answers, those under way and the cache before it asks. Failures are not kept.

    `identity` holds all that is known to affect the judge's answers. Where more may, as a server's weights do, give
    a way to `compare` answers, and the cache is spot-checked before it is trusted. A judge with an empty identity is
    not: its user has named it in each key. A dry run's answers are never stored, or compared.
    """

    def __init__(self, identity: str, folder: Path | None, usage: Usage, is_dry: bool = False) -> None:
        """Opens the cache in `folder`, if one is given. `identity` is all that is known to affect the judge's answers.

        With `is_dry`, as in a dry run, no answer is written to the cache.
        """
        self._identity = identity
        self._is_dry = is_dry
        self._cache = None
        # A dry run creates no folder.
        if folder and (folder.expanduser().exists() or not is_dry):
            self._cache = VerdictCache(folder)
        self.uses_cache = True
        self._usage = usage
        self._recent: OrderedDict[bytes, Any] = OrderedDict()
        self._in_flight: dict[bytes, _InFlight] = {}
        self._checks: dict[int, SpotCheck] = defaultdict(SpotCheck)

    def close(self) -> None:
        if self._cache:
            self._cache.close()

    def key_of(self, asked: object) -> bytes:
        """Returns the key under which this judge's answer to a question is kept."""
        return hashlib.sha256(repr((_ANSWERS_VERSION, self._identity, asked)).encode()).digest()

    def keys_of(self, first: str, rests: Iterable[bytes]) -> list[bytes]:
        """Returns the cache keys of several questions about one long text, `first`, which is hashed only once.

        `rests` has each question's own part, from `rest_of`. Each key is what `key_of` gives for the whole tuple.
        """
        start = hashlib.sha256(f"({_ANSWERS_VERSION}, {self._identity!r}, ({first!r}, ".encode())
        keys = []
        for rest in rests:
            whole = start.copy()
            whole.update(rest)
            keys.append(whole.digest())
        return keys

    async def once(
        self, asked: object, ask: Callable[[], Awaitable[Any]], compare: Compare | None = _between_own_verdicts
    ) -> Any:
        """Returns the answer to one question, and calls `ask` only if no answer can be reused.

        `asked` is any value whose `repr` identifies the question. `compare` says how far a new answer is from a cached
        one, for a spot check of the cache. With None, the cache is trusted.
        """

        async def ask_all(_: list[int]) -> list[Any]:
            return [await ask()]

        [answer] = await self.each_once([self.key_of(asked)], ask_all, compare)
        return answer

    async def each_once(self, keys: list[bytes], ask: Ask, compare: Compare | None = None) -> list[Any]:
        """Returns an answer for each question's key, and asks only for those that cannot be reused.

        `ask` is given their indices in `keys`, and may return failures. `compare` says how far a new answer is from a
        cached one, for a spot check of the cache. With None, the cache is trusted.
        """
        # A control has to show that the judge answers now, which a remembered answer does not.
        if second_look.get() is not None:
            fresh = await self._ask_and_keep({key: index for index, key in enumerate(keys)}, ask)
            return [fresh[key] for key in keys]
        answers = list(map(self._recent.get, keys))
        asked: set[int] = set()
        if self.uses_cache and self._cache and None in answers:
            stored = self._cache.get([key for key, answer in zip(keys, answers, strict=True) if answer is None])
            if stored:
                asked = await self._take_stored(keys, answers, stored, ask, compare)
        missing = [index for index, answer in enumerate(answers) if answer is None]
        asked |= await self._fill_missing(keys, answers, missing, ask)
        if len(asked) < len(keys):
            reused = [answer for index, answer in enumerate(answers) if index not in asked]
            self._usage.reused += sum(not isinstance(answer, JudgmentError) for answer in reused)
        return answers

    async def _take_stored(
        self, keys: list[bytes], answers: list[Any], stored: dict[bytes, Cached], ask: Ask, compare: Compare | None
    ) -> set[int]:
        """Fills in the cached answers that are trusted, and asks again for those that a spot check picks.

        `answers` has a slot for each of `keys`, and `stored` is what the cache holds for them. `ask` takes indices in
        `keys`, and `compare` a cached answer and a new one. Returns the indices that it asked for.
        """
        asked: set[int] = set()
        has_failed = False
        for index, key in enumerate(keys):
            entry = stored.get(key)
            if entry is None:
                continue
            if compare is None or self._is_trusted(entry):
                answers[index] = entry.answer
                continue
            check = self._checks[entry.source]
            if not has_failed and await check.take_turn(key):
                try:
                    asked |= await self._fill_missing(keys, answers, [index], ask)
                finally:
                    has_failed = answers[index] is None or isinstance(answers[index], JudgmentError)
                    if has_failed:
                        check.note_failure(key)
                if not has_failed:
                    self._note_comparison(entry.source, compare(entry.answer, answers[index]))
            elif check.standing is Standing.TRUSTED:
                answers[index] = entry.answer
        # Another caller may have had some of them meanwhile, and both must get the same.
        answers[:] = [self._recent.get(key, answer) for key, answer in zip(keys, answers, strict=True)]
        return asked

    def _is_trusted(self, entry: Cached) -> bool:
        """Returns whether a cached answer may be used with no further spot check."""
        if self._is_dry or not self._identity or (self._cache and entry.source == self._cache.source):
            return True
        return self._checks[entry.source].standing is Standing.TRUSTED

    def _note_comparison(self, source: int, difference: Difference) -> None:
        """Counts one comparison for a source of cached answers, and drops all of them once they prove stale.

        `source` is the id of the earlier scorer that cached them, and `difference` is how far a new answer was from its
        cached one.
        """
        check = self._checks[source]
        was_stale = check.standing is Standing.STALE
        check.note(difference)
        if self._cache and check.standing is Standing.STALE and not was_stale:
            logger.warning("The judge no longer gives the verdicts that an earlier run cached, so they are dropped.")
            self._cache.drop(source)
            if self.uses_cache:
                self._cache.put({key: self._recent[key] for key in check.keys if key in self._recent})

    async def _fill_missing(self, keys: list[bytes], answers: list[Any], missing: list[int], ask: Ask) -> set[int]:
        """Fills in `answers` at the `missing` indices, and shares any request that is already under way for a key.

        `ask` takes indices in `keys`. Returns the indices of those that nobody had yet asked for.
        """
        new = {keys[index]: index for index in missing if keys[index] not in self._in_flight}
        if new:
            flight = _InFlight(asyncio.create_task(self._ask_and_keep(new, ask)), list(new))
            self._in_flight |= dict.fromkeys(new, flight)
        flight_per_answer = [self._in_flight[keys[index]] for index in missing]
        flights = dict.fromkeys(flight_per_answer)
        for flight in flights:
            flight.waiters += 1
        try:
            for flight in flights:
                # One caller giving up must not cancel the question for the others.
                await asyncio.shield(flight.task)
        finally:
            for flight in flights:
                self._leave(flight)
        for index, flight in zip(missing, flight_per_answer, strict=True):
            answers[index] = flight.task.result()[keys[index]]
        return set(new.values())

    def _leave(self, flight: _InFlight) -> None:
        """Stops waiting for a request. When its last waiter leaves, the request is forgotten and cancelled."""
        flight.waiters -= 1
        if not flight.waiters:
            for key in flight.keys:
                del self._in_flight[key]
            flight.task.cancel()

    async def _ask_and_keep(self, places: dict[bytes, int], ask: Ask) -> dict[bytes, Any]:
        """Returns the answer or the failure for each key, and keeps the answers in memory and in the cache.

        `places` has each key with its index among the caller's questions, which is what `ask` takes.
        """
        results = await ask(list(places.values()))
        answers = dict(zip(places, results, strict=True))
        successes = {key: answer for key, answer in answers.items() if not isinstance(answer, JudgmentError)}
        self._usage.judged += len(successes)
        # The first answer stays, so that identical rollouts keep identical rewards.
        for key, answer in successes.items():
            self._recent.setdefault(key, answer)
        while len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        if self._cache and self.uses_cache and not self._is_dry:
            self._cache.put(successes)
        return answers


@lru_cache(8192)
def rest_of(ask: str, ask_in_writing: str, labels: Labels, is_written: bool) -> bytes:
    """Returns a question's part of its key, for `Reuse.keys_of`. One that has to be written is asked without `ask`."""
    return f"{None if is_written else ask!r}, {ask_in_writing!r}, {labels!r}))".encode()


def _to_stored(result: Result) -> Any:
    """Returns an answer as the plain values that the cache holds. A failure stays as it is."""
    if isinstance(result, Answer):
        return result.value, result.written, result.reason, result.notes
    return result


def _from_stored(stored: Any) -> Result:
    if isinstance(stored, JudgmentError):
        return stored
    return Answer(value=stored[0], written=stored[1], reason=stored[2], notes=tuple(stored[3]))


class ReusingModel:
    """A model that answers no question twice."""

    def __init__(self, model: Model, cache: Path | None, usage: Usage, is_dry: bool = False) -> None:
        self.identity = model.identity
        self.measure = model.measure
        self.size = model.size
        self.in_order = model.in_order
        self._model = model
        # In process, the identity covers the weights.
        self._may_change = getattr(model, "is_served", False)
        self._reuse = Reuse(model.identity, cache, usage, is_dry)

    @property
    def context(self) -> int | None:
        return self._model.context

    async def answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Result]:
        """Returns a result for each question about the material. The model is asked only those that are new.

        `material` is the text that comes before each question, such as a prompt and its response.
        """

        async def ask(places: list[int]) -> list[Any]:
            results = await self._model.answers(material, [questions[index] for index in places])
            return [_to_stored(result) for result in results]

        rests = [rest_of(asked.ask, asked.ask_in_writing, asked.labels, asked.is_written) for asked in questions]
        keys = self._reuse.keys_of(material, rests)
        compare = _between_answers if self._may_change else None
        stored_results = await self._reuse.each_once(keys, ask, compare)
        return [_from_stored(stored) for stored in stored_results]

    async def fill(self, form: Form) -> Any:
        """Returns what the model writes for a form, which is a prompt with a JSON schema for its answer.

        If the same form was filled in before, that answer is reused.
        """
        asked = (form.prompt, form.schema, form.system, form.draw)
        # Other forms, such as rubrics, are free writing: no two are alike, and an old one is no wrong verdict.
        is_ranking = form.schema["required"] == ["scores"]
        compare = _between_rankings if is_ranking and self._may_change else None
        return await self._reuse.once(asked, partial(self._model.fill, form), compare)

    async def close(self) -> None:
        await self._model.close()
        self._reuse.close()
