"""A linear model of one criterion's verdicts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from rubricate.behaviours.thresholds import HALF, JUDGE_NOISE, NEARLY_ALL
from rubricate.student.features import COLUMNS_OF_THE_POLICY, Rows

_SHRINKAGE = 0.3
# The policy moves on, so the oldest verdict counts for this much of the newest.
_WEIGHT_OF_THE_OLDEST = 0.02


class Guess(NamedTuple):
    """`novelty` is the share of the policy's words and pairs of words that the head has never seen."""

    p: float
    novelty: float
    doubt: float


class Head(NamedTuple):
    """`levels` are the judge's usual no and yes, if it hardly gives anything else."""

    weights: NDArray[np.float32]
    bias: float
    levels: tuple[float, float] | None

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
        doubt = 2 * np.minimum(values, 1 - values)
        if self.levels:
            # Advantages are scaled by a group's spread, so a wobble where the judge has a tie would be trained on.
            no, yes = self.levels
            values = np.where(values >= (no + yes) / 2, yes, no)
        return list(map(Guess, values.tolist(), novelty.tolist(), (doubt + HALF * novelty).tolist()))


def _levels_of(verdicts: NDArray[np.float64]) -> tuple[float, float] | None:
    noes, yeses = verdicts[verdicts < HALF], verdicts[verdicts >= HALF]
    no = float(np.median(noes)) if len(noes) else 0.0
    yes = float(np.median(yeses)) if len(yeses) else 1.0
    is_usual = np.minimum(abs(verdicts - no), abs(verdicts - yes)) <= JUDGE_NOISE
    return (no, yes) if is_usual.mean() >= NEARLY_ALL else None
