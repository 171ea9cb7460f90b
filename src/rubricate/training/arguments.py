"""The file's `trl` and `lora` keys as TRL's and PEFT's own settings."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from peft import LoraConfig
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from trl import GRPOConfig

from rubricate.core import InputError, SettingsError, located, quoted
from rubricate.training.config import Config, refuse_unknown

_DEFAULTS = {"report_to": "none", "save_steps": 50, "save_total_limit": 2, "num_generations_eval": 2}
# TRL's own defaults assume a recent NVIDIA card.
_CPU_DEFAULTS = {"use_cpu": True, "bf16": False, "activation_checkpointing": False, "dataloader_pin_memory": False}
_LORA_DEFAULTS = {"task_type": "CAUSAL_LM", "r": 16, "lora_alpha": 32, "target_modules": "all-linear"}
_EVALUATED_AT_ONCE = 8


def grpo_arguments(config: Config, section: str = "trl") -> Any:
    """Returns the `GRPOConfig` for the file's `trl` keys, over rubricate's defaults. Errors name the `section`."""
    with located(f"'{section}'"):
        chosen = _type_checked(config.trl, GRPOConfig)
        if "output_dir" in chosen:
            raise InputError("in place of 'output_dir', set 'output' at the top of the file")
    is_on_cpu = chosen.get("use_cpu", not torch.accelerator.is_available())
    settings: dict[str, Any] = dict(_DEFAULTS)
    if is_on_cpu:
        settings |= _CPU_DEFAULTS
    settings |= chosen
    if config.evolves:
        # The way back from an exploit that has taken over is a checkpoint from before it.
        settings["save_total_limit"] = chosen.get("save_total_limit")
    if "seed" in config.judging:
        settings.setdefault("seed", config.judging["seed"])
    # GRPO's own sampler fills every training batch, so this could only drop held-out prompts.
    settings["dataloader_drop_last"] = False
    generations = settings["num_generations_eval"] or settings.get("num_generations") or GRPOConfig.num_generations
    eval_group_size = max(generations, 1)
    groups_per_batch = math.ceil(_EVALUATED_AT_ONCE / eval_group_size)
    settings.setdefault("per_device_eval_batch_size", eval_group_size * groups_per_batch)
    arguments = _construct(GRPOConfig, {**settings, "output_dir": str(config.output)})
    eval_batch_size = arguments.per_device_eval_batch_size * arguments.world_size
    if eval_batch_size % eval_group_size:
        raise SettingsError(f"'per_device_eval_batch_size' times the processes must be a multiple of {eval_group_size}")
    return arguments


def lora_arguments(config: Config) -> Any:
    """Returns the `LoraConfig` for the file's `lora` key, or None if all the weights are trained."""
    if config.lora is False:
        return None
    with located("'lora'"):
        chosen = {} if config.lora is True else _type_checked(config.lora, LoraConfig)
    return _construct(LoraConfig, _LORA_DEFAULTS | chosen)


@contextmanager
def setup_errors(model: str) -> Iterator[None]:
    """Turns an error in loading the model or setting up its trainer into a short `SettingsError`."""
    try:
        yield
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        one_line = " ".join(str(error).split())
        raise SettingsError(f"cannot train {model!r}: {one_line[:400]}") from error


def _type_checked(values: dict[str, Any], kind: Any) -> dict[str, Any]:
    """Returns the values, checked against the fields of the dataclass `kind`. Text and floats take their field's type.

    Neither library checks types, and `bf16: no` would count as true.
    """
    types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(kind) if field.init}
    refuse_unknown(values, types, f"see the documentation of {kind.__name__}")
    checked = dict(values)
    for key, value in values.items():
        with suppress(PydanticUserError):
            try:
                adapter = TypeAdapter(types[key], config=ConfigDict(arbitrary_types_allowed=True))
                converted = adapter.validate_python(value)
            except ValidationError as error:
                # Some are annotated more narrowly than they are documented, so only a scalar's fault is certain.
                fault = error.errors()[0]
                if fault["type"].startswith(("bool", "int", "float")) and value is not None:
                    raise InputError(f"'{key}' is {quoted(value)}: {fault['msg'].lower()}") from None
                continue
            checked[key] = converted if isinstance(value, str | float) else value
    return checked


def _construct(kind: Any, settings: dict[str, Any]) -> Any:
    try:
        return kind(**settings)
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise SettingsError(f"{kind.__name__} refuses the settings: {error}") from None
