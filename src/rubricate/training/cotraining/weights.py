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
    """The checkpoints of the policy and the writer, which may be two models or share one."""

    def __init__(self, setup: Setup, model_options: dict[str, Any] | None) -> None:
        self._setup = setup
        self._output = setup.config.output
        # As TRL loads it. A small update that is merged into a model's own bfloat16 is rounded away.
        self._dtype = (model_options or {}).get("dtype", "float32")
        self.checkpoints = {role: Checkpoints(self._output / f"{role}-checkpoints") for role in ROLES}
        self.warmed_up = self._output / "warmed-up"

    @property
    def steps(self) -> dict[Role, int]:
        """The step of each role's last checkpoint, or 0 if it has none."""
        return {role: max(self.checkpoints[role].complete(), default=0) for role in ROLES}

    def base(self, role: Role) -> str:
        """Returns the name or folder of the model that the policy's or the writer's GRPO starts from.

        That is also its reference model.
        """
        setup = self._setup
        if role == "policy" and setup.writer:
            return setup.config.model
        if setup.cotraining.warm_up:
            return str(self.warmed_up)
        return setup.writer or setup.config.model

    def newest(self, role: Role) -> Path | None:
        """Returns the checkpoint with the role's newest weights. If the roles share a model, it may be the other's."""
        owner = role if self._setup.writer else trained_last(self.steps, self._setup.cotraining)
        return self.checkpoints[owner].last()

    def rewind(self, named: str) -> None:
        """Goes back to the policy's checkpoint at the path `named`, and to the writer as it was then.

        Later checkpoints of both are set aside.
        """
        cotraining = self._setup.cotraining
        policy = self.checkpoints["policy"]
        matching_steps = (step for step, path in policy.complete().items() if path.name == Path(named).name)
        step = next(matching_steps, None)
        if step is None:
            raise InputError(f"'resume_from_checkpoint': {named} is not a checkpoint in {policy.path}")
        rounds_finished = (step - 1) // cotraining.policy_steps
        writer_step = rounds_finished * cotraining.writer_steps
        if writer_step and writer_step not in self.checkpoints["writer"].complete():
            raise InputError(f"'resume_from_checkpoint': the writer's checkpoint-{writer_step}, from then, is gone")
        self.checkpoints["writer"].set_aside_after(writer_step)
        policy.set_aside_after(step)

    @contextmanager
    def as_loadable(self, role: Role) -> Iterator[str]:
        """Yields a name or folder from which the policy or the writer, as it is now, can be loaded."""
        newest = self.newest(role)
        merged = self._output / "merged"
        if newest is None or self._setup.config.lora is False:
            yield str(newest or self.base(role))
            return
        on_first_process(lambda: self.export(role, merged))
        yield str(merged)
        on_first_process(lambda: shutil.rmtree(merged))

    def export(self, role: Role, destination: Path) -> None:
        """Saves the policy or the writer as a whole model with its tokenizer, and with any LoRA adapter merged in."""
        newest = self.newest(role)
        has_adapter = self._setup.config.lora is not False
        source = self.base(role) if has_adapter else newest
        with file_errors(destination), replacing(destination) as folder:
            model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=self._dtype)
            if has_adapter:
                model = peft.PeftModel.from_pretrained(model, newest).merge_and_unload()
            # The trainer turns it off, and generation without it is many times slower.
            model.config.use_cache = True
            model.save_pretrained(folder)
            transformers.AutoTokenizer.from_pretrained(self.base(role)).save_pretrained(folder)
