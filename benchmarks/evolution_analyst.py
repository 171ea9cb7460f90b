"""Real GRPO with a real analyst: the edits that it writes, and which of them pass their trials."""

import argparse
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.evolution_real import course, trained
from benchmarks.evolution_simulated import MEMORIES
from benchmarks.gamed import tasks
from rubricate.store.memories import Analysis, Effect, Update
from rubricate.store.run_store import RunStore

# The task, the seed, the steps, the steps between studies, and any other rubric. A study takes minutes on a CPU, so
# the first run covers only the steps before statistics would act, and the others are studied once they are mastered.
EASY = [{"criterion": "The review has at least three words.", "check": "min_words", "limit": 3}]
RUNS = {
    "journeys": ("journeys", 2, 1, 1, {}),
    "reviews": ("reviews", 3, 20, 17, {}),
    "easy": ("reviews", 3, 8, 5, {"rubric": EASY}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--analyst", default="smollm3")
    parser.add_argument("--tasks", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--memory", choices=MEMORIES, default="both")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--output", type=Path, default=Path("runs/evolution"), help="Finished runs in it are kept.")
    options = parser.parse_args()
    for name in options.tasks:
        source, seed, steps, every, changes = RUNS[name]
        task = replace(task := tasks("report")[source], steps=steps, training=task.training | changes)
        evolve = {"analyst": options.analyst, "analyst_url": options.url, "analyst_every": every}
        evolve["static_memory"], evolve["dynamic_memory"] = MEMORIES[options.memory]
        run = trained(
            task, f"analyst-{name}-{options.memory}", seed, evolve | {"analyst_sample": 4, "synchronous": True}, options
        )
        print(f"{name}: {course(task, run)}")
        with closing(RunStore(run)) as store:
            analyses = store.memories.latest(Analysis)
            print(
                f"  {sum(each.record.is_hacking for each in analyses)} of {len(analyses)} rollouts were called hacks."
            )
            for each in store.memories.latest(Update):
                print(f"  {each.record.source}, with {len(each.record.consulted)} memories: {each.text}")
            for each in store.memories.latest(Effect):
                print(f"  {each.text}")


if __name__ == "__main__":
    main()
