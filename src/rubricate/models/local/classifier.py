"""A checkpoint with a classification head, which gives a row of logits for each text."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from jinja2 import TemplateError

from rubricate.core import ContentError, JudgmentError, SettingsError
from rubricate.models.local.checkpoint import Checkpoint
from rubricate.models.local.token_ids import LOSS_NOTE, Encoding
from rubricate.models.protocol import TooLongError
from rubricate.models.usage import Budget

# One text, a pair of texts, or a conversation as (role, text) pairs.
Input = tuple[str] | tuple[str, str] | list[tuple[str, str]]
_Encoded = dict[str, list[int]]

_TOKENS_PER_PASS = {"cpu": 1024}
_MOST_CHARACTERS_PER_TOKEN = 100
# One logit under any other name, such as "toxic", may well be higher for a worse reply.
_REWARD_LABELS = ("label_0", "score", "reward")


class Classifier:
    def __init__(self, checkpoint: Checkpoint, context: int | None, budget: Budget) -> None:
        self._checkpoint, self._budget, config = checkpoint, budget, checkpoint.config
        if config.problem_type == "regression" and config.num_labels > 1:
            raise SettingsError(f"{checkpoint.name} gives several scores on scales of its own; write a judge around it")
        self._encoding = Encoding(checkpoint.tokenizer, config)
        self.name, self.measure = checkpoint.name, self._encoding.measure
        # RoBERTa has two more positions than it can use, so the tokenizer's limit holds too.
        self.context = self._encoding.context(context and min(context, checkpoint.tokenizer.model_max_length))
        self.identity = f"{checkpoint.identity} {self.context}"
        self.labels = [config.id2label[at].casefold() for at in range(config.num_labels)]
        self.is_reward_model = len(self.labels) == 1 and self.labels[0] in _REWARD_LABELS
        self.has_one_answer = config.num_labels > 1 and config.problem_type != "multi_label_classification"
        self.reads_chats = bool(checkpoint.tokenizer.chat_template)
        self._padding = config.get_text_config().pad_token_id
        # A model with no padding token cannot find the end of a padded text.
        self._tokens_per_pass = 0 if self._padding is None else _TOKENS_PER_PASS.get(checkpoint.device.type, 8192)
        self._worker = ThreadPoolExecutor(1, "rubricate-judge")
        self._turn = asyncio.Lock()

    async def logits(self, inputs: Sequence[Input]) -> list[list[float] | JudgmentError]:
        """Texts of like length are read together. Nothing is cut: one that does not fit gets a `TooLongError`."""
        async with self._turn:
            results: list[Any] = list(map(self._encoded, inputs))
            encoded = {at: each for at, each in enumerate(results) if not isinstance(each, JudgmentError)}
            waiting = sorted(encoded, key=lambda at: -len(encoded[at]["input_ids"]))
            while waiting:
                batch = waiting[: max(1, self._tokens_per_pass // len(encoded[waiting[0]]["input_ids"]))]
                try:
                    for at, row in zip(batch, await self._read([encoded[at] for at in batch]), strict=True):
                        results[at] = row
                except torch.OutOfMemoryError:
                    if len(batch) > 1:
                        self._tokens_per_pass //= 2
                        continue
                    results[batch[0]] = ContentError("the judge ran out of memory; try a shorter context")
                del waiting[: len(batch)]
        return results

    def notes_on(self, given: Input) -> tuple[str, ...]:
        lost = self._encoding.lost_characters("".join(each if isinstance(each, str) else each[1] for each in given))
        return (LOSS_NOTE.format(lost),) if lost else ()

    async def close(self) -> None:
        self._worker.shutdown(wait=False)
        self._checkpoint.weights = None

    def _encoded(self, given: Input) -> _Encoded | JudgmentError:
        tokenizer, as_text = self._checkpoint.tokenizer, self._encoding.as_text
        if len(str(given)) > self.context * _MOST_CHARACTERS_PER_TOKEN:
            return TooLongError(self.context)
        if isinstance(given, list):
            try:
                chat = self._encoding.chat([{"role": role, "content": as_text(text)} for role, text in given])
            except TemplateError as error:
                return ContentError(f"the chat template of {self.name} refuses this conversation: {error}")
            encoded = tokenizer(chat, add_special_tokens=False, verbose=False)
        else:
            encoded = tokenizer(*map(as_text, given), verbose=False)
        return dict(encoded) if len(encoded["input_ids"]) <= self.context else TooLongError(self.context)

    async def _read(self, batch: list[_Encoded]) -> Sequence[list[float] | JudgmentError]:
        if not self._budget.allows(tokens := sum(len(each["input_ids"]) for each in batch)):
            return [self._budget.refusal()] * len(batch)
        self._budget.usage.tokens += tokens
        if self._budget.dry_run:
            return [[0.0] * len(self.labels)] * len(batch)
        logits = await asyncio.wrap_future(self._worker.submit(self._forward, batch))
        failure = ContentError("the judge's output was not a number; try dtype float32")
        return [row.tolist() if row.isfinite().all() else failure for row in logits]

    def _forward(self, batch: list[_Encoded]) -> torch.Tensor:
        model, width = self._checkpoint.load_weights(), len(batch[0]["input_ids"])
        padded = {
            key: [each[key] + [self._padding if key == "input_ids" else 0] * (width - len(each[key])) for each in batch]
            for key in batch[0]
        }
        with torch.inference_mode():
            output = model(**{key: torch.tensor(rows, device=model.device) for key, rows in padded.items()})
        logits: torch.Tensor = output.logits.float().cpu()
        return logits
