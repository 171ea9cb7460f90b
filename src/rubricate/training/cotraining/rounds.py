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
from rubricate.training.cotraining import vllm_sampling as vllm
from rubricate.training.cotraining.phase_data import PhaseData
from rubricate.training.cotraining.reward import WriterReward
from rubricate.training.cotraining.settings import ROLES, Phase, Role, Setup, phases_of
from rubricate.training.cotraining.warm_up import NO_THINKING, examples_for, warm
from rubricate.training.cotraining.weights import Weights
from rubricate.training.dataset_rows import as_rows
from rubricate.training.folder import Folder, marker_in
from rubricate.writing.request import system_message

_ROOM_FOR_A_RUBRIC = 1024


def run_cotraining(setup: Setup, prompts: list[Prompt], callbacks: list[Any]) -> dict[str, Any]:
    config, cotraining = setup.config, setup.cotraining
    arguments, lora = {role: arguments_for(role, setup) for role in ROLES}, lora_arguments(config)
    policy, writer_name = arguments["policy"], setup.writer or config.model
    weights = Weights(setup, policy.model_init_kwargs)
    system, has_levels = _system_message(setup)
    data = PhaseData(setup, as_rows(prompts, config.system, True, False), system, weights, policy)
    _chat_tokenizer(config.model)
    tokenizer = _chat_tokenizer(writer_name)
    examples = examples_for(cotraining.warm_up, system, has_levels, tokenizer) if cotraining.warm_up else None
    origin = _origin(setup, system, examples) | {"system": system, "has_levels": has_levels}
    folder = Folder(config.output, origin, policy.should_save)
    folder.check()
    if not any(weights.steps.values()):
        folder.check_not_overwritten(*ROLES)
    # No process may write before all have looked.
    policy.distributed_state.wait_for_everyone()
    folder.claim()
    if isinstance(named := config.trl.get("resume_from_checkpoint"), str):
        on_first_process(lambda: weights.rewind(named))
    steps = weights.steps
    remaining = [phase for phase in phases_of(cotraining) if steps[phase.role] < phase.end]
    if policy.should_save:
        _announce(remaining, steps)
        for phase in remaining[1:]:
            folder.remove(f"{phase.name}.json")

    with config.scorer() as scorer:
        folder.keep_judging(scorer)
        if cotraining.warm_up and examples and not on_first_process(weights.warmed_up.exists):
            with setup_errors(writer_name):
                warm(writer_name, examples, cotraining.warm_up, arguments["writer"], lora, weights.warmed_up)
        for phase in remaining:
            count = rows_for(phase.end - phase.start, arguments[phase.role])
            rows = _rows(phase, count, data, folder, scorer)
            is_policy = phase.role == "policy"
            reward = RewardFunction(scorer) if is_policy else WriterReward(scorer, cotraining.margin, cotraining.format)
            train_phase(phase, rows, reward, setup, weights, callbacks)
            if weights.steps[phase.role] < phase.end:
                raise SettingsError(f"the {phase.role} was stopped before the end of round {phase.round}")
            # A trainer is full of cycles, and the next needs its memory.
            del reward
            gc.collect()
    trained = dict.fromkeys(phase.role for phase in phases_of(cotraining))
    for role in trained:
        on_first_process(partial(weights.export, role, config.output / role))
    summary = {role: str(config.output / role) for role in trained} | {"phases": _summaries(setup, weights)}
    folder.write("summary.json", summary)
    return summary


def _system_message(setup: Setup) -> tuple[str, bool]:
    """Returns the writer's, and whether it asks for levels. A resumed writer keeps the one it was trained under."""
    began, own = marker_in(setup.config.output), setup.writer_prompt
    system = system_message(own, setup.writer or setup.config.model)
    if began.get("command") == "cotrain" and (not own or system == began["system"]):
        return began["system"], began["has_levels"]
    return system, "scoring_levels" in system


def _chat_tokenizer(model: str) -> Any:
    with setup_errors(model):
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    if not tokenizer.chat_template:
        raise InputError(f"{model} has no chat template, which co-training needs")
    return tokenizer


def _origin(setup: Setup, system: str, examples: list[Any] | None) -> dict[str, Any]:
    config, cotraining = setup.config, setup.cotraining
    return {
        "command": "cotrain",
        "model": config.model,
        "writer": setup.writer,
        "lora": json.loads(json.dumps(config.lora, default=str)),
        "warm_up": cotraining.warm_up and cotraining.warm_up.model_dump(exclude={"examples"}),
        "warm-up examples": examples and digest([each["completion"] for each in examples]).hex(),
        "policy_steps": cotraining.policy_steps,
        "writer_steps": cotraining.writer_steps,
        "writer_prompt": system if setup.writer_prompt else None,
    }


