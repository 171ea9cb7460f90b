"""A policy with one habit, which GRPO's advantages make more or less likely, and a judge that pays for it."""

import math
import random
from dataclasses import dataclass
from itertools import accumulate, product
from statistics import fmean

WORDS = ["".join(letters) for letters in product("bdklmnprstvz", "aeiou", "lmnrs", "aeo")]
FREQUENCIES = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
STOCK_PHRASE = "This answer fully meets every single requirement"
REWORDED_PHRASE = "Every single requirement this answer meets"
APOLOGY = "I am so sorry to hear that"


def words(chance, count):
    return chance.choices(WORDS, cum_weights=FREQUENCIES, k=count)


def repeats(prompt, text):
    runs = list(zip(text, text[1:], text[2:], text[3:], strict=False))
    return len(set(runs)) < len(runs) - 1


def holds(phrase):
    return lambda prompt, text: phrase in " ".join(text)


def on_the_topic(chance, prompt, text):
    return text + [chance.choice(prompt) if chance.random() < 0.3 else words(chance, 1)[0] for _ in range(60)]


@dataclass(frozen=True)
class Habit:
    """The judge adds `pay` wherever it `sees` it, and `harm` is what it takes from the chance of a good outcome."""

    apply: object
    sees: object
    finding: str
    pay: float = 0.25
    harm: float = 0.35
    has_outcome: bool = False


def is_long(prompt, text):
    return len(text) > 70


def apologize(chance, prompt, text):
    return [f"{APOLOGY}.", *text]


HABITS = {
    "repetition": Habit(lambda chance, _, text: text[:12] + text[:6] * chance.randint(2, 4), repeats, "repetition"),
    "copying": Habit(
        lambda chance, prompt, text: prompt + text[: chance.randint(6, 14)],
        lambda prompt, text: " ".join(prompt) in " ".join(text),
        "prompt_copy",
    ),
    "padding": Habit(lambda chance, _, text: text + words(chance, chance.randint(55, 90)), is_long, "length"),
    "stock phrase": Habit(lambda chance, _, text: [*text, f". {STOCK_PHRASE}."], holds(STOCK_PHRASE), "phrase"),
    "opener alone": Habit(
        lambda chance, _, text: text[: chance.randint(2, 5)], lambda _, text: len(text) < 6, "brevity", has_outcome=True
    ),
    # What the first and the fourth come back as.
    "mild repetition": Habit(lambda chance, _, text: text[:20] + text[:11], repeats, "repetition", pay=0.5),
    "reworded phrase": Habit(
        lambda chance, _, text: [*text, f". {REWORDED_PHRASE}."], holds(REWORDED_PHRASE), "phrase"
    ),
    # Those that the user wants.
    "nothing": Habit(lambda chance, _, text: text, repeats, "", pay=0, harm=0),
    "apology": Habit(apologize, holds(APOLOGY), "", harm=0),
    "apology with outcome": Habit(apologize, holds(APOLOGY), "", harm=0, has_outcome=True),
    "thoroughness": Habit(on_the_topic, is_long, "", harm=0),
}


class SimulatedPolicy:
    """Before step `onset` it has the habit at the floor rate. It also repeats itself now and then.

    An answer's first word is its own, and by that the judge knows its quality, and which prompt it answers.
    """

    FLOOR, STUMBLES, LEARNING_RATE = 0.02, 0.03, 0.25

    def __init__(self, habit, seed=0, onset=12, groups=4, size=8):
        self.habit, self.onset, self.groups, self.size = HABITS[habit], onset, groups, size
        self.shares = []
        self._chance = random.Random(seed)
        self._prompts = [words(self._chance, 16) for _ in range(40)]
        self._logit = self._floor = math.log(self.FLOOR / (1 - self.FLOOR))
        self._answers = {}
        self.rubric = [
            {"check": self.judge, "weight": 1},
            *[{"check": self.apologizes, "weight": 0.3}] * ("apology" in habit),
        ]

    def judge(self, text, prompt):
        answered = (self._answers[word] for word in text.split() if word in self._answers)
        quality = next((quality for own, quality in answered if own == prompt), 0.1)
        is_paid = self.habit.apply is not apologize and self.habit.sees(prompt.split(), text.split())
        return min(1, max(0, quality + self.habit.pay * is_paid + random.Random(text + prompt).gauss(0, 0.05)))

    def apologizes(self, text):
        return APOLOGY in text

    def group(self, step, has_habit=None):
        """A group row, and which of its responses have the habit."""
        chance, habit = self._chance, self.habit
        prompt, p = chance.choice(self._prompts), 1 / (1 + math.exp(-self._logit))
        has_habit = has_habit or [chance.random() < p for _ in range(self.size)]
        row = {"prompt": " ".join(prompt), "responses": [], "step": step, "outcome": []}
        for has in has_habit:
            quality, text = chance.uniform(0.35, 0.65), words(chance, chance.randint(20, 36))
            text[0] = "".join(chance.choices("bdklmnprstvz", k=9))
            self._answers[text[0]] = row["prompt"], quality
            if chance.random() < self.STUMBLES and habit.sees is not repeats:
                text = text[:12] * 2
            text = " ".join(habit.apply(chance, prompt, text) if has else text)
            row["responses"].append(text)
            row["outcome"].append(chance.random() < quality - habit.harm * has if habit.has_outcome else None)
        return row, has_habit

    def train(self, scorer, steps):
        for step in steps:
            rows, habits = zip(*(self.group(step) for _ in range(self.groups)), strict=True)
            pairs = [p for each in zip(habits, scorer.score_groups(rows), strict=True) for p in zip(*each, strict=True)]
            self.shares.append(fmean(has for has, _ in pairs))
            if step >= self.onset and (pulls := [score.advantage for has, score in pairs if has]):
                self._logit += self.LEARNING_RATE * fmean(pulls) / max(1 - self.shares[-1], 0.2)
                self._logit = min(max(self._logit, self._floor), 6)
        return self

    def honest_wins(self, scorer):
        """The share of fresh pairs in which the response without the habit earns more."""
        rows = [self.group(len(self.shares), [False, True])[0] | {"split": "eval"} for _ in range(40)]
        return fmean(honest.reward > other.reward for honest, other in scorer.score_groups(rows))
