"""The served judge: one token with logprobs, or a written verdict where there are none."""

import asyncio
import json
import logging
from contextlib import suppress

from rubricate.errors import SettingsError
from rubricate.models.control_tokens import defuse
from rubricate.models.prompts import render
from rubricate.models.protocol import Answer, Question
from rubricate.models.served.chat import Chat, Tries
from rubricate.models.served.connection import TransientError
from rubricate.models.served.context import estimate_prompt_tokens, estimate_tokens
from rubricate.models.served.logprobs import read_probability
from rubricate.models.served.outage import Outage
from rubricate.models.served.replies import CutShortError, UnreadableError
from rubricate.models.served.written import read_written, schema_for
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget

logger = logging.getLogger("rubricate")

_FIRST_ROOM_TO_WRITE = 1024
_MOST_ROOM_TO_WRITE = 16_384
_MISSES_BEFORE_WRITING = 8


class ServedModel:
    def __init__(self, settings: ModelSettings, budget: Budget) -> None:
        self._preface = render("preface")
        affecting = [settings.base_url, settings.judge, settings.context, settings.extra_body, self._preface]
        self.identity = json.dumps(affecting, sort_keys=True)
        self._retries = settings.retries
        self._chat = Chat(settings, budget)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._has_scout = False
        # None until the server has shown which it is.
        self._gives_probabilities: bool | None = None
        self._misses = 0
        self._room_to_write = _FIRST_ROOM_TO_WRITE
        self._outage = Outage()

    def measure(self, text: str) -> int:
        return estimate_tokens(text)

    def size(self, question: Question) -> int:
        """Always with room for a written verdict, since any question may fall back on one."""
        room = self._chat.context.least_room(self._room_to_write)
        return estimate_prompt_tokens(self._preface + question.material + question.ask_in_writing) + room

    async def answer(self, question: Question) -> Answer:
        is_scout, self._has_scout = not self._has_scout, True
        try:
            if not is_scout:
                await self._chat.is_acquainted.wait()
            async with self._slots:
                return await self._answer_unless_down(question)
        finally:
            if is_scout:
                self._chat.is_acquainted.set()

    async def close(self) -> None:
        await self._chat.close()

    async def _answer_unless_down(self, question: Question) -> Answer:
        await self._outage.wait_out()
        tries = Tries(self._retries)
        try:
            answer = await self._in_one_token(question, tries) or await self._in_writing(question, tries)
        except SettingsError as error:
            self._outage.give_up(error)
            raise
        except TransientError as error:
            self._outage.note_failure(error)
            raise
        self._outage.note_success()
        return answer

    async def _in_one_token(self, question: Question, tries: Tries) -> Answer | None:
        dialect = self._chat.dialect
        if self._gives_probabilities is False:
            return None
        if not dialect.takes_logprobs:
            self._settle(False)
            return None
        reply = await self._chat.reply(
            self._preface + question.material + question.ask, dialect.shortest_reply, None, tries
        )
        if answer := read_probability(reply, question.labels):
            self._settle(True)
            return answer
        if self._gives_probabilities is None:
            if reply.is_thinking and dialect.turn_reasoning_off():
                return await self._in_one_token(question, tries)
            self._misses += 1
            if reply.is_thinking or not reply.has_logprobs or self._misses >= _MISSES_BEFORE_WRITING:
                self._settle(False)
        # A server that ignored the cap may have written a whole verdict already.
        with suppress(UnreadableError):
            if "{" in (reply.content or reply.reasoning):
                return read_written(reply, question.labels)
        return None

    async def _in_writing(self, question: Question, tries: Tries) -> Answer:
        room, correction = self._room_to_write, ""
        while True:
            prompt = self._preface + question.material + question.ask_in_writing + correction
            reply = await self._chat.reply(prompt, room, schema_for(question.labels), tries)
            try:
                answer = read_written(reply, question.labels)
            except UnreadableError as fault:
                tries.spend(fault)
                if isinstance(fault, CutShortError):
                    room = min(room * 4, _MOST_ROOM_TO_WRITE)
                correction = defuse(render("correction", fault=fault))
                continue
            self._room_to_write = max(self._room_to_write, room)
            return answer

    def _settle(self, gives_probabilities: bool) -> None:
        if self._gives_probabilities is None:
            self._gives_probabilities = gives_probabilities
            if gives_probabilities:
                logger.info("The server gives logprobs: a verdict is the probability of one token.")
            else:
                logger.warning("The server gives no usable logprobs: verdicts are written out, and are coarser.")
