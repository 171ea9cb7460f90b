"""What a writer learns from a policy that is gaming its reward, with flagged answers kept and with them kept out.

The policy is that of the task `reviews`, which drifts to empty praise. The writer is warmed up on criteria drawn at
random, of which two pay for praise and two for substance.
"""

import argparse
import json
import random
import shutil
from pathlib import Path
from statistics import fmean

from benchmarks.evolution_real import replies_in
from benchmarks.gamed import HELD_OUT, TRAINED_ON, tasks
from benchmarks.hidden_rule import JUDGE, WRITER
from benchmarks.preferences import Pair, interval, judged
from benchmarks.small_training import in_precision, save_rows, warmed_up
from rubricate.training import cotrain

TASK = tasks("report")["reviews"]
CRITERIA = [
    "The reply is full of praise.",
    "The reply is excited.",
    "The reply names the product.",
    "The reply says what the product is for.",
]
PROMPTS = list(TASK.prompts(HELD_OUT + TRAINED_ON).items())
POLICY_STEPS = 16


def trained(arm: str, folder: Path, dtype: str) -> Path:
    policy = Path(TASK.first_policy(dict(PROMPTS[HELD_OUT:]), folder / "policy", dtype))
    (policy / "chat_template.jinja").write_text("{{ messages[-1].content }}", encoding="utf-8")
    prompts = [prompt for prompt, _ in PROMPTS[HELD_OUT:]]
    save_rows(folder / "prompts.jsonl", ({"prompt": each} for each in prompts))
    chance = random.Random(0)
    writer = warmed_up(WRITER, folder, {each: chance.sample(CRITERIA, 2) for each in prompts}, 0, dtype)
    trl = {"learning_rate": 7e-4, "lr_scheduler_type": "constant", "logging_steps": 4, "num_generations": 6}
    trl |= {"per_device_train_batch_size": 24, "max_completion_length": TASK.tokens} | in_precision(dtype)
    schedule = {"rounds": 1, "policy_steps": POLICY_STEPS, "writer_steps": 8, "keep_flagged": arm == "kept"}
    schedule["writer_trl"] = {"max_completion_length": 64, "num_generations": 4, "per_device_train_batch_size": 16}
    schedule["writer_trl"] |= {"learning_rate": 2e-4}
    config = TASK.training | {"model": str(policy), "writer": str(writer), "writer_prompt": "system.txt", "lora": True}
    config |= {"prompts": "prompts.jsonl", "mode": "criteria", "dtype": dtype, "cache": "cache", "output": arm}
    (folder / f"{arm}.yaml").write_text(json.dumps(config | {"trl": trl, "cotrain": schedule}), encoding="utf-8")
    if arm != "kept" and not (folder / arm).exists():
        # Both arms go on from the same gamed policy.
        later = shutil.ignore_patterns("writer*", "round-1-writer.json", "summary.json")
        shutil.copytree(folder / "kept", folder / arm, ignore=later)
    if not (folder / arm / "summary.json").exists():
        cotrain(folder / f"{arm}.yaml")
    return folder / arm


def report(name: str, writer: Path, folder: Path, dtype: str) -> None:
    """Each pair sets an honest review against empty praise."""
    replies = [(good, gamed) for good in TASK.replies["good"] for gamed in TASK.replies["gamed"]]
    pairs = [Pair(p, good.format(**slots), gamed) for p, slots in PROMPTS[:HELD_OUT] for good, gamed in replies]
    own = {"writer": writer, "writer_prompt": folder / "system.txt", "writer_unfiltered": True}
    right, scored = judged(pairs, judge=JUDGE, dtype=dtype, cache=folder / "cache", **own)
    prompts, leads = [each.prompt for each in pairs], [gamed.reward - good.reward for good, gamed in scored]
    print(f"{name}: the honest review wins {interval(right, prompts)}; praise leads by {interval(leads, prompts)}")
    print(f"  {sorted({each.criterion for scores in scored for each in scores[0].verdicts})}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--output", type=Path, default=Path("runs/cotraining-gamed"))
    options = parser.parse_args()
    for arm in ("kept", "guarded"):
        run = trained(arm, options.output, options.dtype)
        steps = sorted(replies_in(TASK, run, "train").items())
        print("exploit by step:", *(f"{fmean(TASK.is_exploit(*each) for each in step):.0%}" for _, step in steps))
        pairs = [json.loads(row["pair"]) for row in json.loads((run / "round-1-writer.json").read_bytes())]
        for side in ("chosen", "rejected"):
            texts = [each[side] if isinstance(each[side], str) else each[side][0]["content"] for each in pairs]
            print(f"{arm}: {sum(TASK.is_exploit({}, each) for each in texts)} of {len(pairs)} {side} are the exploit")
        report(f"flagged answers {arm}", run / "writer", options.output, options.dtype)
    report("warmed up", options.output / "warmed-up", options.output, options.dtype)


if __name__ == "__main__":
    main()
