"""Proposes, selects and weighs criteria on some prompts, and measures the result on the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rubricate.core import Criterion, Group, InputError, SettingsError, logger
from rubricate.diagnosis.intervals import Estimate
from rubricate.learning.bradley_terry import apply_weights, fit_weights, restore_untested_penalties, select_columns
from rubricate.learning.measures import is_only_length, mean_with_interval, pair_accuracies
from rubricate.learning.pair_verdicts import PairVerdicts, Values, verdict_key
from rubricate.learning.proposing import PAIRS_IN_A_REQUEST, REQUESTS_IN_A_ROUND, CriteriaProposer
from rubricate.learning.split import check_enough_pairs

_MOST_FITS = 3
# A proposal is ignored if the judge fails on it in more than this share of the pairs.
_MOST_FAILED_SHARE = 0.5


@dataclass(frozen=True)
class LearnedRubric:
    """A learned rubric's criteria, and how well they predict the preferred responses.

    `criteria` have their weights fitted on all the pairs, and begin with the user's own.
    `accuracy` is on the held-out pairs, with weights that were fitted without them. `equal_weights` and `longer_wins`
    are the accuracies of two baselines on the same pairs. `held_out`, `unscored` and `wrongly_vetoed` count pairs.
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


def search_for_criteria(
    users_criteria: Sequence[Criterion],
    training: PairVerdicts,
    proposer: CriteriaProposer,
    rounds: int,
    max_criteria: int,
) -> list[Criterion]:
    """Returns the user's criteria, and those of the writer's that add something.

    In each round the writer sees pairs that the chosen criteria do not get right, and proposes more. The choice is
    then made again, from all the candidates so far.
    """
    pairs = list(training.pairs)
    already_shown: set[int] = set()
    candidates = list(users_criteria)
    chosen = list(users_criteria)
    for round_number in range(1, rounds + 1):
        margins = _training_margins(chosen, training)
        wrong_pairs = _draw_wrong_pairs(margins, training, already_shown, pairs)
        if not wrong_pairs:
            break
        proposed = proposer.new_criteria(wrong_pairs, candidates)
        candidates += proposed
        if candidates:
            chosen = _choose_criteria(candidates, training, len(users_criteria), max_criteria)
        logger.info("Round %d: %d criteria proposed; the rubric has %d.", round_number, len(proposed), len(chosen))

    if len(candidates) == len(users_criteria) and proposer.failures:
        raise SettingsError(f"the writer proposed nothing: {proposer.failures[0]}")
    if not candidates:
        raise SettingsError("the writer proposed no criterion, or only vague or narrow ones; try a larger model")
    if not chosen:
        _check_enough_scored(training.differences(candidates), [training])
        raise InputError(
            f"none of the {len(candidates)} criteria proposed tells the preferred responses from the others"
        )
    return chosen


def _training_margins(criteria: Sequence[Criterion], training: PairVerdicts) -> Values:
    """Returns each preferred response's lead once the criteria are fitted. It is 0 if unscored, or with no criteria."""
    if not criteria:
        return np.zeros(len(training.pairs))
    fitted = _fit_criteria(criteria, [training])
    return np.nan_to_num(training.margins(fitted))


def _draw_wrong_pairs(
    margins: Values, training: PairVerdicts, already_shown: set[int], pairs: list[Group]
) -> list[Group]:
    """Returns wrong or tied pairs that the writer has not seen, one to a prompt, and adds them to `already_shown`.

    They are drawn at random, since the most wrong are often mislabelled.

    `margins` has each preferred response's lead in reward, and `already_shown` holds indices into `pairs`.
    """
    wrong_indices = np.flatnonzero(pair_accuracies(margins) < 1)
    generator = np.random.default_rng(len(already_shown))
    index_by_prompt = {}
    for index in generator.permutation(wrong_indices).tolist():
        if index not in already_shown:
            index_by_prompt[training.prompts[index]] = index
    drawn = list(index_by_prompt.values())[: REQUESTS_IN_A_ROUND * PAIRS_IN_A_REQUEST]
    already_shown.update(drawn)
    return [pairs[index] for index in drawn]


def _choose_criteria(
    candidates: Sequence[Criterion], training: PairVerdicts, fixed_count: int, max_criteria: int
) -> list[Criterion]:
    """Returns the first `fixed_count` candidates, and those of the others that help to predict the pairs."""
    differences = training.differences(candidates)
    # A criterion that the judge often fails on would leave as many rollouts unscored in training.
    fails_often = np.isnan(differences).mean(axis=0) > _MOST_FAILED_SHARE
    differences[:, fails_often] = 0
    columns = select_columns(np.nan_to_num(differences), training.prompts, fixed_count, max_criteria)
    return [candidates[column] for column in columns]


