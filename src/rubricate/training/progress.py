"""A short line per logging step, in place of the trainer's thirty figures."""

import sys
import time
from datetime import timedelta
from typing import Any

import transformers

_SHOWN = {
    "reward": "reward {:.2f}",
    "outcome": "outcome {:.4g}",
    "completions/mean_length": "{:.0f} tokens a reply",
    "rubricate/unscored": "{:.0%} unscored",
}


class Progress(transformers.TrainerCallback):  # type: ignore[misc]
    """The full figures still go to `report_to`, and into each checkpoint's trainer_state.json."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        prefix = "eval_" if "eval_runtime" in logs else ""
        figures = [
            form.format(logs[prefix + key]) for key, form in _SHOWN.items() if logs.get(prefix + key) is not None
        ]
        if figures and state.is_world_process_zero:
            elapsed = timedelta(seconds=round(time.monotonic() - self._began))
            where = f"step {state.global_step} of {state.max_steps}{', held out' if prefix else ''}"
            print(f"{elapsed}  {where}: {', '.join(figures)}", file=sys.stderr, flush=True)
