"""Sets up TRL's trainer, and runs it between two evaluations."""

import hashlib
import json
from pathlib import Path
from typing import Any

import transformers
from datasets import Dataset
from trl import GRPOTrainer

from rubricate.core import InputError, Score, logger
from rubricate.integrations.trl import RewardFunction
from rubricate.scoring.scorer import Scorer
from rubricate.training.arguments import grpo_arguments, lora_arguments, setup_errors
from rubricate.training.before_and_after import GroupRows, compare, summarize
from rubricate.training.callbacks import show_progress, train_from
from rubricate.training.config import Config
from rubricate.training.dataset_rows import Prompts, as_rows, digest, ids_of
from rubricate.training.folder import Checkpoints, Folder, step_of


class _HeldOutReplies(transformers.TrainerCallback):  # type: ignore[misc]
    """Keeps the groups of the latest evaluation, and saves those of the untrained model."""

    def __init__(self, folder: Folder, ids: list[str]) -> None:
        self.latest: GroupRows = []
        self._folder = folder
        self._ids = ids
        self._arriving: dict[str, dict[str, Any]] = {}

    def hear(self, groups: GroupRows, _: list[list[Score]]) -> None:
        # By id, because the last batch is filled up with repeats when there are several processes.
        for group in groups:
            if group["split"] == "eval":
                self._arriving.setdefault(group["id"], group)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.latest, self._arriving = [self._arriving[name] for name in self._ids], {}
        if state.global_step == 0:
            self._folder.write("before.json", self.latest)


def run_training(config: Config, prompts: Prompts, trainer_arguments: dict[str, Any]) -> dict[str, Any]:
    arguments, lora = grpo_arguments(config), lora_arguments(config)
    folder = Folder(config.output, _origin(config, prompts), arguments.should_save)
    folder.check()
    checkpoint = _checkpoint(arguments.resume_from_checkpoint, folder)
    if checkpoint is None:
        folder.check_not_overwritten("model")
    # No process may write before all have looked.
    arguments.distributed_state.wait_for_everyone()
    arguments.eval_on_start = checkpoint is None
    needed = arguments.generation_batch_size // arguments.num_generations
    if len(prompts.train) < needed:
        raise InputError(f"{config.prompts}: a batch takes {needed} prompts, and {len(prompts.train)} are trained on")

    folder.claim()
    with config.remote_scorer() or config.scorer() as scorer:
        if isinstance(scorer, Scorer):
            folder.keep_judging(scorer)
        reward, replies = RewardFunction(scorer), _HeldOutReplies(folder, ids_of(prompts.held_out))
        reward.listeners.append(replies.hear)
        trainer = _trainer(config, prompts, arguments, reward, {"peft_config": lora, **trainer_arguments})
        trainer.add_callback(replies)
        show_progress(trainer)
        if trainer.args.should_save:
            logger.info("Training on %d prompts, with %d held out.", len(prompts.train), len(prompts.held_out))
            if checkpoint:
                logger.info("Resuming from %s", checkpoint)
                Checkpoints(folder.path).set_aside_after(step_of(checkpoint))
        train_from(trainer, str(checkpoint) if checkpoint else None)
        trainer.save_model(str(folder.path / "model"))
        trainer.evaluate()
        rows = compare(scorer, folder.read("before.json"), replies.latest)
    summary = {"model": str(folder.path / "model"), "steps": trainer.state.global_step, **summarize(rows)}
    name = "held_out.json"
    if summary["after"]["reward"] is None and (folder.path / name).exists():
        name = "held_out.unscored.json"
        logger.warning("No held-out reply was scored, so held_out.json is left as it was. These are in %s", name)
    folder.write(name, {**summary, "prompts": rows})
    return {**summary, "prompts": rows}


def _origin(config: Config, prompts: Prompts) -> dict[str, Any]:
    held_out = hashlib.sha256(repr([config.system, *map(digest, prompts.held_out)]).encode()).hexdigest()
    return {"model": config.model, "lora": json.loads(json.dumps(config.lora, default=str)), "held_out": held_out}


def _checkpoint(named: str | bool | None, folder: Folder) -> Path | None:
    checkpoint = folder.path / named if isinstance(named, str) and named else Checkpoints(folder.path).last()
    if checkpoint and not (checkpoint / "trainer_state.json").exists():
        raise InputError(f"'resume_from_checkpoint': {checkpoint} is not a checkpoint")
    if checkpoint and folder.read("before.json") is None:
        raise InputError(f"{folder.path}: before.json is missing, so the run in it cannot be resumed")
    return checkpoint


def _trainer(config: Config, prompts: Prompts, arguments: Any, reward: RewardFunction, extra: dict[str, Any]) -> Any:
    others = extra.get("reward_funcs") or []
    rewards = [reward, *(others if isinstance(others, list) else [others])]
    with setup_errors(config.model):
        trusts = arguments.trust_remote_code
        tokenizer = transformers.AutoTokenizer.from_pretrained(config.model, trust_remote_code=trusts)
        # Only the user's own functions can have a use for the other columns.
        has_readers = bool(others or extra.get("environment_factory") or reward.reads_other_columns)
        train, held_out = (as_rows(part, config.system, bool(tokenizer.chat_template), has_readers) for part in prompts)
        # The trainer seeds only after it has made the LoRA weights.
        transformers.set_seed(arguments.seed)
        trainer = GRPOTrainer(
            config.model,
            args=arguments,
            train_dataset=Dataset.from_list(train, on_mixed_types="use_json"),
            eval_dataset=Dataset.from_list(held_out, on_mixed_types="use_json"),
            **extra | {"reward_funcs": rewards},
        )
    reward.join(trainer)
    return trainer
