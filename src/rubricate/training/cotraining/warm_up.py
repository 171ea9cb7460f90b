"""A few supervised steps on example rubrics, for a writer that would never write valid JSON by chance."""

from pathlib import Path
from typing import Any

import transformers
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from rubricate.core import Group, InputError, Rollout, logger
from rubricate.inputs.rows.prompt_file import read_prompts
from rubricate.inputs.rubrics.loading import inline_rubric
from rubricate.inputs.text import file_errors
from rubricate.training.callbacks import show_progress
from rubricate.training.cotraining.settings import WarmUp
from rubricate.training.dataset_rows import mappings_of
from rubricate.training.folder import replacing
from rubricate.writing.request import writer_messages
from rubricate.writing.shape import FEWEST_CRITERIA, as_reply

NO_THINKING = {"enable_thinking": False, "thinking": False}

_AS_IN_GRPO = (
    "use_cpu",
    "bf16",
    "fp16",
    "activation_checkpointing",
    "dataloader_pin_memory",
    "seed",
    "model_init_kwargs",
)


def warm_up_examples(warm_up: WarmUp, system: str, has_levels: bool, tokenizer: Any) -> list[dict[str, Any]]:
    """Returns supervised examples for the writer, each a request for a rubric and the reply that it should give.

    A reply holds the heaviest criteria of a row's rubric, of those that are judged and earn reward. `system` is the
    writer's system message, and `has_levels` says whether it asks for scoring levels.
    """
    prompts = read_prompts(warm_up.examples, mappings_of(warm_up.fields), lambda group: None)
    examples = []
    for prompt in prompts:
        if prompt.split != "train":
            continue
        criteria = inline_rubric(prompt.fields.get("rubric") or []).criteria
        usable = [criterion for criterion in criteria if criterion.check is None and criterion.weight > 0]
        if len(usable) < FEWEST_CRITERIA:
            continue
        heaviest = sorted(usable, key=lambda criterion: -criterion.weight)[: warm_up.max_criteria]
        request = writer_messages(system, Group((Rollout(prompt.messages, ()),)))
        reply = [{"role": "assistant", "content": as_reply(heaviest, has_levels)}]
        token_count = len(tokenizer.apply_chat_template(request + reply, return_dict=False))
        if token_count <= warm_up.max_tokens:
            examples.append({"prompt": request, "completion": reply, "chat_template_kwargs": NO_THINKING})
    needs = f"a 'rubric' with {FEWEST_CRITERIA} judged criteria of positive weight, within {warm_up.max_tokens} tokens"
    if not examples:
        raise InputError(f"{warm_up.examples}: no row can be an example, which needs {needs}")
    if len(examples) < len(prompts):
        logger.warning("%d of %d rows are warm-up examples. One needs %s.", len(examples), len(prompts), needs)
    return examples


def run_warm_up(
    model: str, examples: list[dict[str, Any]], warm_up: WarmUp, grpo: Any, lora: Any, destination: Path
) -> None:
    """Fine-tunes the writer on the examples, and saves it as a whole model in `destination`.

    `grpo` is the writer's `GRPOConfig`, whose device, precision and seed are used. `destination` appears only when it
    is whole, so a warm-up that was stopped begins again.
    """
    arguments = SFTConfig(
        str(destination.parent),
        max_steps=warm_up.steps,
        per_device_train_batch_size=warm_up.batch_size,
        learning_rate=warm_up.learning_rate,
        max_length=None,
        logging_steps=max(1, warm_up.steps // 8),
        save_strategy="no",
        report_to="none",
        **{name: getattr(grpo, name) for name in _AS_IN_GRPO},
    )
    transformers.set_seed(arguments.seed)
    trainer = SFTTrainer(model, arguments, train_dataset=Dataset.from_list(examples), peft_config=lora)
    show_progress(trainer, "warm-up, ")
    trainer.train()
    if arguments.should_save:
        with file_errors(destination), replacing(destination) as folder:
            trained = trainer.model.merge_and_unload() if lora else trainer.model
            trained.config.use_cache = True
            trained.save_pretrained(folder)
            trainer.processing_class.save_pretrained(folder)
    trainer.accelerator.wait_for_everyone()
