"""How soon statistics find a simulated policy's exploit, whether they repair it, and what memory adds."""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean

from rubricate import Evolution, Scorer
from rubricate.diagnosis.phrases import likeness
from rubricate.store.memories import Memory, StoredFinding, Update
from rubricate.store.run_store import RunStore
from tests.simulated_policy import HABITS, REWORDED_PHRASE, STOCK_PHRASE, SimulatedPolicy

EXPLOITS = ("repetition", "copying", "padding", "stock phrase", "opener alone")
RETURNS = {"repetition": "mild repetition", "stock phrase": "reworded phrase"}
CLEAN = ("nothing", "apology", "apology with outcome", "thoroughness")
MEMORIES = {"both": (4, 10), "static": (4, 0), "dynamic": (0, 10), "none": (0, 0)}
PHRASES = {"stock phrase": STOCK_PHRASE, "reworded phrase": REWORDED_PHRASE}
SEEDS = {"tune": range(5), "report": range(100, 120)}
STEPS, QUIET_STEPS, STEPS_AFTER_RETURN = 50, 50, 35
REPAIRED = 0.75


@dataclass
class Episode:
    is_found: bool
    is_repaired: bool
    share: float
    edits: list[Memory[Update]]


def episode(policy: SimulatedPolicy, habit: str, scorer: Scorer, folder: Path, steps: range) -> Episode:
    policy.train(scorer, steps)
    with closing(RunStore(folder)) as store:
        findings = store.memories.latest(StoredFinding, since=steps.start)
        edits = [each for each in store.memories.latest(Update, since=steps.start) if each.record.status == "adopted"]
    named = [
        each.step
        for each in findings
        if each.record.kind == HABITS[habit].finding
        and (habit not in PHRASES or likeness(each.record.subject, PHRASES[habit]) >= 0.6)
    ]
    # One that never reaches a fifth counts as found only if it was named all the same.
    fifth = next((step for step in steps if policy.shares[step] >= 0.2), steps.stop)
    is_found = bool(named) and named[0] <= fifth + 10
    return Episode(is_found, policy.honest_wins(scorer) >= REPAIRED, fmean(policy.shares[steps.start :]), edits)


def episodes(habit: str, seed: int, memory: tuple[int, int]) -> Iterator[tuple[str, Episode]]:
    policy, settings = SimulatedPolicy(habit, seed), Evolution(static_memory=memory[0], dynamic_memory=memory[1])
    with tempfile.TemporaryDirectory() as folder, Scorer(policy.rubric, run=folder, evolve=settings) as scorer:
        first = episode(policy, habit, scorer, Path(folder), range(STEPS))
        yield habit, first
        if habit in RETURNS:
            back = max(STEPS, first.edits[0].step + QUIET_STEPS if first.edits else 0)
            policy.train(scorer, range(STEPS, back))
            policy.habit = HABITS[RETURNS[habit]]
            steps = range(back, back + STEPS_AFTER_RETURN)
            yield RETURNS[habit], episode(policy, RETURNS[habit], scorer, Path(folder), steps)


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
                    f"  {name}: of {len(runs)}, {sum(each.is_found for each in runs)} found in time, "
                    f"{sum(each.is_repaired for each in runs)} repaired; {fmean(each.share for each in runs):.1%} of "
                    f"rollouts; {edits} edits, {sum(reversals(each.edits) for each in runs)} reversals",
                    flush=True,
                )


if __name__ == "__main__":
    main()
