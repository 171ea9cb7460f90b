"""Weights from pairs, by a Bradley-Terry model: logistic regression on the differences between verdicts.

A table of `differences` has a row for each pair and a column for each criterion. It holds the preferred response's
verdict less the other's.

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
_INVERSE_PENALTY = 10.0
# The share of labels that are taken to be slips, whatever the pair.
_MISLABELLED_SHARE = 0.1
_PASSES = 15
_QUICK_PASSES = 4
# What a criterion must take off the loss of an unseen pair: in nats, and in standard errors of that gain.
_LEAST_GAIN = 0.002
_LEAST_STANDARD_ERRORS = 1.0
# Positive weights are dropped if their total is below this fraction of the negative ones'.
_LEAST_POSITIVE_RATIO = 0.05
# Two columns count as duplicates if their cosine, whatever its sign, is above this.
_DUPLICATE_COSINE = 0.97
_WEIGHT_DIGITS = 3


def fit_weights(differences: Values, passes: int = _PASSES) -> Values:
    """Returns a weight for each column, in log odds, from a logistic regression that allows for wrong labels.

    After the first pass, each pair counts by the chance that its label is right (expectation-maximisation).
    Without that, a few mislabelled pairs cap every weight at about the same size, and their order is lost.

    `differences` has a row for each pair and a column for each criterion: the preferred response's verdict less the
    other's.
    """
    model = LogisticRegression(C=_INVERSE_PENALTY, fit_intercept=False, max_iter=1000, warm_start=True)
    # Each pair appears twice: with its label, and with the opposite one.
    features = np.concatenate([differences, differences])
    labels = np.repeat([1, 0], len(differences))
    chance_label_is_right = np.ones(len(differences))
    for _ in range(passes):
        sample_weights = np.concatenate([chance_label_is_right, 1 - chance_label_is_right])
        model.fit(features, labels, sample_weights)
        margins = differences @ model.coef_[0]
        chance_label_is_right = expit(margins - logit(_MISLABELLED_SHARE))
    return np.asarray(model.coef_[0])


def select_columns(differences: Values, prompts: NDArray[np.int64], fixed_count: int, max_count: int) -> list[int]:
    """Returns the indices of up to `max_count` columns that are worth having, by forward selection.

    The first `fixed_count` always stay. Others join, best first, while each lowers the loss on unseen prompts.

    `differences` has a row for each pair and a column for each criterion: the preferred response's verdict less the
    other's. `prompts` has the number of each pair's prompt.
    """
    chosen = list(range(fixed_count))
    losses = _cross_validated_losses(differences[:, chosen], prompts)
    while len(chosen) < max_count:
        helpful = _helpful_additions(differences, prompts, chosen, losses)
        if not helpful:
            break
        best = min(helpful, key=lambda column: helpful[column].mean())
        chosen.append(best)
        losses = helpful[best]

    # A later criterion may do all that an earlier one did.
    for column in chosen[fixed_count:-1]:
        others = [other for other in chosen if other != column]
        losses_without = _cross_validated_losses(differences[:, others], prompts)
        if (losses_without - losses).mean() < _LEAST_GAIN:
            chosen = others
            losses = losses_without
    return chosen


def _helpful_additions(
    differences: Values, prompts: NDArray[np.int64], chosen: list[int], losses: Values
) -> dict[int, Values]:
    """Returns each column that would clearly lower the `losses` of the chosen ones, with the losses once it joins.

    A column of `differences` is a criterion: for each pair, the preferred response's verdict less the other's.
    `prompts` has the number of each pair's prompt, and `losses` each pair's cross-validated log loss.
    """
    helpful = {}
    for column in range(differences.shape[1]):
        if _is_redundant(differences[:, column], differences[:, chosen]):
            continue
        losses_with = _cross_validated_losses(differences[:, [*chosen, column]], prompts)
        if _is_clear_gain(losses - losses_with, prompts):
            helpful[column] = losses_with
    return helpful


def _is_redundant(column: Values, others: Values) -> bool:
    """Returns whether a column is all zeros, or nearly a multiple of one of the others.

    Two criteria with the same verdicts would seem to help, since a shared weight is penalised less.

    A column is a criterion: for each pair, the preferred response's verdict less the other's.
    """
    if not column.any():
        return True
    norm_products = np.linalg.norm(others, axis=0) * np.linalg.norm(column)
    is_duplicate = np.abs(column @ others) > _DUPLICATE_COSINE * norm_products
    return bool(is_duplicate.any())


def _cross_validated_losses(differences: Values, prompts: NDArray[np.int64]) -> Values:
    """Returns each pair's log loss under weights that were fitted without its prompt.

    `differences` has a row for each pair: on each criterion, the preferred response's verdict less the other's.
    `prompts` has the number of each pair's prompt.
    """
    margins = np.zeros(len(differences))
    folds = prompts % _FOLDS
    if differences.size:
        for fold in np.unique(folds):
            in_fold = folds == fold
            weights = fit_weights(differences[~in_fold], _QUICK_PASSES)
            margins[in_fold] = differences[in_fold] @ weights
    chance_of_label = _MISLABELLED_SHARE + (1 - 2 * _MISLABELLED_SHARE) * expit(margins)
    return np.asarray(-np.log(chance_of_label))


def _is_clear_gain(gains: Values, prompts: NDArray[np.int64]) -> bool:
    """Returns whether the pairs' mean gain is large enough to matter, and above its standard error by prompt.

    `gains` has how far each pair's loss fell, and `prompts` the number of each pair's prompt.
    """
    mean_gain = gains.mean()
    deviations_by_prompt = np.bincount(prompts, weights=gains - mean_gain)
    standard_error = np.linalg.norm(deviations_by_prompt) / len(gains)
    return bool(mean_gain > max(_LEAST_GAIN, _LEAST_STANDARD_ERRORS * standard_error))


def restore_untested_penalties(criteria: Sequence[Criterion], differences: Values, weights: Values) -> Values:
    """Returns the fitted weights, except that each penalty on which no pair differs keeps its old share.

    Pairs seldom hold the loops or insults that a policy may come to write, and that is no reason to allow them.

    `differences` has a row for each pair: on each criterion, the preferred response's verdict less the other's.
    """
    old_weights = np.array([criterion.weight for criterion in criteria])
    is_required = np.array([criterion.required for criterion in criteria])
    some_pair_differs = differences.any(axis=0)
    is_untested = (old_weights < 0) & ~is_required & ~some_pair_differs
    old_total_of_others = np.abs(old_weights[~is_untested]).sum()
    scale = np.abs(weights).sum() / (old_total_of_others or 1)
    return np.where(is_untested, old_weights * scale, weights)


def apply_weights(criteria: Sequence[Criterion], weights: Values) -> list[Criterion]:
    """Returns the criteria with these weights, scaled so that their sizes total 1."""
    # A required criterion's sign says which verdict vetoes, and that is the user's to decide.
    would_flip_veto = [
        criterion.required and (weight < 0) != (criterion.weight < 0)
        for criterion, weight in zip(criteria, weights, strict=True)
    ]
    weights = np.where(would_flip_veto, 0, weights)

    # A reward is divided by the positive weights' total, so a trace of one would make it swing by hundreds.
    positive_total = weights[weights > 0].sum()
    negative_total = -weights[weights < 0].sum()
    if positive_total < _LEAST_POSITIVE_RATIO * negative_total:
        weights = np.minimum(weights, 0)

    total_size = np.abs(weights).sum() or 1
    shares = (weights / total_size).round(_WEIGHT_DIGITS).tolist()
    # Adding 0.0 turns -0.0 into 0.0.
    return [_with_weight(criterion, share + 0.0) for criterion, share in zip(criteria, shares, strict=True)]


def _with_weight(criterion: Criterion, weight: float) -> Criterion:
    """Returns the criterion with this weight. A required fault stays negative, so that the same verdict vetoes."""
    if criterion.required and criterion.weight < 0:
        smallest_size = 10**-_WEIGHT_DIGITS
        return replace(criterion, weight=min(weight, -smallest_size))
    if criterion.check and criterion.check.is_penalty and weight >= 0:
        # A penalty cannot pay. The same check with a negative weight pays for failing it.
        check = replace(criterion.check, is_penalty=False)
        return replace(criterion, text=criterion.name, weight=0.0 - weight, check=check)
    return replace(criterion, weight=weight)
