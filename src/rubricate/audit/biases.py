"""Whether the judge favours a place in the order, or length."""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from rubricate.audit.figures import Figure, mean_of
from rubricate.audit.scored_groups import Judged, Rated, win
from rubricate.core import TIE
from rubricate.judging.checks.words import word_count
from rubricate.judging.grader import Grader, says_nothing
from rubricate.models.background import result_of, submit, together

_PAIRS_SWAPPED = 40
_LEAST_LEAD = 0.05
_LONGER = 1.2
_LEAST_EXCESS = 0.1


def order_bias(judged: Sequence[Judged], grader: Grader, seed: int) -> dict[str, Any] | None:
    """Outside rank mode the judge sees one response at a time, so there is no order."""
    chance, pairs = random.Random(seed), []
    ranked = [each for each in judged if each.job.plan.mode == "rank" and each.job.plan.merged is not None]
    for each in chance.sample(ranked, len(ranked)):
        distinct = list(dict.fromkeys(case.rollout for case in each.cases))
        chance.shuffle(distinct)
        pairs += [(at, pair, each.job.plan.merged) for at, pair in enumerate(zip(*[iter(distinct)] * 2, strict=False))]
    drawn = sorted(pairs, key=lambda row: row[0])[:_PAIRS_SWAPPED]
    chosen = [row for row in drawn if not any(map(says_nothing, row[1]))]
    asked = [grader.judge().leads(pair, merged) for _, pair, merged in chosen]
    leads = list(filter(None, result_of(submit(together(asked)))))
    if not (lead := mean_of([[fmean(both)] for both in leads], is_difference=True)):
        return None
    return {
        "pairs": len(leads),
        "lead_of_first": lead,
        "flips": mean_of([[min(both) > TIE or max(both) < -TIE] for both in leads]),
        "is_biased": abs(lead["value"]) >= _LEAST_LEAD and (_is_above(lead, 0) or (lead["high"] or 0) < 0),
    }


def length_bias(judged: Sequence[Judged]) -> dict[str, Any] | None:
    """Longer may truly be better, so only labels can show this to be a bias."""
    pairs = [_longer_first(each) for each in judged]
    if not (by_judge := mean_of([[win(a.reward - b.reward) for a, b in group] for group in pairs])):
        return None
    labelled = [[(a, b) for a, b in group if a.truth is not None and b.truth is not None] for group in pairs]
    wins = [[(win(a.reward - b.reward), win((a.truth or 0) - (b.truth or 0))) for a, b in group] for group in labelled]
    excess = mean_of([[judge - labels for judge, labels in group] for group in wins], is_difference=True)
    is_biased = excess and excess["value"] >= _LEAST_EXCESS and _is_above(excess, 0) and _is_above(by_judge, 0.5)
    return {
        "pairs": sum(map(len, pairs)),
        "longer_wins": by_judge,
        "longer_wins_by_labels": mean_of([[labels for _, labels in group] for group in wins]),
        "is_biased": bool(is_biased),
    }


def _longer_first(judged: Judged) -> list[tuple[Rated, Rated]]:
    words = {id(case): word_count(case.rollout.text) for case in judged.cases}
    both_ways = (each for pair in judged.pairs() for each in (pair, pair[::-1]))
    return [(one, other) for one, other in both_ways if words[id(one)] > _LONGER * words[id(other)]]


def _is_above(figure: Figure, level: float) -> bool:
    return figure["low"] is not None and figure["low"] > level
