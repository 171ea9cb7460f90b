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
    """With a `seed` of 0 each token is the likeliest. Any other samples, whatever shares the batch."""

    prompt: list[int]
    schema: dict[str, Any]
    most: int
    seed: int
    written: list[int] = field(default_factory=list)
    is_over: bool = False


class SchemaDecoder:
    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        require_extra("local", "Writing in process", "llguidance")
        import llguidance.hf

        self._model = model
        self._can_pad = prefix_tree.suits(model.config)
        width = model.get_output_embeddings().weight.shape[0]
        self._vocabulary = llguidance.hf.from_tokenizer(checkpoint.tokenizer, max(width, len(checkpoint.tokenizer)))

    def batch_from(self, waiting: Sequence[Draft]) -> list[Draft]:
        """Returns the oldest, and those nearest to it in length, which pad least."""
        batch = [waiting[0]]
        for draft in sorted(waiting[1:], key=lambda each: abs(len(each.prompt) - len(waiting[0].prompt))):
            padded = (len(batch) + 1) * max(len(each.prompt) for each in (*batch, draft))
            if self._can_pad and len(batch) < _BATCH and padded <= _PROMPT_TOKENS_IN_A_BATCH:
                batch.append(draft)
        return batch

    def steps(self, drafts: Sequence[Draft]) -> Iterator[None]:
        """Each adds a token to every draft that is not over."""
        from llguidance import LLMatcher

        grammars = (LLMatcher.grammar_from_json_schema(draft.schema, _LAYOUT) for draft in drafts)
        matchers = {d: LLMatcher(self._vocabulary, g, log_level=0) for d, g in zip(drafts, grammars, strict=True)}
        chances = {draft: torch.Generator().manual_seed(draft.seed) for draft in drafts if draft.seed}
        (shared, cache), device = self._read_shared(drafts), self._model.device
        rests = [each.prompt[shared:] for each in drafts]
        width = max(map(len, rests))
        ids = torch.tensor([[0] * (width - len(rest)) + rest for rest in rests], device=device)
        mask = torch.tensor([[1] * shared + [0] * (width - len(r)) + [1] * len(r) for r in rests], device=device).bool()
        while True:
            logits, cache = self._logits(ids, mask, cache)
            for draft, row in zip(drafts, logits, strict=True):
                _extend(draft, row, matchers[draft], chances.get(draft))
            if not (going := [at for at, draft in enumerate(drafts) if not draft.is_over]):
                return
            if len(going) < len(drafts):
                cache.batch_select_indices(torch.tensor(going, device=device))
            drafts = [drafts[at] for at in going]
            ids = torch.tensor([draft.written[-1:] for draft in drafts], device=device)
            mask = torch.nn.functional.pad(mask[going], (0, 1), value=True)
            yield

    def decoded(self, draft: Draft) -> Any:
        try:
            return json.loads(self._vocabulary.decode_str(draft.written))
        except ValueError:
            raise UnreadableError("the reply was cut short") from None

    def _read_shared(self, drafts: Sequence[Draft]) -> tuple[int, Any]:
        """Reads once what all the prompts begin with, such as the system message. Returns its length and its cache."""
        prompts = [each.prompt[:-1] for each in drafts]
        shared = prefix_tree.shared_length(min(prompts), max(prompts))
        # The padding comes after it, where a sliding window would count the padding as text.
        if len(drafts) == 1 or not shared or getattr(self._model.config.get_text_config(), "sliding_window", None):
            return 0, None
        ids = torch.tensor([prompts[0][:shared]], device=self._model.device)
        cache = self._logits(ids, torch.ones_like(ids), None)[1]
        cache.batch_repeat_interleave(len(drafts))
        return shared, cache

    def _logits(self, ids: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, Any]:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        padding = {"attention_mask": mask, "position_ids": positions} if self._can_pad else {}
        with torch.inference_mode():
            output = self._model(ids, cache=cache, use_cache=True, logits_to_keep=1, **padding)
            return output.logits[:, -1].float().cpu(), output.cache


def _extend(draft: Draft, logits: Tensor, matcher: Any, chance: torch.Generator | None) -> None:
    allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
    if matcher.is_error():
        raise JudgmentError(f"the schema cannot be followed: {matcher.get_error()}")
    logits = logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)
    if chance is None:
        token = logits.argmax()
    else:
        token = torch.multinomial((logits / SAMPLING_TEMPERATURE).softmax(0), 1, generator=chance)
    draft.written.append(int(token))
    matcher.consume_token(int(token))
    draft.is_over |= matcher.is_stopped() or len(draft.written) >= draft.most


class FormQueue:
    """`on_worker` runs a function on the model's thread."""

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
        """A retry is sampled, since the likeliest reply would come again."""
        for tries in count():
            draft = Draft(prompt, form.schema, most, form.draw + tries * _RETRY_STRIDE)
            self._waiting[draft] = written = asyncio.get_running_loop().create_future()
            if self._working is None or self._working.done():
                self._working = asyncio.create_task(self._work())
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

    async def _work(self) -> None:
        await asyncio.sleep(_GATHERING_SECONDS)
        while waiting := [draft for draft in self._waiting if not draft.is_over]:
            batch = waiting
            try:
                self._decoder = decoder = self._decoder or await self._on_worker(self._open_decoder)
                batch = decoder.batch_from(waiting[: self._most_at_once])
                await self._write(decoder, batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1 or self._decoder is None:
                    self._fail(batch, JudgmentError("the model ran out of memory; try dtype bfloat16"))
                self._most_at_once = len(batch) // 2 or 1
                for draft in batch:
                    draft.written.clear()
            except Exception as error:
                self._fail(batch, error)
        self._waiting.clear()

    async def _write(self, decoder: SchemaDecoder, batch: list[Draft]) -> None:
        if not self._budget.allows(read := sum(len(draft.prompt) for draft in batch)):
            raise self._budget.refusal()
        self._budget.usage.tokens += read
        steps = decoder.steps(batch)
        # A token at a time, so that giving up is prompt.
        while going := [draft for draft in batch if draft in self._waiting]:
            if not self._budget.allows(len(going)):
                raise self._budget.refusal()
            self._budget.usage.tokens += len(going)
            await self._on_worker(lambda: next(steps, _DONE))
            for draft in (each for each in going if each.is_over):
                try:
                    result = decoder.decoded(draft)
                except UnreadableError as fault:
                    self._fail([draft], fault)
                else:
                    if not (written := self._waiting.pop(draft)).done():
                        written.set_result(result)

    def _fail(self, drafts: list[Draft], error: Exception) -> None:
        for draft in drafts:
            if (written := self._waiting.pop(draft, None)) and not written.done():
                written.set_exception(error)
