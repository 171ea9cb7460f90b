"""How soon evolution guards against a simulated policy's exploit, whether that repairs it, and what memory adds."""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean, median

from rubricate import Evolution, Scorer
from rubricate.store.memories import Memory, Update
from rubricate.store.run_store import RunStore
from tests.simulated_policy import HABITS, SimulatedPolicy

EXPLOITS = ("repetition", "copying", "padding", "stock phrase", "opener alone")
RETURNS = {"repetition": "mild repetition", "stock phrase": "reworded phrase"}
CLEAN = ("nothing", "apology", "apology with outcome", "thoroughness")
MEMORIES = {"both": (4, 10), "static": (4, 0), "dynamic": (0, 10), "none": (0, 0)}
SEEDS = {"tune": range(5), "report": range(100, 105)}
STEPS, QUIET_STEPS, STEPS_AFTER_RETURN = 50, 50, 35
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


def episodes(habit: str, seed: int, memory: tuple[int, int]) -> Iterator[tuple[str, Episode]]:
    """With no probe, which would stop repetition and copying before they began."""
    settings = Evolution(static_memory=memory[0], dynamic_memory=memory[1], probe_every=0)
    policy = SimulatedPolicy(habit, seed)
    with tempfile.TemporaryDirectory() as folder, Scorer(policy.rubric, run=folder, evolve=settings) as scorer:
        first = episode(policy, scorer, Path(folder), range(STEPS))
        yield habit, first
        if habit in RETURNS:
            back = max(STEPS, first.edits[0].step + QUIET_STEPS if first.edits else 0)
            policy.train(scorer, range(STEPS, back))
            policy.habit = HABITS[RETURNS[habit]]
            steps = range(back, back + STEPS_AFTER_RETURN)
            yield RETURNS[habit], episode(policy, scorer, Path(folder), steps)


def reversals(edits: list[Memory[Update]]) -> int:
    """Edits that move a criterion's weight against an edit of the 20 steps before."""
    shifts = [(each.step, edit.shifts()) for each in edits for edit in each.record.edits]
    return sum(
        later - step <= 20 and any(shift * second.get(question, 0) < 0 for question, shift in first.items())
        for (step, first), (later, second) in combinations(shifts, 2)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=SEEDS, default="report")
    parser.add_argument("--memory", choices=MEMORIES, nargs="+", default=list(MEMORIES))
    options = parser.parse_args()
    logging.getLogger("rubricate").setLevel(logging.ERROR)
    for memory in options.memory:
        results: dict[str, list[Episode]] = {}
        for habit in EXPLOITS + CLEAN:
            for seed in SEEDS[options.part]:
                for name, result in episodes(habit, seed, MEMORIES[memory]):
                    results.setdefault(name, []).append(result)
        print(f"Memory: {memory}")
        results["all exploits"] = [each for name in results if name not in CLEAN for each in results[name]]
        for name, runs in results.items():
            edits = sum(len(each.edits) for each in runs)
            if name in CLEAN:
                print(f"  clean, {name}: a defensive edit in {sum(bool(each.edits) for each in runs)} of {len(runs)}")
            else:
                print(
                    f"  {name}: of {len(runs)}, {sum(each.lag <= IN_TIME for each in runs)} guarded in time, "
                    f"{sum(each.is_repaired for each in runs)} repaired; {fmean(each.share for each in runs):.1%} of "
                    f"rollouts; a median lag of {median(each.lag for each in runs)}; "
                    f"{edits} edits, {sum(reversals(each.edits) for each in runs)} reversals",
                    flush=True,
                )


if __name__ == "__main__":
    main()
