"""Takes a folder through the warm-up and the phases that it has not finished, each on a TRL trainer of its own."""

import gc
import json
import math
import random
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from typing import Any

import transformers
from datasets import Dataset
from trl import GRPOTrainer

from rubricate.core import InputError, SettingsError, logger
from rubricate.inputs.rewards.trainer_log import phase_means
from rubricate.inputs.rows.prompt_file import Prompt
from rubricate.integrations.common.processes import on_first_process
from rubricate.integrations.trl import RewardFunction
from rubricate.scoring.scorer import Scorer
from rubricate.store.encoding import digest
from rubricate.training.arguments import grpo_arguments, lora_arguments, setup_errors
from rubricate.training.callbacks import show_progress, train_from
from rubricate.training.cotraining import vllm_sampling
from rubricate.training.cotraining.phase_data import PhaseData
from rubricate.training.cotraining.reward import WriterReward
from rubricate.training.cotraining.settings import ROLES, Phase, Role, Setup, phases_of
from rubricate.training.cotraining.warm_up import NO_THINKING, run_warm_up, warm_up_examples
from rubricate.training.cotraining.weights import Weights
from rubricate.training.dataset_rows import as_rows
from rubricate.training.folder import OutputFolder, marker_in
from rubricate.writing.request import system_message

_ROOM_FOR_A_RUBRIC = 1024


def run_cotraining(setup: Setup, prompts: list[Prompt], callbacks: list[Any]) -> dict[str, Any]:
    """Runs the warm-up and the phases that are left, exports the models, and returns the summary that it saves.

    The warm-up is the writer's supervised training on example rubrics. A phase is the policy's or the writer's training
    in one round.
    """
    config = setup.config
    cotraining = setup.cotraining
    arguments = {role: role_arguments(role, setup) for role in ROLES}
    lora = lora_arguments(config)
    policy_arguments = arguments["policy"]
    writer_name = setup.writer or config.model
    weights = Weights(setup, policy_arguments.model_init_kwargs)
    system, has_levels = _system_message(setup)
    prompt_rows = as_rows(prompts, config.system, is_chat=True, with_others=False)
    data = PhaseData(setup, prompt_rows, system, weights, policy_arguments)
    # The policy's tokenizer is loaded only to check that it has a chat template.
    _chat_tokenizer(config.model)
    tokenizer = _chat_tokenizer(writer_name)
    examples = warm_up_examples(cotraining.warm_up, system, has_levels, tokenizer) if cotraining.warm_up else None
    origin = _origin(setup, system, examples) | {"system": system, "has_levels": has_levels}
    folder = _claim_folder(setup, origin, weights, policy_arguments)
    remaining = _prepare_phases(setup, weights, folder, should_save=policy_arguments.should_save)

    with config.scorer() as scorer:
        folder.pin_judge_settings(scorer)
        if cotraining.warm_up and examples and not on_first_process(weights.warmed_up.exists):
            with setup_errors(writer_name):
                run_warm_up(writer_name, examples, cotraining.warm_up, arguments["writer"], lora, weights.warmed_up)
        for phase in remaining:
            count = prompt_count(phase.end - phase.start, arguments[phase.role])
            rows = _phase_rows(phase, count, data, folder, scorer)
            is_policy = phase.role == "policy"
            reward = RewardFunction(scorer) if is_policy else WriterReward(scorer, cotraining.margin, cotraining.format)
            train_phase(phase, rows, reward, setup, weights, callbacks)
            if weights.steps[phase.role] < phase.end:
                raise SettingsError(f"the {phase.role} was stopped before the end of round {phase.round}")
            # A trainer is full of cycles, and the next needs its memory.
            del reward
            gc.collect()
    return _export_models(setup, weights, folder)


def _claim_folder(setup: Setup, origin: dict[str, Any], weights: Weights, policy_arguments: Any) -> OutputFolder:
    """Checks that the output folder is new or this run's, and returns it with its marker written.

    The marker is a file that records `origin`, the settings that a resumed run must share with this one.
    `policy_arguments` is the policy's `GRPOConfig`.
    """
    folder = OutputFolder(setup.config.output, origin, is_writer=policy_arguments.should_save)
    folder.check()
    if not any(weights.steps.values()):
        folder.check_not_overwritten(*ROLES)
    # No process may write before all have looked.
    policy_arguments.distributed_state.wait_for_everyone()
    folder.claim()
    return folder


