"""How well each way of ranking recovers the true order from a judge with noise and a liking for what comes first."""

import argparse
import math
import random
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from benchmarks.support.common import art_ruler
from benchmarks.support.simulated_judge import answer_listwise, sent_text
from rubricate import Scorer
from tests.scripted import ScriptedServer, one_token, quality_of, shown_replies

SIZES = (8, 16, 32, 64)
GROUPS = 30
SOFTNESS = 0.1
WAYS = {
    "listwise, one order": {},
    "listwise, two orders": {"orders": 2},
    "listwise, one order, 2k context": {"context": 2048},
    "pairwise": {"strategy": "pairwise"},
}


def judge(request: Any, noise: float, bias: float) -> dict[str, Any]:
    """It sees each quality plus fresh noise, plus a bonus that falls evenly from the first place to the last."""
    chance = random.Random(sent_text(request))

    def perceived(texts: list[str]) -> list[float]:
        bonuses = np.linspace(bias / 2, -bias / 2, len(texts))
        return [quality_of(text) + bonus + chance.gauss(0, noise) for text, bonus in zip(texts, bonuses, strict=True)]

    if "A" in (pair := shown_replies(request)):
        first, second = perceived(list(pair.values()))
        p = 1 / (1 + math.exp((second - first) / SOFTNESS))
        return one_token({"A": p, "B": 1 - p})
    return answer_listwise(request, lambda texts: np.clip(perceived(texts), 0, 1).round(2).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noise", type=float, default=0.1)
    parser.add_argument("--bias", type=float, default=0.2)
    options = parser.parse_args()
    server = ScriptedServer()
    server.script = lambda request: judge(request, options.noise, options.bias)
    for size in SIZES:
        truths = np.random.default_rng(size).uniform(0.1, 0.9, (GROUPS, size))
        groups = [
            [[{"role": "user", "content": "Do it."}, {"role": "assistant", "content": f"quality {q:.6f}"}] for q in row]
            for row in truths
        ]
        correlations = {}
        for way, settings in {"ART": None, **WAYS}.items():
            server.requests.clear()
            if settings is None:
                rewards = art_ruler(groups, server.url)
            else:
                with Scorer(judge="judge", base_url=server.url, mode="rank", guard=False, **settings) as scorer:
                    rewards = [[score.reward for score in scorer.score(None, group)] for group in groups]
            own = correlations[way] = np.array([spearmanr(*pair)[0] for pair in zip(truths, rewards, strict=True)])
            lead = own - correlations["ART"]
            print(
                f"{size} rollouts, {way}: Spearman {own.mean():.3f}, "
                f"{len(server.requests) / GROUPS:.0f} calls a group; "
                f"beside ART {lead.mean():+.3f} ± {1.96 * lead.std(ddof=1) / math.sqrt(GROUPS):.3f}"
            )


if __name__ == "__main__":
    main()
