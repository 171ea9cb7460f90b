"""Has identical work done once."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from rubricate.core import JudgmentError
from rubricate.judging.protocol import second_look
from rubricate.models.protocol import Answer, Form, Labels, Model, MultipleChoice, Result
from rubricate.models.usage import Usage
from rubricate.store.cache import VerdictCache

# Raise this when the same model and question come to give another answer.
_ANSWERS_VERSION = 2
_REMEMBERED = 50_000


@dataclass(eq=False)
class _InFlight:
    task: asyncio.Task[list[Any]]
    keys: list[bytes]
    waiters: int = 0


class Reuse:
    """Looks among recent answers, those under way and the cache before it asks. Failures are not kept.

    `identity` must hold everything about the judge that affects an answer. A dry run's answers are never stored.
    """

    def __init__(self, identity: str, folder: Path | None, usage: Usage, is_dry: bool = False) -> None:
        self._identity = identity
        self._is_dry = is_dry
        self._cache = VerdictCache(folder) if folder and (folder.expanduser().exists() or not is_dry) else None
        self.uses_cache = True
        self._usage = usage
        self._recent: OrderedDict[bytes, Any] = OrderedDict()
        self._in_flight: dict[bytes, tuple[_InFlight, int]] = {}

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

    async def once(self, asked: object, ask: Callable[[], Awaitable[Any]]) -> Any:
        async def ask_all(_: list[int]) -> list[Any]:
            return [await ask()]

        [answer] = await self.each_once([self.key_of(asked)], ask_all)
        return answer

    async def each_once(self, keys: list[bytes], ask: Callable[[list[int]], Awaitable[list[Any]]]) -> list[Any]:
        """Returns an answer for each key. `ask` is given the places of those that are new, and may return failures."""
        # A control has to show that the judge answers now, which a remembered answer does not.
        if second_look.get() is not None:
            return await self._ask(keys, ask, list(range(len(keys))))
        answers = list(map(self._recent.get, keys))
        if self.uses_cache and self._cache and None in answers:
            stored = self._cache.get([key for key, answer in zip(keys, answers, strict=True) if answer is None])
            answers = [answer or stored.get(key) for key, answer in zip(keys, answers, strict=True)]
        missing = [at for at, answer in enumerate(answers) if answer is None]
        if new := {keys[at]: at for at in missing if keys[at] not in self._in_flight}:
            flight = _InFlight(asyncio.create_task(self._ask(list(new), ask, list(new.values()))), list(new))
            self._in_flight |= {key: (flight, at) for at, key in enumerate(new)}
        sources = [self._in_flight[keys[at]] for at in missing]
        flights = dict.fromkeys(flight for flight, _ in sources)
        for flight in flights:
            flight.waiters += 1
        try:
            for flight in flights:
                # One caller giving up must not cancel the question for the others.
                await asyncio.shield(flight.task)
        finally:
            for flight in flights:
                self._leave(flight)
        for at, (flight, place) in zip(missing, sources, strict=True):
            answers[at] = flight.task.result()[place]
        if len(new) < len(keys):
            asked = set(new.values())
            self._usage.reused += sum(
                at not in asked and not isinstance(each, JudgmentError) for at, each in enumerate(answers)
            )
        return answers

    def _leave(self, flight: _InFlight) -> None:
        flight.waiters -= 1
        if not flight.waiters:
            for key in flight.keys:
                del self._in_flight[key]
            flight.task.cancel()

    async def _ask(
        self, keys: list[bytes], ask: Callable[[list[int]], Awaitable[list[Any]]], places: list[int]
    ) -> list[Any]:
        answers = await ask(places)
        had = {key: each for key, each in zip(keys, answers, strict=True) if not isinstance(each, JudgmentError)}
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
        kept = await self._reuse.each_once(keys, ask)
        return [a if isinstance(a, JudgmentError) else Answer(a[0], a[1], a[2], tuple(a[3])) for a in kept]

    async def fill(self, form: Form) -> Any:
        asked = (form.prompt, form.schema, form.system, form.draw)
        return await self._reuse.once(asked, partial(self._model.fill, form))

    async def close(self) -> None:
        await self._model.close()
        self._reuse.close()
