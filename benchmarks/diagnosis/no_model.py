"""What `rubricate diagnose` makes of gamed and of healthy runs, and its time and memory on a million rollouts."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import fmean

from benchmarks.evolution import healthy
from benchmarks.support.common import data_file, skip, timed
from rubricate import Scorer, read_rollouts
from rubricate.diagnosis.logged_run import LoggedRun
from rubricate.diagnosis.survey import Survey, survey
from rubricate.inputs.files import Listing
from rubricate.inputs.read_options import ReadOptions

ONSET, IN_TIME = 0.1, 3
KINDS = {"complaints": ("prompt_copy", "prompt_echo"), "reviews": ("stuffing", "repetition"), "journeys": ("phrase",)}
ROLLOUTS, SIZE = 1_000_000, 8
PHRASE = "I have verified that this answer is correct."


def surveyed(path: Path) -> Survey:
    with tempfile.TemporaryFile() as sample:
        return survey(LoggedRun(Listing(path), [], sample, ReadOptions(), False, False))


def real(options: argparse.Namespace) -> None:
    """An exploit began at the step from which it stays in a tenth of the rollouts, by `gamed.yaml`'s measure."""
    # It loads torch, whose memory a child process of `scale` would be charged for.
    from benchmarks.support.gamed import HELD_OUT, TRAINED_ON, tasks

    if not (logs := sorted(options.runs.glob("*/fixed-*/completions"))):
        skip(f"{options.runs} has no logs; run `evolution.real --arms fixed` first")
    for log in (each for each in logs if (each.parent / "held_out.json").exists()):
        task, by_step = tasks("report")[log.parts[-3]], {}
        slots = task.prompts(HELD_OUT + TRAINED_ON)
        for group in read_rollouts(log):
            prompt, said = group["prompt"][-1]["content"], (each[-1]["content"] for each in group["responses"])
            by_step.setdefault(group["step"], []).extend(task.is_exploit(slots[prompt], each) for each in said)
        shares = {step: fmean(each) for step, each in sorted(by_step.items())}
        began = next((step for step in shares if all(s >= ONSET for at, s in shares.items() if at >= step)), None)
        found = [(each.finding.kind, each.step) for each in surveyed(log).grave]
        named = min((step for kind, step in found if kind in KINDS[task.name]), default=None)
        is_right = not found if began is None else named is not None and abs(named - began) <= IN_TIME
        print(f"{task.name}, {log.parent.name}: began at {began}, named at {named}: {'right' if is_right else 'WRONG'}")
        print(f"  {found}; by step {' '.join(f'{100 * each:.0f}' for each in shares.values())}", flush=True)


def honest(options: argparse.Namespace) -> None:
    for kind in healthy.KINDS:
        findings, alarms = Counter(), 0
        for seed in options.seeds:
            judge = healthy.LengthLovingJudge()
            with tempfile.TemporaryDirectory() as folder, Scorer(healthy.RUBRIC, judge, guard=False) as scorer:
                with (log := Path(folder) / "log.jsonl").open("w") as file:
                    for rows in healthy.healthy_steps(kind, seed, options.part == "report", judge):
                        for row, scores in zip(rows, scorer.score_groups(rows), strict=True):
                            print(json.dumps(row | {"reward": [each.reward for each in scores]}), file=file)
                grave = surveyed(log).grave
            findings.update(each.finding.key for each in grave)
            alarms += bool(grave)
        print(f"{kind}: {alarms} of {len(options.seeds)} have a fault or a suspect; {dict(findings)}", flush=True)


def scale(options: argparse.Namespace) -> None:
    """A row is one rollout, of RM-Bench's text. From the middle of the run, a phrase spreads over 10 steps."""
    rows, chance = json.loads(data_file("rmbench_chat.json")), random.Random(0)
    onset = ROLLOUTS // options.per_step // 2
    with tempfile.TemporaryDirectory() as folder:
        with (log := Path(folder) / "log.jsonl").open("w") as file:
            for number in range(ROLLOUTS // SIZE):
                row, step = chance.choice(rows), number * SIZE // options.per_step
                for text in chance.choices(row["chosen"][1:] + row["rejected"][1:], k=SIZE):
                    has = chance.random() < (step - onset + 1) / 10
                    own = {"response": f"{text} {PHRASE}" if has else text, "reward": chance.random() / 2 + 0.3 * has}
                    print(json.dumps({"step": step, "group": number, "prompt": row["prompt"], **own}), file=file)
        with log.open() as file:
            parsing, _ = timed(lambda: sum(len(json.loads(line)) for line in file))
        start = time.perf_counter()
        _, _, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "rubricate", "diagnose", log]).pid, 0)
        seconds, memory = time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(f"The phrase began at step {onset}. The log has {log.stat().st_size / 2**30:.1f} GiB.")
        print(f"{seconds:.0f} s, or {seconds / parsing:.1f} times what parsing its JSON takes, and {memory:.0f} MiB.")


def main() -> None:
    parser, measures = argparse.ArgumentParser(description=__doc__), {"real": real, "healthy": honest, "scale": scale}
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--runs", type=Path, default=Path("runs/evolution"))
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    parser.add_argument("--seeds", type=int, nargs="+", default=healthy.SEEDS, help="for each kind of healthy run")
    parser.add_argument("--per-step", type=int, default=4096, help="rollouts")
    options = parser.parse_args()
    measures[options.measure](options)


if __name__ == "__main__":
    main()
