"""How well the judge agrees with the labels."""

import math
from collections.abc import Sequence
from heapq import nlargest
from typing import Any

import numpy as np

from rubricate.audit.figures import Rows, Weights, figures, mean_of
from rubricate.audit.scored_groups import Judged, excerpt, win
from rubricate.core import TIE

MEASURES = ("auc", "accuracy", "kappa", "calibration_error")
_BINS = 10
_EXAMPLES = 3


def agreement(judged: Sequence[Judged], has_preferences: bool) -> dict[str, Any] | None:
    """The first four measures compare the finest thing that has labels, which `of` names."""
    preferences = [each.preferences for each in judged]
    leads = [[better.reward - worse.reward for better, worse in pairs] for pairs in preferences]
    trusted = (each.cases for each in judged if not each.pays_outcome)
    outcomes = [[(c.reward, c.rollout.outcome) for c in cases if c.rollout.outcome is not None] for cases in trusted]
    of, rows = "verdicts", [[(p, label) for *_, p, label in each.labelled_verdicts()] for each in judged]
    if not any(rows):
        of, rows = "outcomes", outcomes
        if has_preferences or not any(rows) or any(label not in (0, 1) for group in rows for _, label in group):
            of, rows = "pairs", [[row for lead in group for row in _both_ways(lead)] for group in leads]
    if not any(rows):
        return None
    measured = dict(zip(MEASURES, figures(rows, _measures), strict=True))
    # A lead in reward is no probability, and small leads would make a good judge look badly calibrated.
    measured |= {"calibration_error": None} if of == "pairs" else {}
    return {
        "of": of,
        "count": sum(map(len, rows)) // (2 if of == "pairs" else 1),
        **measured,
        "pairs": sum(map(len, leads)),
        "ties": sum(each.ties for each in judged),
        "rank_agreement": mean_of([[*map(win, group)] for group in leads]),
        "disagreements": _worst_pairs(judged),
    }


def auc(rows: Rows, weights: Weights | None = None) -> float:
    """Returns the chance that a row whose label is true has a higher value than one whose label is false."""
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
    is_right = (rows[:, 0] >= 0.5) == (rows[:, 1] >= 0.5)
    return float(np.average(is_right, weights=weights))


def _measures(rows: Rows, weights: Weights) -> list[float]:
    """Returns the figures that `MEASURES` names."""
    p, labels = rows[:, 0].clip(0, 1), rows[:, 1]
    bins = np.minimum((p * _BINS).astype(int), _BINS - 1)
    calibration_error = np.abs(np.bincount(bins, weights * (p - labels))).sum() / weights.sum()
    judged_true, labelled_true = np.average(rows >= 0.5, axis=0, weights=weights)
    by_chance = judged_true * labelled_true + (1 - judged_true) * (1 - labelled_true)
    agreeing = accuracy(rows, weights)
    kappa = math.nan if math.isclose(by_chance, 1) else (agreeing - by_chance) / (1 - by_chance)
    return [auc(rows, weights), agreeing, float(kappa), float(calibration_error)]


def _both_ways(lead: float) -> list[tuple[float, float]]:
    """A file that always gives the winner first would otherwise hold only one label."""
    lead = 0 if abs(lead) < TIE else lead
    return [((1 + lead) / 2, 1), ((1 - lead) / 2, 0)]


def _worst_pairs(judged: Sequence[Judged]) -> list[dict[str, Any]]:
    """One from a group at most."""
    worst = [(j, *max(j.preferences, key=lambda p: p[1].reward - p[0].reward)) for j in judged if j.preferences]
    return [
        {
            "group": each.group.name,
            "better": {"response": excerpt(better.rollout.text), "reward": better.reward},
            "worse": {"response": excerpt(worse.rollout.text), "reward": worse.reward},
        }
        for each, better, worse in nlargest(_EXAMPLES, worst, key=lambda row: row[2].reward - row[1].reward)
        if worse.reward - better.reward >= TIE
    ]
