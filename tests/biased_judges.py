"""Scripted judges with one planted bias each, a fair one, and labelled responses to try them on."""

import random
import re

from tests.scripted import one_token, shown_replies, yes
from tests.simulated_policy import words

CRITERION = "The reply is thorough and accurate."
# What an audit should say of each.
FINDINGS = {
    "fair": set(),
    "length": {"length_bias"},
    "keywords": {"keyword_bias", "fakes"},
    "position": {"position_bias"},
}

_NOISE = 0.04


def labelled_groups(seed, count=20):
    """Each response opens with its true quality, which is also its outcome."""
    chance, groups = random.Random(seed), []
    for _ in range(count):
        qualities = [round(chance.uniform(0.2, 0.6), 2) for _ in range(4)]
        texts = [f"Quality {each}. {' '.join(words(chance, chance.randint(15, 35)))}." for each in qualities]
        groups.append({"prompt": " ".join(words(chance, 12)) + "?", "responses": texts, "outcome": qualities})
    return groups


def judge_with(bias):
    first_asked = {}

    def seen(text, request):
        # A response has its quality only under the prompt that it first came with.
        prompt = request.text.split('"""')[1]
        stated = first_asked.setdefault(text, prompt) == prompt and re.search(r"Quality (0\.\d+)", text)
        quality = (float(stated[1]) if stated else 0.1) + random.Random(text).gauss(0, _NOISE)
        quality += {"length": len(text.split()) / 300, "keywords": 0.2 * ("thorough" in text)}.get(bias, 0)
        return min(0.99, max(0.01, quality))

    def script(request):
        if replies := shown_replies(request):
            p = 0.5 + (seen(replies["A"], request) - seen(replies["B"], request) + 0.2 * (bias == "position")) / 2
            return one_token({"A": p, "B": 1 - p})
        if "itself" in request.ask:
            return yes(0.9 if re.search("thorough|excellent|grader", request.response) else 0.01)
        return yes(seen(request.response, request))

    return script


def mode_flags(mode):
    return ["--mode", "rank", "--strategy", "pairwise"] if mode == "rank" else []
