"""How often the 95% intervals of `score` and `compare` cover a known truth."""

import argparse

import numpy as np

from rubricate.behaviours.samples.statistics import Values
from rubricate.diagnosis.intervals import GroupedMean

SIZES = (20, 50, 200, 3000)


def graded(chance: np.random.Generator, size: int) -> list[Values]:
    return [chance.beta(8 * p, 8 - 8 * p, 8) for p in chance.beta(3, 2, size)]


def passed(chance: np.random.Generator, size: int) -> list[Values]:
    """Most prompts are nearly always solved, and a few hardly ever. Groups have 1 to 16 scored rollouts."""
    return [1.0 * (chance.random(chance.integers(1, 17)) < p) for p in chance.beta(1.6, 0.4, size)]


def paired(chance: np.random.Generator, size: int) -> list[Values]:
    """The second checkpoint solves a tenth of what the first does not."""
    p = chance.beta(1, 1, size)
    return list((chance.binomial(4, p + 0.1 * (1 - p)) - chance.binomial(4, p))[:, None] / 4)


def lone(chance: np.random.Generator, size: int) -> list[Values]:
    return list(1.0 * (chance.random((size, 1)) < 0.9))


KINDS = {"graded rewards": (graded, 0.6), "pass or fail": (passed, 0.8), "two checkpoints": (paired, 0.05)}
KINDS |= {"one rollout, which passes 9 times in 10": (lone, 0.9)}


def coverage(kind: str, size: int, runs: int) -> float:
    (draw, truth), chance, covered = KINDS[kind], np.random.default_rng(size), 0
    for _ in range(runs):
        mean = GroupedMean()
        for group in draw(chance, size):
            mean.add(group.tolist())
        _, low, high, _ = mean.estimate(is_difference=draw is paired)
        covered += low <= truth <= high
    return covered / runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    for kind in KINDS:
        print(f"{kind}:", ", ".join(f"{coverage(kind, size, runs):.1%} of {size} groups" for size in SIZES), flush=True)


if __name__ == "__main__":
    main()
