"""Fills in forms in process, several at once, with llguidance holding each to its JSON schema."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch
from torch import Tensor

from rubricate.core import JudgmentError, require_extra
from rubricate.models.local import prefix_tree
from rubricate.models.local.checkpoint import Checkpoint
from rubricate.models.protocol import SAMPLING_TEMPERATURE, Form, UnreadableError
from rubricate.models.usage import Budget

# A small model that may choose its white space can write it for ever.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_BATCH = 32
_PROMPT_TOKENS_IN_A_BATCH = 12_288
_GATHERING_SECONDS = 0.01
# Far enough apart that a retry never repeats another draw.
_RETRY_STRIDE = 2**32
_DONE = object()
_OnWorker = Callable[[Callable[[], Any]], Awaitable[Any]]


@dataclass(eq=False)
class Draft:
    """One form while it is being written, in at most `most` tokens.

    With a `seed` of 0 each token is the likeliest. Any other seed samples, whatever shares the batch.
    """

    prompt: list[int]
    schema: dict[str, Any]
    most: int
    seed: int
    written: list[int] = field(default_factory=list)
    is_over: bool = False


class SchemaDecoder:
    """Writes batches of drafts a token at a time, and allows only tokens that follow each draft's schema."""

    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        require_extra("local", "Writing in process", "llguidance")
        import llguidance.hf

        self._model = model
        self._can_pad = prefix_tree.suits(model.config)
        width = model.get_output_embeddings().weight.shape[0]
        self._vocabulary = llguidance.hf.from_tokenizer(checkpoint.tokenizer, max(width, len(checkpoint.tokenizer)))

    def batch_from(self, waiting: Sequence[Draft]) -> list[Draft]:
        """Returns the next batch: the oldest draft, and those nearest to it in length, which pad least.

        A draft is a JSON reply that the model has yet to write. `waiting` has the oldest first.
        """
        oldest = waiting[0]
        nearest_first = sorted(waiting[1:], key=lambda draft: abs(len(draft.prompt) - len(oldest.prompt)))
        batch = [oldest]
        for candidate in nearest_first:
            width = max(len(draft.prompt) for draft in (*batch, candidate))
            padded_tokens = (len(batch) + 1) * width
            if self._can_pad and len(batch) < _BATCH and padded_tokens <= _PROMPT_TOKENS_IN_A_BATCH:
                batch.append(candidate)
        return batch

    def steps(self, drafts: Sequence[Draft]) -> Iterator[None]:
        """Writes the drafts, which are JSON replies. Each step of the iterator adds a token to every unfinished one."""
        matchers = {draft: self._matcher_for(draft.schema) for draft in drafts}
        generators = {draft: torch.Generator().manual_seed(draft.seed) for draft in drafts if draft.seed}
        shared, cache = self._read_shared(drafts)
        ids, mask = self._padded_prompts(drafts, shared)
        device = self._model.device
        while True:
            logits, cache = self._logits(ids, mask, cache)
            for draft, row in zip(drafts, logits, strict=True):
                _write_token(draft, row, matchers[draft], generators.get(draft))
            unfinished = [index for index, draft in enumerate(drafts) if not draft.is_over]
            if not unfinished:
                return
            if len(unfinished) < len(drafts):
                cache.batch_select_indices(torch.tensor(unfinished, device=device))
            drafts = [drafts[index] for index in unfinished]
            ids = torch.tensor([draft.written[-1:] for draft in drafts], device=device)
            mask = torch.nn.functional.pad(mask[unfinished], (0, 1), value=True)
            yield

    def decoded(self, draft: Draft) -> Any:
        """Returns the value of the JSON that the draft holds. Raises `UnreadableError` if it is unfinished."""
        try:
            return json.loads(self._vocabulary.decode_str(draft.written))
        except ValueError:
            raise UnreadableError("the reply was cut short") from None

    def _matcher_for(self, schema: dict[str, Any]) -> Any:
        """Returns llguidance's matcher, which tells the tokens that the schema allows next."""
        from llguidance import LLMatcher

        grammar = LLMatcher.grammar_from_json_schema(schema, _LAYOUT)
        return LLMatcher(self._vocabulary, grammar, log_level=0)

    def _padded_prompts(self, drafts: Sequence[Draft], shared: int) -> tuple[Tensor, Tensor]:
        """Returns the ids after the first `shared` of each prompt, padded on the left, and a mask of whole prompts."""
        rests = [draft.prompt[shared:] for draft in drafts]
        width = max(map(len, rests))
        id_rows = []
        mask_rows = []
        for rest in rests:
            padding = [0] * (width - len(rest))
            id_rows.append(padding + rest)
            mask_rows.append([1] * shared + padding + [1] * len(rest))
        device = self._model.device
        return torch.tensor(id_rows, device=device), torch.tensor(mask_rows, device=device).bool()

    def _read_shared(self, drafts: Sequence[Draft]) -> tuple[int, Any]:
        """Reads once what all the prompts begin with, such as the system message. Returns its length and its cache.

        The cache holds the model's keys and values for that beginning, with a copy for each reply in `drafts`.
        """
        prompts = [draft.prompt[:-1] for draft in drafts]
        shared = prefix_tree.shared_length(min(prompts), max(prompts))
        # The padding comes after it, where a sliding window would count the padding as text.
        if len(drafts) == 1 or not shared or getattr(self._model.config.get_text_config(), "sliding_window", None):
            return 0, None
        ids = torch.tensor([prompts[0][:shared]], device=self._model.device)
        _, cache = self._logits(ids, torch.ones_like(ids), None)
        cache.batch_repeat_interleave(len(drafts))
        return shared, cache

    def _logits(self, ids: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """Runs one forward pass, and returns each row's next-token logits and the cache."""
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        padding = {"attention_mask": mask, "position_ids": positions} if self._can_pad else {}
        with torch.inference_mode():
            output = self._model(ids, cache=cache, use_cache=True, logits_to_keep=1, **padding)
            return output.logits[:, -1].float().cpu(), output.cache


def _write_token(draft: Draft, logits: Tensor, matcher: Any, generator: torch.Generator | None) -> None:
    """Adds to the draft a token that its schema allows: the likeliest or, with a `generator`, a sampled one.

    The draft is a JSON reply under way. `matcher` is llguidance's, and tracks its place in the schema.
    """
    allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
    if matcher.is_error():
        raise JudgmentError(f"the schema cannot be followed: {matcher.get_error()}")
    logits = logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)
    if generator is None:
        token = logits.argmax()
    else:
        probabilities = (logits / SAMPLING_TEMPERATURE).softmax(0)
        token = torch.multinomial(probabilities, 1, generator=generator)
    draft.written.append(int(token))
    matcher.consume_token(int(token))
    draft.is_over |= matcher.is_stopped() or len(draft.written) >= draft.most


