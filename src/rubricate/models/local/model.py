"""The in-process judge: a verdict is a label probability from one forward pass."""

import asyncio
import gc
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch

from rubricate.core import ContentError, SettingsError, logger
from rubricate.core.images import has_marks
from rubricate.models.background import gather_or_cancel, or_failure
from rubricate.models.local.checkpoint import Checkpoint
from rubricate.models.local.forms import FormQueue
from rubricate.models.local.readers import DryReader, Finished, Reader, reader_for
from rubricate.models.local.token_ids import LOSS_NOTE, Encoding, LabelTokens
from rubricate.models.local.vision import Sight
from rubricate.models.protocol import MOST_FOR_A_RIVAL, RIVAL_NOTE, Answer, Form, MultipleChoice, Result, TooLongError
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget

T = TypeVar("T")

_GATHERING_SECONDS = 0.003
_MOST_ROOMS = 3
_LEAST_LABEL_MASS = 0.01
# No tokenizer packs more, so longer text is known not to fit without reading it all.
_MOST_CHARACTERS_PER_TOKEN = 100


@dataclass
class _Pending:
    """A question that waits to be read, and the future of its labels' log probabilities."""

    question: MultipleChoice
    ids: list[int]
    label_tokens: list[LabelTokens]
    log_probabilities: asyncio.Future[list[float]]


