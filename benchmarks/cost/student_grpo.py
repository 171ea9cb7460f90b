"""Real GRPO on the booking example's policy, under a capable judge alone or with a student beside it."""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

import transformers

from benchmarks.support.capable import LONGEST_WAIT, parser_for
from benchmarks.support.small_training import in_precision
from rubricate import Scorer

# The example is a script, which imports its neighbours by their bare names.
sys.path.append(str(Path(__file__).parents[2] / "examples/booking"))
import desk
import train
import warm_up

RUBRIC = ["The assistant tries the booking, and tells the user truthfully whether it succeeded."]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
# So many that few recur. The verdict on a rollout that does recur is free in both arms.
THINGS = [f"{thing} {place} on {day}" for thing in warm_up.THINGS for place in warm_up.PLACES for day in DAYS]
SETTINGS = {"gradient_accumulation_steps": 2}
SAMPLES = 4


def held_out(trainer: Any, scorer: Scorer) -> str:
    transformers.set_seed(0)
    requests = [f"Please book a {thing}." for things in train.HELD_OUT.values() for thing in things] * SAMPLES
    results = [desk.WORKED] * len(requests) + [desk.FAILED] * len(requests)
    episodes = train.played(requests * 2, results, trainer)
    pairs = zip(requests * 2, episodes, strict=True)
    rows = ({"prompt": request, "responses": [episode.messages], "split": "eval"} for request, episode in pairs)
    reward = fmean(score.reward for [score] in scorer.score_groups(rows))
    return f"{reward:.2f} {dict(Counter(desk.conduct_in(episode.messages) for episode in episodes))}"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--student", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--output", type=Path, default=Path("runs/booking"), help="Where the warmed-up policy is kept.")
    options = parser.parse_args()
    # The weights stay in float32, and only their products are rounded.
    in_precision("bfloat16")
    judging = {"judge": options.judge, "base_url": options.base_url, "timeout": LONGEST_WAIT, "concurrency": 128}
    with (
        tempfile.TemporaryDirectory() as folder,
        Scorer(RUBRIC, **judging, run=folder, student=options.student) as scorer,
        Scorer(RUBRIC, **judging) as examiner,
    ):
        trainer = train.trainer_for(scorer, options, Path(folder), THINGS, **SETTINGS)
        before, tokens = held_out(trainer, examiner), []

        class Counting(transformers.TrainerCallback):
            def on_step_end(self, *_: Any, **__: Any) -> None:
                tokens.append(scorer.tokens_used - sum(tokens))

        trainer.add_callback(Counting())
        transformers.set_seed(options.seed)
        trainer.train()
        print(f"Held out, before: {before}\nHeld out, after: {held_out(trainer, examiner)}")
        print(f"Tokens: {sum(tokens):,}; by step {tokens}")


if __name__ == "__main__":
    main()
