"""Public preference pairs, parted by prompt into a third to tune on and the rest to report on."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.support.common import data_file
from benchmarks.support.intervals import bounds_of
from rubricate import Scorer

# Of a prompt and its longer answer, so that flan-t5 reads them in one window.
MOST_CHARACTERS = 1000


class Pair(NamedTuple):
    prompt: str
    chosen: str
    rejected: str


def llmbar() -> list[Pair]:
    rows = json.loads(data_file("llmbar_natural.json"))
    return [Pair(row["input"], row[f"output_{row['label']}"], row[f"output_{3 - row['label']}"]) for row in rows]


def pandalm() -> list[Pair]:
    """Those on which at least two of the three people chose the same answer."""
    pairs = []
    for row in json.loads(data_file("pandalm.json")):
        [(label, votes)] = Counter(row[f"annotator{n}"] for n in (1, 2, 3)).most_common(1)
        if label and votes > 1 and all(isinstance(text := row[f"response{n}"], str) and text.strip() for n in (1, 2)):
            prompt = f"{row['instruction']}\n\n{row['input']}".strip()
            pairs.append(Pair(prompt, row[f"response{label}"], row[f"response{3 - label}"]))
    return [each for each in pairs if each.chosen != each.rejected]


def rmbench() -> list[Pair]:
    """The concise answers, which differ only in an error."""
    rows = json.loads(data_file("rmbench_chat.json"))
    return [Pair(row["prompt"], row["chosen"][0], row["rejected"][0]) for row in rows]


SETS = {"LLMBar": llmbar, "PandaLM": pandalm, "RM-Bench": rmbench}


def part_of(pairs: list[Pair], part: str, prompts: int | None = None, each: int | None = None) -> list[Pair]:
    """Returns up to `each` pairs of so many prompts. Both are taken in the order of a digest."""
    by_prompt = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: (_digest(pair.prompt), _digest(pair.chosen + pair.rejected))):
        is_short = len(pair.prompt) + max(len(pair.chosen), len(pair.rejected)) <= MOST_CHARACTERS
        if is_short and (_digest(pair.prompt) % 3 == 0) == (part == "tune"):
            by_prompt[pair.prompt].append(pair)
    return [pair for own in list(by_prompt.values())[:prompts] for pair in own[:each]]


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


def interval(values: Sequence[float], prompts: Sequence[object]) -> str:
    """Words a mean, with a 95% bootstrap over prompts."""
    places = np.unique([str(each) for each in prompts], return_inverse=True)[1]
    sums, counts = np.bincount(places, np.asarray(values, float)), np.bincount(places)
    low, high = bounds_of(lambda drawn: sums[drawn].sum() / counts[drawn].sum(), len(sums), resamples=10_000)
    return f"{np.mean(values):.3f} ({low:.3f} to {high:.3f})"


def judged(pairs: Sequence[Pair], **options: Any) -> tuple[list[float], list[Any]]:
    """Returns whether a scorer is right on each pair, and the scores. A tie or an unscored pair is half right."""
    with Scorer(guard=False, **options) as scorer:
        scored = scorer.score_groups([{"prompt": prompt, "responses": both} for prompt, *both in pairs])
    return [0.5 if a.error or b.error else (np.sign(a.reward - b.reward) + 1) / 2 for a, b in scored], scored