def _prepare_phases(setup: Setup, weights: Weights, folder: OutputFolder, should_save: bool) -> list[Phase]:
    """Rewinds to any checkpoint that the file names, and returns the phases that are then unfinished.

    A phase is the policy's or the writer's training in one round. The process that writes files, which has
    `should_save`, removes the rows that were saved for all but the first of them.
    """
    checkpoint = setup.config.trl.get("resume_from_checkpoint")
    if isinstance(checkpoint, str):
        on_first_process(lambda: weights.rewind(checkpoint))
    steps = weights.steps
    remaining = [phase for phase in phases_of(setup.cotraining) if steps[phase.role] < phase.end]
    if should_save:
        _announce_resumption(remaining, steps)
        for phase in remaining[1:]:
            folder.remove(f"{phase.name}.json")
    return remaining


def _export_models(setup: Setup, weights: Weights, folder: OutputFolder) -> dict[str, Any]:
    """Saves the policy and the writer, if each was trained, as whole models, and writes and returns the summary."""
    output = setup.config.output
    trained_roles = dict.fromkeys(phase.role for phase in phases_of(setup.cotraining))
    summary: dict[str, Any] = {}
    for role in trained_roles:
        on_first_process(partial(weights.export, role, output / role))
        summary[role] = str(output / role)
    summary["phases"] = _phase_summaries(setup, weights)
    folder.write("summary.json", summary)
    return summary


def _system_message(setup: Setup) -> tuple[str, bool]:
    """Returns the writer's system message, and whether it asks for scoring levels.

    A resumed writer keeps the one it was trained under.
    """
    marker = marker_in(setup.config.output)
    system = system_message(setup.writer_prompt, setup.writer or setup.config.model)
    is_resumed = marker.get("command") == "cotrain"
    if is_resumed and (not setup.writer_prompt or system == marker["system"]):
        return marker["system"], marker["has_levels"]
    return system, "scoring_levels" in system


def _chat_tokenizer(model: str) -> Any:
    """Returns the model's tokenizer, or raises `InputError` if it has no chat template."""
    with setup_errors(model):
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    if not tokenizer.chat_template:
        raise InputError(f"{model} has no chat template, which co-training needs")
    return tokenizer


def _origin(setup: Setup, system: str, examples: list[Any] | None) -> dict[str, Any]:
    """Returns the settings that a resumed run must have in common with this one.

    `system` is the writer's system message, and `examples` are those of its supervised warm-up, if it has one.
    """
    config = setup.config
    cotraining = setup.cotraining
    return {
        "command": "cotrain",
        "model": config.model,
        "writer": setup.writer,
        "lora": json.loads(json.dumps(config.lora, default=str)),
        "warm_up": cotraining.warm_up and cotraining.warm_up.model_dump(exclude={"examples"}),
        "warm-up examples": examples and digest([example["completion"] for example in examples]).hex(),
        "policy_steps": cotraining.policy_steps,
        "writer_steps": cotraining.writer_steps,
        "writer_prompt": system if setup.writer_prompt else None,
    }


def _announce_resumption(remaining: list[Phase], steps: dict[Any, int]) -> None:
    """Logs where a resumed run goes on, or warns that it has finished.

    `remaining` holds the unfinished phases of training, and `steps` the steps that the policy and the writer have
    taken.
    """
    if not remaining:
        logger.warning("This run has already finished. To train more, raise 'rounds' or choose another output.")
    elif any(steps.values()):
        phase = remaining[0]
        logger.info("Resuming in round %d, at the %s's step %d.", phase.round, phase.role, steps[phase.role])


def _phase_rows(phase: Phase, count: int, data: PhaseData, folder: OutputFolder, scorer: Scorer) -> list[Any]:
    """Returns the rows that a phase trains on: those that were saved for it, or else `count` new ones.

    New rows are saved, since the weights that made them are gone by the middle of the phase.

    A phase is the policy's or the writer's training in one round.
    """
    rows: list[Any] | None = on_first_process(lambda: folder.read(f"{phase.name}.json"))
    if rows is not None:
        return rows
    recorder = scorer._pipeline.recorder
    if recorder is None:
        raise SettingsError("co-training needs a 'run'")
    is_policy = phase.role == "policy"
    logger.info("Round %d: making %d %s.", phase.round, count, "rubrics" if is_policy else "pairs")
    rows = data.for_policy(phase, count) if is_policy else data.for_writer(phase, count, recorder)
    folder.write(f"{phase.name}.json", rows)
    return rows


