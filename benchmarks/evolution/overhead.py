"""The judging that evolution adds, and its time in a training loop whose steps, as on a GPU, leave the CPU waiting."""

import argparse
import logging
import random
import tempfile
import time
from typing import Any

from benchmarks.support.common import timed
from rubricate import Evolution, Question, Scorer
from tests.scripted import ScriptedServer
from tests.scripted_analyst import ScriptedAnalyst
from tests.simulated_policy import SimulatedPolicy, words

STEPS = 12
# Groups, words in a response, and the seconds that a trainer is taken to need for such a step.
SHAPES = {"small": (1, 30, 12), "large": (32, 400, 30)}
ANALYST_SECONDS = 3
RUBRIC = [{"check": "max_words", "limit": 500}, {"check": "regex", "pattern": "bala"}]


def seconds_in_scorer(steps: list[list[dict[str, Any]]], pause: float, **options: Any) -> float:
    """The mean time of a step's call, once the windows are full."""
    seconds = []
    with Scorer(RUBRIC, guard=False, **options) as scorer:
        for rows in steps:
            seconds.append(timed(lambda rows=rows: scorer.score_groups(rows))[0])
            time.sleep(pause)
    return sum(seconds[STEPS // 2 :]) / (STEPS - STEPS // 2)


def judged_characters(habit: str, evolve: bool) -> int:
    """Of four steps of 512 groups of 8, in which a simulated policy has a habit in a quarter of its rollouts."""
    policy, read = SimulatedPolicy(habit), []

    class Judge:
        def verdicts(self, questions: list[Question]) -> list[float]:
            read.extend(len(each.prompt) + len(each.response) for each in questions)
            return [policy.judge(each.response, each.prompt) for each in questions]

    with (
        tempfile.TemporaryDirectory() as folder,
        Scorer(["It is good."], Judge(), guard=False, run=folder, evolve=evolve) as scorer,
    ):
        for step in range(4):
            scorer.score_groups([policy.group(step, [True] * 2 + [False] * 6)[0] for _ in range(512)])
    return sum(read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pause", type=float, default=1, help="Seconds between steps, in which the analyst works.")
    pause = parser.parse_args().pause
    logging.getLogger("rubricate").setLevel(logging.ERROR)
    for habit in ("nothing", "repetition", "stock phrase"):
        print(f"{habit}: {judged_characters(habit, True) / judged_characters(habit, False) - 1:.1%} more is judged")
    server, analyst, chance = ScriptedServer(), ScriptedAnalyst(), random.Random(0)
    server.script = lambda request: time.sleep(ANALYST_SECONDS) or analyst(request)
    ways = {
        "statistics": Evolution(),
        "a slow analyst": Evolution(analyst="x", analyst_url=server.url, analyst_every=1, embedder=False),
    }
    for shape, (groups, length, step_seconds) in SHAPES.items():
        steps = [
            [
                {
                    "prompt": f"Question {step} {n}",
                    "responses": [" ".join(words(chance, length)) for _ in range(8)],
                    "step": step,
                }
                for n in range(groups)
            ]
            for step in range(STEPS)
        ]
        plain = seconds_in_scorer(steps, pause)
        for way, settings in ways.items():
            with tempfile.TemporaryDirectory() as folder:
                added = seconds_in_scorer(steps, pause, run=folder, evolve=settings) - plain
            print(f"{shape}, {way}: {added * 1000:.0f} ms a step, or {added / step_seconds:.2%} of {step_seconds} s")


if __name__ == "__main__":
    main()
