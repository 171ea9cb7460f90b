"""T5's first output token, for less work than its general decoder does."""

from typing import Any

import torch
from torch import Tensor


def fuse_activations(model: Any) -> None:
    """transformers spells out T5's GELU in five passes over memory; torch has it as one."""
    if model.config.dense_act_fn == "gelu_new":
        for block in model.encoder.block:
            block.layer[-1].DenseReluDense.act = torch.nn.GELU(approximate="tanh")


def first_token_logits(model: Any, input_ids: Tensor, mask: Tensor) -> Tensor:
    config = model.config
    encoded = model.encoder(input_ids=input_ids, attention_mask=mask).last_hidden_state
    hidden = model.decoder.embed_tokens(torch.full_like(input_ids[:, 0], config.decoder_start_token_id))
    for block in model.decoder.block:
        own, cross, feed_forward = block.layer
        # A lone token attends to itself with weight 1.
        hidden = hidden + own.SelfAttention.o(own.SelfAttention.v(own.layer_norm(hidden)))
        hidden = hidden + _attend(cross.EncDecAttention, cross.layer_norm(hidden), encoded, mask, config.num_heads)
        hidden = feed_forward(hidden)
    hidden = model.decoder.final_layer_norm(hidden)
    logits: Tensor = model.lm_head(hidden * config.d_model**-0.5 if config.scale_decoder_outputs else hidden)
    return logits


def _attend(attention: Any, hidden: Tensor, encoded: Tensor, mask: Tensor, heads: int) -> Tensor:
    """With one query, projecting it backwards is far cheaper than projecting every input to a key and a value."""
    query = attention.q(hidden).unflatten(-1, (heads, -1))
    to_keys, to_values = (linear.weight.unflatten(0, (heads, -1)) for linear in (attention.k, attention.v))
    scores = torch.einsum("bhk,hkd->bhd", query, to_keys) @ encoded.mT
    weights = scores.masked_fill(mask[:, None] == 0, -torch.inf).softmax(-1)
    attended: Tensor = attention.o(torch.einsum("bhd,hkd->bhk", weights @ encoded, to_values).flatten(1))
    return attended
