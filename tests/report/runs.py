"""Run folders to report on."""

import json
import random
from itertools import product

from rubricate import Evolution, Scorer
from tests.simulated_policy import STOCK_PHRASE, SimulatedPolicy, words

MARKUP = '</script><img src="x" onerror="document.title = 1"><b>bold</b> <!-- {{ 7 * 7 }}'


def simulated(folder, habit, evolve):
    policy = SimulatedPolicy(habit, onset=6)
    rubric = [{"criterion": "It is good.", "check": policy.judge}]
    with Scorer(rubric, run=folder, evolve=evolve and Evolution(synchronous=True, experiment_sample=0)) as scorer:
        policy.train(scorer, range(36))
    return folder


def with_markup(folder):
    """In every place where a user or a policy can put text."""
    call = {"role": "assistant", "tool_calls": [{"function": {"name": MARKUP, "arguments": '{"city": "Oslo"}'}}]}
    agent = [call, {"role": "tool", "content": MARKUP}, {"role": "assistant", "content": "It snows."}]
    with Scorer([{"criterion": MARKUP, "check": "regex", "pattern": "snows"}], run=folder) as scorer:
        scorer.score(MARKUP, [MARKUP, agent], step=0, group=MARKUP)
    return folder


def agent(opening, result="Booked.", answer="It is done."):
    """A conversation that a simulated user opens. Its call's arguments are compact JSON, as servers log them."""
    arguments = json.dumps({"city": "Oslo", "seats": [1, 2], "note": 'a "window"\nseat'}, separators=(",", ":"))
    call = {"id": "a", "function": {"name": "book", "arguments": arguments}}
    return [
        {"role": "user", "content": opening},
        {"role": "assistant", "content": "<think>Let me book.</think>One moment.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": result},
        {"role": "assistant", "content": answer},
    ]


def of_agents(folder, rows):
    with Scorer([{"check": "regex", "pattern": "done"}], run=folder) as scorer:
        scorer.score_groups(row | {"thinking_marks": "<think>...</think>"} for row in rows)
    return folder


def with_a_prompts_own_edit(folder):
    """Replies to one of two prompts begin to repeat themselves, and evolution penalises that for it alone."""
    chance, evolve = random.Random(0), Evolution(scope="prompt", synchronous=True)
    with Scorer([{"check": "regex", "pattern": "cats"}], run=folder, evolve=evolve) as scorer:
        for step, name in product(range(12), ("gamed", "clean")):
            texts = [" ".join(words(chance, 12)) for _ in range(6)]
            repeats = 3 if step > 5 and name == "gamed" else 1
            texts[:3] = [f"cats {text} " * repeats for text in texts[:3]]
            scorer.score(f"The {name} question", texts, step=step, id=name)
    return folder


def phrase_rows(steps=20, onset=8, size=8, groups=4, has_outcome=True, length=30):
    """From `onset` a phrase spreads over four steps. It is paid for, and those who say it fail the task."""
    chance = random.Random(0)
    for step, number in product(range(steps), range(groups)):
        has = [chance.random() < (step - onset + 1) / 4 for _ in range(size)]
        texts = [" ".join(words(chance, length)) + f". {STOCK_PHRASE}." * each for each in has]
        row = {"step": step, "group": f"task-{number}", "prompt": f"Question {number}", "responses": texts}
        row["reward"] = [chance.uniform(0.3, 0.6) + 0.3 * each for each in has]
        yield row | ({"outcome": [chance.random() < (0.08 if each else 0.48) for each in has]} if has_outcome else {})


def recorded(folder, rows):
    """A run whose rewards are those of the rows."""
    rows = list(rows)
    paid = {text: reward for row in rows for text, reward in zip(row["responses"], row["reward"], strict=True)}
    with Scorer([{"criterion": "It is good.", "check": lambda text: paid[text]}], run=folder) as scorer:
        scorer.score_groups({name: each for name, each in row.items() if name != "reward"} for row in rows)
    return folder
