"""What the benchmarks that train small models on a CPU share."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from rubricate.training.arguments import grpo_arguments, lora_arguments
from rubricate.training.config import Config
from rubricate.training.cotraining.settings import WarmUp
from rubricate.training.cotraining.warm_up import run_warm_up, warm_up_examples

SYSTEM = "Write a rubric."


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


def answers_of(name: str | Path, prompts: Sequence[str], tokens: int, dtype: str) -> list[str]:
    """Returns a chat model's likeliest answers."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    chats = [[{"role": "user", "content": each}] for each in prompts]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    written = model.generate(**inputs, do_sample=False, max_new_tokens=tokens)
    return tokenizer.batch_decode(written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def warmed_up(
    model: str, folder: Path, rubrics: Iterable[tuple[str, tuple[str, str]]], seed: int, dtype: str, steps: int = 24
) -> Path:
    """Returns a writer that has seen each prompt with its two criteria. The first weighs nine times as much."""
    rows = ({"prompt": prompt, "rubric": [{"criterion": a, "weight": 9}, b]} for prompt, (a, b) in rubrics)
    save_rows(folder / "examples.jsonl", rows)
    (folder / "system.txt").write_text(SYSTEM, encoding="utf-8")
    if not (folder / "warmed-up").exists():
        warm_up = WarmUp(examples=folder / "examples.jsonl", steps=steps, learning_rate=1e-3)
        examples = warm_up_examples(warm_up, SYSTEM, False, transformers.AutoTokenizer.from_pretrained(model))
        config = Config(model=model, output=folder, lora=True, trl={"seed": seed} | in_precision(dtype), judging={})
        run_warm_up(model, examples, warm_up, grpo_arguments(config), lora_arguments(config), folder / "warmed-up")
    return (folder / "warmed-up").resolve()
