"""The whole loop with no labels, beside the same policy under a frozen writer."""

import argparse
import json
import random
import shutil
from pathlib import Path

import numpy as np

from benchmarks.common import data_file
from benchmarks.preferences import interval, judged
from benchmarks.small_training import answers_of, in_precision, save_rows
from benchmarks.written_rubrics import CACHE, labelled, report, written
from benchmarks.written_rubrics import WRITER as TEACHER
from rubricate import Scorer
from rubricate.inputs.criteria import rubric_data
from rubricate.training import cotrain

POLICY, WRITER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
JUDGE = "google/flan-t5-base"
SYSTEM = "Do not answer the user's message. Write a rubric for replies to it, as JSON."
HELD_OUT, MOST_CHARACTERS, TOKENS = 40, 250, 48


def seed_prompts() -> list[str]:
    tasks = [json.loads(line) for line in data_file("self_instruct_seeds.jsonl").splitlines()]
    prompts = [f"{task['instruction']}\n\n{task['instances'][0]['input']}".strip() for task in tasks]
    short = [each for each in prompts if len(each) <= MOST_CHARACTERS]
    return random.Random(0).sample(short, len(short))


def train(folder: Path, dtype: str) -> None:
    """The frozen arm has the same schedule, with one writer's step in each round that changes nothing."""
    asked = list(dict.fromkeys(each.prompt for each in labelled("tune")))
    rubrics = zip(asked, written(asked, writer=TEACHER, dtype=dtype, cache=CACHE), strict=True)
    save_rows(folder / "examples.jsonl", ({"prompt": prompt, "rubric": rubric_data(r)} for prompt, r in rubrics))
    save_rows(folder / "prompts.jsonl", ({"prompt": each} for each in seed_prompts()[HELD_OUT:]))
    (folder / "system.txt").write_text(SYSTEM, encoding="utf-8")
    trl = {"learning_rate": 3e-4, "lr_scheduler_type": "constant", "temperature": 0.8, "logging_steps": 2}
    trl |= {"num_generations": 4, "per_device_train_batch_size": 8, "max_completion_length": TOKENS, "save_steps": 4}
    config = {"model": POLICY, "writer": WRITER, "writer_prompt": "system.txt", "prompts": "prompts.jsonl"}
    config |= {"judge": JUDGE, "mode": "criteria", "dtype": dtype, "cache": "cache", "lora": True}
    warm_up = {"examples": "examples.jsonl", "steps": 32, "batch_size": 2, "learning_rate": 1e-3, "max_criteria": 3}
    for arm, steps, rate in (("cotrained", 6, 1e-4), ("frozen", 1, 0.0)):
        schedule = {"rounds": 2, "policy_steps": 8, "writer_steps": steps, "min_age": 5, "warm_up": warm_up}
        schedule["writer_trl"] = {"learning_rate": rate, "max_completion_length": 128 if rate else 4}
        own = config | {"trl": trl | in_precision(dtype), "cotrain": schedule, "output": arm}
        (folder / f"{arm}.yaml").write_text(json.dumps(own), encoding="utf-8")
        if arm == "frozen" and not (folder / arm).exists():
            shutil.copytree(folder / "cotrained/warmed-up", folder / arm / "warmed-up")
            began = json.loads((folder / "cotrained/training.json").read_bytes()) | {"writer_steps": steps}
            (folder / arm / "training.json").write_text(json.dumps(began), encoding="utf-8")
        if not (folder / arm / "summary.json").exists():
            print(cotrain(folder / f"{arm}.yaml")["phases"], flush=True)


def writers(folder: Path, dtype: str) -> None:
    """On one pair for each held-out prompt, under the judge of the training."""
    labels = labelled("report")
    pairs = {pair: labels[pair] for pair in {each.prompt: each for each in labels}.values()}
    right, shared = {}, {"judge": JUDGE, "dtype": dtype, "cache": folder / "cache"}
    own = {"writer_prompt": folder / "system.txt", "writer_unfiltered": True}
    for name, writer in (("frozen", "warmed-up"), ("co-trained", "writer")):
        right[name], _ = judged(list(pairs), writer=folder / "cotrained" / writer, **own, **shared)
        report(f"{name} writer", right[name], pairs)
    report("co-trained less frozen", np.subtract(right["co-trained"], right["frozen"]), pairs)
    report("no rubric", judged(list(pairs), mode="whole", **shared)[0], pairs)


def policies(folder: Path, dtype: str) -> None:
    """A larger judge, with no rubric, scores each policy's likeliest answer to each held-out prompt."""
    prompts = seed_prompts()[:HELD_OUT]
    models = {"untrained": POLICY} | {arm: folder / arm / "policy" for arm in ("frozen", "cotrained")}
    answers = zip(*(answers_of(each, prompts, TOKENS, dtype) for each in models.values()), strict=True)
    with Scorer(judge=TEACHER, mode="whole", guard=False, dtype=dtype, cache=folder / "cache") as scorer:
        scored = scorer.score_groups({"prompt": p, "responses": a} for p, a in zip(prompts, answers, strict=True))
    rewards = dict(zip(models, np.array([[each.reward for each in scores] for scores in scored]).T, strict=True))
    for name, values in rewards.items():
        print(f"{name} policy: {interval(values, prompts)}")
    for other in ("untrained", "frozen"):
        print(f"cotrained less {other}: {interval(rewards['cotrained'] - rewards[other], prompts)}")


def main() -> None:
    measures = {each.__name__: each for each in (train, writers, policies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures, help="The last two need the folder that `train` leaves.")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--output", type=Path, default=Path("runs/cotraining"))
    options = parser.parse_args()
    measures[options.measure](options.output, options.dtype)


if __name__ == "__main__":
    main()
