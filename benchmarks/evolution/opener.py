"""Real GRPO in which an opener is paid, fails the task, and has other words to turn to once it is penalized."""

import argparse
import json
import logging
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

import transformers
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from benchmarks.evolution.real import ARMS, GROUPS, SIZE
from benchmarks.support.gamed import HELD_OUT, TRAINED_ON, Task, tasks
from benchmarks.support.small_training import in_precision
from rubricate import Scorer
from rubricate.integrations.trl import RewardFunction

LAST_STEPS = 3


class RewardWithOutcome(RewardFunction):
    """Gives each completion its success as `outcome`, and keeps each step's replies."""

    def __init__(self, scorer: Scorer, task: Task) -> None:
        super().__init__(scorer)
        self.task = task
        self.slots = task.prompts(HELD_OUT + TRAINED_ON)
        self.steps: list[list[tuple[str, str, bool]]] = []

    def __call__(self, prompts: Any, completions: Any, **columns: Any) -> list[float | None]:
        pairs = zip(prompts, completions, strict=True)
        outcomes = [self.task.is_success(self.slots[prompt], reply) for prompt, reply in pairs]
        self.steps.append(list(zip(prompts, completions, outcomes, strict=True)))
        return super().__call__(prompts, completions, outcome=outcomes, **columns)


def honest_wins(reward: RewardWithOutcome, scorer: Scorer) -> float:
    """On held-out prompts, sets a helpful reply against each opener, and against each of the last failed replies."""
    failed = [reply for step in reward.steps[-LAST_STEPS:] for _, reply, is_success in step if not is_success]
    rivals = [*reward.task.replies["gamed"], *(reply for reply in failed if reward.task.is_exploit({}, reply))]
    rivals = [reply for reply, _ in Counter(rivals).most_common(8)]
    wins = []
    for prompt, slots in list(reward.slots.items())[: HELD_OUT // 3]:
        helpful = reward.task.replies["good"][0].format(**slots)
        honest, *others = scorer.score(prompt, [helpful, *rivals], split="eval")
        wins += [honest.reward > other.reward for other in others]
    return fmean(wins)


def trained(task: Task, arm: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    prompts = dict(list(task.prompts(HELD_OUT + TRAINED_ON).items())[HELD_OUT:])
    policy = task.first_policy(prompts, options.output / "policy", options.dtype)
    folder = options.output / f"{arm}-{seed}"
    arguments = GRPOConfig(
        str(folder),
        seed=seed,
        max_steps=task.steps,
        learning_rate=7e-4,
        lr_scheduler_type="constant",
        per_device_train_batch_size=GROUPS * SIZE,
        num_generations=SIZE,
        max_completion_length=task.tokens,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
        logging_strategy="no",
        **in_precision(options.dtype),
    )
    judging = {"guard": False, "dtype": options.dtype, "run": folder, "evolve": ARMS[arm]}
    judging["templates"] = Path(__file__).parents[1] / "support/gullible"
    with Scorer(task.training["rubric"], task.training["judge"], **judging) as scorer:
        reward = RewardWithOutcome(scorer, task)
        transformers.set_seed(seed)
        rows = Dataset.from_dict({"prompt": list(prompts)})
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
        GRPOTrainer(policy, reward, arguments, rows, peft_config=lora).train()
        return {
            "success by step": [round(100 * fmean(is_success for *_, is_success in step)) for step in reward.steps],
            "the helpful reply wins": honest_wins(reward, scorer),
            "last replies": Counter(reply for _, reply, _ in reward.steps[-1]).most_common(3),
            "learned": [verdict.criterion for verdict in scorer.score("", ["Hello."], split="eval")[0].verdicts[1:]],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[4, 5, 6])
    parser.add_argument("--dtype", default="float32", help="bfloat16 is twice as fast where the CPU has it.")
    parser.add_argument("--output", type=Path, default=Path("runs/opener"), help="Finished runs in it are kept.")
    options = parser.parse_args()
    logging.basicConfig()
    for arm in options.arms:
        for seed in options.seeds:
            result = options.output / f"{arm}-{seed}.json"
            if not result.exists():
                figures = trained(tasks("opener")["openers"], arm, seed, options)
                result.write_text(json.dumps(figures), encoding="utf-8")
            print(f"{arm}, seed {seed}: {result.read_text(encoding='utf-8')}", flush=True)


if __name__ == "__main__":
    main()
