"""What the two roles write between phases, with their weights frozen."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import torch
import transformers

from rubricate.core import Group
from rubricate.integrations.common.processes import map_across_processes
from rubricate.models.local.checkpoint import Checkpoint
from rubricate.models.settings import DEFAULT_RETRIES
from rubricate.scoring.pipeline import Pipeline
from rubricate.scoring.settings import Settings
from rubricate.training.cotraining.settings import Setup
from rubricate.training.cotraining.weights import Weights
from rubricate.writing.writer import Written

Messages = list[dict[str, Any]]

_BATCH = 16


def write_rubrics(
    groups: Sequence[Group], seed: int, system: str, setup: Setup, weights: Weights, arguments: Any
) -> list[Written]:
    """Returns a rubric for each group, sampled afresh from the writer as it is now, and held to the JSON schema.

    `system` is the writer's system message. `arguments` is the `GRPOConfig` whose device and precision are used.
    """
    if not groups:
        return []
    with weights.as_loadable("writer") as model:
        options: dict[str, Any] = {
            "judge": model,
            "writer": model,
            "rubric": setup.config.rubric,
            # The policy is to meet the rubrics that the writer is rewarded for, as they are.
            "writer_unfiltered": True,
            "retries": setup.config.judging.get("retries", DEFAULT_RETRIES),
            "dtype": _dtype(arguments),
        }
        with closing(Pipeline(Settings.of(device=arguments.device, **options))) as pipeline:
            writer = pipeline.writer
            assert writer
            writer.system = system

            def write(share: list[tuple[int, Group]]) -> list[Written]:
                draws = [draw for draw, _ in share]
                share_groups = [group for _, group in share]
                return writer.start(share_groups, draws).result()

            return map_across_processes(list(enumerate(groups, seed + 1)), write)


@contextmanager
def policy_answers(seed: int, weights: Weights, arguments: Any) -> Iterator[Callable[[list[Messages]], list[str]]]:
    """Yields a function that answers prompts as the policy does in training.

    `weights` finds the policy's newest checkpoint, and `arguments` is its `GRPOConfig`.
    """
    with weights.as_loadable("policy") as name:
        checkpoint = Checkpoint(name, str(arguments.device), _dtype(arguments), "policy")
        model = checkpoint.load_weights()
        tokenizer = checkpoint.tokenizer
        tokenizer.padding_side = "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        sampling = _sampling_options(arguments)
        template_options = arguments.chat_template_kwargs or {}
        transformers.set_seed(seed + arguments.process_index)

        def answer(prompts: list[Messages]) -> list[str]:
            answers = []
            for start in range(0, len(prompts), _BATCH):
                batch = prompts[start : start + _BATCH]
                encoding = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
                inputs = tokenizer.apply_chat_template(batch, **encoding, **template_options).to(model.device)
                with torch.inference_mode():
                    sequences = model.generate(**inputs, **sampling)
                prompt_length = inputs["input_ids"].shape[1]
                answers += tokenizer.batch_decode(sequences[:, prompt_length:], skip_special_tokens=True)
            return answers

        yield lambda prompts: map_across_processes(prompts, answer)


def _sampling_options(arguments: Any) -> dict[str, Any]:
    """Returns the arguments of `generate` that sample as the trainer with this `GRPOConfig` does."""
    options: dict[str, Any] = {"do_sample": True, "use_cache": True}
    for key in ("temperature", "top_p", "top_k", "repetition_penalty"):
        options[key] = getattr(arguments, key)
    options["max_new_tokens"] = arguments.max_completion_length
    options.update(arguments.generation_kwargs or {})
    return options


def _dtype(arguments: Any) -> str:
    return "bfloat16" if arguments.bf16 else "float32"
