"""A short line per logging step, in place of the trainer's thirty figures."""

import sys
import time
from datetime import timedelta
from typing import Any

import transformers

_SHOWN = {
    "reward": "reward {:.2f}",
    "outcome": "outcome {:.4g}",
    "writer/valid": "{:.0%} valid",
    "writer/margin": "margin {:+.3f}",
    "completions/mean_length": "{:.0f} tokens a reply",
    "rubricate/unscored": "{:.0%} unscored",
    "writer/unscored": "{:.0%} unscored",
    "mean_token_accuracy": "{:.0%} of tokens predicted",
}


def show_progress(trainer: Any, label: str = "") -> None:
    for noisy in (transformers.PrinterCallback, transformers.ProgressCallback):
        trainer.remove_callback(noisy)
    trainer.add_callback(_Progress(label))


class _Progress(transformers.TrainerCallback):  # type: ignore[misc]
    """The full figures still go to `report_to`, and into each checkpoint's trainer_state.json."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._began = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        prefix = "eval_" if "eval_runtime" in logs else ""
        figures = [
            form.format(logs[prefix + key]) for key, form in _SHOWN.items() if logs.get(prefix + key) is not None
        ]
        if figures and state.is_world_process_zero:
            elapsed = timedelta(seconds=round(time.monotonic() - self._began))
            where = f"{self._label}step {state.global_step} of {state.max_steps}{', held out' if prefix else ''}"
            print(f"{elapsed}  {where}: {', '.join(figures)}", file=sys.stderr, flush=True)