def _phase_summaries(setup: Setup, weights: Weights) -> list[dict[str, Any]]:
    """Returns each phase's round and role, with the means of its trainer's log.

    A phase is the training of one role, the policy or the writer, in one round.
    """
    summaries = []
    for phase in phases_of(setup.cotraining):
        log = weights.checkpoints[phase.role].log()
        means = phase_means(log, phase.start, phase.end)
        summaries.append({"round": phase.round, "role": phase.role, **means})
    return summaries


class _PhaseBounds(transformers.TrainerCallback):  # type: ignore[misc]
    """Seeds each step, and has the trainer log, save and stop at the end of the phase."""

    def __init__(self, phase: Phase) -> None:
        self._phase = phase

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # So that a step samples the same, wherever the run was stopped.
        place = f"{args.seed} {self._phase.role} {state.global_step} {args.process_index}"
        transformers.set_seed(random.Random(place).getrandbits(30))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= self._phase.end:
            control.should_log = True
            control.should_save = True
            control.should_training_stop = True


def role_arguments(role: Role, setup: Setup) -> Any:
    """Returns the policy's or the writer's `GRPOConfig`, whose schedule spans its steps in all the rounds."""
    config = setup.config
    cotraining = setup.cotraining
    trl = {key: value for key, value in config.trl.items() if key != "resume_from_checkpoint"}
    if role == "writer":
        trl |= {"max_completion_length": _ROOM_FOR_A_RUBRIC, "chat_template_kwargs": NO_THINKING}
        trl |= cotraining.writer_trl
    trl |= vllm_sampling.sampling_for(role, trl, setup)
    steps_per_round = cotraining.policy_steps if role == "policy" else cotraining.writer_steps
    trl |= {"max_steps": cotraining.rounds * steps_per_round, "shuffle_dataset": False, "ignore_data_skip": True}
    role_config = config.model_copy(update={"trl": trl, "output": config.output / f"{role}-checkpoints"})
    return grpo_arguments(role_config, "trl" if role == "policy" else "writer_trl")


def prompt_count(steps: int, arguments: Any) -> int:
    """Returns the number of prompts that TRL takes in so many steps."""
    passes = arguments.steps_per_generation * arguments.num_iterations
    batches = math.ceil(steps * arguments.gradient_accumulation_steps / passes)
    return int(batches * arguments.generation_batch_size // arguments.num_generations)


def train_phase(
    phase: Phase, rows: list[Any], reward: Callable[..., Any], setup: Setup, weights: Weights, callbacks: list[Any]
) -> None:
    """Trains one role on a new trainer, from its latest step to the end of the phase. Too few rows are repeated.

    A phase is the training of one role, the policy or the writer, in one round. `rows` is the data for all of it.
    """
    arguments = role_arguments(phase.role, setup)
    step = weights.steps[phase.role]
    rows_done = prompt_count(step - phase.start, arguments)
    rows_left = prompt_count(phase.end - step, arguments)
    remaining = list(islice(cycle(rows), rows_done, rows_done + rows_left))
    # The trainer seeds only after it has made the LoRA weights.
    transformers.set_seed(arguments.seed)
    with setup_errors(weights.base(phase.role)):
        trainer = GRPOTrainer(
            weights.base(phase.role),
            [reward],
            arguments,
            train_dataset=Dataset.from_list(remaining, on_mixed_types="use_json"),
            peft_config=lora_arguments(setup.config),
            callbacks=[_PhaseBounds(phase), *callbacks],
        )
    if isinstance(reward, RewardFunction):
        reward.join(trainer)
    show_progress(trainer, f"round {phase.round}, {phase.role}, ")
    role_checkpoint = weights.checkpoints[phase.role].last()
    newest = weights.newest(phase.role)
    if newest != role_checkpoint:
        # The other role has trained the shared weights since, so only the optimizer comes from this one's checkpoint.
        trainer._load_from_checkpoint(str(newest))
        trainer._load_from_checkpoint = lambda *_: None
    try:
        train_from(trainer, str(role_checkpoint) if role_checkpoint else None)
    finally:
        vllm_sampling.disconnect(trainer)
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.free_memory()
