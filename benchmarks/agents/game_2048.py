"""The 2048 example on a CPU: the held-out games that are won, beside a random player and the untrained policy."""

import runpy
import sys
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from benchmarks.support.capable import LONGEST_WAIT, parser_for
from benchmarks.support.preferences import interval
from benchmarks.support.small_training import in_precision
from rubricate.training import train

EXAMPLE = Path(__file__).parents[2] / "examples/2048"

# The example is a script, which imports its neighbour by its bare name.
sys.path.append(str(EXAMPLE))
import game  # noqa: E402


def wins(opening: str, moves: tuple[str, ...]) -> bool:
    played = game.Game(opening)
    return any(game.WON in played.play(move) for move in moves if not played.is_over)


def random_wins(opening: str) -> float:
    return fmean(wins(opening, moves) for moves in product(game.MOVES, repeat=2))


def share_won(replies: list[dict[str, Any]]) -> float:
    return sum(game.WON in reply["response"][-1]["content"] for reply in replies) / len(replies)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seed", type=int, default=2, help="Seeds 0 and 1 were used for tuning.")
    parser.add_argument("--output", type=Path, default=Path("runs/2048"))
    options = parser.parse_args()
    config = yaml.safe_load((EXAMPLE / "cpu.yaml").read_bytes())
    config |= {"judge": options.judge, "base_url": options.base_url, "timeout": LONGEST_WAIT, "concurrency": 64}
    config |= {"prompts": str(EXAMPLE / config["prompts"]), "seed": options.seed, "output": f"seed-{options.seed}"}
    options.output.mkdir(parents=True, exist_ok=True)
    (file := options.output / f"seed-{options.seed}.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    # The weights stay in float32, and only their products are rounded.
    in_precision("bfloat16")
    rows = train(file, rollout_func=runpy.run_path(str(EXAMPLE / "train.py"))["play"])["prompts"]

    openings = [row["prompt"][-1]["content"] for row in rows]
    won = {stage: [share_won(row[stage]) for row in rows] for stage in ("before", "after")}
    won["random"] = list(map(random_wins, openings))
    won["up and then left"] = [float(wins(opening, ("up", "left"))) for opening in openings]
    for player, shares in won.items():
        print(f"{player}: {interval(shares, openings)}")
    for other in ("before", "random"):
        leads = [after - own for after, own in zip(won["after"], won[other], strict=True)]
        print(f"after, less {other}: {interval(leads, openings)}")


if __name__ == "__main__":
    main()
