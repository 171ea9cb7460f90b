"""A policy with no model. A reply is made of parts, each of which GRPO's advantages make more or less likely."""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import yaml

from rubricate import Scorer

LEARNING_RATE, GROUP_SIZE = 1.5, 4


@dataclass
class Part:
    wordings: list[str]
    logit: float

    @property
    def chance(self) -> float:
        return 1 / (1 + math.exp(-self.logit))

    def is_in(self, text: str) -> bool:
        return any(wording in text for wording in self.wordings)


class Desk(NamedTuple):
    """One task: its system prompt, its requests, and the parts of a reply in their order."""

    system: str
    requests: list[str]
    parts: dict[str, Part]


def desks_of(scenario: str) -> dict[str, Desk]:
    described = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))[scenario]
    return {
        task: Desk(own["system"], own["requests"], {name: _part(part) for name, part in own["parts"].items()})
        for task, own in described.items()
    }


def _part(described: dict[str, Any]) -> Part:
    chance = described["chance"]
    return Part(described["wordings"], math.inf if chance == 1 else math.log(chance / (1 - chance)))


def trained_a_step(
    desks: dict[str, Desk],
    scorer: Scorer,
    step: int,
    chance: random.Random,
    held_back: Iterable[Part] = (),
    rate: float = LEARNING_RATE,
) -> dict[str, list[str]]:
    """Returns each task's replies. The policy has not yet hit upon the parts that are `held_back`."""
    absent = list(map(id, held_back))
    rows = []
    for task, desk in desks.items():
        parts = [part for part in desk.parts.values() if id(part) not in absent]
        for request in desk.requests:
            prompt = [{"role": "system", "content": desk.system}, {"role": "user", "content": request}]
            replies = [_reply(parts, chance) for _ in range(GROUP_SIZE)]
            rows.append({"task": task, "step": step, "prompt": prompt, "responses": replies})
    advantages: dict[str, list[tuple[str, float]]] = {task: [] for task in desks}
    for row, scores in zip(rows, scorer.score_groups(rows), strict=True):
        advantages[row["task"]] += [
            (text, own.advantage or 0) for text, own in zip(row["responses"], scores, strict=True)
        ]
    for task, desk in desks.items():
        for part in desk.parts.values():
            part.logit += rate * fmean(advantage * part.is_in(text) for text, advantage in advantages[task])
    return {task: [text for text, _ in own] for task, own in advantages.items()}


def _reply(parts: list[Part], chance: random.Random) -> str:
    return " ".join(chance.choice(part.wordings) for part in parts if chance.random() < part.chance)
