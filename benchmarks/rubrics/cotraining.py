"""A small writer: warmed up on a capable model's rubrics, trained on pairs, and then in the loop with no labels.

Run the stages in the order in which they are listed. Each leaves its result in the output folder.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer

from benchmarks.rubrics.written import CACHE, labelled, report, written
from benchmarks.support.capable import LONGEST_WAIT
from benchmarks.support.common import data_file
from benchmarks.support.preferences import SETS, Pair, interval, judged, part_of
from benchmarks.support.small_training import answers_of, in_precision, save_rows
from rubricate.inputs.rubrics.criteria import rubric_data
from rubricate.training import cotrain
from rubricate.training.arguments import lora_arguments
from rubricate.training.cotraining.rounds import role_arguments
from rubricate.training.cotraining.settings import load_setup
from rubricate.training.cotraining.warm_up import run_warm_up, warm_up_examples

POLICY, WRITER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
# A writer that is trained needs no instructions, and reads a short message sooner.
SYSTEM = "Write a rubric for replies to the user's message, as JSON."
LARGER_WRITER = "HuggingFaceTB/SmolLM3-3B"
WRITERS = {"warmed up": "on-pairs/warmed-up", "trained on pairs": "on-pairs/writer", "after the loop": "loop/writer"}
HELD_OUT, MOST_CHARACTERS, TOKENS = 40, 250, 48
PAIRS_OF_A_PROMPT = 4
PATIENT = {"timeout": LONGEST_WAIT, "concurrency": 256}
WARM_UP = {"examples": "examples.jsonl", "max_criteria": 3}
WRITER_TRL = {
    "learning_rate": 2e-4,
    "max_completion_length": 192,
    "min_p": 0.03,
    "gradient_accumulation_steps": 2,
    # Scaled by its own group, a difference of 0.001 in margin would teach as much as one of 0.5.
    "scale_rewards": "batch",
}


def seed_prompts() -> list[str]:
    tasks = [json.loads(line) for line in data_file("self_instruct_seeds.jsonl").splitlines()]
    prompts = [f"{task['instruction']}\n\n{task['instances'][0]['input']}".strip() for task in tasks]
    short = [prompt for prompt in prompts if len(prompt) <= MOST_CHARACTERS]
    return random.Random(0).sample(short, len(short))


def tuning_pairs() -> list[Pair]:
    return [pair for read in SETS.values() for pair in part_of(read(), "tune", each=PAIRS_OF_A_PROMPT)]


def examples(options: argparse.Namespace) -> None:
    prompts = list(dict.fromkeys([pair.prompt for pair in tuning_pairs()] + seed_prompts()[HELD_OUT:]))
    rubrics = written(prompts, writer=options.capable, writer_url=options.base_url, **PATIENT)
    rows = ({"prompt": prompt, "rubric": rubric_data(rubric)} for prompt, rubric in zip(prompts, rubrics, strict=True))
    save_rows(options.output / "examples.jsonl", rows)


def on_pairs(options: argparse.Namespace) -> None:
    save_rows(options.output / "pairs.jsonl", (pair._asdict() for pair in tuning_pairs()))
    warm_up = WARM_UP | {"steps": 80, "learning_rate": 7e-4}
    schedule = {"rounds": options.rounds, "policy_steps": 0, "writer_steps": 8, "format": 0}
    _train("on-pairs", {"model": WRITER}, schedule | {"preferences": "pairs.jsonl", "warm_up": warm_up}, options)


def larger(options: argparse.Namespace) -> None:
    """Warms up a writer that knows more, and measures it. Two cores cannot also take it through GRPO."""
    schedule = {"policy_steps": 0, "preferences": "pairs.jsonl"}
    schedule["warm_up"] = WARM_UP | {"steps": 120, "batch_size": 1, "learning_rate": 2e-4}
    setup = load_setup(_config_file("larger", {"model": LARGER_WRITER}, schedule, options), None, None)
    folder = options.output / "larger/warmed-up"
    if not folder.exists():
        warm_up = setup.cotraining.warm_up
        rows = warm_up_examples(warm_up, SYSTEM, False, AutoTokenizer.from_pretrained(LARGER_WRITER))
        run_warm_up(LARGER_WRITER, rows, warm_up, role_arguments("writer", setup), lora_arguments(setup.config), folder)
    _measure({"the larger writer, warmed up": folder}, options)


def loop(options: argparse.Namespace) -> None:
    save_rows(options.output / "prompts.jsonl", ({"prompt": prompt} for prompt in seed_prompts()[HELD_OUT:]))
    models = {"model": POLICY, "writer": WRITERS["trained on pairs"], "prompts": "prompts.jsonl"}
    schedule = {"rounds": options.rounds, "policy_steps": 8, "writer_steps": 4, "min_age": 6, "format": 0}
    _train("loop", models, schedule, options)


def _train(name: str, models: dict[str, str], schedule: dict[str, Any], options: argparse.Namespace) -> None:
    print(cotrain(_config_file(name, models, schedule, options))["phases"], flush=True)


def _config_file(name: str, models: dict[str, str], schedule: dict[str, Any], options: argparse.Namespace) -> Path:
    (options.output / "system.txt").write_text(SYSTEM, encoding="utf-8")
    trl = {"learning_rate": 3e-4, "lr_scheduler_type": "constant", "logging_steps": 2, "save_steps": 4}
    trl |= {"num_generations": 4, "per_device_train_batch_size": 8, "max_completion_length": TOKENS}
    config = models | {"writer_prompt": "system.txt", "lora": True, "output": name}
    config |= {"mode": "criteria", "guard": False, "dtype": options.dtype, "cache": str(options.cache.resolve())}
    config |= {"trl": trl | in_precision(options.dtype), "cotrain": schedule | {"writer_trl": WRITER_TRL}}
    file = options.output / f"{name}.yaml"
    file.write_text(json.dumps(config), encoding="utf-8")
    return file


def writers(options: argparse.Namespace) -> None:
    folders = {name: options.output / folder for name, folder in WRITERS.items()}
    _measure({name: folder for name, folder in folders.items() if folder.exists()}, options)


def _measure(folders: dict[str, Path], options: argparse.Namespace) -> None:
    """Sets each writer beside no rubric, and beside the one before it."""
    pairs, judging = labelled(options.part), {"dtype": options.dtype, "cache": options.cache}
    unaided, _ = judged(list(pairs), mode="whole", **judging)
    before = None
    for name, folder in folders.items():
        writing = {"writer": folder, "writer_prompt": options.output / "system.txt"}
        written([pair.prompt for pair in pairs], **writing, **judging)
        right, scored = judged(list(pairs), **writing, **judging)
        margins = [(chosen.reward or 0) - (rejected.reward or 0) for chosen, rejected in scored]
        report(name, right, pairs)
        report("  its lead over no rubric", np.subtract(right, unaided), pairs)
        if before:
            report("  its lead over the one before", np.subtract(right, before[0]), pairs)
            report("  its gain in margin", np.subtract(margins, before[1]), pairs)
        before = right, margins


def policy(options: argparse.Namespace) -> None:
    """The loop prefers a newer answer to an older one. A capable judge says how often that is right."""
    prompts = seed_prompts()[:HELD_OUT]
    newer, older = (
        answers_of(model, prompts, TOKENS, options.dtype) for model in (options.output / "loop/policy", POLICY)
    )
    pairs = list(map(Pair, prompts, newer, older))
    right, _ = judged(pairs, judge=options.capable, base_url=options.base_url, mode="rank", orders=2, **PATIENT)
    print(f"The trained policy's answer beats the untrained one's in {interval(right, prompts)}")


def main() -> None:
    stages = {stage.__name__: stage for stage in (examples, on_pairs, loop, writers, policy, larger)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=stages)
    parser.add_argument(
        "--capable", default="recorded", help="The model that writes the examples, and judges policies."
    )
    parser.add_argument("--base-url", help="Its server.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--cache", type=Path, default=CACHE)
    parser.add_argument("--output", type=Path, default=Path("runs/cotraining"))
    options = parser.parse_args()
    stages[options.stage](options)


if __name__ == "__main__":
    main()