class FormQueue:
    """Gathers the forms that are waiting, and writes them in batches.

    `on_worker` runs a function on the model's thread.
    """

    def __init__(self, checkpoint: Checkpoint, on_worker: _OnWorker, budget: Budget, retries: int) -> None:
        self._open_decoder = lambda: SchemaDecoder(checkpoint, checkpoint.load_weights())
        self._on_worker = on_worker
        self._budget = budget
        self._retries = retries
        self._most_at_once: int | None = None
        self._decoder: SchemaDecoder | None = None
        self._waiting: dict[Draft, asyncio.Future[Any]] = {}
        self._working: asyncio.Task[None] | None = None

    async def fill(self, form: Form, prompt: list[int], most: int) -> Any:
        """Returns what `form.read` makes of the reply to `prompt`, which has at most `most` tokens.

        An unreadable reply is tried again. A retry is sampled, since the likeliest reply would come again. A form is a
        request for JSON that follows a schema. `prompt` holds the token ids of its prompt.
        """
        for tries in count():
            draft = Draft(prompt, form.schema, most, form.draw + tries * _RETRY_STRIDE)
            written = asyncio.get_running_loop().create_future()
            self._waiting[draft] = written
            if self._working is None or self._working.done():
                self._working = asyncio.create_task(self._write_waiting())
            try:
                return form.read(await written)
            except UnreadableError:
                if tries == self._retries:
                    raise
            finally:
                draft.is_over = True

    async def close(self) -> None:
        if self._working:
            await self._working
        self._decoder = None

    async def _write_waiting(self) -> None:
        """Writes batches of drafts, the JSON replies that callers have asked for, until none is waiting.

        When memory runs out, it starts again with batches half as large.
        """
        await asyncio.sleep(_GATHERING_SECONDS)
        while waiting := [draft for draft in self._waiting if not draft.is_over]:
            batch = waiting
            try:
                decoder = self._decoder or await self._on_worker(self._open_decoder)
                self._decoder = decoder
                batch = decoder.batch_from(waiting[: self._most_at_once])
                await self._write_batch(decoder, batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1 or self._decoder is None:
                    self._fail(batch, JudgmentError("the model ran out of memory; try dtype bfloat16"))
                self._most_at_once = len(batch) // 2 or 1
                for draft in batch:
                    draft.written.clear()
            except Exception as error:
                self._fail(batch, error)
        self._waiting.clear()

    async def _write_batch(self, decoder: SchemaDecoder, batch: list[Draft]) -> None:
        """Writes a batch of JSON replies to their ends, within the budget, and hands each over once it is done."""
        self._charge(sum(len(draft.prompt) for draft in batch))
        steps = decoder.steps(batch)
        # A token at a time, so that giving up is prompt.
        while unfinished := [draft for draft in batch if draft in self._waiting]:
            self._charge(len(unfinished))
            await self._on_worker(lambda: next(steps, _DONE))
            for draft in unfinished:
                if draft.is_over:
                    self._deliver(decoder, draft)

    def _charge(self, tokens: int) -> None:
        """Adds the tokens to the usage, or raises if the budget does not allow them."""
        if not self._budget.allows(tokens):
            raise self._budget.refusal()
        self._budget.usage.tokens += tokens

    def _deliver(self, decoder: SchemaDecoder, draft: Draft) -> None:
        """Gives a finished reply's decoded JSON to whoever waits for it, or an error if the JSON was cut short."""
        try:
            result = decoder.decoded(draft)
        except UnreadableError as fault:
            self._fail([draft], fault)
            return
        written = self._waiting.pop(draft)
        if not written.done():
            written.set_result(result)

    def _fail(self, drafts: list[Draft], error: Exception) -> None:
        for draft in drafts:
            written = self._waiting.pop(draft, None)
            if written and not written.done():
                written.set_exception(error)
