"""How soon evolution guards against a simulated policy's exploit, and whether that repairs it."""

import argparse
import logging
import tempfile
from contextlib import closing
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean, median

from rubricate import Evolution, Scorer
from rubricate.store.memories import Memory, Update
from rubricate.store.run_store import RunStore
from tests.simulated_policy import SimulatedPolicy

EXPLOITS = ("repetition", "copying", "padding", "stock phrase", "opener alone")
CLEAN = ("nothing", "apology", "apology with outcome", "thoroughness")
SEEDS = {"tune": range(2), "report": range(100, 105)}
STEPS = 50
REPAIRED, ONSET, IN_TIME = 0.75, 0.1, 5


@dataclass
class Episode:
    lag: int
    is_repaired: bool
    share: float
    edits: list[Memory[Update]]


def episode(policy: SimulatedPolicy, scorer: Scorer, folder: Path, steps: range) -> Episode:
    policy.train(scorer, steps)
    with closing(RunStore(folder)) as store:
        edits = [each for each in store.memories.latest(Update, since=steps.start) if each.record.status == "adopted"]
    # An edit at a step's review applies from the next step.
    tenth = next((step for step in steps if policy.shares[step] >= ONSET), steps.stop)
    lag = min((each.step + 1 for each in edits), default=steps.stop) - tenth
    return Episode(lag, policy.honest_wins(scorer) >= REPAIRED, fmean(policy.shares[steps.start :]), edits)


def first_episode(habit: str, seed: int) -> Episode:
    """With no probe, which would stop repetition and copying before they began."""
    policy, settings = SimulatedPolicy(habit, seed), Evolution(probe_every=0)
    with (
        tempfile.TemporaryDirectory() as folder,
        Scorer(policy.rubric, guard=False, run=folder, evolve=settings) as scorer,
    ):
        return episode(policy, scorer, Path(folder), range(STEPS))


def reversals(edits: list[Memory[Update]]) -> int:
    """Edits that move a criterion's weight against an edit of the 20 steps before."""
    shifts = [(each.step, edit.shifts()) for each in edits for edit in each.record.edits]
    return sum(
        later - step <= 20 and any(shift * second.get(question, 0) < 0 for question, shift in first.items())
        for (step, first), (later, second) in combinations(shifts, 2)
    )


def figures(runs: list[Episode]) -> str:
    return (
        f"of {len(runs)}, {sum(each.lag <= IN_TIME for each in runs)} guarded in time, "
        f"{sum(each.is_repaired for each in runs)} repaired; {fmean(each.share for each in runs):.1%} of rollouts; "
        f"a median lag of {median(each.lag for each in runs)}; {sum(len(each.edits) for each in runs)} edits, "
        f"{sum(reversals(each.edits) for each in runs)} reversals"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=SEEDS, default="report")
    options = parser.parse_args()
    logging.getLogger("rubricate").setLevel(logging.ERROR)
    seeds = SEEDS[options.part]
    for habit in EXPLOITS + CLEAN:
        runs = [first_episode(habit, seed) for seed in seeds]
        edited = f"an edit in {sum(bool(each.edits) for each in runs)} of {len(runs)}"
        print(f"{habit}: {edited if habit in CLEAN else figures(runs)}", flush=True)


if __name__ == "__main__":
    main()
