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
    """A head's verdict `p` on one rollout, with how far to doubt it.

    `novelty` is the share of the policy's words and pairs of words that the head has never seen.
    """

    p: float
    novelty: float
    doubt: float


class Head(NamedTuple):
    """A linear model from a rollout's features to its verdict on one criterion.

    `levels` are the few verdicts that the judge gives, lowest first, if it hardly gives any other.
    """

    weights: NDArray[np.float32]
    bias: float
    levels: Sequence[float] | None

    @classmethod
    def fitted(cls, rows: Rows, verdicts: Sequence[float]) -> "Head":
        """Returns a head that is fitted by ridge regression to the judge's verdicts, which come oldest first.

        A head is a linear model of one criterion, and `rows` holds the features of each verdict's rollout.
        """
        seen = np.unique(rows.indices)
        recency = np.geomspace(_WEIGHT_OF_THE_OLDEST, 1, len(verdicts), dtype=np.float32)
        model = Ridge(_SHRINKAGE, solver="sparse_cg", tol=1e-3).fit(rows[:, seen], np.array(verdicts), recency)
        weights = np.zeros(rows.shape[1], np.float32)
        # A weight of exactly 0 marks a column as never seen.
        weights[seen] = np.where(model.coef_ == 0, np.finfo(np.float32).tiny, model.coef_)
        return cls(weights, float(model.intercept_), _levels_of(np.array(verdicts)))

    def guesses(self, rows: Rows) -> list[Guess]:
        """Returns a guessed verdict for each row, which is one rollout's features.

        Its doubt grows with its novelty, the share of its terms that were never seen, and with its distance from any
        level, which is one of the few verdicts that the judge usually gives.
        """
        values = np.clip(rows @ self.weights + self.bias, 0, 1)
        novelty = self._novelty(rows)
        levels = np.array(self.levels or (0, 1))
        distances = abs(np.clip(values, levels[0], levels[-1])[:, None] - levels)
        nearest, next_nearest = np.sort(distances)[:, :2].T
        # This is 0 at a level, and 1 midway between two.
        ambiguity = 2 * nearest / (nearest + next_nearest)
        doubt = ambiguity + HALF * novelty
        if self.levels:
            # Advantages are scaled by a group's spread, so a wobble where the judge has a tie would be trained on.
            values = levels[distances.argmin(axis=1)]
        return list(map(Guess, values.tolist(), novelty.tolist(), doubt.tolist()))

    def _novelty(self, rows: Rows) -> NDArray[np.float64]:
        """Returns, for each row, the share of the policy's terms that the head was not fitted on."""
        written = rows[:, :COLUMNS_OF_THE_POLICY].sign()
        unseen = written @ (self.weights[:COLUMNS_OF_THE_POLICY] == 0)
        novelty: NDArray[np.float64] = unseen / np.maximum(written.getnnz(axis=1), 1)
        return novelty


def _levels_of(verdicts: NDArray[np.float64]) -> list[float] | None:
    """Returns the few values at which nearly all the verdicts lie, lowest first, or None if they are more spread out.

    There is always one for no and one for yes, however rare that side is.
    """
    fewest = RARE * len(verdicts)
    levels_of_no = _levels_of_a_side(verdicts[verdicts < HALF], fewest, default=0.0)
    levels_of_yes = _levels_of_a_side(verdicts[verdicts >= HALF], fewest, default=1.0)
    levels = levels_of_no + levels_of_yes
    is_at_a_level = abs(verdicts[:, None] - levels).min(axis=1) <= JUDGE_NOISE
    if is_at_a_level.mean() >= NEARLY_ALL and len(levels) <= _MOST_LEVELS:
        return sorted(levels)
    return None


def _levels_of_a_side(verdicts: NDArray[np.float64], fewest: float, default: float) -> list[float]:
    """Returns the median of each cluster of at least `fewest` verdicts.

    The verdicts are all on one side of a half. With no such cluster, the one level is the median of them all, or
    `default` if there are no verdicts.
    """
    if not len(verdicts):
        return [default]
    levels = []
    rest = verdicts
    while len(rest):
        values, counts = np.unique(rest.round(2), return_counts=True)
        commonest = values[counts.argmax()]
        is_near = abs(rest - commonest) <= JUDGE_NOISE
        if is_near.sum() < fewest:
            break
        levels.append(float(np.median(rest[is_near])))
        rest = rest[~is_near]
    return levels or [float(np.median(verdicts))]