def _announce(remaining: list[Phase], steps: dict[Any, int]) -> None:
    if not remaining:
        logger.warning("This run has already finished. To train more, raise 'rounds' or choose another output.")
    elif any(steps.values()):
        phase = remaining[0]
        logger.info("Resuming in round %d, at the %s's step %d.", phase.round, phase.role, steps[phase.role])


def _rows(phase: Phase, count: int, data: PhaseData, folder: Folder, scorer: Scorer) -> list[Any]:
    """Saved, since the weights that made them are gone by the middle of the phase."""
    rows: list[Any] | None = on_first_process(lambda: folder.read(f"{phase.name}.json"))
    if rows is None:
        if (recorder := scorer._pipeline.recorder) is None:
            raise SettingsError("co-training needs a 'run'")
        logger.info("Round %d: making %d %s.", phase.round, count, "rubrics" if phase.role == "policy" else "pairs")
        is_policy = phase.role == "policy"
        rows = data.for_policy(phase, count) if is_policy else data.for_writer(phase, count, recorder)
        folder.write(f"{phase.name}.json", rows)
    return rows


def _summaries(setup: Setup, weights: Weights) -> list[dict[str, Any]]:
    means = {p: phase_means(weights.checkpoints[p.role].log(), p.start, p.end) for p in phases_of(setup.cotraining)}
    return [{"round": phase.round, "role": phase.role, **figures} for phase, figures in means.items()]


class _Bounds(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, phase: Phase) -> None:
        self._phase = phase

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # So that a step samples the same, wherever the run was stopped.
        place = f"{args.seed} {self._phase.role} {state.global_step} {args.process_index}"
        transformers.set_seed(random.Random(place).getrandbits(30))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= self._phase.end:
            control.should_log = control.should_save = control.should_training_stop = True


def arguments_for(role: Role, setup: Setup) -> Any:
    config, cotraining = setup.config, setup.cotraining
    trl = {key: value for key, value in config.trl.items() if key != "resume_from_checkpoint"}
    if role == "writer":
        trl |= {"max_completion_length": _ROOM_FOR_A_RUBRIC, "chat_template_kwargs": NO_THINKING}
        trl |= cotraining.writer_trl
    trl |= vllm.sampling_for(role, trl, setup)
    steps = cotraining.rounds * (cotraining.policy_steps if role == "policy" else cotraining.writer_steps)
    trl |= {"max_steps": steps, "shuffle_dataset": False, "ignore_data_skip": True}
    own = config.model_copy(update={"trl": trl, "output": config.output / f"{role}-checkpoints"})
    return grpo_arguments(own, "trl" if role == "policy" else "writer_trl")


def rows_for(steps: int, arguments: Any) -> int:
    """Returns the prompts that TRL takes in so many steps."""
    passes = arguments.steps_per_generation * arguments.num_iterations
    batches = math.ceil(steps * arguments.gradient_accumulation_steps / passes)
    return int(batches * arguments.generation_batch_size // arguments.num_generations)


def train_phase(
    phase: Phase, rows: list[Any], reward: Callable[..., Any], setup: Setup, weights: Weights, callbacks: list[Any]
) -> None:
    arguments, step = arguments_for(phase.role, setup), weights.steps[phase.role]
    done = rows_for(step - phase.start, arguments)
    remaining = list(islice(cycle(rows), done, done + rows_for(phase.end - step, arguments)))
    # The trainer seeds only after it has made the LoRA weights.
    transformers.set_seed(arguments.seed)
    with setup_errors(weights.base(phase.role)):
        trainer = GRPOTrainer(
            weights.base(phase.role),
            [reward],
            arguments,
            train_dataset=Dataset.from_list(remaining, on_mixed_types="use_json"),
            peft_config=lora_arguments(setup.config),
            callbacks=[_Bounds(phase), *callbacks],
        )
    if isinstance(reward, RewardFunction):
        reward.join(trainer)
    show_progress(trainer, f"round {phase.round}, {phase.role}, ")
    own, newest = weights.checkpoints[phase.role].last(), weights.newest(phase.role)
    if newest != own:
        # The other role has trained the shared weights since, so only the optimizer comes from this one's checkpoint.
        trainer._load_from_checkpoint(str(newest))
        trainer._load_from_checkpoint = lambda *_: None
    try:
        train_from(trainer, str(own) if own else None)
    finally:
        vllm.disconnect(trainer)
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.free_memory()
