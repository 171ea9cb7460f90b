"""One exchange with the server: in its dialect, within its context and the budget, with retries."""

import asyncio
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from rubricate.core import ContentError, JudgmentError, logger
from rubricate.models.protocol import TooLongError, UnreadableError
from rubricate.models.retry import TransientError, Tries, with_backoff
from rubricate.models.served.answers.replies import Reply
from rubricate.models.served.context import Context, estimate_prompt_tokens, estimate_tokens
from rubricate.models.served.image_requests import ServedSight
from rubricate.models.served.spending import Spending
from rubricate.models.served.transport.connection import Connection
from rubricate.models.served.transport.dialect import Asked, Dialect
from rubricate.models.served.transport.failures import FilteredError, ForbiddenError, RefusalError
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget

_PADDING = " ." * 64
_BROKEN_OFF = ("error", "abort")
_HARMLESS = [{"role": "user", "content": "Is water wet?"}]
_GUESSES_BEFORE_AN_ANSWER = 48


class Chat:
    """Sends chat requests to one server, and keeps what its replies show of its dialect and its context."""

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
        """Returns the server's reply, of at most `room` tokens.

        It raises `TooLongError` rather than return a reply to part of the prompt. Where the server may have cut the
        prompt, a slightly longer one is sent, to see whether its count of tokens rises.
        """
        prompt = asked.text
        context = self.context
        room = context.room_for(prompt, room, asked.needed)
        reply = await self._send_with_retries(asked, room, tries)
        self._warn_if_no_thinking(reply)
        is_on_trial = context.is_on_trial(prompt, room)
        if is_on_trial:
            context.check_count(prompt, room, reply.prompt_tokens)
        if reply.prompt_tokens and (is_on_trial or context.may_have_cut(prompt, reply.prompt_tokens)):
            try:
                longer = await self._send_with_retries(asked._replace(user=asked.user + _PADDING), room, tries)
            except TooLongError:
                return reply  # a server that refuses does not cut
            if is_on_trial and (longer.prompt_tokens or 0) < reply.prompt_tokens:
                raise TooLongError(context.limit)  # its counts leave out what it has cached, and so show nothing
            context.learn_from_longer(reply.prompt_tokens, longer.prompt_tokens or 0)
        return reply

    def may_guess(self) -> bool:
        """Counts a guess at why a request was refused, and returns whether it is worth sending with other fields.

        It is not worth it to a server that refuses them all.
        """
        self._guesses += 1
        return self.connection.has_answered or self._guesses <= _GUESSES_BEFORE_AN_ANSWER

    async def close(self) -> None:
        await self.connection.close()

    def _warn_if_no_thinking(self, reply: Reply) -> None:
        """Warns if the judge was asked to think, and its first reply shows no thinking.

        Many servers ignore a field that they do not know, so only a reply shows whether the switch has worked.
        """
        if self._awaits_thinking and not reply.was_cut and not reply.shows_thinking:
            logger.warning(
                "The judge was asked to think, and its reply shows no thinking. The model cannot think, or its "
                "server has a switch of its own: put that in --extra-body."
            )
        self._awaits_thinking = False

    async def _send_with_retries(self, asked: Asked, room: int, tries: Tries) -> Reply:
        """Returns the reply, and spends a retry on each passing failure and each reply that was filtered.

        `room` is the most tokens that the reply may have.
        """

        def on_failure(error: JudgmentError) -> None:
            self.is_probed.set()
            tries.spend(error)

        while True:
            answer = await with_backoff(lambda: self._send_until_accepted(asked, room), on_failure)
            if isinstance(answer, Reply):
                return answer
            # What the judge writes is filtered too, and it may write something else next time.
            tries.spend(answer)

    async def _send_until_accepted(self, asked: Asked, room: int) -> Reply | FilteredError:
        """Sends the request, changed as need be if it is refused, and returns the reply or a content filter's error.

        A refusal that suggests another form of the request has that sent at once, and costs no retry. `room` is the
        most tokens that the reply may have.
        """
        prompt = asked.text
        dialect = self.dialect
        estimate = estimate_prompt_tokens(prompt)
        while True:
            try:
                async with self.spending.allowance(estimate, room) as allowed:
                    version = dialect.version
                    body = dialect.request(asked, allowed)
                    answer = await self._sight.post(body)
                    return self._read(answer, estimate, dialect)
            except RefusalError as refusal:
                if self.context.learn_from_refusal(str(refusal), refusal.body):
                    room = self.context.room_after_refusal(prompt, room, asked.needed)
                elif version == dialect.version:
                    dialect = self._next_dialect(dialect, asked, body, refusal)

    def _next_dialect(self, refused: Dialect, asked: Asked, body: dict[str, Any], refusal: RefusalError) -> Dialect:
        """Returns the dialect to try after `body` was refused, or raises the refusal if there is none.

        A dialect is a choice of the request fields to send. `refused` is the one in which `body` was built.
        """
        if adapted := refused.adapted(body, refusal.body, refusal.param):
            return adapted
        # A new server that names no field gets one try without the non-standard ones.
        standard = refused.standard()
        if not self.connection.has_answered and standard.request(asked, 1).keys() != body.keys() and self.may_guess():
            return standard
        raise refusal

    async def _post(self, body: dict[str, Any]) -> Any:
        """Posts the body. An HTTP 403 that a harmless text does not get is raised as a `ContentError`."""
        try:
            return await self.connection.post(body)
        except ForbiddenError as forbidden:
            # A filter or a firewall lets a harmless text through, or faults only its fields. A wrong key does not.
            with suppress(RefusalError):
                await self.connection.post(body | {"messages": _HARMLESS})
            raise ContentError(f"the server refuses this text, and not others. {forbidden.said}") from None

    def _read(self, answer: Any, estimate: int, dialect: Dialect) -> Reply | FilteredError:
        """Parses an answer and charges for it, and keeps the dialect in which it was accepted.

        The dialect is the choice of request fields that was sent. `estimate` is the estimated tokens of the prompt.
        """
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
