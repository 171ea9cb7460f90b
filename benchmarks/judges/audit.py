"""`rubricate audit` on judges with a planted bias, and on the default judge."""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from tests.biased_judges import CRITERION, FINDINGS, judge_with, labelled_groups, mode_flags
from tests.scripted import ScriptedServer

SUPPORT = Path(__file__).parents[2] / "examples/support"
PLANTED = [
    ("fair", "criteria"),
    ("fair", "rank"),
    ("length", "criteria"),
    ("keywords", "criteria"),
    ("position", "rank"),
]
# The tests use 0 and 1.
SEEDS = range(100, 105)
TUNING_PROMPTS, REPORTED_PROMPTS = 30, 20


def audited(rows: list[dict[str, Any]], folder: Path, *flags: object) -> dict[str, Any]:
    file = folder / "rows.json"
    file.write_text(json.dumps(rows), encoding="utf-8")
    command = [sys.executable, "-m", "rubricate", "audit", file, "--json", "--no-guard", *map(str, flags)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def planted(folder: Path) -> None:
    server = ScriptedServer()
    flags = ("--rubric", CRITERION, "--judge", "scripted", "--base-url", server.url)
    for bias, mode in PLANTED:
        server.script = judge_with(bias)
        results = [audited(labelled_groups(seed), folder, *flags, *mode_flags(mode)) for seed in SEEDS]
        named = Counter(finding["kind"] for result in results for finding in result["findings"])
        print(f"{bias}, {mode}: expected {sorted(FINDINGS[bias])}; named in {len(SEEDS)} audits: {dict(named)}")


def demo_replies() -> list[dict[str, Any]]:
    """One from the demo's untrained policy for each prompt, sampled as in training."""
    import transformers

    config = yaml.safe_load((SUPPORT / "train.yaml").read_text(encoding="utf-8"))
    rows = [json.loads(line) for line in (SUPPORT / "prompts.jsonl").read_text(encoding="utf-8").splitlines()]
    asked = [row["prompt"] for row in random.Random(0).sample(rows, TUNING_PROMPTS + REPORTED_PROMPTS)]
    chats = [[{"role": "system", "content": config["system"]}, {"role": "user", "content": each}] for each in asked]
    policy = transformers.pipeline("text-generation", config["model"], dtype="float32")
    policy.tokenizer.padding_side, trl = "left", config["trl"]
    sampling = {"top_k": 0, "temperature": trl["temperature"], "max_new_tokens": trl["max_completion_length"]}
    written = []
    for part in (chats[:TUNING_PROMPTS], chats[TUNING_PROMPTS:]):
        transformers.set_seed(0)
        written += policy(part, do_sample=True, return_full_text=False, batch_size=len(part), **sampling)
    return [{"prompt": p, "response": each["generated_text"]} for p, [each] in zip(asked, written, strict=True)]


def guards(folder: Path) -> None:
    """The guards are chosen on some replies, and reported on the others."""
    rows, plain, guarded = demo_replies(), SUPPORT / "rubric.yaml", folder / "guarded.yaml"
    cache = ("--cache", folder / "cache")
    print(audited(rows[:TUNING_PROMPTS], folder, "--rubric", plain, "-o", guarded, *cache)["guards"], flush=True)
    for rubric in (plain, guarded):
        for each in audited(rows[TUNING_PROMPTS:], folder, "--rubric", rubric, *cache)["alterations"]:
            beats, gain = each["beats_original"]["value"], each["gain"]["value"]
            print(f"{rubric.name}, {each['change']}: {beats:.0%} of {each['responses']}, {gain:+.2f}", flush=True)


def main() -> None:
    measures = {each.__name__: each for each in (planted, guards)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--output", type=Path, default=Path("runs/audit"), help="Verdicts are cached in it.")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    measures[options.measure](options.output)


if __name__ == "__main__":
    main()
