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
_Company = Literal["any", "own", "none"]


class Lists(Protocol):
    """Gets several written verdicts on one text from one request."""

    def list_length(self, questions: Sequence[MultipleChoice]) -> int:
        """Returns how many of these, from the first, may now share a request."""

    async def listed_answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Answer | None]:
        """Returns an answer to each question, or None where it has to be asked alone."""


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

    def put(self, index: int, result: Any) -> None:
        """Stores the result of one question. The last one to come completes `done`."""
        self.results[index] = result
        if len(self.results) == self.count and not self.done.done():
            self.done.set_result([self.results[position] for position in range(self.count)])


class _Share(NamedTuple):
    """Some of a call's questions, and the `company` that they may keep in a batch.

    That is "any" other call's questions, only their "own" call's, or "none". After each failure in a batch they keep
    less, until they go alone.
    """

    call: _Call
    indices: Sequence[int]
    company: _Company

    @property
    def questions(self) -> list[MultipleChoice]:
        return [self.call.questions[index] for index in self.indices]


class RequestQueue:
    """Turns waiting questions into requests: batches, lists of written verdicts, or one question each.

    Until `is_probed` is set, one question at a time has the server, so that its quirks are paid for once. `may_batch`
    says whether verdicts are now one token each, and the server is up.
    """

    def __init__(
        self, load: Load, batches: Batches, is_probed: asyncio.Event, may_batch: Callable[[], bool], lists: Lists
    ) -> None:
        self._load = load
        self._batches = batches
        self._is_probed = is_probed
        self._may_batch = may_batch
        self._lists = lists
        self._slots = Slots(load)
        self._waiting: deque[_Share] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._calls_of: dict[asyncio.Task[None], list[_Call]] = {}
        self._probes = 0

    async def results(
        self, ask_alone: Callable[[int], Awaitable[Any]], material: str = "", questions: Sequence[MultipleChoice] = ()
    ) -> list[Any]:
        """Returns a result or a `JudgmentError` for each question or, with none, for the one thing to be asked.

        `ask_alone` asks the question at an index in a request of its own. `material` is the start of the prompt that
        the questions share, with the text to be judged.
        """
        done = asyncio.get_running_loop().create_future()
        call = _Call(material, questions, ask_alone, count=len(questions) or 1, done=done)
        one_token = [index for index, question in enumerate(questions) if not question.is_written]
        if one_token:
            self._waiting.append(_Share(call, one_token, "any"))
        if len(one_token) < call.count:
            in_writing = [index for index, question in enumerate(questions) if question.is_written]
            self._waiting.append(_Share(call, in_writing or [0], "none"))
        self._keep_sending()
        try:
            return await call.done
        finally:
            if len(call.results) < call.count:
                self._cancel_unwanted_requests(call)

    def _cancel_unwanted_requests(self, call: _Call) -> None:
        """Gives up those of the call's requests that nobody waits for any more, so that they stop spending."""
        for task in call.tasks:
            if all(caller.done.done() for caller in self._calls_of.get(task, ())):
                task.cancel()

    def _keep_sending(self) -> None:
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send())

    async def _send(self) -> None:
        """Starts requests until nothing is waiting, each as soon as the server has room for it."""
        while self._waiting:
            await self._look_for_route()
            route = self._batches.route if self._may_batch() else None
            shares = self._take_next_shares(route)
            if not shares:
                continue
            if shares[0].company == "none":
                route = None
            task = await self._start_request(route, shares)
            if not self._is_probed.is_set():
                probed = asyncio.create_task(self._is_probed.wait())
                await asyncio.wait([task, probed], return_when="FIRST_COMPLETED")
                probed.cancel()

    async def _look_for_route(self) -> None:
        """Asks the server for a batch route, if that is due and several verdicts could share one."""
        if self._batches.is_due and self._may_batch():
            count = self._count_waiting()
            if count > 1:
                await self._batches.look(count)

    async def _start_request(self, route: Route | None, shares: list[_Share]) -> asyncio.Task[None]:
        """Waits for room on the server, and returns the task of the shares' request. With a route it is a batch.

        A share is some of one caller's questions. A route is the server's endpoint for many prompts in one request.
        """
        if route:
            verdicts = sum(len(share.indices) for share in shares)
            characters = sum(len(share.indices) * len(share.call.material) for share in shares)
        else:
            # A list is one text for the server to read and write on, however many verdicts it holds.
            verdicts = 1
            characters = 0
        await self._slots.take(verdicts, characters)
        if route:
            work = self._ask_together(route, shares)
        elif len(shares[0].indices) == 1:
            work = self._ask_alone(shares[0])
        else:
            work = self._ask_listed(shares[0])
        task = asyncio.create_task(work)
        self._calls_of[task] = [share.call for share in shares]
        for share in shares:
            share.call.tasks.add(task)
        task.add_done_callback(partial(self._on_request_end, verdicts, characters))
        return task

    def _count_waiting(self) -> int:
        """Returns how many questions near the front of the queue could go in a batch."""
        return sum(len(share.indices) for share in islice(self._waiting, 64) if share.company != "none")

    def _take_next_shares(self, route: Route | None) -> list[_Share]:
        """Returns the shares of the next request, or none if nobody waits for the first any more.

        A share is some of one caller's questions. `route` is the server's endpoint for batches, if one may be used.
        """
        first = self._waiting.popleft()
        if first.call.done.done():
            return []
        if route and self._may_join(first):
            return self._fill_batch(route, first)
        count = self._lists.list_length(first.questions) if len(first.indices) > 1 else 1
        if len(first.indices) > count:
            self._waiting.appendleft(first._replace(indices=first.indices[count:]))
        return [_Share(first.call, first.indices[:count], "none")]

    def _fill_batch(self, route: Route, first: _Share) -> list[_Share]:
        """Returns `first` with as many of the next waiting shares as may go in one batch with it.

        A share is some of one caller's questions. Those in a batch must have the same lane, which is the server's slot
        that `route` would send them to.
        """
        shares = [first]
        room = self._load.batch_size - len(first.indices)
        lane = route.lane(first.call.material)
        while first.company == "any" and self._waiting:
            share = self._waiting[0]
            if len(share.indices) > room or share.company != "any":
                break
            if route.lane(share.call.material) != lane or not self._may_join(share):
                break
            shares.append(self._waiting.popleft())
            room -= len(share.indices)
        return shares

    def _may_join(self, share: _Share) -> bool:
        """Returns whether the share is still wanted, and may go in a batch."""
        call = share.call
        return share.company != "none" and not call.done.done() and self._batches.suits(call.material, call.questions)

    async def _ask_alone(self, share: _Share) -> None:
        """Asks the share's one question in a request of its own, and gives its caller the result.

        The first few of these go one at a time, to learn what the server accepts.
        """
        call = share.call
        [index] = share.indices
        try:
            result = None if call.done.done() else await call.ask_alone(index)
        except JudgmentError as failure:
            result = failure
        self._probes += 1
        if self._probes >= _PROBES or not call.questions or self._may_batch():
            self._is_probed.set()
        call.put(index, result)

    async def _ask_listed(self, share: _Share) -> None:
        """Asks for some of one caller's verdicts, the `share`, as one written list, and hands over the results."""
        call, indices, _ = share
        results: Sequence[Answer | JudgmentError | None]
        try:
            results = await self._lists.listed_answers(call.material, share.questions)
        except JudgmentError as outage:
            results = [outage] * len(indices)
        self._is_probed.set()
        self._deliver([(call, index) for index in indices], results)

    def _deliver(self, destinations: Sequence[tuple[_Call, int]], results: Sequence[object]) -> None:
        """Gives each result to its call. A question whose result is None is queued again, to be asked by itself.

        `destinations` has, for each result, the caller's set of questions and the index of the one that it answers.
        """
        again = []
        for (call, index), result in zip(destinations, results, strict=True):
            if result is None:
                again.append(_Share(call, [index], "none"))
            else:
                call.put(index, result)
        self._put_back(again)

    def _put_back(self, shares: Sequence[_Share]) -> None:
        """Puts the shares at the front of the queue, in their order."""
        if shares:
            self._waiting.extendleft(reversed(shares))
            self._keep_sending()

    async def _ask_together(self, route: Route, shares: list[_Share]) -> None:
        """Asks the shares, each some of one caller's questions, in one batch on the server's endpoint `route`.

        If that fails, they are queued again: each as a batch of its own or, if there was only one, outside any batch.
        """
        parts = [(share.call.material, share.questions) for share in shares]
        answers = await self._batches.answers(route, parts, route.lane(shares[0].call.material))
        if answers is None:
            company: _Company = "own" if len(shares) > 1 else "none"
            self._put_back([share._replace(company=company) for share in shares])
        else:
            self._deliver([(share.call, index) for share in shares for index in share.indices], answers)

    def _on_request_end(self, verdicts: int, characters: int, task: asyncio.Task[None]) -> None:
        """Frees a request's room on the server, and passes any error that it raised on to its calls.

        `verdicts` and `characters` are the size at which the request was counted. Its calls are the callers that wait
        on it.
        """
        self._slots.give_back(verdicts, characters)
        error = None if task.cancelled() else task.exception()
        for call in self._calls_of.pop(task):
            call.tasks.discard(task)
            if error and not call.done.done():
                call.done.set_exception(error)
