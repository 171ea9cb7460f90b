"""What the benchmarks that train small models on a CPU share."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.preferences import Pair
from rubricate import Scorer


def contiguous(module: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[torch.Tensor] | None:
    """On a CPU, a frozen bfloat16 layer is hundreds of times slower on a slice, such as a prompt's last token."""
    return (inputs[0].contiguous(),) if isinstance(module, torch.nn.Linear) else None


torch.nn.modules.module.register_module_forward_pre_hook(contiguous)


def save_rows(path: Path, rows: Iterable[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def in_precision(dtype: str) -> dict[str, Any]:
    """Returns TRL's settings for it. Its last layer multiplies in float32 on a CPU, unless torch is allowed less."""
    torch.set_float32_matmul_precision("medium" if dtype == "bfloat16" else "highest")
    return {"model_init_kwargs": {"dtype": dtype}, "bf16": dtype == "bfloat16"}


def judged(pairs: Sequence[Pair], **options: Any) -> tuple[list[float], list[Any]]:
    """Returns whether a scorer is right on each pair, and the scores. A tie or an unscored pair is half right."""
    with Scorer(**options) as scorer:
        scored = scorer.score_groups([{"prompt": prompt, "responses": both} for prompt, *both in pairs])
    return [0.5 if a.error or b.error else (np.sign(a.reward - b.reward) + 1) / 2 for a, b in scored], scored
