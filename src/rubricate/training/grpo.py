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
from rubricate.training.before_and_after import GroupRows, score_before_and_after, summarize
from rubricate.training.callbacks import show_progress, train_from
from rubricate.training.config import Config
from rubricate.training.dataset_rows import Prompts, as_rows, digest, ids_of
from rubricate.training.folder import Checkpoints, OutputFolder, step_of


class _HeldOutReplies(transformers.TrainerCallback):  # type: ignore[misc]
    """Keeps the groups of the latest evaluation, and saves those of the untrained model."""

    def __init__(self, folder: OutputFolder, ids: list[str]) -> None:
        self.latest: GroupRows = []
        self._folder = folder
        self._ids = ids
        self._arriving: dict[str, dict[str, Any]] = {}

    def collect(self, groups: GroupRows, _: list[list[Score]]) -> None:
        """Keeps the evaluation groups of a batch that has been scored."""
        # By id, because the last batch is filled up with repeats when there are several processes.
        for group in groups:
            if group["split"] == "eval":
                self._arriving.setdefault(group["id"], group)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.latest = [self._arriving[prompt_id] for prompt_id in self._ids]
        self._arriving = {}
        if state.global_step == 0:
            self._folder.write("before.json", self.latest)


def run_training(config: Config, prompts: Prompts, trainer_arguments: dict[str, Any]) -> dict[str, Any]:
    """Trains or resumes, saves the model, and returns the comparison of the held-out replies before and after."""
    arguments = grpo_arguments(config)
    lora = lora_arguments(config)
    folder = OutputFolder(config.output, _origin(config, prompts), is_writer=arguments.should_save)
    folder.check()
    checkpoint = _checkpoint_to_resume(arguments.resume_from_checkpoint, folder)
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
            folder.pin_judge_settings(scorer)
        reward = RewardFunction(scorer)
        replies = _HeldOutReplies(folder, ids_of(prompts.held_out))
        reward.listeners.append(replies.collect)
        trainer = _build_trainer(config, prompts, arguments, reward, {"peft_config": lora, **trainer_arguments})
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
        rows = score_before_and_after(scorer, folder.read("before.json"), replies.latest)
    summary = {"model": str(folder.path / "model"), "steps": trainer.state.global_step, **summarize(rows)}
    summary["prompts"] = rows
    _save_summary(summary, folder)
    return summary


def _save_summary(summary: dict[str, Any], folder: OutputFolder) -> None:
    """Writes held_out.json. A summary in which nothing was scored goes beside an earlier one, and not over it."""
    name = "held_out.json"
    if summary["after"]["reward"] is None and (folder.path / name).exists():
        name = "held_out.unscored.json"
        logger.warning("No held-out reply was scored, so held_out.json is left as it was. These are in %s", name)
    folder.write(name, summary)


def _origin(config: Config, prompts: Prompts) -> dict[str, Any]:
    """Returns what a resumed run must have in common with this one: its model, LoRA settings and held-out prompts."""
    held_out = [config.system, *map(digest, prompts.held_out)]
    held_out_hash = hashlib.sha256(repr(held_out).encode()).hexdigest()
    lora = json.loads(json.dumps(config.lora, default=str))
    return {"model": config.model, "lora": lora, "held_out": held_out_hash}


def _checkpoint_to_resume(named: str | bool | None, folder: OutputFolder) -> Path | None:
    """Returns the checkpoint that is `named`, or else the folder's last one, or None for a new run.

    `named` is TRL's `resume_from_checkpoint`, which names one only if it is a path.
    """
    checkpoint = folder.path / named if isinstance(named, str) and named else Checkpoints(folder.path).last()
    if checkpoint and not (checkpoint / "trainer_state.json").exists():
        raise InputError(f"'resume_from_checkpoint': {checkpoint} is not a checkpoint")
    if checkpoint and folder.read("before.json") is None:
        raise InputError(f"{folder.path}: before.json is missing, so the run in it cannot be resumed")
    return checkpoint


def _build_trainer(
    config: Config, prompts: Prompts, arguments: Any, reward: RewardFunction, extra: dict[str, Any]
) -> Any:
    """Returns a `GRPOTrainer` with `reward` as its first reward function.

    `arguments` is its `GRPOConfig`, and `extra` holds its other keyword arguments.
    """
    user_rewards = extra.get("reward_funcs") or []
    if not isinstance(user_rewards, list):
        user_rewards = [user_rewards]
    options = extra | {"reward_funcs": [reward, *user_rewards]}
    with setup_errors(config.model):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            config.model, trust_remote_code=arguments.trust_remote_code
        )
        # Only the user's own functions can have a use for the other columns.
        with_others = bool(user_rewards or extra.get("environment_factory") or reward.reads_other_columns)
        is_chat = bool(tokenizer.chat_template)
        train = as_rows(prompts.train, config.system, is_chat=is_chat, with_others=with_others)
        held_out = as_rows(prompts.held_out, config.system, is_chat=is_chat, with_others=with_others)
        # The trainer seeds only after it has made the LoRA weights.
        transformers.set_seed(arguments.seed)
        trainer = GRPOTrainer(
            config.model,
            args=arguments,
            train_dataset=Dataset.from_list(train, on_mixed_types="use_json"),
            eval_dataset=Dataset.from_list(held_out, on_mixed_types="use_json"),
            **options,
        )
    reward.join(trainer)
    return trainer
