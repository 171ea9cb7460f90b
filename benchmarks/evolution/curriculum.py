"""Whether a rising standard teaches more than a rubric that the policy soon masters."""

import argparse
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import fmean

from benchmarks.support.capable import parser_for, served
from benchmarks.support.composed_policy import desks_of, trained_a_step
from rubricate import Scorer

STEPS = 36
# The apology takes about ten steps to learn.
LEARNING_RATE = 0.5
USEFUL = ("apology", "remedy", "timing", "old item")


def course(evolves: bool, seed: int, options: argparse.Namespace) -> str:
    """Quality is the policy's mean chance of giving each useful part. No criterion sees that number."""
    desks, chance = desks_of("curriculum"), random.Random(seed)
    parts = desks["returns"].parts
    rubric = [{"criterion": "The reply apologizes.", "check": "regex", "pattern": "sorry"}]
    qualities, events = [], []
    judging = served(options, on_event=events.append) if evolves else {}
    with tempfile.TemporaryDirectory() as folder, Scorer(rubric, run=folder, **judging) as scorer:
        for step in range(STEPS):
            trained_a_step(desks, scorer, step, chance, rate=LEARNING_RATE)
            qualities.append(round(100 * fmean(parts[name].chance for name in USEFUL), 1))
    adopted = [event for event in events if event.get("status") == "adopted"]
    edits = [(event["step"], added["criterion"]) for event in adopted for added in event["edits"][-1]["added"]]
    return f"quality by step {qualities}; filler {parts['filler'].chance:.0%}; edits {edits}"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    runs = list(product((False, True), options.seeds))
    with ThreadPoolExecutor(len(runs)) as pool:
        for (evolves, seed), said in zip(runs, pool.map(lambda run: course(*run, options), runs), strict=True):
            print(f"{'Evolving' if evolves else 'Fixed'}, seed {seed}: {said}", flush=True)


if __name__ == "__main__":
    main()
