"""What the two roles write between phases, with their weights frozen."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import torch
import transformers

from rubricate.core import Group
from rubricate.integrations.common.processes import shared_out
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
    """Returns a rubric for each group, sampled afresh and held to the schema."""
    if not groups:
        return []
    with weights.as_ordinary("writer") as model:
        options: dict[str, Any] = {"judge": model, "writer": model, "rubric": setup.config.rubric}
        # The policy is to meet the rubrics that the writer is rewarded for, as they are.
        options |= {"writer_unfiltered": True}
        options |= {"retries": setup.config.judging.get("retries", DEFAULT_RETRIES), "dtype": _dtype(arguments)}
        with closing(Pipeline(Settings.of(device=arguments.device, **options))) as pipeline:
            writer = pipeline.writer
            assert writer
            writer.system = system
            return shared_out(
                list(enumerate(groups, seed + 1)),
                lambda own: writer.start([group for _, group in own], [draw for draw, _ in own]).result(),
            )


@contextmanager
def policy_answers(seed: int, weights: Weights, arguments: Any) -> Iterator[Callable[[list[Messages]], list[str]]]:
    """Yields a function that answers prompts as the policy does in training."""
    with weights.as_ordinary("policy") as name:
        checkpoint = Checkpoint(name, str(arguments.device), _dtype(arguments), "policy")
        model, tokenizer = checkpoint.load_weights(), checkpoint.tokenizer
        tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
        sampling = {key: getattr(arguments, key) for key in ("temperature", "top_p", "top_k", "repetition_penalty")}
        sampling |= {"max_new_tokens": arguments.max_completion_length, **(arguments.generation_kwargs or {})}
        transformers.set_seed(seed + arguments.process_index)

        def answer(prompts: list[Messages]) -> list[str]:
            answers = []
            for start in range(0, len(prompts), _BATCH):
                batch, options = prompts[start : start + _BATCH], arguments.chat_template_kwargs or {}
                usual = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
                inputs = tokenizer.apply_chat_template(batch, **usual, **options).to(model.device)
                with torch.inference_mode():
                    written = model.generate(**inputs, **{"do_sample": True, "use_cache": True} | sampling)
                answers += tokenizer.batch_decode(written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
            return answers

        yield lambda prompts: shared_out(prompts, answer)


def _dtype(arguments: Any) -> str:
    return "bfloat16" if arguments.bf16 else "float32"
