"""GRPO on TRL from a short file. docs/training.md describes it."""

import os
from pathlib import Path
from typing import Any

from rubricate.errors import require_extra
from rubricate.training.config import load_config
from rubricate.training.prompts import split_prompts

__all__ = ["train"]


def train(
    config: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    run: str | os.PathLike[str] | None = None,
    **trainer_arguments: Any,
) -> dict[str, Any]:
    """Train, or resume, as the file `config` says, and return the summary of the held-out prompts.

    `trainer_arguments` go to `GRPOTrainer`: `rollout_func`, `tools`, `callbacks` and the like.
    """
    settings = load_config(Path(config), *(None if folder is None else Path(folder) for folder in (output, run)))
    settings.check_judging()
    prompts = split_prompts(settings)
    require_extra("train", "Training", "torch", "trl", "datasets", "peft", "accelerate")
    from rubricate.training.run import run_training

    return run_training(settings, prompts, trainer_arguments)
