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
    read_written,
    schema_for,
)
from rubricate.models.served.answers.written_forms import read_form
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

_FIRST_ROOM_TO_WRITE = 1024
_FIRST_ROOM_TO_THINK = 4096
_MOST_ROOM_TO_WRITE = 16_384
_MISSES_BEFORE_WRITING = 8
_CLEAR_MISS = 4
# A judge that cannot write a list would be paid for each, and for every verdict besides.
_USELESS_LISTS_IN_A_ROW = 16
_ROOM_FOR_A_CORRECTION = 96


class ServedModel:
    """A `Model` behind an OpenAI-compatible API.

    A verdict is the probability of one token where the server gives usable logprobs, and is written out otherwise. The
    first replies show which it is.
    """

    # Its weights can change under the same identity, so its cached verdicts are spot-checked.
    is_served = True

    def __init__(self, settings: ModelSettings, budget: Budget) -> None:
        affects_answers = [settings.base_url, settings.name, settings.context, settings.extra_body]
        if settings.judge_thinks:
            affects_answers.append("thinks")
        self.identity = json.dumps(affects_answers, sort_keys=True)
        self._retries = settings.retries
        chat = Chat(settings, budget)
        self._chat = chat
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
        """Returns the estimated tokens of the question and a written answer, which any question may fall back on.

        A `Form`, which is a request for JSON, states how long its own answer is.
        """
        if isinstance(question, Form):
            prompt = question.system + question.prompt
            return estimate_prompt_tokens(prompt) + question.room + _ROOM_FOR_A_CORRECTION
        room = self._chat.context.least_room(self._room_to_write)
        return estimate_prompt_tokens(question.material + question.ask_in_writing) + room

    def in_order(self) -> AbstractAsyncContextManager[None]:
        return self._trajectories.held()

    async def answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Result]:
        judged = JudgedText(material)
        with self._prompt_cache.expecting(material):
            return await self._queue.results(
                lambda index: self._answer(material, judged, questions[index]), material, questions
            )

    def list_length(self, questions: Sequence[MultipleChoice]) -> int:
        """Returns how many of these, from the first, may now share a request.

        Only verdicts that the judge writes out can, and not those that are read from logprobs.
        """
        has_no_logprobs = self._gives_probabilities is False or not self._chat.dialect.takes_logprobs
        is_written = has_no_logprobs or questions[0].is_written
        if not is_written or self._useless_lists >= _USELESS_LISTS_IN_A_ROW:
            return 1
        return lists.first_length(questions, self._verdicts_per_call)

    async def listed_answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Answer | None]:
        """Asks the questions in one request, and returns an answer to each, or None where it has to be asked alone.

        It raises only for an outage. Whatever else goes wrong is left to each question's own request. `material` is the
        start of the prompt that the questions share, with the text to be judged.
        """
        if not self._chat.dialect.takes_logprobs:
            self._settle_logprobs(gives_probabilities=False)
        form = lists.form_for(material, questions)
        judged = JudgedText(material)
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
        """Returns whether verdicts are now one token each, and the server is up."""
        return bool(self._gives_probabilities) and not (self._chat.dialect.thinks or self._outage.is_on)

    async def _answer(self, material: str, judged: JudgedText, question: MultipleChoice) -> Answer:
        """Gets one verdict with requests of its own: from logprobs if it can, and else in writing.

        `material` is the start of the prompt, with the text to be judged. `judged` holds the same text, for telling
        whether the judge only quotes it.
        """
        await self._outage.wait_out()
        with self._outage.watching():
            async with self._prompt_cache.turn(material) as cached:
                tries = Tries(self._retries)
                # An answer or, if there is none yet, how much that counts against the server's logprobs.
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
        """Has the model write the JSON that `form` asks for, and returns what `form.read` makes of it."""
        await self._outage.wait_out()
        with self._outage.watching():
            asked = Asked(form.prompt, form.schema, system=form.system, draw=form.draw, needed=form.room)
            judged = JudgedText(form.prompt)
            read = partial(read_form, form=form, judged=judged)
            return await self._in_writing(asked, read, Tries(self._retries), judged)

    async def _from_logprobs(self, asked: Asked, labels: Labels, tries: Tries, judged: JudgedText) -> Answer | int:
        """Asks for a one-word answer, and returns the verdict that its logprobs give or that the reply spells out.

        If there is neither, it returns a weight for `_note_miss`: how strongly the failure suggests that the server has
        no usable logprobs, from 0 for not at all. `labels` are the possible answers, each with its value. `judged` is
        the text under review, from which a verdict must not be quoted.
        """
        dialect = self._chat.dialect
        if not dialect.takes_logprobs:
            self._settle_logprobs(gives_probabilities=False)
        if self._gives_probabilities is False or not dialect.takes_logprobs:
            return 0
        try:
            if dialect.thinks:
                reply = await self._in_writing(asked, _unless_cut_short, tries, judged)
            else:
                reply = await self._chat.reply(asked, dialect.shortest_reply, tries)
        except RefusalError:
            if not self._chat.may_guess():
                raise
            return _CLEAR_MISS
        # Asked for a word, a judge that thinks may write prose, in which a verdict could be the response's own.
        is_prose = dialect.thinks and (not is_one_word(reply) or follows_a_quoted_mark(reply, judged))
        may_quote = is_prose or is_parroted(reply, judged)
        answer = None if may_quote else read_probability(reply, labels, judged)
        if answer:
            self._settle_logprobs(gives_probabilities=True)
            return answer
        if self._gives_probabilities is None and self._is_worth_asking_again(reply):
            return await self._from_logprobs(asked, labels, tries, judged)
        is_clear_miss = not reply.has_logprobs or reply.is_thinking or dialect.thinks
        miss = _CLEAR_MISS if is_clear_miss else 1
        if not may_quote and self._may_hold_written_verdict(reply, labels):
            with suppress(UnreadableError):
                answer = read_written(reply, labels, judged)
                self._note_miss(miss)
                return answer
        return miss

    def _may_hold_written_verdict(self, reply: Reply, labels: Labels) -> bool:
        """Returns whether a reply that was asked for one token may hold a whole verdict in writing.

        A server that ignored the cap may have written one, and a judge that thinks has written its yes or no. `labels`
        are the question's possible answers.
        """
        if self._chat.dialect.thinks:
            return labels == YES_NO
        return "{" in (reply.content or reply.reasoning)

    def _note_miss(self, weight: int) -> None:
        """Counts a verdict that logprobs did not give, and after enough of them has all verdicts written.

        No one question decides for the run: the model may have begun oddly. `weight` is how strongly this failure
        suggests that the server has no usable logprobs.
        """
        self._misses += weight
        if self._misses >= _MISSES_BEFORE_WRITING:
            self._settle_logprobs(gives_probabilities=False)

    def _is_worth_asking_again(self, reply: Reply) -> bool:
        """Returns whether a second request may get the logprobs that this reply lacks. It may turn reasoning off."""
        dialect = self._chat.dialect
        # Ollama's reply is empty where its one token was the start of thinking.
        is_empty = not reply.content.strip()
        if reply.is_thinking and dialect.turn_reasoning_off():
            return True
        if dialect.takes_logprobs and not self._has_asked_twice and (is_empty or not reply.has_logprobs):
            self._has_asked_twice = True
            return True
        return is_empty and dialect.turn_reasoning_off()

    async def _in_writing(self, first: Asked, read: Callable[[Reply], T], tries: Tries, judged: JudgedText) -> T:
        """Has the model write a reply, and returns what `read` makes of it.

        An unreadable reply costs a retry. The next request has more room if the reply was cut short and, if there is a
        schema, names the fault. `first` is the request as it is first sent. `judged` is the text under review, which
        the reply may be copying.
        """
        room = self._room_to_write
        needed = first.needed
        correction = ""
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
                if needed and reply.was_cut and self._chat.context.ran_out(asked.text, reply, needed):
                    raise TooLongError(self.context) from None
                tries.spend(fault)
                if isinstance(fault, CutShortError):
                    room = min(room * 4, _MOST_ROOM_TO_WRITE)
                correction = defuse(render("correction", fault=fault)) if first.schema else ""
                continue
            self._room_to_write = max(self._room_to_write, room)
            return answer

    def _settle_logprobs(self, *, gives_probabilities: bool) -> None:
        """Records whether the server gives usable logprobs. Only the first call counts."""
        if self._gives_probabilities is None:
            self._gives_probabilities = gives_probabilities
            if gives_probabilities:
                logger.info("The server gives logprobs: a verdict is the probability of one token.")
            else:
                logger.warning("The server gives no usable logprobs: verdicts are written out, and are coarser.")


def _unless_cut_short(reply: Reply) -> Reply:
    if reply.was_cut:
        raise CutShortError
    return reply


class _Vector(BaseModel):
    index: int
    embedding: Annotated[list[FiniteFloat], Field(min_length=1)]


class _Vectors(BaseModel):
    data: list[_Vector]


class ServedEmbedder:
    """An `Embedder` behind an OpenAI-compatible /embeddings route."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._connection = Connection(settings)

    async def embed(self, texts: list[str]) -> list[list[float]]:
        body = {"model": self._settings.name, "input": texts}
        tries = Tries(self._settings.retries)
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
