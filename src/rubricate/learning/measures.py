"""How often a rubric agrees with pairs, and whether that comes from length alone."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from rubricate.core import TIE
from rubricate.diagnosis.intervals import Estimate, GroupedMean
from rubricate.learning.pair_verdicts import Values

# Of the pairs: those in which a rubric sides with length, and those that it gets right once length is balanced.
_FOLLOWS_LENGTH, _BEYOND_LENGTH = 0.7, 0.55
_CLEAR, _FEWEST_ON_A_SIDE = 2, 5


def hits(margins: Values) -> Values:
    """Returns 1 where the preferred response leads, 0 where it trails, and a half for a tie."""
    return np.where(np.abs(margins) < TIE, 0.5, (np.sign(margins) + 1) / 2)


def mean_of(values: Values, prompts: NDArray[np.int64], is_difference: bool = False) -> Estimate:
    by_prompt, mean = defaultdict(list), GroupedMean()
    for prompt, value in zip(prompts.tolist(), values.tolist(), strict=True):
        by_prompt[prompt].append(value)
    for own in by_prompt.values():
        mean.add(own)
    estimate = mean.estimate(is_difference)
    assert estimate
    if is_difference and estimate.low is not None and estimate.low == estimate.high:
        # No prompt differs from the others, but up to 3 in so many could have.
        doubt = 3 / estimate.groups
        return estimate._replace(low=max(-1, estimate.mean - doubt), high=min(1, estimate.mean + doubt))
    return estimate


def is_only_length(margins: Values, extra_words: Values) -> bool:
    """Returns whether a rubric mostly picks the longer response, or the shorter, and shows no skill beyond that.

    One that knows only length is right as often where the longer was preferred as it is wrong where the shorter was.
    So its accuracy, with those two kinds of pair weighed equally, is a half.
    """
    right = hits(margins)
    sides_with_longer = hits(margins * extra_words)[right != 0.5]
    if not len(sides_with_longer) or 1 - _FOLLOWS_LENGTH < sides_with_longer.mean() < _FOLLOWS_LENGTH:
        return False
    kinds = right[extra_words > 0], right[extra_words < 0]
    if min(map(len, kinds)) < _FEWEST_ON_A_SIDE:
        return True
    balanced = np.mean([each.mean() for each in kinds])
    error = np.sqrt(sum(each.var() / len(each) for each in kinds)) / 2
    return bool(balanced < max(_BEYOND_LENGTH, 0.5 + _CLEAR * error))
