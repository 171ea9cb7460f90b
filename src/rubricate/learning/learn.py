"""Proposes, selects and weighs criteria on some prompts, and measures the result on the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rubricate.core import Criterion, Group, InputError, SettingsError, logger
from rubricate.diagnosis.intervals import Estimate
from rubricate.learning.bradley_terry import reweighted, selected, weights_for, with_safeguards
from rubricate.learning.measures import hits, is_only_length, mean_of
from rubricate.learning.pair_verdicts import Values, Verdicts
from rubricate.learning.proposing import PAIRS_IN_A_REQUEST, REQUESTS, CriteriaProposer
from rubricate.learning.split import check_enough

_MOST_FITS = 3
_MOST_FAILED = 0.5


@dataclass(frozen=True)
class Learned:
    """The accuracies are on the held-out pairs, with weights that were fitted without them.

    `criteria` have their weights fitted on all the pairs, and begin with the user's own.
    """

    criteria: list[Criterion]
    accuracy: Estimate
    equal_weights: Estimate
    longer_wins: Estimate
    lead_over_longer: Estimate
    is_only_length: bool
    held_out: int
    unscored: int
    wrongly_vetoed: int


def searched(
    own: Sequence[Criterion], training: Verdicts, proposer: CriteriaProposer, rounds: int, most: int
) -> list[Criterion]:
    """Returns the user's criteria, and those of the writer's that add something."""
    pairs, shown = list(training.pairs), set[int]()
    candidates, chosen = list(own), list(own)
    for number in range(1, rounds + 1):
        margins = np.nan_to_num(training.margins(_fitted(chosen, [training]))) if chosen else np.zeros(len(pairs))
        if not (wrong := _still_wrong(margins, training, shown, pairs)):
            break
        candidates += (new := proposer.new_criteria(wrong, candidates))
        if candidates:
            differences = training.differences(candidates)
            # A criterion that the judge often fails on would leave as many rollouts unscored in training.
            differences[:, np.isnan(differences).mean(0) > _MOST_FAILED] = 0
            places = selected(np.nan_to_num(differences), training.prompts, len(own), most)
            chosen = [candidates[at] for at in places]
        logger.info("Round %d: %d criteria proposed; the rubric has %d.", number, len(new), len(chosen))
    if len(candidates) == len(own) and proposer.failures:
        raise SettingsError(f"the writer proposed nothing: {proposer.failures[0]}")
    if not candidates:
        raise SettingsError("the writer proposed no criterion, or only vague or narrow ones; try a larger model")
    if not chosen:
        _check_judged(training.differences(candidates), [training])
        raise InputError(
            f"none of the {len(candidates)} criteria proposed tells the preferred responses from the others"
        )
    return chosen


def _still_wrong(margins: Values, training: Verdicts, shown: set[int], pairs: list[Group]) -> list[Group]:
    """Returns pairs that the writer has not seen, each of another prompt. The most wrong are often mislabelled."""
    by_prompt = {}
    for at in np.random.default_rng(len(shown)).permutation(np.flatnonzero(hits(margins) < 1)).tolist():
        if at not in shown:
            by_prompt[training.prompts[at]] = at
    places = list(by_prompt.values())[: REQUESTS * PAIRS_IN_A_REQUEST]
    shown.update(places)
    return [pairs[at] for at in places]


def measured(criteria: Sequence[Criterion], training: Verdicts, held_out: Verdicts) -> Learned:
    both = [training, held_out]
    _check_judged(np.concatenate([each.differences(criteria) for each in both]), both)
    tested = _fitted(criteria, [training])
    final = _fitted(criteria, both)
    margins, words = held_out.margins(tested), held_out.extra_words()
    if not (is_known := ~np.isnan(margins)).any():
        raise SettingsError("none of the held-out pairs could be scored")
    equal = held_out.margins([replace(each, weight=np.sign(each.weight) or 1) for each in criteria])
    right, alike, longer = (hits(np.nan_to_num(each[is_known])) for each in (margins, equal, words))
    prompts, everywhere = held_out.prompts[is_known], np.concatenate([each.margins(final) for each in both])
    is_scored = ~np.isnan(everywhere)
    return Learned(
        final,
        mean_of(right, prompts),
        mean_of(alike, prompts),
        mean_of(longer, prompts),
        mean_of(right - longer, prompts, is_difference=True),
        is_only_length(everywhere[is_scored], np.concatenate([training.extra_words(), words])[is_scored]),
        len(right),
        int((~is_scored).sum()),
        sum(each.wrongly_vetoed(final) for each in both),
    )


def _check_judged(differences: Values, parts: Sequence[Verdicts]) -> None:
    is_known = ~np.isnan(differences).any(1)
    prompts = np.concatenate([each.prompts * len(parts) + at for at, each in enumerate(parts)])
    if failed := int((~is_known).sum()):
        check_enough(int(is_known.sum()), len(set(prompts[is_known])), f", since {failed:,} could not be scored")


def _fitted(criteria: Sequence[Criterion], parts: Sequence[Verdicts]) -> list[Criterion]:
    """A criterion whose sign changes is judged in other words, so it is then fitted again."""
    fitted = list(criteria)
    for _ in range(_MOST_FITS):
        before, differences = fitted, np.concatenate([each.differences(fitted) for each in parts])
        if not len(differences := differences[~np.isnan(differences).any(1)]):
            raise SettingsError("none of the pairs to learn from could be scored")
        fitted = reweighted(before, with_safeguards(before, differences, weights_for(differences)))
        if all((old.weight < 0, old.key) == (new.weight < 0, new.key) for old, new in zip(before, fitted, strict=True)):
            break
    return fitted
