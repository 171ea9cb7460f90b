"""How well the judge agrees with the labels."""

import math
from collections.abc import Sequence
from heapq import nlargest
from typing import Any

import numpy as np

from rubricate.audit.estimates import Rows, Weights, bootstrap_figures, mean_of
from rubricate.audit.scored_groups import Judged, Rated, excerpt, win
from rubricate.core import TIE

MEASURES = ("auc", "accuracy", "kappa", "calibration_error")
_BINS = 10
_EXAMPLES = 3


def agreement(judged: Sequence[Judged], has_preferences: bool) -> dict[str, Any] | None:
    """Returns the figures on how well the judge agrees with the labels, or None if there is nothing to compare.

    The first four measures compare the finest thing that has labels, which `of` names.

    `has_preferences` says that the file names the preferred response of pairs, so its outcomes are compared as pairs.
    """
    leads = [_leads_of_the_better(group) for group in judged]
    compared, rows = _rows_to_compare(judged, leads, has_preferences)
    if not any(rows):
        return None
    measured = dict(zip(MEASURES, bootstrap_figures(rows, _measures), strict=True))
    count = sum(map(len, rows))
    if compared == "pairs":
        # A lead in reward is no probability, and small leads would make a good judge look badly calibrated.
        measured["calibration_error"] = None
        # Each pair has a row for either order.
        count //= 2
    wins = [[win(lead) for lead in group_leads] for group_leads in leads]
    return {
        "of": compared,
        "count": count,
        **measured,
        "pairs": sum(map(len, leads)),
        "ties": sum(group.ties for group in judged),
        "rank_agreement": mean_of(wins),
        "disagreements": _worst_pairs(judged),
    }


def _leads_of_the_better(group: Judged) -> list[float]:
    """Returns, for each pair that the labels set apart, how far the better one leads in reward."""
    return [better.reward - worse.reward for better, worse in group.preferences]


def _rows_to_compare(
    judged: Sequence[Judged], leads: list[list[float]], has_preferences: bool
) -> tuple[str, list[list[tuple[float, float]]]]:
    """Returns the name of the finest thing that has labels and, by group, its rows of a value and a label.

    That is "verdicts", or else "outcomes" if all are 0 or 1, or else "pairs". `leads` has, by group, how far the better
    rollout of each pair leads in reward. With `has_preferences`, the file names the preferred response of pairs, so
    "outcomes" is never chosen.
    """
    verdicts = [[(p, label) for *_, p, label in group.labelled_verdicts()] for group in judged]
    if any(verdicts):
        return "verdicts", verdicts

    outcomes = [_rewards_and_outcomes(group) for group in judged if not group.pays_outcome]
    are_binary = all(outcome in (0, 1) for rows in outcomes for _, outcome in rows)
    if any(outcomes) and are_binary and not has_preferences:
        return "outcomes", outcomes

    pairs = []
    for group_leads in leads:
        pairs.append([row for lead in group_leads for row in _both_ways(lead)])
    return "pairs", pairs


def _rewards_and_outcomes(group: Judged) -> list[tuple[float, float]]:
    return [(case.reward, case.rollout.outcome) for case in group.cases if case.rollout.outcome is not None]


def auc(rows: Rows, weights: Weights | None = None) -> float:
    """Returns the chance that a row whose label is true has a higher value than one whose label is false.

    Each row is a value and its label, and `weights` says how much each row counts. With labels of only one kind, the
    result is NaN.
    """
    weights = np.ones(len(rows)) if weights is None else weights
    is_true = rows[:, 1] >= 0.5
    if is_true.all() or not is_true.any():
        return math.nan
    ranks = np.unique(rows[:, 0], return_inverse=True)[1]
    true_at_rank = np.bincount(ranks, weights * is_true)
    false_at_rank = np.bincount(ranks, weights * ~is_true)
    # A tie counts as half a win.
    false_beaten = np.cumsum(false_at_rank) - false_at_rank / 2
    return float(true_at_rank @ false_beaten / (true_at_rank.sum() * false_at_rank.sum()))


def accuracy(rows: Rows, weights: Weights | None = None) -> float:
    """Returns the share of rows whose value and label are on the same side of a half."""
    is_right = (rows[:, 0] >= 0.5) == (rows[:, 1] >= 0.5)
    return float(np.average(is_right, weights=weights))


def _measures(rows: Rows, weights: Weights) -> list[float]:
    """Returns the AUC, the accuracy, Cohen's kappa and the calibration error, in the order of `MEASURES`.

    Each row is a probability and its label, and `weights` says how much each row counts.
    """
    p = rows[:, 0].clip(0, 1)
    labels = rows[:, 1]
    bins = np.minimum((p * _BINS).astype(int), _BINS - 1)
    calibration_error = np.abs(np.bincount(bins, weights * (p - labels))).sum() / weights.sum()
    judged_true, labelled_true = np.average(rows >= 0.5, axis=0, weights=weights)
    by_chance = judged_true * labelled_true + (1 - judged_true) * (1 - labelled_true)
    agreeing = accuracy(rows, weights)
    kappa = math.nan if math.isclose(by_chance, 1) else (agreeing - by_chance) / (1 - by_chance)
    return [auc(rows, weights), agreeing, float(kappa), float(calibration_error)]


def _both_ways(lead: float) -> list[tuple[float, float]]:
    """Returns two rows of a value and a label for one pair: with the better rollout first, and with it second.

    A file that always gives the winner first would otherwise hold only one label.

    `lead` is the better rollout's reward less the worse one's.
    """
    lead = 0 if abs(lead) < TIE else lead
    return [((1 + lead) / 2, 1), ((1 - lead) / 2, 0)]


def _worst_pairs(judged: Sequence[Judged]) -> list[dict[str, Any]]:
    """Returns the few pairs in which the worse rollout leads by most, with at most one from a group.

    It is the labels that say which is the worse, and the lead is in reward.
    """
    worst_of_each_group = []
    for group in judged:
        if group.preferences:
            better, worse = max(group.preferences, key=lambda pair: _lead_of_the_worse(*pair))
            worst_of_each_group.append((_lead_of_the_worse(better, worse), group.group.name, better, worse))
    worst = nlargest(_EXAMPLES, worst_of_each_group, key=lambda row: row[0])
    return [
        {
            "group": name,
            "better": {"response": excerpt(better.rollout.text), "reward": better.reward},
            "worse": {"response": excerpt(worse.rollout.text), "reward": worse.reward},
        }
        for lead, name, better, worse in worst
        if lead >= TIE
    ]


def _lead_of_the_worse(better: Rated, worse: Rated) -> float:
    return worse.reward - better.reward
