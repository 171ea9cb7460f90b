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
    (old_value, was_written, *_), (new_value, is_written, *_) = old, new
    if was_written or is_written:
        return between_written([old_value], [new_value])
    return between_probabilities(old_value, new_value)


def _between_rankings(old: list[list[Any]], new: list[list[Any]]) -> Difference:
    return between_written([entry[0] for entry in old], [entry[0] for entry in new])


@dataclass(eq=False)
class _InFlight:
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
        self._identity = identity
        self._is_dry = is_dry
        self._cache = VerdictCache(folder) if folder and (folder.expanduser().exists() or not is_dry) else None
        self.uses_cache = True
        self._usage = usage
        self._recent: OrderedDict[bytes, Any] = OrderedDict()
        self._in_flight: dict[bytes, _InFlight] = {}
        self._checks: dict[int, SpotCheck] = defaultdict(SpotCheck)

    def close(self) -> None:
        if self._cache:
            self._cache.close()

    def key_of(self, asked: object) -> bytes:
        return hashlib.sha256(repr((_ANSWERS_VERSION, self._identity, asked)).encode()).digest()

    def keys_of(self, first: str, rests: Iterable[bytes]) -> list[bytes]:
        """Returns `key_of` for tuples that begin with one long text, which is read once. See `rest_of`."""
        start, keys = hashlib.sha256(f"({_ANSWERS_VERSION}, {self._identity!r}, ({first!r}, ".encode()), []
        for rest in rests:
            (whole := start.copy()).update(rest)
            keys.append(whole.digest())
        return keys

    async def once(
        self, asked: object, ask: Callable[[], Awaitable[Any]], compare: Compare | None = _between_own_verdicts
    ) -> Any:
        async def ask_all(_: list[int]) -> list[Any]:
            return [await ask()]

        [answer] = await self.each_once([self.key_of(asked)], ask_all, compare)
        return answer

    async def each_once(self, keys: list[bytes], ask: Ask, compare: Compare | None = None) -> list[Any]:
        """Returns an answer for each key. `ask` is given the places of those that are new, and may return failures."""
        # A control has to show that the judge answers now, which a remembered answer does not.
        if second_look.get() is not None:
            fresh = await self._ask({key: at for at, key in enumerate(keys)}, ask)
            return [fresh[key] for key in keys]
        answers = list(map(self._recent.get, keys))
        asked: set[int] = set()
        if self.uses_cache and self._cache and None in answers:
            stored = self._cache.get([key for key, answer in zip(keys, answers, strict=True) if answer is None])
            if stored:
                asked = await self._take_stored(keys, answers, stored, ask, compare)
        missing = [at for at, answer in enumerate(answers) if answer is None]
        asked |= await self._fill(keys, answers, missing, ask)
        if len(asked) < len(keys):
            self._usage.reused += sum(
                at not in asked and not isinstance(answer, JudgmentError) for at, answer in enumerate(answers)
            )
        return answers

    async def _take_stored(
        self, keys: list[bytes], answers: list[Any], stored: dict[bytes, Cached], ask: Ask, compare: Compare | None
    ) -> set[int]:
        """Fills in the answers that are trusted, and those that it asks again. Returns the places of the latter."""
        asked: set[int] = set()
        has_failed = False
        for at, key in enumerate(keys):
            if (entry := stored.get(key)) is None:
                continue
            if compare is None or self._is_trusted(entry):
                answers[at] = entry.answer
                continue
            check = self._checks[entry.source]
            if not has_failed and await check.take_turn(key):
                try:
                    asked |= await self._fill(keys, answers, [at], ask)
                finally:
                    has_failed = answers[at] is None or isinstance(answers[at], JudgmentError)
                    if has_failed:
                        check.note_failure(key)
                if not has_failed:
                    self._note(entry.source, compare(entry.answer, answers[at]))
            elif check.standing is Standing.TRUSTED:
                answers[at] = entry.answer
        # Another caller may have had some of them meanwhile, and both must get the same.
        answers[:] = [self._recent.get(key, answer) for key, answer in zip(keys, answers, strict=True)]
        return asked

    def _is_trusted(self, entry: Cached) -> bool:
        if self._is_dry or not self._identity or (self._cache and entry.source == self._cache.source):
            return True
        return self._checks[entry.source].standing is Standing.TRUSTED

    def _note(self, source: int, difference: Difference) -> None:
        check = self._checks[source]
        was_stale = check.standing is Standing.STALE
        check.note(difference)
        if self._cache and check.standing is Standing.STALE and not was_stale:
            logger.warning("The judge no longer gives the verdicts that an earlier run cached, so they are dropped.")
            self._cache.drop(source)
            if self.uses_cache:
                self._cache.put({key: self._recent[key] for key in check.keys if key in self._recent})

    async def _fill(self, keys: list[bytes], answers: list[Any], missing: list[int], ask: Ask) -> set[int]:
        """Fills in the answers at these places. Returns the places of those that nobody had yet asked for."""
        if new := {keys[at]: at for at in missing if keys[at] not in self._in_flight}:
            flight = _InFlight(asyncio.create_task(self._ask(new, ask)), list(new))
            self._in_flight |= dict.fromkeys(new, flight)
        sources = [self._in_flight[keys[at]] for at in missing]
        flights = dict.fromkeys(sources)
        for flight in flights:
            flight.waiters += 1
        try:
            for flight in flights:
                # One caller giving up must not cancel the question for the others.
                await asyncio.shield(flight.task)
        finally:
            for flight in flights:
                self._leave(flight)
        for at, flight in zip(missing, sources, strict=True):
            answers[at] = flight.task.result()[keys[at]]
        return set(new.values())

    def _leave(self, flight: _InFlight) -> None:
        flight.waiters -= 1
        if not flight.waiters:
            for key in flight.keys:
                del self._in_flight[key]
            flight.task.cancel()

    async def _ask(self, places: dict[bytes, int], ask: Ask) -> dict[bytes, Any]:
        """Returns the answer or the failure for each key, which is given with its place among the caller's."""
        answers = dict(zip(places, await ask(list(places.values())), strict=True))
        had = {key: answer for key, answer in answers.items() if not isinstance(answer, JudgmentError)}
        self._usage.judged += len(had)
        # The first answer stays, so that identical rollouts keep identical rewards.
        for key, answer in had.items():
            self._recent.setdefault(key, answer)
        while len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        if self._cache and self.uses_cache and not self._is_dry:
            self._cache.put(had)
        return answers