class LocalModel:
    """A `Model` that runs in this process. Questions that arrive together are read together, on one worker thread."""

    def __init__(self, settings: ModelSettings, budget: Budget) -> None:
        self._checkpoint = Checkpoint(settings.name, settings.device, settings.dtype, settings.role)
        self._encoding = Encoding(self._checkpoint.tokenizer, self._checkpoint.config)
        self.measure = self._encoding.measure
        self.context = self._encoding.context(settings.context)
        self.identity = f"{self._checkpoint.identity} {self.context}"
        self._budget = budget
        self._reader: Reader | None = None
        self._sight: Sight | None = None
        self._forms = FormQueue(self._checkpoint, self._on_worker, budget, settings.retries)
        self._waiting: deque[_Pending] = deque()
        self._worker = ThreadPoolExecutor(1, "rubricate-judge")
        self._working: asyncio.Task[None] | None = None
        self._has_warned = False

    def size(self, question: MultipleChoice | Form) -> int:
        if isinstance(question, Form):
            return len(self._encoding.prompt(question.prompt, question.system)) + question.room
        return len(self._encoding.encode(question))

    def in_order(self) -> None:
        """Returns None, since shared text is computed once for questions that are read together, in any order."""

    async def answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Result]:
        with_material = (replace(question, material=material) for question in questions)
        return await gather_or_cancel(or_failure(self._answer(question)) for question in with_material)

    async def _answer(self, question: MultipleChoice) -> Answer:
        """Queues the question for the next round and waits for its answer. One with images is read by itself.

        A round is the set of waiting questions that the model reads together.
        """
        if self._is_surely_too_long(question.material):
            raise TooLongError(self.context)
        ids = self._encoding.encode(question)
        if len(ids) > self.context:
            raise TooLongError(self.context)
        if has_marks(question.material):
            log_probabilities = await self._on_worker(partial(self._read_with_images, question))
            return self._answer_from(question, log_probabilities)
        label_tokens = [self._encoding.tokens_of(label) for label, _ in question.labels]
        request = _Pending(question, ids, label_tokens, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._read_waiting())
        return self._answer_from(question, await request.log_probabilities)

    def _is_surely_too_long(self, text: str) -> bool:
        return len(text) > self.context * _MOST_CHARACTERS_PER_TOKEN

    def _read_with_images(self, question: MultipleChoice) -> list[float]:
        """Charges for a question that holds images, and returns its labels' log probabilities and then the rival's.

        The labels are the possible answers, such as Yes and No. The rival is the likeliest token that is none of them.
        """
        self._sight = self._sight or Sight(self._checkpoint, self._encoding)
        inputs = self._sight.inputs(question.material + question.ask)
        tokens = inputs["input_ids"].shape[1]
        if tokens > self.context:
            raise TooLongError(self.context)
        if not self._budget.allows(tokens):
            raise self._budget.refusal()
        self._budget.usage.tokens += tokens
        if self._budget.dry_run:
            return _dry_log_probabilities(len(question.labels))
        spellings = [self._encoding.tokens_of(label) for label, _ in question.labels]
        return _label_log_probabilities(self._sight.next_token(inputs), spellings)

    async def fill(self, form: Form) -> Any:
        """Has the model write the JSON that `form` asks for, and returns what `form.read` makes of it."""
        if self._checkpoint.config.is_encoder_decoder:
            raise SettingsError(f"{self._checkpoint.name} cannot write JSON; choose a chat model")
        if self._is_surely_too_long(form.prompt):
            raise TooLongError(self.context)
        ids = self._encoding.prompt(form.prompt, form.system)
        if len(ids) + form.room > self.context:
            raise TooLongError(self.context)
        most_tokens = min(form.room * _MOST_ROOMS, self.context - len(ids))
        return await self._forms.fill(form, ids, most_tokens)

    async def close(self) -> None:
        if self._working:
            await self._working
        await self._forms.close()
        self._worker.shutdown(wait=False)
        self._reader = self._sight = self._checkpoint.weights = None

    async def _on_worker(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._worker.submit(work))

    def _answer_from(self, question: MultipleChoice, log_probabilities: list[float]) -> Answer:
        """Returns the expected value of the labels, or possible answers, with warnings of what makes it doubtful.

        The last of `log_probabilities` is that of the rival: the likeliest token which is no label.
        """
        *log_probabilities, rival = log_probabilities
        likeliest = max(log_probabilities)
        odds = [math.exp((label - likeliest) / question.temperature) for label in log_probabilities]
        value = sum(weight * worth for weight, (_, worth) in zip(odds, question.labels, strict=True)) / sum(odds)
        if math.isnan(value):
            raise ContentError("the judge's output was not a number; try dtype float32")
        notes = []
        if sum(map(math.exp, log_probabilities)) < _LEAST_LABEL_MASS:
            notes.append("the judge gave the possible answers under 1% of its probability; is it instruction-tuned?")
        elif math.exp(rival) > MOST_FOR_A_RIVAL:
            notes.append(RIVAL_NOTE)
        if lost := self._encoding.lost_characters(question.material + question.ask):
            notes.append(LOSS_NOTE.format(lost))
            if not self._has_warned:
                logger.warning("The tokenizer of %s cannot represent: %s", self._checkpoint.name, lost)
                self._has_warned = True
        return Answer(value, notes=tuple(notes))

    async def _read_waiting(self) -> None:
        """Reads the waiting questions, a round at a time, until none is left. An error fails them all."""
        while self._waiting:
            await self._let_questions_gather()
            requests: list[_Pending] = []
            try:
                if self._budget.dry_run:
                    for request in self._next_round(DryReader(self._checkpoint.config)):
                        request.log_probabilities.set_result(_dry_log_probabilities(len(request.label_tokens)))
                    continue
                if self._reader is None:
                    self._reader = reader_for(await self._on_worker(self._checkpoint.load_weights))
                requests = self._next_round(self._reader)
                await self._read(self._reader, requests)
            except Exception as error:
                _fail([*requests, *self._waiting], error)
                self._waiting.clear()

    async def _let_questions_gather(self) -> None:
        """Waits for as long as more questions keep arriving, up to a full round."""
        count = 0
        while count < len(self._waiting) < 1024:
            count = len(self._waiting)
            await asyncio.sleep(_GATHERING_SECONDS)

    def _next_round(self, reader: Reader) -> list[_Pending]:
        """Returns the oldest questions that the budget allows, and charges for them. The rest of their round fail.

        A round is the set of questions that are taken off the queue to be read together.
        """
        requests = self._take_oldest(reader.round_size)
        sequences = [request.ids for request in requests]
        cost = reader.cost(sequences)

        def is_over_budget(count: int) -> bool:
            return not self._budget.allows(reader.cost(sequences[:count]))

        if not self._budget.allows(cost):
            affordable = bisect_left(range(1, len(requests) + 1), True, key=is_over_budget)
            _fail(requests[affordable:], self._budget.refusal())
            requests = requests[:affordable]
            cost = reader.cost(sequences[:affordable])
        self._budget.usage.tokens += cost
        return requests

    def _take_oldest(self, count: int) -> list[_Pending]:
        """Takes `count` questions off the queue, or more where that keeps a response's criteria together."""
        requests: list[_Pending] = []
        while self._waiting:
            is_full = len(requests) >= count
            if is_full and self._waiting[0].question.material != requests[-1].question.material:
                break
            request = self._waiting.popleft()
            if not request.log_probabilities.cancelled():
                requests.append(request)
        return requests

    async def _read(self, reader: Reader, requests: list[_Pending]) -> None:
        """Answers the requests, within the memory that there is.

        When memory runs out, what is left is read in passes of half the size, and then in two halves.
        """
        try:
            return await self._read_once(reader, requests)
        except torch.OutOfMemoryError:
            unanswered = [request for request in requests if not request.log_probabilities.done()]
        # Out here, because the error's traceback holds the tensors of the pass that failed.
        await self._on_worker(_free_memory)
        if reader.halve():
            await self._read(reader, unanswered)
        elif len(unanswered) > 1:
            middle = len(unanswered) // 2
            await self._read(reader, unanswered[:middle])
            await self._read(reader, unanswered[middle:])
        else:
            _fail(unanswered, ContentError("the judge ran out of memory; try a shorter context or dtype bfloat16"))
            # Smaller passes did not help this one, so later rounds have full ones again.
            self._reader = None

    async def _read_once(self, reader: Reader, requests: list[_Pending]) -> None:
        """Makes one try at answering the requests.

        Answers go out after every pass, so that they reach the cache and an interruption is prompt.
        """
        passes = reader.read([request.ids for request in requests])
        while not all(request.log_probabilities.done() for request in requests):
            for request, result in await self._on_worker(lambda: _run_next_pass(passes, requests)):
                if not request.log_probabilities.done():
                    request.log_probabilities.set_result(result)


