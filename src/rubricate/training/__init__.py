"""GRPO on TRL from a short file. docs/training.md and docs/cotraining.md describe it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rubricate.core import InputError, require_extra
from rubricate.training.config import Location, load_config
from rubricate.training.cotraining.settings import load_setup
from rubricate.training.dataset_rows import split_prompts, training_prompts

__all__ = ["cotrain", "train"]


def train(
    config: Location, *, output: Location | None = None, run: Location | None = None, **trainer_arguments: Any
) -> dict[str, Any]:
    """Trains, or resumes, as the file `config` says, and returns the summary of the held-out prompts.

    `trainer_arguments` go to `GRPOTrainer`: `rollout_func`, `tools`, `callbacks` and the like.
    """
    settings = load_config(Path(config), output, run)
    if settings.cotrain is not None:
        raise InputError(f"{config}: this file has a 'cotrain' section, so run it with rubricate cotrain")
    settings.check_judging()
    prompts = split_prompts(settings)
    _require_trl()
    from rubricate.training.grpo import run_training

    return run_training(settings, prompts, trainer_arguments)


def cotrain(
    config: Location, *, output: Location | None = None, run: Location | None = None, callbacks: Iterable[Any] = ()
) -> dict[str, Any]:
    """Trains a policy and its rubric writer in turn, or resumes, and returns their folders and each phase's means."""
    setup = load_setup(Path(config), output, run)
    setup.config.check_judging()
    prompts = training_prompts(setup.config) if setup.cotraining.policy_steps else []
    _require_trl()
    from rubricate.training.cotraining.rounds import run_cotraining

    return run_cotraining(setup, prompts, list(callbacks))


def _require_trl() -> None:
    require_extra("train", "Training", "torch", "trl", "datasets", "peft", "accelerate")
