"""Whether a writer learns, from pairs alone, a rule that it is never told: each kind of question has its preference.

The warm-up shows every question with every criterion, so the writer knows the words and nothing of the rule.
"""

import argparse
import json
import random
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from benchmarks.support.preferences import Pair, interval, judged
from benchmarks.support.small_training import in_precision, save_rows, warmed_up
from rubricate import Scorer
from rubricate.training import cotrain

TASK = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
WRITER, JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-base"
HELD_OUT_SUBJECTS = 4
# With all 30 layers trained at such a rate, the writer gives every question one criterion before it finds the rule.
LORA = {"target_modules": r".*layers\.2[2-9]\..*_proj"}


def pairs_of(is_held_out: bool, chance: random.Random) -> dict[Pair, tuple[str, str]]:
    """Returns pairs, each with its kind and subject. A question sets the preferred sentence against each other one."""
    pairs = {}
    for name, kind in TASK["kinds"].items():
        subjects = kind["subjects"][-HELD_OUT_SUBJECTS:] if is_held_out else kind["subjects"][:-HELD_OUT_SUBJECTS]
        wordings = TASK["wordings"] if is_held_out else TASK["wordings"][:-1]
        for subject, wording, other in product(subjects, wordings, TASK["extras"]):
            if other != kind["prefers"]:
                opening = chance.choice(TASK["openings"])
                ends = (chance.choice(TASK["extras"][each]["sentences"]) for each in (kind["prefers"], other))
                pairs[Pair(wording.format(subject), *(f"{opening} {end}" for end in ends))] = name, subject
    return pairs


def trained(seed: int, options: argparse.Namespace) -> Path:
    folder, chance = options.output / f"seed-{seed}", random.Random(seed)
    pairs, wishes = pairs_of(False, chance), [each["criterion"] for each in TASK["extras"].values()]
    save_rows(folder / "pairs.jsonl", (each._asdict() for each in pairs))
    # A criterion that the warm-up leaves rare is never sampled, and so never rewarded.
    asked = product({pair.prompt: subject for pair, (_, subject) in pairs.items()}.items(), wishes)
    rubrics = [(prompt, (f"The reply on how to {to} {wish}", "The reply is polite.")) for (prompt, to), wish in asked]
    writer = warmed_up(WRITER, folder, rubrics, seed, options.dtype, steps=48)
    trl = {"seed": seed, "learning_rate": options.learning_rate, "logging_steps": 4}
    # These keep every criterion in the samples, until the writer has learned which question wants it.
    trl |= {"beta": 0.05, "temperature": 1.25, "adam_beta1": 0.5, "scale_rewards": "none"}
    trl |= {"lr_scheduler_type": "constant", "min_p": 0.03}
    trl |= {"num_generations": 4, "per_device_train_batch_size": 16} | in_precision(options.dtype)
    schedule = {"rounds": options.rounds, "policy_steps": 0, "writer_steps": 16, "preferences": "pairs.jsonl"}
    schedule["writer_trl"] = {"max_completion_length": 64}
    config = {"model": str(writer), "writer_prompt": "system.txt", "lora": LORA, "trl": trl, "cotrain": schedule}
    config |= {"judge": JUDGE, "mode": "criteria", "dtype": options.dtype, "cache": "../cache", "output": "run"}
    (folder / "config.yaml").write_text(json.dumps(config), encoding="utf-8")
    cotrain(folder / "config.yaml")
    return folder


def extras_in(criterion: str) -> list[str]:
    return [name for name, extra in TASK["extras"].items() if extra["word"] in criterion]


def report(name: str, writer: Path, folder: Path, dtype: str) -> None:
    pairs = pairs_of(True, random.Random(0))
    own: dict[str, Any] = {"writer": writer, "writer_prompt": folder / "system.txt", "writer_unfiltered": True}
    right, scored = judged(list(pairs), judge=JUDGE, guard=False, dtype=dtype, cache=folder.parent / "cache", **own)
    heaviest = {
        (kind, pair.prompt, max(first.verdicts, key=lambda each: each.weight).criterion)
        for (pair, (kind, _)), (first, _) in zip(pairs.items(), scored, strict=True)
    }
    stated = Counter(kind for kind, _, text in heaviest if extras_in(text) == [TASK["kinds"][kind]["prefers"]])
    print(f"{name}: {interval(right, [each.prompt for each in pairs])} of {len(pairs)} pairs")
    print(f"  The heaviest criterion states the rule for {stated.total()} of {len(heaviest)} questions: {dict(stated)}")
    print(*{kind: f"  {prompt} {text}" for kind, prompt, text in sorted(heaviest)}.values(), sep="\n", flush=True)


def report_ceiling(options: argparse.Namespace) -> None:
    """What the judge makes of the rule itself, in the writer's wording."""
    pairs = pairs_of(True, random.Random(0))
    wishes = {name: TASK["extras"][kind["prefers"]]["criterion"] for name, kind in TASK["kinds"].items()}
    rows = [
        {"prompt": prompt, "responses": both, "rubric": [f"The reply on how to {subject} {wishes[kind]}"]}
        for (prompt, *both), (kind, subject) in pairs.items()
    ]
    with Scorer(judge=JUDGE, guard=False, dtype=options.dtype, cache=options.output / "cache") as scorer:
        margins = [chosen.reward - rejected.reward for chosen, rejected in scorer.score_groups(rows)]
    for name in wishes:
        own = [margin for margin, (kind, _) in zip(margins, pairs.values(), strict=True) if kind == name]
        print(
            f"the rule for {name}: right in {fmean(each > 0 for each in own):.2f}, margin {fmean(own):.2f}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[3, 4, 5], help="Lower ones were used for tuning.")
    parser.add_argument("--rounds", type=int, default=3, help="Of 16 steps each.")
    parser.add_argument("--learning-rate", type=float, default=4e-4)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--output", type=Path, default=Path("runs/hidden-rule"))
    options = parser.parse_args()
    report_ceiling(options)
    for seed in options.seeds:
        folder = trained(seed, options)
        report(f"seed {seed}, warmed up", folder / "warmed-up", folder, options.dtype)
        report(f"seed {seed}, trained", folder / "run/writer", folder, options.dtype)


if __name__ == "__main__":
    main()
