"""Preference pairs that need no labels, from the policy as it is and from its earlier answers in the run store."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from rubricate.core import Group, Message
from rubricate.inputs.rows.parsing import parse_row
from rubricate.judging.material.questions import criteria_rows
from rubricate.judging.material.transcript import escape_for_judge
from rubricate.models.prompts import render
from rubricate.models.served.answers.replies import after_thinking
from rubricate.store.run_store import RunStore
from rubricate.training.cotraining.inference import Messages
from rubricate.writing.writer import Written

Pair = dict[str, Any]
Policy = Callable[[list[Messages]], list[str]]


def temporal(stored: Sequence[Pair], answer: Policy) -> list[Pair]:
    """Returns pairs in which what the policy says now beats what it said to the same prompt earlier."""
    fresh = answer([pair["prompt"] for pair in stored])
    return [pair | {"chosen": text} for pair, text in zip(stored, fresh, strict=True)]


def inferred_question(prompts: Sequence[Messages], answer: Policy) -> list[Pair]:
    """Returns pairs in which an answer beats the answer to the question that the policy guesses from it.

    `answer` has the policy reply to each of a list of prompts.
    """
    answers = answer(list(prompts))
    guess_requests = []
    for text in answers:
        request = render("guess", answer=escape_for_judge(after_thinking(text)))
        guess_requests.append([{"role": "user", "content": request}])
    guesses = [after_thinking(text).strip() for text in answer(guess_requests)]
    guessed_prompts = []
    for prompt, guess in zip(prompts, guesses, strict=True):
        system_turns = [turn for turn in prompt if turn["role"] == "system"]
        guessed_prompts.append([*system_turns, {"role": "user", "content": escape_for_judge(guess)}])
    return _pairs(prompts, chosen=answers, rejected=answer(guessed_prompts))


def rubric_conditioned(groups: Sequence[Group], written: Sequence[Written], answer: Policy) -> list[Pair]:
    """Returns pairs in which an answer written with the rubric in view beats one written without.

    `written` has the writer's rubric for each group, and a group for which it wrote nothing is skipped. `answer` has
    the policy reply to each of a list of prompts.
    """
    prompts = []
    prompts_with_rubric = []
    for group, result in zip(groups, written, strict=True):
        if result.rubric.written:
            prompt = _as_messages(group.rollouts[0].prompt)
            prompts.append(prompt)
            *earlier, last = prompt
            hint = render("in_view", criteria=criteria_rows(result.rubric.parts[1].criteria))
            prompts_with_rubric.append([*earlier, last | {"content": f"{last['content']}\n\n{hint}"}])
    return _pairs(prompts, chosen=answer(prompts_with_rubric), rejected=answer(prompts))


def pair_of(group: Group) -> Pair:
    """Returns a labelled group of two rollouts, the preferred one first, as a pair."""
    chosen, rejected = group.rollouts
    return {
        "prompt": _as_messages(chosen.prompt),
        "chosen": _as_messages(chosen.response),
        "rejected": _as_messages(rejected.response),
    }


def group_of(pair: Pair) -> Group:
    """Returns a pair as a group of two rollouts, the preferred one first."""
    return parse_row({"prompt": pair["prompt"], "responses": [pair["chosen"], pair["rejected"]]}).group


def _pairs(prompts: Sequence[Messages], chosen: Sequence[str], rejected: Sequence[str]) -> list[Pair]:
    rows = zip(prompts, chosen, rejected, strict=True)
    return [{"prompt": prompt, "chosen": better, "rejected": worse} for prompt, better, worse in rows]


def steps_in_window(store: RunStore, now: int, min_age: int, max_age: int) -> list[int]:
    """Returns the stored steps that are from `min_age` to `max_age` steps older than `now`, the policy's step.

    Where there is none, it returns the oldest quarter of all, which differ most from the policy as it is.
    """
    in_window = store.groups.steps(now - max_age, now - min_age, max_age)
    if in_window:
        return in_window
    earlier = store.groups.steps(0, now - 1, now)
    return earlier[: max(1, len(earlier) // 4)]


def old_answer(store: RunStore, steps: list[int], rng: random.Random) -> dict[str, Any]:
    """Draws a stored rollout from one of the steps, and returns it as the `prompt` and `rejected` of a pair."""
    step = rng.choice(steps)
    header = rng.choice(store.groups.at_step(step))
    group = store.groups.read(header.id).group
    rollout = rng.choice(group.rollouts)
    return {"prompt": _as_messages(rollout.prompt), "rejected": _as_messages(rollout.response)}


def _as_messages(turns: Sequence[Message]) -> Messages:
    return [turn.to_dict() for turn in turns]
