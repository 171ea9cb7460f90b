"""Sentence embeddings in process: the mean of an encoder's last layer, as all-MiniLM-L6-v2 was trained."""

import asyncio
from typing import Any

import torch
import transformers

from rubricate.core import SettingsError
from rubricate.models.local.checkpoint import usable_device
from rubricate.models.local.sharding import unsharded
from rubricate.models.settings import ModelSettings

_WINDOW = 256
_TOKENS_IN_A_BATCH = 8192


class LocalEmbedder:
    """An `Embedder` that runs in this process. A text of more than `window` tokens is read in parts."""

    def __init__(self, settings: ModelSettings, window: int = _WINDOW) -> None:
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(settings.name, trust_remote_code=False)
            with unsharded():
                model = transformers.AutoModel.from_pretrained(settings.name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())[:300]
            raise SettingsError(f"cannot load the {settings.role} {settings.name!r}: {cause}") from error
        # It is small, and a trainer's GPU has no room to spare.
        self._model: Any = model.to(usable_device(settings.device or "cpu")).eval()
        self._window = min(window, self._tokenizer.model_max_length)

    async def embed(self, texts: list[str]) -> list[list[float]]:
        return await asyncio.to_thread(self.vectors, texts)

    async def close(self) -> None:
        self._model = None

    @torch.inference_mode()
    def vectors(self, texts: list[str]) -> list[list[float]]:
        """Returns each text's vector: the mean of the last layer over the tokens of all its parts."""
        parts = self._tokenizer(texts, truncation=True, max_length=self._window, return_overflowing_tokens=True)
        ids = parts["input_ids"]
        text_of_part = torch.tensor(parts["overflow_to_sample_mapping"])
        sums = torch.zeros(len(texts), self._model.config.hidden_size)
        counts = torch.zeros(len(texts), 1)
        longest_first = sorted(range(len(ids)), key=lambda index: -len(ids[index]))
        while longest_first:
            size = max(_TOKENS_IN_A_BATCH // len(ids[longest_first[0]]), 1)
            indices = longest_first[:size]
            longest_first = longest_first[size:]
            batch = self._tokenizer.pad({"input_ids": [ids[index] for index in indices]}, return_tensors="pt")
            states = self._model(**batch.to(self._model.device)).last_hidden_state
            mask = batch["attention_mask"].unsqueeze(-1)
            sums.index_add_(0, text_of_part[indices], (states.float() * mask).sum(1).cpu())
            counts.index_add_(0, text_of_part[indices], mask.sum(1).float().cpu())
        vectors: list[list[float]] = (sums / counts).tolist()
        return vectors
