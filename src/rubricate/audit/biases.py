"""Whether the judge favours a place in the order, or length."""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from rubricate.audit.estimates import Figure, mean_of
from rubricate.audit.scored_groups import Judged, Rated, win
from rubricate.core import TIE, Criterion, Rollout
from rubricate.judging.checks.words import word_count
from rubricate.judging.grader import Grader, says_nothing
from rubricate.models.background import gather_or_cancel, result_of, submit

_PAIRS_SWAPPED = 40
_LEAST_LEAD = 0.05
_LONGER = 1.2
_LEAST_EXCESS = 0.1


def order_bias(judged: Sequence[Judged], grader: Grader, seed: int) -> dict[str, Any] | None:
    """Returns how far the judge favours the response that it is shown first, from pairs asked in both orders.

    The result is None outside rank mode, where the judge sees one response at a time, so there is no order.
    """
    asked = [grader.judge().leads(pair, criteria) for pair, criteria in _pairs_to_swap(judged, seed)]
    leads = [both_orders for both_orders in result_of(submit(gather_or_cancel(asked))) if both_orders]
    lead = mean_of([[fmean(both_orders)] for both_orders in leads], is_difference=True)
    if not lead:
        return None
    # The choice flips if the same place wins in both orders.
    flips = [[min(both_orders) > TIE or max(both_orders) < -TIE] for both_orders in leads]
    is_clear = _is_above(lead, 0) or (lead["high"] or 0) < 0
    return {
        "pairs": len(leads),
        "lead_of_first": lead,
        "flips": mean_of(flips),
        "is_biased": abs(lead["value"]) >= _LEAST_LEAD and is_clear,
    }


def _pairs_to_swap(judged: Sequence[Judged], seed: int) -> list[tuple[tuple[Rollout, Rollout], tuple[Criterion, ...]]]:
    """Returns random pairs of distinct rollouts, from as many groups as can be, with the criteria that rank them."""
    chance = random.Random(seed)
    ranked = [
        (group, group.job.plan.merged)
        for group in judged
        if group.job.plan.mode == "rank" and group.job.plan.merged is not None
    ]
    numbered = []
    for group, criteria in chance.sample(ranked, len(ranked)):
        distinct = list(dict.fromkeys(case.rollout for case in group.cases))
        chance.shuffle(distinct)
        for number, pair in enumerate(zip(distinct[::2], distinct[1::2], strict=False)):
            numbered.append((number, pair, criteria))
    # Every group gives its first pair before any gives its second.
    drawn = sorted(numbered, key=lambda row: row[0])[:_PAIRS_SWAPPED]
    return [(pair, criteria) for _, pair, criteria in drawn if not any(map(says_nothing, pair))]


def length_bias(judged: Sequence[Judged]) -> dict[str, Any] | None:
    """Returns how often the longer of two responses wins, by the reward and by the labels, or None with no such pair.

    Longer may truly be better, so only labels can show this to be a bias.
    """
    pairs_by_group = [_pairs_longer_first(group) for group in judged]
    wins = [[win(longer.reward - shorter.reward) for longer, shorter in pairs] for pairs in pairs_by_group]
    by_judge = mean_of(wins)
    if not by_judge:
        return None

    wins_by_labels = []
    excess_wins = []
    for pairs in pairs_by_group:
        labelled = _labelled_wins(pairs)
        wins_by_labels.append([by_labels for _, by_labels in labelled])
        excess_wins.append([by_reward - by_labels for by_reward, by_labels in labelled])
    excess = mean_of(excess_wins, is_difference=True)
    is_biased = excess and excess["value"] >= _LEAST_EXCESS and _is_above(excess, 0) and _is_above(by_judge, 0.5)
    return {
        "pairs": sum(map(len, pairs_by_group)),
        "longer_wins": by_judge,
        "longer_wins_by_labels": mean_of(wins_by_labels),
        "is_biased": bool(is_biased),
    }


def _labelled_wins(pairs: list[tuple[Rated, Rated]]) -> list[tuple[float, float]]:
    """Returns, for each pair that has labels, whether its first wins by the reward and whether it does by those.

    A win is 1, a loss 0 and a tie a half. A rollout's `truth` is its outcome, or the reward that its labels give.
    """
    return [
        (win(first.reward - second.reward), win(first.truth - second.truth))
        for first, second in pairs
        if first.truth is not None and second.truth is not None
    ]


def _pairs_longer_first(group: Judged) -> list[tuple[Rated, Rated]]:
    """Returns the pairs in which one response is clearly longer than the other, with that one first."""
    words = {id(case): word_count(case.rollout.text) for case in group.cases}
    pairs = []
    for one, other in group.pairs():
        if words[id(one)] > _LONGER * words[id(other)]:
            pairs.append((one, other))
        elif words[id(other)] > _LONGER * words[id(one)]:
            pairs.append((other, one))
    return pairs


def _is_above(figure: Figure, level: float) -> bool:
    """Returns whether the figure has an interval, and all of it lies above `level`."""
    return figure["low"] is not None and figure["low"] > level
