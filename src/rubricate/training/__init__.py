"""GRPO on TRL from a short file. docs/reference/training.md and docs/reference/cotraining.md describe it."""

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
    """Trains a policy with GRPO as a training file says, or resumes, and scores it on the held-out prompts.

    Args:
        config: The path of the training file. Paths in it are relative to it.
        output: The folder for the checkpoints and the model, in place of the file's `output`.
        run: The run folder for the scored groups, in place of the file's `run`.
        **trainer_arguments: Further arguments of `GRPOTrainer`: `rollout_func`, `tools`, `callbacks` and the like.

    Returns:
        A mapping with the trained model's folder as `model`, the number of `steps`, the held-out means `before` and
        `after` training, and each held-out prompt with its replies in `prompts`.

    Raises:
        InputError: The file, its prompts or the output folder cannot be used.
        SettingsError: The judge or the trainer cannot be set up.
        JudgeDownError: The judge stayed down. The step that was reached is saved, so the same call resumes.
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
    """Trains a policy and the writer of its rubrics in turn, as a training file says, or resumes.

    Args:
        config: The path of the training file, whose `cotrain` section sets the rounds.
        output: The folder for the checkpoints and the models, in place of the file's `output`.
        run: The run folder for the scored groups, in place of the file's `run`.
        callbacks: `TrainerCallback`s, which are added to the trainer of every phase.

    Returns:
        A mapping with the folders of the trained `policy` and `writer`, and in `phases` the round, role and means of
        each phase. It has no `policy` if only the writer is trained.

    Raises:
        InputError: The file, its prompts or the output folder cannot be used.
        SettingsError: The judge or a trainer cannot be set up, or a phase has nothing to train on.
    """
    setup = load_setup(Path(config), output, run)
    setup.config.check_judging()
    prompts = training_prompts(setup.config) if setup.cotraining.policy_steps else []
    _require_trl()
    from rubricate.training.cotraining.rounds import run_cotraining

    return run_cotraining(setup, prompts, list(callbacks))


def _require_trl() -> None:
    require_extra("train", "Training", "torch", "trl", "datasets", "peft", "accelerate")
