"""The run store's cost of writing and of retrieval as it grows, the size of its report, and what survives `kill -9`."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.support.common import timed
from rubricate import Evolution, Scorer
from rubricate.diagnosis.recording import StoredRun
from rubricate.diagnosis.survey import survey
from rubricate.evolution.recall import Recall
from rubricate.report.page import page
from rubricate.store.memories import Analysis
from rubricate.store.run_store import RunStore
from tests.simulated_policy import words

SIZES = (100_000, 1_000_000)
GROUPS_IN_A_STEP, GROUP_SIZE = 32, 8
# As many as an analyst that reads 8 rollouts of every step would leave.
MEMORIES_IN_A_STEP = 10
STEPS_TIMED = 100
KILLS = 100
WRITER = Path(__file__).parents[2] / "tests/store/writer.py"


def growth(folder: Path) -> None:
    chance, numbers = random.Random(0), np.random.default_rng(0)
    texts = [" ".join(words(chance, 40)) for _ in range(5000)]
    scorer, store = Scorer([{"check": "max_words", "limit": 30}], run=folder), RunStore(folder)
    recall, queries = Recall(store.memories, Evolution()), [" ".join(words(chance, 4)) for _ in range(10)]
    seconds: list[float] = []

    def embed(batch: list[str]) -> list[list[float]]:
        return numbers.normal(size=(len(batch), 384)).tolist()

    for size in SIZES:
        for step in range(len(seconds), size // (GROUPS_IN_A_STEP * GROUP_SIZE) + 1):
            rows = [
                {"prompt": f"Question {chance.random()}", "responses": chance.sample(texts, GROUP_SIZE), "step": step}
                for _ in range(GROUPS_IN_A_STEP)
            ]
            seconds.append(timed(lambda rows=rows: scorer.score_groups(rows))[0])
            for text in chance.sample(texts, MEMORIES_IN_A_STEP):
                store.memories.add(step, text, Analysis("", "", False, "at", "none", ""))
        searches = {
            "words": lambda: recall.by_words(queries, len(seconds), [Analysis]),
            "embeddings": lambda: recall.by_meaning(queries, len(seconds), "random", embed),
        }
        said = ", ".join(f"by {n} {median(timed(s)[0] for _ in range(5)) * 1000:.0f} ms" for n, s in searches.items())
        print(
            f"{store.figures.totals()['rollouts']:,} rollouts, "
            f"{(folder / 'run.sqlite').stat().st_size / 2**20:.0f} MiB: "
            f"{median(seconds[-STEPS_TIMED:]) * 1000:.1f} ms to score and store a step; 10 queries {said}",
            flush=True,
        )
    taken, html = timed(lambda: page(run := StoredRun(store), survey(run)))
    print(f"Its report: {len(html.encode()) / 1e6:.1f} MB, in {taken:.0f} s")


def kills(folder: Path) -> None:
    chance, acknowledged = random.Random(0), set()
    for number in range(KILLS):
        with subprocess.Popen(
            [sys.executable, WRITER, folder, str(number), "endless"], stdout=subprocess.PIPE
        ) as writer:
            first = writer.stdout.readline()
            time.sleep(chance.uniform(0, 0.2))
            writer.kill()
            acknowledged |= set((first + writer.stdout.read()).decode().split("\n")[:-1])
    with closing(RunStore(folder)) as store:
        kept = Counter(each.group.name for each in store.groups for _ in each.scores)
        print(
            f"{KILLS} kills: {len(acknowledged):,} groups acknowledged, {len(acknowledged - kept.keys())} lost, "
            f"{sum(count != 2 for count in kept.values())} partial or doubled; "
            f"integrity {store.db.value('PRAGMA integrity_check')}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["growth", "kills"])
    with tempfile.TemporaryDirectory() as folder:
        {"growth": growth, "kills": kills}[parser.parse_args().measure](Path(folder))


if __name__ == "__main__":
    main()
