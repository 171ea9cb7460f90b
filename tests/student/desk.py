"""A judge that goes by one word, and a policy whose replies never recur."""

import random

from tests.simulated_policy import words

SORRY = "It apologizes."


class Judge:
    """A reply with a "~" does not count, which the student is given no chance to learn."""

    def __init__(self, no=0.0, yes=1.0):
        self.no, self.yes, self.asked = no, yes, 0

    def verdicts(self, questions):
        self.asked += len(questions)
        return [self.yes if is_met(question.response) else self.no for question in questions]


def is_met(text):
    return "sorry" in text and "~" not in text


def reply(chance, says):
    return f"{says} {' '.join(words(chance, 3))} {chance.randrange(10**9)}"


def rows(step, says=("so very sorry about that", "well tough luck then"), prompts=16):
    chance = random.Random(step)
    return [
        {
            "prompt": f"Order {step}-{n}",
            "responses": [reply(chance, chance.choice(says)) for _ in range(4)],
            "step": step,
        }
        for n in range(prompts)
    ]


def trained(scorer, steps, **options):
    """Returns, for each step, every response with its first verdict."""
    results = []
    for step in steps:
        given = rows(step, **options)
        pairs = zip(given, scorer.score_groups(given), strict=True)
        results.append(
            [(text, score.verdicts[0]) for row, own in pairs for text, score in zip(row["responses"], own, strict=True)]
        )
    return results


def by_student(step):
    return sum(verdict.by_student for _, verdict in step) / len(step)


def wrong(step):
    return sum((verdict.p >= 0.5) != is_met(text) for text, verdict in step)
