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
    {"gemma", "gemma2", "gemma3_text", "glm4", "glm4_moe", "gpt2", "gpt_neox", "gpt_oss", "granite", "llama"}
    | {"ministral", "ministral3", "mistral", "mixtral", "olmo2", "olmo3", "phi3", "qwen2", "qwen3", "qwen3_moe"}
    | {"smollm3"}
)
# These put a vision encoder beside one of the above, and pass text straight to it.
WRAPPERS = frozenset({"gemma3", "mistral3"})
_LEAST_TOKENS_PER_PASS = 16


def suits(config: Any) -> bool:
    """Returns whether a model with this config gives the same logits in a tree as for each sequence alone."""
    text_config = config.get_text_config() if config.model_type in WRAPPERS else config
    rope = str(getattr(text_config, "rope_parameters", None))
    # These two kinds of rotary embedding change with the longest sequence in a pass.
    has_changing_rope = any(f"'{kind}'" in rope for kind in ("dynamic", "longrope"))
    return (
        text_config.model_type in ARCHITECTURES
        and not has_changing_rope
        and not getattr(text_config, "use_bidirectional_attention", False)
    )


@dataclass
class _Tree:
    """The tokens of many sequences, as nodes in depth-first order.

    The descendants of node `n` are those after it and before `ends[n]`. `last_nodes` pairs the index of each sequence
    with its last node.
    """

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    last_nodes: list[tuple[int, int]] = field(default_factory=list)


class PrefixTree:
    """A `Reader` for decoders, which computes the beginning that sequences share only once."""

    round_size = 1024

    def __init__(self, model: Any, tokens_per_pass: int) -> None:
        self._model = model
        self._tokens_per_pass = tokens_per_pass
        text_config = model.config.get_text_config()
        self._window = getattr(text_config, "sliding_window", None)
        # A model that names its layers' kinds takes a mask for each kind. In any other, all layers have the window.
        self._has_layer_types = bool(getattr(text_config, "layer_types", None))

    def halve(self) -> bool:
        if self._tokens_per_pass <= _LEAST_TOKENS_PER_PASS:
            return False
        self._tokens_per_pass //= 2
        return True

    @staticmethod
    def cost(sequences: Sequence[list[int]]) -> int:
        return len(_build_tree(sequences).tokens)

    def read(self, sequences: Sequence[list[int]]) -> Iterator[tuple[list[int], Tensor]]:
        """Yields, after each forward pass, the indices of the sequences that it finished and their logits."""
        tree = _build_tree(sequences)
        device = self._model.device
        tokens = torch.tensor(tree.tokens, device=device)
        depths = torch.tensor(tree.depths, device=device)
        ends = torch.tensor(tree.ends, device=device)
        # With no config it keeps every key, where a sliding layer would keep the latest, which are another branch's.
        cache = DynamicCache()
        cached = torch.arange(0, device=device)
        for start in range(0, len(tokens), self._tokens_per_pass):
            stop = min(start + self._tokens_per_pass, len(tokens))
            nodes = torch.arange(start, stop, device=device)
            cached = torch.cat([cached, nodes])
            # A node sees only itself and its ancestors: no later node, and none whose subtree has ended.
            hidden = (cached > nodes[:, None]) | (ends[cached] <= nodes[:, None])
            mask: Any = self._mask(hidden)
            if self._window:
                is_beyond_window = depths[nodes, None] - depths[cached] >= self._window
                sliding = self._mask(hidden | is_beyond_window)
                mask = {"full_attention": mask, "sliding_attention": sliding} if self._has_layer_types else sliding
            finished = {index: node - start for index, node in tree.last_nodes if start <= node < stop}
            logits = self._model(
                tokens[None, start:stop],
                attention_mask=mask,
                position_ids=depths[None, start:stop],
                logits_to_keep=torch.tensor(list(finished.values()) or [0], device=device),
                use_cache=True,
                cache=cache,
            ).logits
            yield list(finished), logits[0, : len(finished)]
            still_needed = ends[cached] > stop
            cached = cached[still_needed]
            for layer in cache.layers:
                layer.keys = layer.keys[:, :, still_needed]
                layer.values = layer.values[:, :, still_needed]

    def _mask(self, hidden: Tensor) -> Tensor:
        """Returns the additive attention mask that blocks the positions where `hidden` is true."""
        zeros = torch.zeros(hidden.shape, dtype=self._model.dtype, device=hidden.device)
        return zeros.masked_fill(hidden, torch.finfo(zeros.dtype).min)[None, None]


def _build_tree(sequences: Sequence[list[int]]) -> _Tree:
    """Merges the sequences into a tree. Taken in sorted order, each branches off the path of the one before."""
    tree = _Tree()
    path: list[int] = []
    previous: list[int] = []
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[index]
        shared = shared_length(previous, sequence)
        for node in path[shared:]:
            tree.ends[node] = len(tree.tokens)
        new_count = len(sequence) - shared
        path[shared:] = range(len(tree.tokens), len(tree.tokens) + new_count)
        tree.tokens += sequence[shared:]
        tree.depths += range(shared, len(sequence))
        tree.ends += [0] * new_count
        tree.last_nodes.append((index, path[-1]))
        previous = sequence
    for node in path:
        tree.ends[node] = len(tree.tokens)
    return tree


def shared_length(first: list[int], second: list[int]) -> int:
    """Returns the length of the beginning that two sequences share."""
    for index, (first_token, second_token) in enumerate(zip(first, second, strict=False)):
        if first_token != second_token:
            return index
    return min(len(first), len(second))
