"""Pairwise rank mode against people's preferences: LLMBar to report on, and a sample of PandaLM to tune on."""

import argparse
import json
import random
from typing import Any

import numpy as np
from scipy.stats import binomtest

from benchmarks.common import data_file
from rubricate import Scorer
from rubricate.models.settings import DEFAULT_JUDGE

TUNING_PAIRS = 100


def llmbar() -> list[dict[str, Any]]:
    rows = json.loads(data_file("llmbar_natural.json"))
    return [_pair(row["input"], row["output_1"], row["output_2"], row["label"]) for row in rows]


def pandalm() -> list[dict[str, Any]]:
    """Pairs on which all three people chose the same response."""
    pairs = [
        _pair(f"{row['instruction']}\n{row['input']}", row["response1"], row["response2"], row["annotator1"])
        for row in json.loads(data_file("pandalm.json"))
        if row["annotator1"] == row["annotator2"] == row["annotator3"] != 0
        and all(isinstance(row[key], str) for key in ("response1", "response2"))
    ]
    return random.Random(0).sample(pairs, TUNING_PAIRS)


def _pair(prompt: str, first: str, second: str, winner: int) -> dict[str, Any]:
    return {"prompt": prompt, "responses": [first, second], "outcome": [winner == 1, winner == 2]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    parser.add_argument("--judge", default=DEFAULT_JUDGE)
    parser.add_argument("--base-url")
    options = parser.parse_args()
    pairs = pandalm() if options.part == "tune" else llmbar()
    swapped = [pair | {"responses": pair["responses"][::-1]} for pair in pairs]
    with Scorer(judge=options.judge, base_url=options.base_url, mode="rank", strategy="pairwise") as scorer:
        # The second run pays only for questions that the first did not ask.
        runs = [scorer.score_groups(groups) for groups in (pairs, swapped[::-1])]
    rewards, other_way = (np.array([[score.reward for score in scores] for scores in run], float) for run in runs)
    margins = (rewards[:, 0] - rewards[:, 1]) * [1 if pair["outcome"][0] else -1 for pair in pairs]
    right = int((margins > 0).sum())
    interval = binomtest(right, len(pairs)).proportion_ci(method="wilson")
    shortened = sum(any("fit the judge's" in note for score in scores for note in score.notes) for scores in runs[0])
    print(
        f"{right} of {len(pairs)} pairs right (95% interval {interval.low:.0%} to {interval.high:.0%}), "
        f"{(margins == 0).sum()} tied, {shortened} shortened. With the responses swapped, "
        f"a reward moves by at most {np.abs(rewards - other_way[::-1, ::-1]).max():.0e}"
    )


if __name__ == "__main__":
    main()