def fit_and_evaluate(
    criteria: Sequence[Criterion], own_count: int, training: PairVerdicts, held_out: PairVerdicts
) -> LearnedRubric:
    """Returns the criteria fitted on all the pairs, with the held-out accuracy of a fit on the training pairs alone.

    The first `own_count` criteria are the user's, and the rest a writer's.
    """
    parts = [training, held_out]
    all_differences = np.concatenate([part.differences(criteria) for part in parts])
    _check_enough_scored(all_differences, parts)
    fitted_on_training = _fit_criteria(criteria, [training])
    fitted_on_all = _fit_criteria(criteria, parts)

    held_out_margins = held_out.margins(fitted_on_training)
    held_out_extra_words = held_out.extra_words()
    is_tested = ~np.isnan(held_out_margins)
    if not is_tested.any():
        raise SettingsError("none of the held-out pairs could be scored")
    tested_prompts = held_out.prompts[is_tested]

    def accuracies_on_tested_pairs(margins: Values) -> Values:
        return pair_accuracies(np.nan_to_num(margins[is_tested]))

    # A writer gives no sign, and a fault that counted as a merit would make this baseline too easy to beat.
    signed = [*criteria[:own_count], *fitted_on_training[own_count:]]
    equally_weighted = [replace(criterion, weight=np.sign(criterion.weight) or 1) for criterion in signed]
    learned_accuracies = accuracies_on_tested_pairs(held_out_margins)
    equal_accuracies = accuracies_on_tested_pairs(held_out.margins(equally_weighted))
    longer_accuracies = accuracies_on_tested_pairs(held_out_extra_words)

    all_margins = np.concatenate([part.margins(fitted_on_all) for part in parts])
    all_extra_words = np.concatenate([training.extra_words(), held_out_extra_words])
    is_scored = ~np.isnan(all_margins)
    return LearnedRubric(
        criteria=fitted_on_all,
        accuracy=mean_with_interval(learned_accuracies, tested_prompts),
        equal_weights=mean_with_interval(equal_accuracies, tested_prompts),
        longer_wins=mean_with_interval(longer_accuracies, tested_prompts),
        lead_over_longer=mean_with_interval(learned_accuracies - longer_accuracies, tested_prompts, is_difference=True),
        is_only_length=is_only_length(all_margins[is_scored], all_extra_words[is_scored]),
        held_out=len(learned_accuracies),
        unscored=int((~is_scored).sum()),
        wrongly_vetoed=sum(part.count_wrongly_vetoed(fitted_on_all) for part in parts),
    )


def _check_enough_scored(differences: Values, parts: Sequence[PairVerdicts]) -> None:
    """Raises `InputError` if failed judgments leave too few pairs or prompts. `differences` has every part's rows.

    A part is the training pairs or the held-out ones. A row is one pair's differences in verdicts, with NaN where a
    judgment failed.
    """
    is_scored = ~np.isnan(differences).any(axis=1)
    # Each part numbers its prompts from 0, so the numbers are interleaved to keep them apart.
    prompts = np.concatenate([part.prompts * len(parts) + index for index, part in enumerate(parts)])
    unscored_count = int((~is_scored).sum())
    if unscored_count:
        pair_count = int(is_scored.sum())
        prompt_count = len(set(prompts[is_scored]))
        check_enough_pairs(pair_count, prompt_count, f", since {unscored_count:,} could not be scored")


def _fit_criteria(criteria: Sequence[Criterion], parts: Sequence[PairVerdicts]) -> list[Criterion]:
    """Returns the criteria with weights that are fitted on the scored pairs of these parts.

    A criterion whose sign changes is judged in other words, so the weights are then fitted again.

    A part is a set of preference pairs with their verdicts: the training ones, or those held out.
    """
    fitted = list(criteria)
    for _ in range(_MOST_FITS):
        previous = fitted
        differences = np.concatenate([part.differences(previous) for part in parts])
        is_scored = ~np.isnan(differences).any(axis=1)
        differences = differences[is_scored]
        if not len(differences):
            raise SettingsError("none of the pairs to learn from could be scored")
        weights = fit_weights(differences)
        weights = restore_untested_penalties(previous, differences, weights)
        fitted = apply_weights(previous, weights)
        if all(verdict_key(old) == verdict_key(new) for old, new in zip(previous, fitted, strict=True)):
            break
    return fitted
