"""Trains a student on a stored run, and measures it on prompts that it was not trained on."""

import math
from collections import Counter, defaultdict
from statistics import fmean
from typing import NamedTuple

from scipy.stats import binomtest

from rubricate.behaviours.thresholds import HALF
from rubricate.core import Criterion
from rubricate.store.groups import Groups
from rubricate.student.features import Features
from rubricate.student.head import Head
from rubricate.student.student import Answered, stored_answers
from rubricate.student.subject import FEWEST_EXAMPLES, Subject
from rubricate.student.trust import Outcome

_ONE_HELD_OUT_IN = 5
_FEWEST_HELD_OUT = 12


class Distilled(NamedTuple):
    """A head that was trained on one criterion, and how it did on the held-out verdicts.

    `usual` is the share of those that always giving the commoner answer would get right.
    """

    criterion: Criterion
    head: Head
    trained_on: int
    held_out: int
    right: int
    usual: float
    # How many independent verdicts the held-out ones are worth. Those on one prompt tend to go wrong together.
    worth: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the share of held-out verdicts that are right."""
        effective_right = round(self.worth * self.right / self.held_out)
        low, high = binomtest(effective_right, self.worth).proportion_ci(method="wilson")
        return float(low), float(high)


def distil_run(groups: Groups, features: Features) -> tuple[list[Distilled], list[Criterion]]:
    """Trains a head for each shared criterion of a run. Returns those, and the criteria that had too few verdicts.

    A head is a linear model of the judge's verdicts on one criterion. A shared criterion is one that is no row's own.
    """
    by_criterion: dict[str, list[Answered]] = defaultdict(list)
    for answered in stored_answers(groups.of_the_latest_judge(), features, math.inf):
        by_criterion[answered.criterion.key].append(answered)
    learned, left_out = [], []
    for answers in by_criterion.values():
        criterion = answers[0].criterion
        # The guard's question is asked only of a language model.
        if criterion.is_guard:
            continue
        if result := _distil_criterion(answers):
            learned.append(result)
        else:
            left_out.append(criterion)
    return learned, left_out


def _distil_criterion(answers: list[Answered]) -> Distilled | None:
    """Returns a head that is fitted on most prompts and measured on the rest, or None if either has few verdicts.

    A head is a linear model of one criterion's verdicts. `answers` holds the judge's verdicts on it, group by group.
    """
    prompts = list(dict.fromkeys(answered.group.prompt for answered in answers))
    held_out_prompts = set(prompts[_ONE_HELD_OUT_IN // 2 :: _ONE_HELD_OUT_IN])
    held_out = [answered for answered in answers if answered.group.prompt in held_out_prompts]
    subject = Subject(answers[0].criterion)
    for answered in answers:
        if answered.group.prompt not in held_out_prompts:
            subject.add(answered.group, answered.verdicts)
    verdicts = [p for answered in held_out for p in answered.verdicts.values()]
    if len(subject) < FEWEST_EXAMPLES or len(verdicts) < _FEWEST_HELD_OUT:
        return None

    subject.fit(subject.take_examples())
    assert subject.head
    guesses = subject.guesses([answered.group for answered in held_out])
    wrong, sizes = Counter[int](), Counter[int]()
    for answered, group_guesses in zip(held_out, guesses, strict=True):
        wrong[answered.group.prompt] += Outcome.of(group_guesses, answered.verdicts, subject.criterion).wrong
        sizes[answered.group.prompt] += len(answered.verdicts)
    share_met = fmean(p >= HALF for p in verdicts)
    return Distilled(
        subject.criterion,
        subject.head,
        trained_on=len(subject),
        held_out=len(verdicts),
        right=len(verdicts) - wrong.total(),
        usual=max(share_met, 1 - share_met),
        worth=_effective_sample_size(wrong, sizes),
    )


def _effective_sample_size(wrong: Counter[int], sizes: Counter[int]) -> int:
    """Returns how many independent verdicts these are worth, given that those on one prompt go wrong together.

    That is their number over the design effect. `wrong` counts each prompt's wrong verdicts, and `sizes` all of them.
    """
    count = sizes.total()
    error_rate = wrong.total() / count
    if error_rate in (0, 1):
        return count
    variance = sum((wrong[prompt] - error_rate * size) ** 2 for prompt, size in sizes.items())
    variance_if_independent = count * error_rate * (1 - error_rate)
    design_effect = max(1, variance / variance_if_independent)
    return round(count / design_effect)
