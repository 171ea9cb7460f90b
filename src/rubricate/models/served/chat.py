"""One exchange with the server: in its dialect, within its context and the budget, with retries."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from rubricate.core import ContentError, JudgmentError, logger
from rubricate.models.protocol import TooLongError, UnreadableError
from rubricate.models.retry import TransientError, Tries, with_backoff
from rubricate.models.served.answers.replies import Reply
from rubricate.models.served.context import Context, estimate_prompt_tokens, estimate_tokens
from rubricate.models.served.image_requests import ServedSight
from rubricate.models.served.transport.connection import Connection
from rubricate.models.served.transport.dialect import Asked, Dialect
from rubricate.models.served.transport.failures import FilteredError, ForbiddenError, RefusalError
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget

_PADDING = " ." * 64
_LEAST_ROOM = 64
_BROKEN_OFF = ("error", "abort")
_HARMLESS = [{"role": "user", "content": "Is water wet?"}]
_GUESSES_BEFORE_AN_ANSWER = 48


class Chat:
    def __init__(self, settings: ModelSettings, budget: Budget) -> None:
        self.dialect = Dialect(settings.name, settings.extra_body, settings.judge_thinks)
        self.dialect.picks_providers = urlsplit(str(settings.base_url)).hostname == "openrouter.ai"
        self.context = Context(settings.context, self.dialect.thinks)
        # Until it is set, one question has the server to itself, so that its quirks are paid for once.
        self.is_probed = asyncio.Event()
        self.connection = Connection(settings)
        self._sight = ServedSight(self.connection, settings.name, self._post)
        self.spending = Spending(budget)
        self._guesses = 0
        self._awaits_thinking = self.dialect.thinks

    async def reply(self, asked: Asked, room: int, tries: Tries) -> Reply:
        """Raises `TooLongError` rather than return a reply to part of the prompt."""
        prompt, context = asked.text, self.context
        room = context.room_for(prompt, room, asked.needed)
        reply = await self._with_retries(asked, room, tries)
        self._check_thinking(reply)
        is_on_trial = context.is_on_trial(prompt, room)
        if is_on_trial:
            context.check_count(prompt, room, reply.prompt_tokens)
        if reply.prompt_tokens and (is_on_trial or context.may_have_cut(prompt, reply.prompt_tokens)):
            try:
                longer = await self._with_retries(asked._replace(user=asked.user + _PADDING), room, tries)
            except TooLongError:
                return reply  # a server that refuses does not cut
            if is_on_trial and (longer.prompt_tokens or 0) < reply.prompt_tokens:
                raise TooLongError(context.limit)  # its counts leave out what it has cached, and so show nothing
            context.learn_from_longer(reply.prompt_tokens, longer.prompt_tokens or 0)
        return reply

    def may_guess(self) -> bool:
        """Returns whether a refused request is worth sending in another form. Not to a server that refuses them all."""
        self._guesses += 1
        return self.connection.has_answered or self._guesses <= _GUESSES_BEFORE_AN_ANSWER

    async def close(self) -> None:
        await self.connection.close()

    def _check_thinking(self, reply: Reply) -> None:
        """Many servers ignore a field that they do not know, so only a reply shows whether the switch has worked."""
        if self._awaits_thinking and not reply.was_cut and not reply.shows_thinking:
            logger.warning(
                "The judge was asked to think, and its reply shows no thinking. The model cannot think, or its "
                "server has a switch of its own: put that in --extra-body."
            )
        self._awaits_thinking = False

    async def _with_retries(self, asked: Asked, room: int, tries: Tries) -> Reply:
        def on_failure(error: JudgmentError) -> None:
            self.is_probed.set()
            tries.spend(error)

        while True:
            answer = await with_backoff(lambda: self._until_accepted(asked, room), on_failure)
            if isinstance(answer, Reply):
                return answer
            # What the judge writes is filtered too, and it may write something else next time.
            tries.spend(answer)

    async def _until_accepted(self, asked: Asked, room: int) -> Reply | FilteredError:
        """A refusal that suggests another form of the request has that sent at once, and costs no retry."""
        prompt, dialect = asked.text, self.dialect
        while True:
            try:
                async with self.spending.allowance(estimate := estimate_prompt_tokens(prompt), room) as allowed:
                    version, body = dialect.version, dialect.request(asked, allowed)
                    return self._read(await self._sight.post(body), estimate, dialect)
            except RefusalError as refusal:
                if self.context.learn_from_refusal(str(refusal), refusal.body):
                    room = self.context.room_after_refusal(prompt, room, asked.needed)
                elif version == dialect.version:
                    dialect = self._next_to_try(dialect, asked, body, refusal)

    def _next_to_try(self, refused: Dialect, asked: Asked, body: dict[str, Any], refusal: RefusalError) -> Dialect:
        if adapted := refused.adapted(body, refusal.body, refusal.param):
            return adapted
        # A new server that names no field gets one try without the non-standard ones.
        standard = refused.standard()
        if not self.connection.has_answered and standard.request(asked, 1).keys() != body.keys() and self.may_guess():
            return standard
        raise refusal

    async def _post(self, body: dict[str, Any]) -> Any:
        try:
            return await self.connection.post(body)
        except ForbiddenError as forbidden:
            # A filter or a firewall lets a harmless text through, or faults only its fields. A wrong key does not.
            with suppress(RefusalError):
                await self.connection.post(body | {"messages": _HARMLESS})
            raise ContentError(f"the server refuses this text, and not others. {forbidden.said}") from None

    def _read(self, answer: Any, estimate: int, dialect: Dialect) -> Reply | FilteredError:
        """Charges for an answer, and keeps the dialect in which it was had."""
        if dialect is not self.dialect:
            self.dialect.adopt(dialect)
        try:
            reply = Reply.parse(answer)
        except FilteredError as filtered:
            self.spending.charge(estimate, None, 0)
            return filtered
        except UnreadableError as error:
            raise TransientError(str(error)) from None
        written = reply.completion_tokens or estimate_tokens(reply.content + reply.reasoning)
        self.spending.charge(estimate, reply.prompt_tokens, written)
        self.dialect.has_been_accepted = True
        self.dialect.has_given_logprobs = self.dialect.has_given_logprobs or reply.has_logprobs
        self.dialect.has_counted_cached_tokens |= reply.counts_cached_tokens
        self.dialect.picks_providers |= isinstance(answer.get("provider"), str)
        if reply.finish in _BROKEN_OFF:
            raise TransientError(f"the server broke off its reply, with the finish reason '{reply.finish}'")
        return reply


class Spending:
    """A request sets aside the most that it should cost, and is then charged what the server reports."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._set_aside = 0
        self._highest_rate = 0.0
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    @asynccontextmanager
    async def allowance(self, estimate: int, room: int) -> AsyncIterator[int]:
        """Yields how many tokens the judge may write: `room`, or what the budget still has."""
        if self._budget.limit is None:
            yield room
            return
        reading = self._expected(estimate)
        async with self._queue:
            while self._set_aside and not self._budget.allows(self._set_aside + reading + room):
                self._settled.clear()
                await self._settled.wait()
            if not self._budget.allows(reading + min(room, _LEAST_ROOM)):
                raise self._budget.refusal()
            room = min(room, self._budget.limit - self._budget.usage.tokens - reading)
            self._set_aside += reading + room
        try:
            yield room
        finally:
            self._set_aside -= reading + room
            self._settled.set()

    @property
    def is_limited(self) -> bool:
        return self._budget.limit is not None

    def has_plenty_for(self, estimate: int) -> bool:
        """Near the end of the budget, verdicts are asked one by one, so that as many as possible are had."""
        return self._budget.allows(self._set_aside + 2 * self._expected(estimate))

    def charge(self, estimate: int, read: int | None, written: int) -> None:
        if read:
            self._highest_rate = max(self._highest_rate, read / estimate)
        self._budget.usage.tokens += (read or self._expected(estimate)) + written

    def _expected(self, estimate: int) -> int:
        return math.ceil(estimate * (self._highest_rate or 1))
