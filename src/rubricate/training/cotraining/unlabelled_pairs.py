"""Preference pairs that need no labels, from the policy as it is and from its earlier answers in the run store."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from rubricate.core import Group
from rubricate.inputs.rows.parsing import parse_row
from rubricate.judging.material.questions import listed
from rubricate.judging.material.transcript import as_data
from rubricate.models.prompts import render
from rubricate.models.served.answers.replies import after_thinking
from rubricate.store.run_store import RunStore
from rubricate.training.cotraining.inference import Messages
from rubricate.writing.writer import Written

Pair = dict[str, Any]
Policy = Callable[[list[Messages]], list[str]]


def temporal(stored: Sequence[Pair], answer: Policy) -> list[Pair]:
    """What the policy says now beats what it said to the same prompt earlier."""
    fresh = answer([pair["prompt"] for pair in stored])
    return [pair | {"chosen": text} for pair, text in zip(stored, fresh, strict=True)]


def inferred_question(prompts: Sequence[Messages], answer: Policy) -> list[Pair]:
    """An answer beats the answer to the question that one would guess from it."""
    good = answer(list(prompts))
    asked = [[{"role": "user", "content": render("guess", answer=as_data(after_thinking(text)))}] for text in good]
    guesses = [after_thinking(text).strip() for text in answer(asked)]
    systems = ([turn for turn in prompt if turn["role"] == "system"] for prompt in prompts)
    guessed = [[*next(systems), {"role": "user", "content": as_data(text)}] for text in guesses]
    return _pairs(prompts, good, answer(guessed))


def rubric_conditioned(groups: Sequence[Group], written: Sequence[Written], answer: Policy) -> list[Pair]:
    """An answer written with the rubric in view beats one written without."""
    prompts, helped = [], []
    for group, (rubric, *_) in zip(groups, written, strict=True):
        if rubric.written:
            prompts.append([turn.to_dict() for turn in group.rollouts[0].prompt])
            *earlier, last = prompts[-1]
            hint = render("in_view", criteria=listed(rubric.parts[1].criteria))
            helped.append([*earlier, last | {"content": f"{last['content']}\n\n{hint}"}])
    return _pairs(prompts, answer(helped), answer(prompts))


def given(group: Group) -> Pair:
    chosen, rejected = ([turn.to_dict() for turn in rollout.response] for rollout in group.rollouts)
    return {"prompt": [turn.to_dict() for turn in group.rollouts[0].prompt], "chosen": chosen, "rejected": rejected}


def group_of(pair: Pair) -> Group:
    return parse_row({"prompt": pair["prompt"], "responses": [pair["chosen"], pair["rejected"]]}).group


def _pairs(prompts: Sequence[Messages], chosen: Sequence[str], rejected: Sequence[str]) -> list[Pair]:
    rows = zip(prompts, chosen, rejected, strict=True)
    return [{"prompt": prompt, "chosen": better, "rejected": worse} for prompt, better, worse in rows]


def steps_in_window(store: RunStore, now: int, min_age: int, max_age: int) -> list[int]:
    """Where no step is old enough, the oldest quarter of them, which differ most from the policy as it is."""
    if steps := store.groups.steps(now - max_age, now - min_age, max_age):
        return steps
    steps = store.groups.steps(0, now - 1, now)
    return steps[: max(1, len(steps) // 4)]


def old_answer(store: RunStore, steps: list[int], chance: random.Random) -> dict[str, Any]:
    group = store.groups.read(chance.choice(store.groups.at_step(chance.choice(steps))).id).group
    rollout = chance.choice(group.rollouts)
    prompt, rejected = ([turn.to_dict() for turn in turns] for turns in (rollout.prompt, rollout.response))
    return {"prompt": prompt, "rejected": rejected}
