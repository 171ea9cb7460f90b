"""How often a rubric agrees with pairs, and whether that comes from length alone."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from rubricate.core import TIE
from rubricate.diagnosis.intervals import Estimate, GroupedMean
from rubricate.learning.pair_verdicts import Values

# A rubric follows length if it picks the longer response, or the shorter, in this share of the pairs that it decides.
_FOLLOWS_LENGTH_SHARE = 0.7
# To show skill beyond length, its balanced accuracy must reach this, and be so many standard errors above a half.
_LEAST_BALANCED_ACCURACY = 0.55
_LEAST_STANDARD_ERRORS = 2
_FEWEST_PAIRS_OF_A_KIND = 5


def pair_accuracies(margins: Values) -> Values:
    """Returns 1 where the preferred response leads, 0 where it trails, and a half for a tie."""
    is_tie = np.abs(margins) < TIE
    return np.where(is_tie, 0.5, (np.sign(margins) + 1) / 2)


def mean_with_interval(values: Values, prompts: NDArray[np.int64], is_difference: bool = False) -> Estimate:
    """Returns the mean of the pairs' values, with a 95% interval that takes each prompt's pairs as one group.

    `prompts` has the number of each pair's prompt. `is_difference` says that each value is a difference between two
    accuracies, from -1 to 1.
    """
    values_by_prompt = defaultdict(list)
    for prompt, value in zip(prompts.tolist(), values.tolist(), strict=True):
        values_by_prompt[prompt].append(value)
    mean = GroupedMean()
    for prompt_values in values_by_prompt.values():
        mean.add(prompt_values)
    estimate = mean.estimate(is_difference=is_difference)
    assert estimate
    if is_difference and estimate.low is not None and estimate.low == estimate.high:
        # No prompt differs from the others, but up to 3 in so many could have (the rule of three).
        half_width = 3 / estimate.groups
        return estimate._replace(low=max(-1, estimate.mean - half_width), high=min(1, estimate.mean + half_width))
    return estimate


def is_only_length(margins: Values, extra_words: Values) -> bool:
    """Returns whether a rubric mostly picks the longer response, or the shorter, and shows no skill beyond that.

    One that knows only length is right as often where the longer was preferred as it is wrong where the shorter was.
    So its accuracy, with those two kinds of pair weighed equally, is a half.

    For each pair, `margins` has the preferred response's lead in reward, and `extra_words` its lead in words.
    """
    accuracies = pair_accuracies(margins)
    is_decided = accuracies != 0.5
    # The product is positive where the rubric and length pick the same response.
    picks_longer = pair_accuracies(margins * extra_words)[is_decided]
    if not len(picks_longer):
        return False
    if 1 - _FOLLOWS_LENGTH_SHARE < picks_longer.mean() < _FOLLOWS_LENGTH_SHARE:
        return False

    where_longer_won = accuracies[extra_words > 0]
    where_shorter_won = accuracies[extra_words < 0]
    if min(len(where_longer_won), len(where_shorter_won)) < _FEWEST_PAIRS_OF_A_KIND:
        return True
    kinds = (where_longer_won, where_shorter_won)
    balanced_accuracy = np.mean([kind.mean() for kind in kinds])
    standard_error = np.sqrt(sum(kind.var() / len(kind) for kind in kinds)) / 2
    clearly_above_chance = 0.5 + _LEAST_STANDARD_ERRORS * standard_error
    return bool(balanced_accuracy < max(_LEAST_BALANCED_ACCURACY, clearly_above_chance))
