"""Sends questions to a server in the order in which they came, so that those about one response stay together."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple, Protocol

from rubricate.core import JudgmentError
from rubricate.models.protocol import Answer, MultipleChoice
from rubricate.models.served.batches import Batches
from rubricate.models.served.routes.protocol import Route
from rubricate.models.served.transport.load import Load, Slots

_PROBES = 2


class Lists(Protocol):
    """Gets several written verdicts on one text from one request."""

    def list_length(self, questions: Sequence[MultipleChoice]) -> int:
        """Returns how many of these, from the first, may now share a request."""

    async def listed_answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Answer | None]: ...


@dataclass(eq=False)
class _Call:
    """One caller's questions. `ask_alone` gets the result for the one at an index, in a request of its own."""

    material: str
    questions: Sequence[MultipleChoice]
    ask_alone: Callable[[int], Awaitable[Any]]
    count: int
    done: asyncio.Future[list[Any]]
    results: dict[int, Any] = field(default_factory=dict)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def put(self, at: int, result: Any) -> None:
        self.results[at] = result
        if len(self.results) == self.count and not self.done.done():
            self.done.set_result([self.results[each] for each in range(self.count)])


class _Share(NamedTuple):
    """Some of a call's questions. After each failure in a batch they keep less `company`, until they go alone."""

    call: _Call
    places: Sequence[int]
    company: Literal["any", "own", "none"]

    @property
    def questions(self) -> list[MultipleChoice]:
        return [self.call.questions[at] for at in self.places]


class RequestQueue:
    """Until `is_probed` is set, one question at a time has the server, so that its quirks are paid for once.

    `may_batch` says whether verdicts are now one token each, and the server is up.
    """

    def __init__(
        self, load: Load, batches: Batches, is_probed: asyncio.Event, may_batch: Callable[[], bool], lists: Lists
    ) -> None:
        self._load, self._batches, self._is_probed, self._may_batch = load, batches, is_probed, may_batch
        self._lists = lists
        self._slots = Slots(load)
        self._waiting: deque[_Share] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._calls_of: dict[asyncio.Task[None], list[_Call]] = {}
        self._probes = 0

    async def results(
        self, ask_alone: Callable[[int], Awaitable[Any]], material: str = "", questions: Sequence[MultipleChoice] = ()
    ) -> list[Any]:
        """Returns a result or a `JudgmentError` for each question or, with none, for the one thing to be asked."""
        call = _Call(material, questions, ask_alone, len(questions) or 1, asyncio.get_running_loop().create_future())
        one_token = [at for at, question in enumerate(questions) if not question.is_written]
        if one_token:
            self._waiting.append(_Share(call, one_token, "any"))
        if len(one_token) < call.count:
            in_writing = [at for at, question in enumerate(questions) if question.is_written]
            self._waiting.append(_Share(call, in_writing or [0], "none"))
        self._keep_sending()
        try:
            return await call.done
        finally:
            # A request that nobody waits for any more is given up, so that it stops spending.
            for task in call.tasks if len(call.results) < call.count else ():
                if all(each.done.done() for each in self._calls_of.get(task, ())):
                    task.cancel()

    def _keep_sending(self) -> None:
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send())

    async def _send(self) -> None:
        while self._waiting:
            if self._batches.is_due and self._may_batch() and (count := self._count_waiting()) > 1:
                await self._batches.look(count)
            route = self._batches.route if self._may_batch() else None
            if not (shares := self._next(route)):
                continue
            route = None if shares[0].company == "none" else route
            # A list is one text for the server to read and write on, however many verdicts it holds.
            verdicts = sum(len(each.places) for each in shares) if route else 1
            characters = sum(len(each.places) * len(each.call.material) for each in shares) if route else 0
            await self._slots.take(verdicts, characters)
            if route:
                work = self._ask_together(route, shares)
            else:
                work = self._ask_alone(shares[0]) if len(shares[0].places) == 1 else self._ask_listed(shares[0])
            task = asyncio.create_task(work)
            self._calls_of[task] = [each.call for each in shares]
            for each in shares:
                each.call.tasks.add(task)
            task.add_done_callback(partial(self._end, verdicts, characters))
            if not self._is_probed.is_set():
                await asyncio.wait(
                    [task, probed := asyncio.create_task(self._is_probed.wait())], return_when="FIRST_COMPLETED"
                )
                probed.cancel()

    def _count_waiting(self) -> int:
        return sum(len(each.places) for each in islice(self._waiting, 64) if each.company != "none")

    def _next(self, route: Route | None) -> list[_Share]:
        """Returns the shares of the next request, or none if nobody waits for the first any more."""
        first = self._waiting.popleft()
        if first.call.done.done():
            return []
        if not (route and self._may_join(first)):
            count = self._lists.list_length(first.questions) if len(first.places) > 1 else 1
            if len(first.places) > count:
                self._waiting.appendleft(first._replace(places=first.places[count:]))
            return [_Share(first.call, first.places[:count], "none")]
        shares, room, lane = [first], self._load.batch_size - len(first.places), route.lane(first.call.material)
        while first.company == "any" and self._waiting and len((share := self._waiting[0]).places) <= room:
            if not (share.company == "any" and route.lane(share.call.material) == lane and self._may_join(share)):
                break
            shares.append(self._waiting.popleft())
            room -= len(share.places)
        return shares

    def _may_join(self, share: _Share) -> bool:
        call = share.call
        return share.company != "none" and not call.done.done() and self._batches.suits(call.material, call.questions)

    async def _ask_alone(self, share: _Share) -> None:
        call, [at], _ = share
        try:
            result = None if call.done.done() else await call.ask_alone(at)
        except JudgmentError as failure:
            result = failure
        self._probes += 1
        if self._probes >= _PROBES or not call.questions or self._may_batch():
            self._is_probed.set()
        call.put(at, result)

    async def _ask_listed(self, share: _Share) -> None:
        call, places, _ = share
        results: Sequence[Answer | JudgmentError | None]
        try:
            results = await self._lists.listed_answers(call.material, share.questions)
        except JudgmentError as outage:
            results = [outage] * len(places)
        self._is_probed.set()
        self._settle([(call, at) for at in places], results)

    def _settle(self, places: Sequence[tuple[_Call, int]], results: Sequence[object]) -> None:
        """A question that got no result in company is asked again by itself."""
        again = []
        for (call, at), result in zip(places, results, strict=True):
            if result is None:
                again.append(_Share(call, [at], "none"))
            else:
                call.put(at, result)
        self._put_back(again)

    def _put_back(self, shares: Sequence[_Share]) -> None:
        if shares:
            self._waiting.extendleft(reversed(shares))
            self._keep_sending()

    async def _ask_together(self, route: Route, shares: list[_Share]) -> None:
        parts = [(share.call.material, share.questions) for share in shares]
        answers = await self._batches.answers(route, parts, route.lane(parts[0][0]))
        if answers is None:
            self._put_back([share._replace(company="own" if len(shares) > 1 else "none") for share in shares])
        else:
            self._settle([(share.call, at) for share in shares for at in share.places], answers)

    def _end(self, verdicts: int, characters: int, task: asyncio.Task[None]) -> None:
        self._slots.give_back(verdicts, characters)
        error = None if task.cancelled() else task.exception()
        for call in self._calls_of.pop(task):
            call.tasks.discard(task)
            if error and not call.done.done():
                call.done.set_exception(error)