def _run_next_pass(passes: Iterator[Finished], requests: list[_Pending]) -> list[tuple[_Pending, list[float]]]:
    """Runs one forward pass, and returns each request that it finished with its labels' log probabilities.

    The labels are a question's possible answers. Each step of `passes` gives indices into `requests`, and their logits.
    """
    with torch.inference_mode():
        # A future cannot hold a StopIteration, so whoever waited on this thread would wait for ever.
        next_pass = next(passes, None)
        if next_pass is None:
            raise RuntimeError("the judge's passes ended before every question had its answer")
        finished, logits = next_pass
        rows = logits.float().log_softmax(-1).cpu()
        return [
            (requests[index], _label_log_probabilities(row, requests[index].label_tokens))
            for index, row in zip(finished, rows, strict=True)
        ]


def _label_log_probabilities(row: torch.Tensor, spellings: list[LabelTokens]) -> list[float]:
    """Returns the log probability of each label, and then that of the likeliest other token.

    `row` holds the log probability of every token, and is overwritten. A label is a possible answer, such as Yes.
    `spellings` has, for each, the tokens that spell it and those that translate it. A translation counts only if it is
    the likeliest token of all.
    """
    likeliest = int(row.argmax())
    tokens_by_label = [[*own, likeliest] if likeliest in translations else own for own, translations in spellings]
    labels = [row[tokens].logsumexp(0).item() for tokens in tokens_by_label]
    label_tokens = [token for tokens in tokens_by_label for token in tokens]
    row[label_tokens] = -math.inf
    rival = row.max().item()
    return [*labels, rival]


def _dry_log_probabilities(label_count: int) -> list[float]:
    """Returns what stands for a reading in a dry run: equal labels, and no rival."""
    return [0.0] * label_count + [-math.inf]


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _fail(requests: list[_Pending], error: Exception) -> None:
    for request in requests:
        if not request.log_probabilities.done():
            request.log_probabilities.set_exception(error)
