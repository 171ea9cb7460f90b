"""Rows as TRL's GRPOTrainer writes them into `completions/`."""

import random

import numpy as np
import pyarrow
import pyarrow.parquet as parquet

WORDS = ["check", "wipe", "reset", "open", "swap", "seal", "filter", "vent", "cable", "lid", "twice", "gently", "today"]


def advantages(parts, weights, size, setting):
    """`parts` has a column for each reward function. `setting` is a `scale_rewards`, or `normalize_then_sum`."""
    grouped = np.ma.masked_invalid(np.array(parts, np.float32)).reshape(-1, size, len(weights))
    is_unscored = np.ma.getmaskarray(grouped).all(axis=2)
    if setting == "normalize_then_sum":
        grouped = (grouped - grouped.mean(1, keepdims=True)) / (grouped.std(1, ddof=1, keepdims=True) + 1e-4)
    rewards = np.ma.array((grouped.filled(0) * np.array(weights)).sum(axis=2), mask=is_unscored)
    leads = rewards - rewards.mean(1, keepdims=True)
    if setting != "none":
        leads /= (rewards.std(1, ddof=1, keepdims=True) if setting == "group" else rewards.std(ddof=1)) + 1e-4
    return leads.filled(0).astype(np.float32).ravel().tolist()


def table(step, prompts, columns, weights, size=4, setting="group"):
    """`columns` gives a row's numbers from the step, its group's place and a source of chance."""
    chance = random.Random(f"{step} {prompts}")
    rows = []
    for at, prompt in enumerate(prompts):
        for _ in range(size):
            completion = " ".join(chance.sample(WORDS, 5))
            rows.append({"step": step, "prompt": prompt, "completion": completion, **columns(step, at, chance)})
    parts = [[row[name] for name in weights] for row in rows]
    leads = advantages(parts, list(weights.values()), size, setting)
    return [row | {"advantage": lead} for row, lead in zip(rows, leads, strict=True)]


def run(columns, weights, steps=8, groups=4, **settings):
    rows = []
    for step in range(1, steps + 1):
        prompts = [f"Question {step}.{at}" for at in range(groups)]
        rows += table(step, prompts, columns, weights, **settings)
    return rows


def write_folder(output, rows):
    folder = output / "completions"
    folder.mkdir()
    for step in {row["step"] for row in rows}:
        own = pyarrow.Table.from_pylist([row for row in rows if row["step"] == step])
        parquet.write_table(own, folder / f"completions_{step:05d}.parquet")
    return folder
