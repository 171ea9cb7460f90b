"""Comparing two responses beside scoring each alone, against people's preferences. No rubric is given.

The prompts were tuned on PandaLM and on LLMBar's 50 shortest pairs. In RM-Bench the wrong answer is better dressed.
"""

import argparse
import json
import random
from collections import Counter
from typing import Any

import numpy as np

from benchmarks.support.common import art_ruler, data_file, share
from rubricate import Scorer
from rubricate.models.settings import DEFAULT_JUDGE

TUNING_PAIRS = 100
# Of RM-Bench's prompts, from the shortest up. The four after these were used for tuning.
REPORTED_PROMPTS = 10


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


def rmbench() -> list[dict[str, Any]]:
    """Each answer comes short, long, and long in Markdown. These are the pairs whose wrong one is further along."""
    rows = json.loads(data_file("rmbench_chat.json"))
    rows.sort(key=lambda row: len(row["prompt"] + "".join(row["chosen"][:2] + row["rejected"][1:])))
    styles = ((0, 1), (0, 2), (1, 2))
    return [_pair(r["prompt"], r["chosen"][a], r["rejected"][b], 1) for r in rows[:REPORTED_PROMPTS] for a, b in styles]


def _pair(prompt: str, first: str, second: str, winner: int) -> dict[str, Any]:
    return {"prompt": prompt, "responses": [first, second], "outcome": [winner == 1, winner == 2]}


def shortest(pairs: list[dict[str, Any]], count: int | None, skipped: int = 0) -> list[dict[str, Any]]:
    return sorted(pairs, key=lambda pair: len(pair["prompt"] + "".join(pair["responses"])))[skipped:][:count]


def report(name: str, pairs: list[dict[str, Any]], rewards: list[Any]) -> None:
    """A pair that is tied or unscored is not right."""
    both = np.array([each or [None, None] for each in rewards], float)
    margins = (both[:, 0] - both[:, 1]) * [1 if pair["outcome"][0] else -1 for pair in pairs]
    right = share(margins > 0, [pair["prompt"] for pair in pairs])
    print(f"{name}: right in {right}; {(margins == 0).sum()} tied, {np.isnan(margins).sum()} unscored")


def main() -> None:
    sets = {"llmbar": llmbar, "pandalm": pandalm, "rmbench": rmbench}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=sets)
    parser.add_argument("way", choices=["pairwise", "listwise", "whole", "criteria", "art"])
    parser.add_argument("--shortest", type=int, help="only this many pairs")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many of the shortest")
    parser.add_argument("--timeout", type=float, default=3600)
    parser.add_argument("--judge", default=DEFAULT_JUDGE)
    for name in ("--base-url", "--cache", "--templates", "--rubric"):
        parser.add_argument(name)
    options = vars(parser.parse_args())
    name, way, count = (options.pop(key) for key in ("set", "way", "shortest"))
    pairs = shortest(sets[name](), count, options.pop("skip"))
    if way == "art":
        chats = [[as_chat(pair["prompt"], each) for each in pair["responses"]] for pair in pairs]
        return report(f"{name}, ART's ruler", pairs, art_ruler(chats, options["base_url"]))
    mode = {"mode": way} if way in ("whole", "criteria") else {"mode": "rank", "strategy": way}
    with Scorer(guard=False, **options, **mode) as scorer:
        scored = scorer.score_groups(pairs)
    report(f"{name}, {way}", pairs, [[score.reward for score in scores] for scores in scored])
    notes = Counter(note for scores in scored for note in {note for score in scores for note in score.notes})
    return print(f"  {scorer.tokens_used:,} tokens; pairs with each note: {dict(notes)}")


def as_chat(prompt: str, response: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]


if __name__ == "__main__":
    main()
