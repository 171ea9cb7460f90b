"""A linear model of one criterion's verdicts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from rubricate.behaviours.thresholds import HALF, JUDGE_NOISE, NEARLY_ALL, RARE
from rubricate.student.features import COLUMNS_OF_THE_POLICY, Rows

_SHRINKAGE = 0.3
_MOST_LEVELS = 6
# The policy moves on, so the oldest verdict counts for this much of the newest.
_WEIGHT_OF_THE_OLDEST = 0.02


class Guess(NamedTuple):
    """`novelty` is the share of the policy's words and pairs of words that the head has never seen."""

    p: float
    novelty: float
    doubt: float


class Head(NamedTuple):
    """`levels` are the few verdicts that the judge gives, lowest first, if it hardly gives any other."""

    weights: NDArray[np.float32]
    bias: float
    levels: Sequence[float] | None

    @classmethod
    def fitted(cls, rows: Rows, verdicts: Sequence[float]) -> "Head":
        """Takes the judge's verdicts, oldest first."""
        seen = np.unique(rows.indices)
        recency = np.geomspace(_WEIGHT_OF_THE_OLDEST, 1, len(verdicts), dtype=np.float32)
        model = Ridge(_SHRINKAGE, solver="sparse_cg", tol=1e-3).fit(rows[:, seen], np.array(verdicts), recency)
        weights = np.zeros(rows.shape[1], np.float32)
        # A weight of exactly 0 marks a column as never seen.
        weights[seen] = np.where(model.coef_ == 0, np.finfo(np.float32).tiny, model.coef_)
        return cls(weights, float(model.intercept_), _levels_of(np.array(verdicts)))

    def guesses(self, rows: Rows) -> list[Guess]:
        values = np.clip(rows @ self.weights + self.bias, 0, 1)
        written = rows[:, :COLUMNS_OF_THE_POLICY].sign()
        unseen = written @ (self.weights[:COLUMNS_OF_THE_POLICY] == 0)
        novelty = unseen / np.maximum(written.getnnz(axis=1), 1)
        levels = np.array(self.levels or (0, 1))
        distances = abs(np.clip(values, levels[0], levels[-1])[:, None] - levels)
        nearest, next_nearest = np.sort(distances)[:, :2].T
        doubt = 2 * nearest / (nearest + next_nearest)
        if self.levels:
            # Advantages are scaled by a group's spread, so a wobble where the judge has a tie would be trained on.
            values = levels[distances.argmin(axis=1)]
        return list(map(Guess, values.tolist(), novelty.tolist(), (doubt + HALF * novelty).tolist()))


def _levels_of(verdicts: NDArray[np.float64]) -> list[float] | None:
    """There is always one for no and one for yes, however rare that side is."""
    levels = []
    for side, usual in ((verdicts[verdicts < HALF], 0.0), (verdicts[verdicts >= HALF], 1.0)):
        common, rest = [], side
        while len(rest):
            values, counts = np.unique(rest.round(2), return_counts=True)
            is_near = abs(rest - values[counts.argmax()]) <= JUDGE_NOISE
            if is_near.sum() < RARE * len(verdicts):
                break
            common.append(float(np.median(rest[is_near])))
            rest = rest[~is_near]
        levels += common or [float(np.median(side)) if len(side) else usual]
    is_at_a_level = abs(verdicts[:, None] - levels).min(axis=1) <= JUDGE_NOISE
    return sorted(levels) if is_at_a_level.mean() >= NEARLY_ALL and len(levels) <= _MOST_LEVELS else None
