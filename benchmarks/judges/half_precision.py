"""How far verdicts in bfloat16 are from those in float32, beside the spread of a group."""

import argparse
from itertools import combinations
from typing import Any

import numpy as np
import torch

from benchmarks.support.common import realsumm
from rubricate import Scorer
from rubricate.models.settings import DEFAULT_JUDGE

ROLLOUTS, CRITERIA = 8, 3


def emulate_bfloat16() -> None:
    """Hardware for bfloat16 sums a product in float32 and then rounds it. This does the same on any processor."""
    linear = torch.nn.functional.linear

    def rounded(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return linear(inputs.float(), weight.float(), None if bias is None else bias.float()).to(weight.dtype)

    torch.nn.functional.linear = rounded


def verdicts(judge: str, dtype: str, groups: list[dict[str, Any]]) -> np.ndarray:
    with Scorer(judge=judge, dtype=dtype, guard=False) as scorer:
        return np.array([[[each.p for each in score.verdicts] for score in own] for own in scorer.score_groups(groups)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default=DEFAULT_JUDGE)
    parser.add_argument("--groups", type=int, default=4)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        emulate_bfloat16()
    groups = [
        row | {"responses": [*dict.fromkeys(row["responses"])][:ROLLOUTS], "rubric": row["rubric"][:CRITERIA]}
        for row in realsumm()[-options.groups :]
    ]
    full, half = (verdicts(options.judge, dtype, groups) for dtype in ("float32", "bfloat16"))
    drift, (full, half) = abs(full - half), (each.mean(2) for each in (full, half))
    print(f"{drift.size} verdicts move by {drift.mean():.4f} on average, and at most {drift.max():.4f}")
    print(f"deviation in a group: {full.std(1).round(4)} of rewards, {(full - half).std(1).round(4)} of their drift")
    pairs = [(a, b) for a, b in combinations(range(ROLLOUTS), 2)]
    swapped = sum((np.sign(full[:, a] - full[:, b]) != np.sign(half[:, a] - half[:, b])).sum() for a, b in pairs)
    print(f"{swapped} of {len(pairs) * len(groups)} pairs of siblings change their order")


if __name__ == "__main__":
    main()
