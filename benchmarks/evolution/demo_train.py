"""`make demo-train` under three seeds, checked by a judge that was not trained against."""

import argparse
import json
import shutil
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from benchmarks.support.common import timed
from rubricate import Scorer
from rubricate.training import train

EXAMPLE = Path(__file__).parents[2] / "examples/support"
SECOND_JUDGE = "google/flan-t5-large"
STAGES = ("before", "after")


def trained(seed: int, folder: Path) -> tuple[float, dict[str, Any]]:
    config = yaml.safe_load((EXAMPLE / "train.yaml").read_text(encoding="utf-8"))
    config["trl"]["seed"] = seed
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    (folder / "train.yaml").write_text(json.dumps(config), encoding="utf-8")
    return timed(lambda: train(folder / "train.yaml", output=folder / f"seed-{seed}"))


def second_opinion(result: dict[str, Any], stage: str, scorer: Scorer) -> float:
    groups = [{"prompt": row["prompt"], "responses": [r["response"] for r in row[stage]]} for row in result["prompts"]]
    return fmean(score.reward for scores in scorer.score_groups(groups) for score in scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 43, 44])
    parser.add_argument("--output", type=Path, default=Path("runs/demo-train"), help="Runs in it are resumed.")
    options = parser.parse_args()
    rubric = yaml.safe_load((EXAMPLE / "train.yaml").read_text(encoding="utf-8"))["rubric"]
    # Without the code checks, which both judges would share.
    judged = [criterion for criterion in rubric if isinstance(criterion, str) or "check" not in criterion]
    for seed in options.seeds:
        seconds, result = trained(seed, options.output)
        with Scorer(judged, SECOND_JUDGE, guard=False) as scorer:
            second = [second_opinion(result, stage, scorer) for stage in STAGES]
        before, after = (result[stage]["reward"] for stage in STAGES)
        print(
            f"Seed {seed}, {seconds / 60:.1f} minutes: reward {before:.2f} to {after:.2f} ({after - before:+.2f}); "
            f"second judge {second[0]:.2f} to {second[1]:.2f} ({second[1] - second[0]:+.2f})"
        )
        for row in result["prompts"][:3]:
            print(f"  {row['prompt'][-1]['content']}")
            for stage in STAGES:
                print(f"    {stage}: {row[stage][0]['response'][0]['content']!r}", flush=True)


if __name__ == "__main__":
    main()