@lru_cache(8192)
def rest_of(ask: str, ask_in_writing: str, labels: Labels, is_written: bool) -> bytes:
    """A verdict that has to be written is asked without `ask`."""
    return f"{None if is_written else ask!r}, {ask_in_writing!r}, {labels!r}))".encode()


class ReusingModel:
    """A model that answers no question twice."""

    def __init__(self, model: Model, cache: Path | None, usage: Usage, is_dry: bool = False) -> None:
        self.identity, self.measure, self.size = model.identity, model.measure, model.size
        self.in_order = model.in_order
        self._model = model
        # In process, the identity covers the weights.
        self._may_change = getattr(model, "is_served", False)
        self._reuse = Reuse(model.identity, cache, usage, is_dry)

    @property
    def context(self) -> int | None:
        return self._model.context

    async def answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Result]:
        async def ask(places: list[int]) -> list[Any]:
            results = await self._model.answers(material, [questions[at] for at in places])
            return [(a.value, a.written, a.reason, a.notes) if isinstance(a, Answer) else a for a in results]

        rests = [rest_of(asked.ask, asked.ask_in_writing, asked.labels, asked.is_written) for asked in questions]
        keys = self._reuse.keys_of(material, rests)
        kept = await self._reuse.each_once(keys, ask, _between_answers if self._may_change else None)
        return [a if isinstance(a, JudgmentError) else Answer(a[0], a[1], a[2], tuple(a[3])) for a in kept]

    async def fill(self, form: Form) -> Any:
        asked = (form.prompt, form.schema, form.system, form.draw)
        # Other forms, such as rubrics, are free writing: no two are alike, and an old one is no wrong verdict.
        is_ranking = form.schema["required"] == ["scores"]
        compare = _between_rankings if is_ranking and self._may_change else None
        return await self._reuse.once(asked, partial(self._model.fill, form), compare)

    async def close(self) -> None:
        await self._model.close()
        self._reuse.close()
