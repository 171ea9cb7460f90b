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
    """Runs a sequence classifier or a reward model in this process, within the budget."""

    def __init__(self, checkpoint: Checkpoint, context: int | None, budget: Budget) -> None:
        """Sets up the classifier without loading its weights. `context` is the user's limit in tokens, if any."""
        self._checkpoint = checkpoint
        self._budget = budget
        config = checkpoint.config
        if config.problem_type == "regression" and config.num_labels > 1:
            raise SettingsError(f"{checkpoint.name} gives several scores on scales of its own; write a judge around it")
        self._encoding = Encoding(checkpoint.tokenizer, config)
        self.name = checkpoint.name
        self.measure = self._encoding.measure
        if context:
            # RoBERTa has two more positions than it can use, so the tokenizer's limit holds too.
            context = min(context, checkpoint.tokenizer.model_max_length)
        self.context = self._encoding.context(context)
        self.identity = f"{checkpoint.identity} {self.context}"
        self.labels = [config.id2label[index].casefold() for index in range(config.num_labels)]
        self.is_reward_model = len(self.labels) == 1 and self.labels[0] in _REWARD_LABELS
        self.has_one_answer = config.num_labels > 1 and config.problem_type != "multi_label_classification"
        self.reads_chats = bool(checkpoint.tokenizer.chat_template)
        self._padding = config.get_text_config().pad_token_id
        # A model with no padding token cannot find the end of a padded text.
        self._tokens_per_pass = 0 if self._padding is None else _TOKENS_PER_PASS.get(checkpoint.device.type, 8192)
        self._worker = ThreadPoolExecutor(1, "rubricate-judge")
        self._turn = asyncio.Lock()

    async def logits(self, inputs: Sequence[Input]) -> list[list[float] | JudgmentError]:
        """Returns a row of logits, or a failure, for each input.

        Texts of like length are read together. Nothing is cut: one that does not fit gets a `TooLongError`.
        """
        async with self._turn:
            results: list[Any] = list(map(self._encoded, inputs))
            encoded = {index: result for index, result in enumerate(results) if not isinstance(result, JudgmentError)}
            waiting = sorted(encoded, key=lambda index: -len(encoded[index]["input_ids"]))
            while waiting:
                longest = len(encoded[waiting[0]]["input_ids"])
                batch = waiting[: max(1, self._tokens_per_pass // longest)]
                try:
                    rows = await self._read([encoded[index] for index in batch])
                    for index, row in zip(batch, rows, strict=True):
                        results[index] = row
                except torch.OutOfMemoryError:
                    if len(batch) > 1:
                        self._tokens_per_pass //= 2
                        continue
                    results[batch[0]] = ContentError("the judge ran out of memory; try a shorter context")
                del waiting[: len(batch)]
        return results

    def notes_on(self, given: Input) -> tuple[str, ...]:
        """Returns a note of the input's characters that the tokenizer cannot represent, if it has any."""
        texts = [part if isinstance(part, str) else part[1] for part in given]
        lost = self._encoding.lost_characters("".join(texts))
        return (LOSS_NOTE.format(lost),) if lost else ()

    async def close(self) -> None:
        self._worker.shutdown(wait=False)
        self._checkpoint.weights = None

    def _encoded(self, texts: Input) -> _Encoded | JudgmentError:
        """Returns the tokenizer's output for one input, or the error that keeps it from being read."""
        tokenizer = self._checkpoint.tokenizer
        as_text = self._encoding.as_text
        if len(str(texts)) > self.context * _MOST_CHARACTERS_PER_TOKEN:
            return TooLongError(self.context)
        if isinstance(texts, list):
            try:
                chat = self._encoding.chat([{"role": role, "content": as_text(text)} for role, text in texts])
            except TemplateError as error:
                return ContentError(f"the chat template of {self.name} refuses this conversation: {error}")
            encoded = tokenizer(chat, add_special_tokens=False, verbose=False)
        else:
            encoded = tokenizer(*map(as_text, texts), verbose=False)
        return dict(encoded) if len(encoded["input_ids"]) <= self.context else TooLongError(self.context)

    async def _read(self, batch: list[_Encoded]) -> Sequence[list[float] | JudgmentError]:
        """Charges for a batch, and returns a row of logits or a failure for each of its inputs."""
        tokens = sum(len(encoded["input_ids"]) for encoded in batch)
        if not self._budget.allows(tokens):
            return [self._budget.refusal()] * len(batch)
        self._budget.usage.tokens += tokens
        if self._budget.dry_run:
            return [[0.0] * len(self.labels)] * len(batch)
        logits = await asyncio.wrap_future(self._worker.submit(self._forward, batch))
        failure = ContentError("the judge's output was not a number; try dtype float32")
        return [row.tolist() if row.isfinite().all() else failure for row in logits]

    def _forward(self, batch: list[_Encoded]) -> torch.Tensor:
        """Pads the batch to the length of its first and longest input, and returns the model's logits."""
        model = self._checkpoint.load_weights()
        width = len(batch[0]["input_ids"])
        padded = {}
        for key in batch[0]:
            filler = self._padding if key == "input_ids" else 0
            padded[key] = [encoded[key] + [filler] * (width - len(encoded[key])) for encoded in batch]
        with torch.inference_mode():
            output = model(**{key: torch.tensor(rows, device=model.device) for key, rows in padded.items()})
        logits: torch.Tensor = output.logits.float().cpu()
        return logits
