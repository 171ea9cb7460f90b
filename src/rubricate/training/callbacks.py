"""What rubricate adds to TRL's training loop: a short line of progress, and a resumption that does what is meant."""

import sys
import time
from datetime import timedelta
from typing import Any

import transformers

from rubricate.core import JudgeDownError, logger

_PROGRESS_FORMATS = {
    "reward": "reward {:.2f}",
    "outcome": "outcome {:.4g}",
    "writer/valid": "{:.0%} valid",
    "writer/margin": "margin {:+.3f}",
    "completions/mean_length": "{:.0f} tokens a reply",
    "rubricate/unscored": "{:.0%} unscored",
    "writer/unscored": "{:.0%} unscored",
    "mean_token_accuracy": "{:.0%} of tokens predicted",
}


class _NoStepsLeftError(Exception):
    pass


class _ResumeAsConfigured(transformers.TrainerCallback):  # type: ignore[misc]
    """Gives a resumed run the learning rate that is now configured, and stops one that has no steps left.

    When training begins, the trainer has loaded the checkpoint's weights, and also its learning rate.
    """

    def __init__(self, has_own_optimizer: bool) -> None:
        self._has_own_optimizer = has_own_optimizer

    def on_train_begin(self, args: Any, state: Any, control: Any, lr_scheduler: Any = None, **_: Any) -> None:
        """Stops a run that has no steps left, and gives a resumed one the learning rate that is now configured."""
        # Resumed at its last step, the trainer would take one more.
        if state.global_step >= state.max_steps:
            raise _NoStepsLeftError
        if state.global_step and not self._has_own_optimizer and hasattr(lr_scheduler, "lr_lambdas"):
            _set_base_rate(lr_scheduler, args.learning_rate)


def _set_base_rate(scheduler: Any, learning_rate: float) -> None:
    """Gives a `LambdaLR` scheduler another base learning rate, and keeps its place in the schedule."""
    groups = scheduler.optimizer.param_groups
    for index, group in enumerate(groups):
        scheduler.base_lrs[index] = learning_rate
        group["initial_lr"] = learning_rate
        factor = scheduler.lr_lambdas[index](scheduler.last_epoch)
        group["lr"] = learning_rate * factor
    scheduler._last_lr = [group["lr"] for group in groups]


def train_from(trainer: Any, checkpoint: str | None) -> None:
    """Trains, from `checkpoint` if there is one. If the judge stays down, it saves a checkpoint before it raises."""
    trainer.add_callback(_ResumeAsConfigured(has_own_optimizer=trainer.optimizer is not None))
    try:
        trainer.train(resume_from_checkpoint=checkpoint)
    except _NoStepsLeftError:
        if trainer.is_world_process_zero():
            logger.warning("This run has already finished. To train more, raise 'max_steps' or choose another output.")
    except JudgeDownError as error:
        if not trainer.state.global_step:
            raise
        trainer._save_checkpoint(trainer.model, None)
        raise JudgeDownError(f"{error}. Step {trainer.state.global_step} is saved; run this again to resume") from None


def show_progress(trainer: Any, label: str = "") -> None:
    """Replaces the trainer's progress bar and printed logs with one short line per log, marked with `label`."""
    for noisy in (transformers.PrinterCallback, transformers.ProgressCallback):
        trainer.remove_callback(noisy)
    trainer.add_callback(_ProgressLine(label))


class _ProgressLine(transformers.TrainerCallback):  # type: ignore[misc]
    """Prints the main figures of each log as one line on standard error.

    The full figures still go to `report_to`, and into each checkpoint's trainer_state.json.
    """

    def __init__(self, label: str) -> None:
        self._label = label
        self._began = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        """Prints the main figures of the trainer's log as one line on standard error, from the main process alone."""
        is_evaluation = "eval_runtime" in logs
        prefix = "eval_" if is_evaluation else ""
        figures = []
        for key, template in _PROGRESS_FORMATS.items():
            value = logs.get(prefix + key)
            if value is not None:
                figures.append(template.format(value))
        if figures and state.is_world_process_zero:
            elapsed = timedelta(seconds=round(time.monotonic() - self._began))
            position = f"{self._label}step {state.global_step} of {state.max_steps}"
            if is_evaluation:
                position += ", held out"
            print(f"{elapsed}  {position}: {', '.join(figures)}", file=sys.stderr, flush=True)
