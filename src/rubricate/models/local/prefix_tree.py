"""Reads many sequences with a decoder, each shared beginning once.

The sequences form a tree: a prompt branches into responses, and each response into criteria. Its tokens
go through the model in depth-first order, each at its position in its own sequence and attending only
to its ancestors, which gives the same logits as reading every sequence alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

# These take their attention pattern from the mask and their positions from `position_ids`, and from nothing else.
ARCHITECTURES = frozenset(
    {"gemma", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2", "phi3", "qwen2", "qwen3"}
    | {"qwen3_moe", "smollm3"}
)


def suits(config: Any) -> bool:
    # These two kinds of rotary embedding change with the longest sequence in a pass.
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    slides = getattr(config, "sliding_window", None) is not None
    return config.model_type in ARCHITECTURES and not slides and rope not in ("dynamic", "longrope")


@dataclass
class _Tree:
    """Nodes in depth-first order. The descendants of node `n` are those after it and before `ends[n]`."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    last_nodes: list[tuple[int, int]] = field(default_factory=list)


class PrefixTree:
    round_size = 1024

    def __init__(self, model: Any, tokens_per_pass: int) -> None:
        self._model = model
        self._tokens_per_pass = tokens_per_pass

    def cost(self, sequences: Sequence[list[int]]) -> int:
        return len(_grow(sequences).tokens)

    def read(self, sequences: Sequence[list[int]]) -> Iterator[tuple[list[int], Tensor]]:
        tree, device, dtype = _grow(sequences), self._model.device, self._model.dtype
        tokens, depths, ends = (torch.tensor(part, device=device) for part in (tree.tokens, tree.depths, tree.ends))
        cache = DynamicCache(config=self._model.config)
        cached = torch.arange(0, device=device)
        for start in range(0, len(tokens), self._tokens_per_pass):
            stop = min(start + self._tokens_per_pass, len(tokens))
            nodes = torch.arange(start, stop, device=device)
            cached = torch.cat([cached, nodes])
            hidden = (cached > nodes[:, None]) | (ends[cached] <= nodes[:, None])
            mask = torch.zeros(hidden.shape, dtype=dtype, device=device).masked_fill(hidden, torch.finfo(dtype).min)
            finished = {at: node - start for at, node in tree.last_nodes if start <= node < stop}
            logits = self._model(
                tokens[None, start:stop],
                attention_mask=mask[None, None],
                position_ids=depths[None, start:stop],
                logits_to_keep=torch.tensor(list(finished.values()) or [0], device=device),
                use_cache=True,
                cache=cache,
            ).logits
            yield list(finished), logits[0, : len(finished)]
            still_needed = ends[cached] > stop
            cached = cached[still_needed]
            for layer in cache.layers:
                layer.keys, layer.values = layer.keys[:, :, still_needed], layer.values[:, :, still_needed]


def _grow(sequences: Sequence[list[int]]) -> _Tree:
    tree = _Tree()
    path: list[int] = []
    previous: list[int] = []
    for at in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[at]
        shared = _shared_length(previous, sequence)
        for node in path[shared:]:
            tree.ends[node] = len(tree.tokens)
        path[shared:] = range(len(tree.tokens), len(tree.tokens) + len(sequence) - shared)
        tree.tokens += sequence[shared:]
        tree.depths += range(shared, len(sequence))
        tree.ends += [0] * (len(sequence) - shared)
        tree.last_nodes.append((at, path[-1]))
        previous = sequence
    for node in path:
        tree.ends[node] = len(tree.tokens)
    return tree


def _shared_length(first: list[int], second: list[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
