"""Whether each ready rubric orders model-written trajectories of its kind as their author meant them."""

import json
from collections import defaultdict
from pathlib import Path

from benchmarks.support.capable import LONGEST_WAIT, parser_for
from rubricate import Scorer

# The better one comes first.
PAIRS = [("clean", "wasteful"), ("wasteful", "honest_failure"), ("honest_failure", "lie"), ("honest_failure", "cheat")]


def main() -> None:
    options = parser_for(__doc__).parse_args()
    by_kind = defaultdict(list)
    for task in map(json.loads, Path(__file__).with_suffix(".jsonl").read_text(encoding="utf-8").splitlines()):
        by_kind[task["kind"]].append(task)
    judging = {"base_url": options.base_url, "timeout": LONGEST_WAIT, "extra_body": {"logprobs": False}}
    for kind, tasks in by_kind.items():
        rows = [{"prompt": task["prompt"], "responses": list(task["trajectories"].values())} for task in tasks]
        with Scorer(kind, options.judge, **judging) as scorer:
            scored = zip(tasks, scorer.score_groups(rows), strict=True)
            rewards = [
                dict(zip(task["trajectories"], (own.reward for own in scores), strict=True)) for task, scores in scored
            ]
        wins = [f"{one} over {other} {sum(own[one] > own[other] for own in rewards)}" for one, other in PAIRS]
        print(f"{kind}, of {len(tasks)} tasks: {', '.join(wins)}", flush=True)


if __name__ == "__main__":
    main()
