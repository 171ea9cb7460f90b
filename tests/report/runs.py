"""Run folders to report on."""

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
