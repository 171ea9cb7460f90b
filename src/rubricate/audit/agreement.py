"""How well the judge agrees with the labels."""

import math
from collections.abc import Sequence
from heapq import nlargest
from typing import Any

import numpy as np
from scipy.stats import rankdata

from rubricate.audit.intervals import Rows, figures, mean_of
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


def auc(rows: Rows) -> float:
    """Returns the area under the ROC curve, by Mann and Whitney's rank sum."""
    truth = rows[:, 1] >= 0.5
    met, unmet = int(truth.sum()), int((~truth).sum())
    return float(rankdata(rows[:, 0])[truth].mean() - (met + 1) / 2) / unmet if met and unmet else math.nan


def accuracy(rows: Rows) -> float:
    return float(((rows[:, 0] >= 0.5) == (rows[:, 1] >= 0.5)).mean())


def _measures(rows: Rows) -> list[float]:
    p, labels = rows[:, 0].clip(0, 1), rows[:, 1]
    bins = np.minimum((p * _BINS).astype(int), _BINS - 1)
    calibration_error = np.abs(np.bincount(bins, p - labels)).sum() / len(p)
    judged, labelled = (rows >= 0.5).mean(axis=0)
    by_chance = judged * labelled + (1 - judged) * (1 - labelled)
    kappa = (accuracy(rows) - by_chance) / (1 - by_chance) if by_chance < 1 else math.nan
    return [auc(rows), accuracy(rows), kappa, calibration_error]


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
