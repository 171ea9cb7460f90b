"""Ways to get the next-token logits after each of many sequences."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from rubricate.models.local import prefix_tree

# The sequences that a forward pass finished, by index, and a row of logits for each.
Finished = tuple[list[int], Tensor]


class Reader(Protocol):
    """Runs a model over many sequences, for the logits of the token after each."""

    # How many questions to take on at once: more share more work, but finish later.
    round_size: int

    def cost(self, sequences: Sequence[list[int]]) -> int:
        """Returns the tokens that reading these takes."""
        return sum(map(len, sequences))

    def read(self, sequences: Sequence[list[int]]) -> Iterator[Finished]:
        """Yields what each forward pass has finished."""

    def halve(self) -> bool:
        """Makes every later pass half as large, and returns whether it could."""
        return False


def reader_for(model: Any) -> Reader:
    """Returns the fastest reader that is right for the model's architecture.

    A reader runs the model over many sequences of tokens, for the logits of the token after each.
    """
    # A CPU gains nothing from passes that outgrow its caches.
    tokens_per_pass = 1024 if model.device.type == "cpu" else 8192
    if model.config.is_encoder_decoder:
        return SortedBatches(model, tokens_per_pass)
    if prefix_tree.suits(model.config):
        return prefix_tree.PrefixTree(model, tokens_per_pass // 2)
    return OneByOne(model)


class DryReader(Reader):
    """Counts tokens as the reader for such a model would. It has no weights, and reads nothing."""

    round_size = prefix_tree.PrefixTree.round_size

    def __init__(self, config: Any) -> None:
        self._shares_prefixes = not config.is_encoder_decoder and prefix_tree.suits(config)

    def cost(self, sequences: Sequence[list[int]]) -> int:
        return prefix_tree.PrefixTree.cost(sequences) if self._shares_prefixes else super().cost(sequences)

    def read(self, sequences: Sequence[list[int]]) -> Iterator[Finished]:
        return iter(())


class SortedBatches(Reader):
    """Reads sequences in batches of like length, which pad least. It is for encoder-decoders, which share nothing."""

    def __init__(self, model: Any, tokens_per_pass: int) -> None:
        self.round_size = tokens_per_pass // 8
        self._model = model
        self._tokens_per_pass = tokens_per_pass
        if model.config.model_type == "t5":
            _fuse_t5_activations(model)

    def read(self, sequences: Sequence[list[int]]) -> Iterator[Finished]:
        """Yields, for each batch, the indices of its sequences and the logits of the first output token of each."""
        waiting = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
        while waiting:
            count = max(1, self._tokens_per_pass // len(sequences[waiting[0]]))
            batch = waiting[:count]
            waiting = waiting[count:]
            yield batch, self._logits([sequences[index] for index in batch])

    def halve(self) -> bool:
        could_halve = self._tokens_per_pass > 1
        self._tokens_per_pass = max(self._tokens_per_pass // 2, 1)
        return could_halve

    def _logits(self, batch: list[list[int]]) -> Tensor:
        """Returns the logits of the decoder's first token for each sequence. The longest must come first."""
        model = self._model
        width = len(batch[0])
        ids = torch.tensor([row + [0] * (width - len(row)) for row in batch], device=model.device)
        mask = torch.tensor([[1] * len(row) + [0] * (width - len(row)) for row in batch], device=model.device)
        if model.config.model_type == "t5" and model.dtype != torch.float16:
            return _t5_first_token_logits(model, ids, mask)
        settings = model.generation_config
        start = settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
        opening = [start] if settings.forced_bos_token_id is None else [start, settings.forced_bos_token_id]
        decoder_ids = torch.tensor([opening] * len(batch), device=model.device)
        logits: Tensor = model(ids, attention_mask=mask, decoder_input_ids=decoder_ids, use_cache=False).logits[:, -1]
        return logits


class OneByOne(Reader):
    """Reads each sequence by itself, with any decoder. With no padding, mask or cache, it can get nothing wrong."""

    round_size = 64

    def __init__(self, model: Any) -> None:
        self._model = model
        can_keep = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._options = {"logits_to_keep": 1} if can_keep else {}

    def read(self, sequences: Sequence[list[int]]) -> Iterator[Finished]:
        for index, sequence in enumerate(sequences):
            ids = torch.tensor([sequence], device=self._model.device)
            yield [index], self._model(ids, use_cache=False, **self._options).logits[:, -1]


def _fuse_t5_activations(model: Any) -> None:
    """Replaces the GELU of T5's encoder with torch's, which makes one pass over memory and not five."""
    if model.config.dense_act_fn == "gelu_new":
        for block in model.encoder.block:
            block.layer[-1].DenseReluDense.act = torch.nn.GELU(approximate="tanh")


def _t5_first_token_logits(model: Any, input_ids: Tensor, mask: Tensor) -> Tensor:
    """Returns the logits of T5's first output token, with less work than the general decoder does."""
    config = model.config
    encoded = model.encoder(input_ids=input_ids, attention_mask=mask).last_hidden_state
    hidden = model.decoder.embed_tokens(torch.full_like(input_ids[:, 0], config.decoder_start_token_id))
    for block in model.decoder.block:
        self_layer, cross_layer, feed_forward = block.layer
        # A lone token attends to itself with weight 1.
        values = self_layer.SelfAttention.v(self_layer.layer_norm(hidden))
        hidden = hidden + self_layer.SelfAttention.o(values)
        normed = cross_layer.layer_norm(hidden)
        hidden = hidden + _cross_attend(cross_layer.EncDecAttention, normed, encoded, mask, config.num_heads)
        hidden = feed_forward(hidden)
    hidden = model.decoder.final_layer_norm(hidden)
    if config.scale_decoder_outputs:
        hidden = hidden * config.d_model**-0.5
    logits: Tensor = model.lm_head(hidden)
    return logits


def _cross_attend(attention: Any, hidden: Tensor, encoded: Tensor, mask: Tensor, heads: int) -> Tensor:
    """Returns the attention of one decoder token over the encoder's output.

    With one query, projecting it backwards is far cheaper than projecting every input to a key and a value.
    """
    query = attention.q(hidden).unflatten(-1, (heads, -1))
    to_keys = attention.k.weight.unflatten(0, (heads, -1))
    to_values = attention.v.weight.unflatten(0, (heads, -1))
    scores = torch.einsum("bhk,hkd->bhd", query, to_keys) @ encoded.mT
    weights = scores.masked_fill(mask[:, None] == 0, -torch.inf).softmax(-1)
    values = torch.einsum("bhd,hkd->bhk", weights @ encoded, to_values)
    attended: Tensor = attention.o(values.flatten(1))
    return attended
