"""Weights from pairs, by a Bradley-Terry model: logistic regression on the differences between verdicts.

The differences are not scaled. A criterion on which the judge barely tells responses apart could only help with a
huge weight, which the regularisation denies it, and which a policy would exploit.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from rubricate.core import Criterion
from rubricate.learning.pair_verdicts import Values

_FOLDS = 5
# The inverse of the L2 penalty. It is a prior on a weight with a standard deviation of about 3, in log odds.
_C = 10.0
# The share of labels that are taken to be slips, whatever the pair.
_SLIPS = 0.1
_PASSES, _QUICK_PASSES = 15, 4
# What a criterion must take off the loss of an unseen pair: in nats, and in standard errors of that gain.
_LEAST_GAIN, _LEAST_ERRORS = 0.002, 1.0
_LEAST_POSITIVE = 0.05
_TWINS = 0.97
_DIGITS = 3


def weights_for(differences: Values, passes: int = _PASSES) -> Values:
    """After the first pass, each pair counts by the chance that its label is no slip (expectation-maximisation).

    Without that, a few mislabelled pairs cap every weight at about the same size, and their order is lost.
    """
    model = LogisticRegression(C=_C, fit_intercept=False, max_iter=1000, warm_start=True)
    both_ways, labels = np.concatenate([differences, differences]), np.repeat([1, 0], len(differences))
    trust = np.ones(len(differences))
    for _ in range(passes):
        model.fit(both_ways, labels, np.concatenate([trust, 1 - trust]))
        trust = expit(differences @ model.coef_[0] - logit(_SLIPS))
    return np.asarray(model.coef_[0])


def selected(differences: Values, prompts: NDArray[np.int64], kept: int, most: int) -> list[int]:
    """Returns the columns worth having. The first `kept` stay, and others join while each helps on unseen prompts."""
    chosen = list(range(kept))
    losses = _losses(differences[:, chosen], prompts)
    while len(chosen) < most:
        others = (at for at in range(differences.shape[1]) if not _is_twin(differences[:, at], differences[:, chosen]))
        trials = {at: _losses(differences[:, [*chosen, at]], prompts) for at in others}
        if not (helpful := [at for at, each in trials.items() if _is_a_gain(losses - each, prompts)]):
            break
        chosen.append(best := min(helpful, key=lambda at: trials[at].mean()))
        losses = trials[best]
    # A later criterion may do all that an earlier one did.
    for at in chosen[kept:-1]:
        without = _losses(differences[:, [each for each in chosen if each != at]], prompts)
        if (without - losses).mean() < _LEAST_GAIN:
            chosen, losses = [each for each in chosen if each != at], without
    return chosen


def _is_twin(column: Values, others: Values) -> bool:
    """Two criteria with the same verdicts would seem to help, since a shared weight is penalised less."""
    lengths = np.linalg.norm(others, axis=0) * np.linalg.norm(column)
    return not column.any() or bool((np.abs(column @ others) > _TWINS * lengths).any())


def _losses(differences: Values, prompts: NDArray[np.int64]) -> Values:
    """Returns each pair's log loss under weights that were fitted without its prompt."""
    margins, folds = np.zeros(len(differences)), prompts % _FOLDS
    for fold in np.unique(folds) if differences.size else ():
        margins[folds == fold] = differences[folds == fold] @ weights_for(differences[folds != fold], _QUICK_PASSES)
    return np.asarray(-np.log(_SLIPS + (1 - 2 * _SLIPS) * expit(margins)))


def _is_a_gain(gains: Values, prompts: NDArray[np.int64]) -> bool:
    error = np.linalg.norm(np.bincount(prompts, gains - gains.mean())) / len(gains)
    return bool(gains.mean() > max(_LEAST_GAIN, _LEAST_ERRORS * error))


def with_safeguards(criteria: Sequence[Criterion], differences: Values, weights: Values) -> Values:
    """Returns the weights, with its old share for each penalty on which no pair differs.

    Pairs seldom hold the loops or insults that a policy may come to write, and that is no reason to allow them.
    """
    given = np.array([criterion.weight for criterion in criteria])
    is_required = np.array([criterion.required for criterion in criteria])
    is_untested = (given < 0) & ~is_required & ~differences.any(axis=0)
    scale = np.abs(weights).sum() / (np.abs(given[~is_untested]).sum() or 1)
    return np.where(is_untested, given * scale, weights)


def reweighted(criteria: Sequence[Criterion], weights: Values) -> list[Criterion]:
    """Returns the criteria with these weights, scaled so that their sizes total 1."""
    # A required criterion's sign says which verdict vetoes, and that is the user's to decide.
    weights = np.where(
        [c.required and (w < 0) != (c.weight < 0) for c, w in zip(criteria, weights, strict=True)], 0, weights
    )
    # A reward is divided by the positive weights' total, so a trace of one would make it swing by hundreds.
    if weights[weights > 0].sum() < _LEAST_POSITIVE * -weights[weights < 0].sum():
        weights = np.minimum(weights, 0)
    shares = (weights / (np.abs(weights).sum() or 1)).round(_DIGITS).tolist()
    return [_with_weight(criterion, share + 0.0) for criterion, share in zip(criteria, shares, strict=True)]


def _with_weight(criterion: Criterion, weight: float) -> Criterion:
    if criterion.required and criterion.weight < 0:
        return replace(criterion, weight=min(weight, -(10**-_DIGITS)))
    if criterion.check and criterion.check.is_penalty and weight >= 0:
        # A penalty cannot pay. The same check with a negative weight pays for failing it.
        check = replace(criterion.check, is_penalty=False)
        return replace(criterion, text=criterion.name, weight=0.0 - weight, check=check)
    return replace(criterion, weight=weight)
