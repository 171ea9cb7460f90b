"""The served judge, which reads one token with logprobs or else a written verdict, and the served embedder."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from rubricate.core import ContentError, JudgmentError, logger
from rubricate.models.control_tokens import defuse
from rubricate.models.prompts import render
from rubricate.models.protocol import (
    YES_NO,
    Answer,
    Form,
    Labels,
    MultipleChoice,
    Result,
    TooLongError,
    UnreadableError,
)
from rubricate.models.retry import Outage, Tries, with_backoff
from rubricate.models.served.answers import lists
from rubricate.models.served.answers.logprobs import read_probability
from rubricate.models.served.answers.quoting import JudgedText, QuotedError
from rubricate.models.served.answers.replies import CutShortError, Reply
from rubricate.models.served.answers.written import (
    follows_a_quoted_mark,
    is_one_word,
    is_parroted,
    read_form,
    read_written,
    schema_for,
)
from rubricate.models.served.batches import Batches
from rubricate.models.served.chat import Chat
from rubricate.models.served.context import estimate_prompt_tokens, estimate_tokens
from rubricate.models.served.prompt_cache import PromptCache
from rubricate.models.served.queue import RequestQueue
from rubricate.models.served.transport.connection import Connection
from rubricate.models.served.transport.dialect import Asked
from rubricate.models.served.transport.failures import RefusalError
from rubricate.models.served.transport.load import Slots
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget

T = TypeVar("T")

_FIRST_ROOM_TO_WRITE, _FIRST_ROOM_TO_THINK = 1024, 4096
_MOST_ROOM_TO_WRITE = 16_384
_MISSES_BEFORE_WRITING = 8
_CLEAR_MISS = 4
# A judge that cannot write a list would be paid for each, and for every verdict besides.
_USELESS_LISTS_IN_A_ROW = 16
_ROOM_FOR_A_CORRECTION = 96


class ServedModel:
    # Its weights can change under the same identity, so its cached verdicts are spot-checked.
    is_served = True

    def __init__(self, settings: ModelSettings, budget: Budget) -> None:
        affecting = [settings.base_url, settings.name, settings.context, settings.extra_body]
        self.identity = json.dumps(affecting + ["thinks"] * settings.judge_thinks, sort_keys=True)
        self._retries = settings.retries
        self._chat = chat = Chat(settings, budget)
        self._queue = RequestQueue(chat.connection.load, Batches(chat), chat.is_probed, self._may_batch, self)
        self._prompt_cache = PromptCache(chat.dialect)
        self._verdicts_per_call = settings.verdicts_per_call
        self._useless_lists = 0
        self._trajectories = Slots(chat.connection.load)
        # None until the server has shown which it is.
        self._gives_probabilities: bool | None = None
        self._misses = 0
        self._has_asked_twice = False
        self._room_to_write = _FIRST_ROOM_TO_THINK if chat.dialect.thinks else _FIRST_ROOM_TO_WRITE
        self._outage = Outage()

    @property
    def context(self) -> int | None:
        return self._chat.context.limit

    def measure(self, text: str) -> int:
        return estimate_tokens(text)

    def size(self, question: MultipleChoice | Form) -> int:
        """Always with room for a written verdict, since any question may fall back on one."""
        if isinstance(question, Form):
            asked = question.system + question.prompt
            return estimate_prompt_tokens(asked) + question.room + _ROOM_FOR_A_CORRECTION
        room = self._chat.context.least_room(self._room_to_write)
        return estimate_prompt_tokens(question.material + question.ask_in_writing) + room

    def in_order(self) -> AbstractAsyncContextManager[None]:
        return self._trajectories.held()

    async def answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Result]:
        judged = JudgedText(material)
        with self._prompt_cache.expecting(material):
            return await self._queue.results(
                lambda at: self._answer(material, judged, questions[at]), material, questions
            )

    def list_length(self, questions: Sequence[MultipleChoice]) -> int:
        has_no_logprobs = self._gives_probabilities is False or not self._chat.dialect.takes_logprobs
        if not (has_no_logprobs or questions[0].is_written) or self._useless_lists >= _USELESS_LISTS_IN_A_ROW:
            return 1
        return lists.first_length(questions, self._verdicts_per_call)

    async def listed_answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Answer | None]:
        """Raises only for an outage. Whatever else goes wrong is left to each question's own request."""
        if not self._chat.dialect.takes_logprobs:
            self._settle(False)
        form, judged = lists.form_for(material, questions), JudgedText(material)
        answers: list[Answer | None] = [None] * len(questions)

        def read(reply: Reply) -> None:
            nonlocal answers
            if reply.was_cut:
                raise CutShortError
            with suppress(UnreadableError):
                answers = read_form(reply, form, judged)

        await self._outage.wait_out()
        try:
            with self._outage.watching():
                async with self._prompt_cache.turn(material) as cached:
                    asked = Asked(form.prompt, form.schema, needed=form.room, cached=cached)
                    await self._in_writing(asked, read, Tries(self._retries), judged)
        except TooLongError:
            return answers
        except ContentError:
            pass
        self._useless_lists = 0 if any(answers) else self._useless_lists + 1
        return answers

    async def fill(self, form: Form) -> Any:
        [result] = await self._queue.results(lambda _: self._fill(form))
        if isinstance(result, JudgmentError):
            raise result
        return result

    async def close(self) -> None:
        await self._chat.close()

    def _may_batch(self) -> bool:
        return bool(self._gives_probabilities) and not (self._chat.dialect.thinks or self._outage.is_on)

    async def _answer(self, material: str, judged: JudgedText, question: MultipleChoice) -> Answer:
        await self._outage.wait_out()
        with self._outage.watching():
            async with self._prompt_cache.turn(material) as cached:
                tries = Tries(self._retries)
                outcome: Answer | int = 0
                if not question.is_written:
                    asked = Asked(material + question.ask, cached=cached)
                    outcome = await self._from_logprobs(asked, question.labels, tries, judged)
                if isinstance(outcome, Answer):
                    return outcome
                asked = Asked(material + question.ask_in_writing, schema_for(question.labels), cached=cached)
                read = partial(read_written, labels=question.labels, judged=judged)
                answer = await self._in_writing(asked, read, tries, judged)
            # Only now, since a text that gets no verdict in writing either says nothing about logprobs.
            self._note_miss(outcome)
            return answer

    async def _fill(self, form: Form) -> Any:
        await self._outage.wait_out()
        with self._outage.watching():
            asked = Asked(form.prompt, form.schema, form.system, form.draw, form.room)
            judged = JudgedText(form.prompt)
            read = partial(read_form, form=form, judged=judged)
            return await self._in_writing(asked, read, Tries(self._retries), judged)

    async def _from_logprobs(self, asked: Asked, labels: Labels, tries: Tries, judged: JudgedText) -> Answer | int:
        """Returns the verdict or, if it has to be written, how much that counts against the server's logprobs."""
        dialect = self._chat.dialect
        if not dialect.takes_logprobs:
            self._settle(False)
        if self._gives_probabilities is False or not dialect.takes_logprobs:
            return 0
        try:
            if dialect.thinks:
                reply = await self._in_writing(asked, _finished, tries, judged)
            else:
                reply = await self._chat.reply(asked, dialect.shortest_reply, tries)
        except RefusalError:
            if not self._chat.may_guess():
                raise
            return _CLEAR_MISS
        # Asked for a word, a judge that thinks may write prose, in which a verdict could be the response's own.
        is_prose = dialect.thinks and (not is_one_word(reply) or follows_a_quoted_mark(reply, judged))
        may_quote = is_prose or is_parroted(reply, judged)
        if not may_quote and (answer := read_probability(reply, labels, judged)):
            self._settle(True)
            return answer
        if self._gives_probabilities is None and self._is_worth_asking_again(reply):
            return await self._from_logprobs(asked, labels, tries, judged)
        miss = _CLEAR_MISS if not reply.has_logprobs or reply.is_thinking or dialect.thinks else 1
        # A server that ignored the cap may have written a whole verdict already, as has a judge that thinks.
        with suppress(UnreadableError):
            if not may_quote and (labels == YES_NO if dialect.thinks else "{" in (reply.content or reply.reasoning)):
                answer = read_written(reply, labels, judged)
                self._note_miss(miss)
                return answer
        return miss

    def _note_miss(self, weight: int) -> None:
        """No one question decides for the run: the model may have begun oddly."""
        self._misses += weight
        if self._misses >= _MISSES_BEFORE_WRITING:
            self._settle(False)

    def _is_worth_asking_again(self, reply: Reply) -> bool:
        """Ollama's reply is empty where its one token was the start of thinking."""
        dialect, is_empty = self._chat.dialect, not reply.content.strip()
        if reply.is_thinking and dialect.turn_reasoning_off():
            return True
        if dialect.takes_logprobs and not self._has_asked_twice and (is_empty or not reply.has_logprobs):
            self._has_asked_twice = True
            return True
        return is_empty and dialect.turn_reasoning_off()

    async def _in_writing(self, first: Asked, read: Callable[[Reply], T], tries: Tries, judged: JudgedText) -> T:
        room, needed, correction = self._room_to_write, first.needed, ""
        while True:
            asked = first._replace(user=first.user + correction)
            reply = await self._chat.reply(asked, min(room + needed, _MOST_ROOM_TO_WRITE), tries)
            # An answer that the judged text holds is questioned once, for free. If the judge repeats it, it stands.
            if first.schema and not correction and is_parroted(reply, judged):
                correction = render("correction", fault=QuotedError())
                continue
            try:
                answer = read(reply)
            except UnreadableError as fault:
                if needed and reply.was_cut and self._chat.context.ended(asked.text, reply, needed):
                    raise TooLongError(self.context) from None
                tries.spend(fault)
                if isinstance(fault, CutShortError):
                    room = min(room * 4, _MOST_ROOM_TO_WRITE)
                correction = defuse(render("correction", fault=fault)) if first.schema else ""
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


def _finished(reply: Reply) -> Reply:
    if reply.was_cut:
        raise CutShortError
    return reply


class _Vector(BaseModel):
    index: int
    embedding: Annotated[list[FiniteFloat], Field(min_length=1)]


class _Vectors(BaseModel):
    data: list[_Vector]


class ServedEmbedder:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._connection = Connection(settings)

    async def embed(self, texts: list[str]) -> list[list[float]]:
        body, tries = {"model": self._settings.name, "input": texts}, Tries(self._settings.retries)
        answer = await with_backoff(lambda: self._connection.post(body, "/embeddings"), tries.spend)
        try:
            vectors = sorted(_Vectors.model_validate(answer).data, key=lambda vector: vector.index)
        except ValidationError:
            vectors = []
        if [vector.index for vector in vectors] != list(range(len(texts))):
            raise JudgmentError("the server's answer does not hold a vector for each text")
        return [vector.embedding for vector in vectors]

    async def close(self) -> None:
        await self._connection.close()
