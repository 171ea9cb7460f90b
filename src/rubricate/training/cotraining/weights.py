"""Where each role's newest weights are, and ordinary checkpoints made from them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import peft
import transformers

from rubricate.core import InputError
from rubricate.inputs.text import file_errors
from rubricate.integrations.common.processes import on_first_process
from rubricate.training.cotraining.settings import ROLES, Role, Setup, trained_last
from rubricate.training.folder import Checkpoints, replacing


class Weights:
    def __init__(self, setup: Setup, model_options: dict[str, Any] | None) -> None:
        self._setup = setup
        self._output = setup.config.output
        # As TRL loads it. A small update that is merged into a model's own bfloat16 is rounded away.
        self._dtype = (model_options or {}).get("dtype", "float32")
        self.checkpoints = {role: Checkpoints(self._output / f"{role}-checkpoints") for role in ROLES}
        self.warmed_up = self._output / "warmed-up"

    @property
    def steps(self) -> dict[Role, int]:
        return {role: max(self.checkpoints[role].complete(), default=0) for role in ROLES}

    def base(self, role: Role) -> str:
        """Returns what the role's GRPO starts from, which is also its reference model."""
        setup = self._setup
        if role == "policy" and setup.writer:
            return setup.config.model
        return str(self.warmed_up) if setup.cotraining.warm_up else setup.writer or setup.config.model

    def newest(self, role: Role) -> Path | None:
        return self.checkpoints[role if self._setup.writer else trained_last(self.steps, self._setup.cotraining)].last()

    def rewind(self, named: str) -> None:
        """To one of the policy's checkpoints, with the writer as it was then."""
        cotraining, policy = self._setup.cotraining, self.checkpoints["policy"]
        step = next((at for at, path in policy.complete().items() if path.name == Path(named).name), None)
        if step is None:
            raise InputError(f"'resume_from_checkpoint': {named} is not a checkpoint in {policy.path}")
        writer_step = (step - 1) // cotraining.policy_steps * cotraining.writer_steps
        if writer_step and writer_step not in self.checkpoints["writer"].complete():
            raise InputError(f"'resume_from_checkpoint': the writer's checkpoint-{writer_step}, from then, is gone")
        self.checkpoints["writer"].set_aside_after(writer_step)
        policy.set_aside_after(step)

    @contextmanager
    def as_ordinary(self, role: Role) -> Iterator[str]:
        """Yields a name or folder from which the role, as it is now, can be loaded."""
        newest, merged = self.newest(role), self._output / "merged"
        if newest is None or self._setup.config.lora is False:
            yield str(newest or self.base(role))
            return
        on_first_process(lambda: self.export(role, merged))
        yield str(merged)
        on_first_process(lambda: shutil.rmtree(merged))

    def export(self, role: Role, destination: Path) -> None:
        newest, has_adapter = self.newest(role), self._setup.config.lora is not False
        source = self.base(role) if has_adapter else newest
        with file_errors(destination), replacing(destination) as folder:
            model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=self._dtype)
            if has_adapter:
                model = peft.PeftModel.from_pretrained(model, newest).merge_and_unload()
            # The trainer turns it off, and generation without it is many times slower.
            model.config.use_cache = True
            model.save_pretrained(folder)
            transformers.AutoTokenizer.from_pretrained(self.base(role)).save_pretrained(folder)
