"""Preference pairs, from any labelled file: two responses of a group, of which one has the higher outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Self

from rubricate.core import NO_RUBRIC, Group, InputError, Rollout, logger
from rubricate.inputs.labels.labelled import LabelledFile, LabelValues

MAX_PAIRS = 1_000_000
_SAME_LABEL = 1e-9


@dataclass(frozen=True)
class Preferences:
    """Preferences are the pairs of a labelled file in which one response is preferred. The others are only counted.

    Each of `groups` has its pairs in `orders`, as the places of the preferred response and of the other.
    """

    groups: Sequence[Group]
    orders: Sequence[Sequence[tuple[int, int]]]
    ties: int = 0
    unlabelled: int = 0

    @classmethod
    def of(cls, file: LabelledFile) -> Self:
        """Compares every two rollouts of each group. Raises `InputError` for too many pairs, or no preference."""
        groups = []
        orders = []
        ties = 0
        unlabelled = 0
        pair_count = 0
        for group, _ in file:
            rollouts = group.rollouts
            pair_count += len(rollouts) * (len(rollouts) - 1) // 2
            if pair_count > MAX_PAIRS:
                raise InputError(f"{file.name}: its groups make more than {MAX_PAIRS:,} pairs, which is the limit")
            order: list[tuple[int, int]] = []
            for (first_index, first), (second_index, second) in combinations(enumerate(rollouts), 2):
                if first.outcome is None or second.outcome is None:
                    unlabelled += 1
                elif is_tie(first, second, first.outcome - second.outcome):
                    ties += 1
                elif first.outcome > second.outcome:
                    order.append((first_index, second_index))
                else:
                    order.append((second_index, first_index))
            if order:
                # The label is what is to be predicted, so checks are not given it.
                without_outcomes = tuple(replace(rollout, outcome=None) for rollout in rollouts)
                groups.append(replace(group, rollouts=without_outcomes))
                orders.append(order)
        if not groups:
            needs = "'chosen' and 'rejected'; 'response_a', 'response_b' and 'winner'; or a group with outcomes"
            raise InputError(f"{file.name}: no pair has a preferred response ({ties:,} ties). A pair needs {needs}")
        return cls(groups, orders, ties, unlabelled)

    def __len__(self) -> int:
        return sum(map(len, self.orders))

    def __iter__(self) -> Iterator[Group]:
        """Yields each pair as a group of two rollouts, the preferred one first."""
        for group, order in zip(self.groups, self.orders, strict=True):
            for better, worse in order:
                yield Group((group.rollouts[better], group.rollouts[worse]))

    def part(self, places: Sequence[int]) -> Self:
        """Returns the preferences of only the groups at these places."""
        groups = [self.groups[place] for place in places]
        orders = [self.orders[place] for place in places]
        return type(self)(groups, orders)


def is_tie(first: Rollout, second: Rollout, lead: float) -> bool:
    """Returns whether neither rollout is preferred, where `lead` is the first one's by the labels.

    Two equal responses are a tie, whatever their labels say.
    """
    return abs(lead) < _SAME_LABEL or first.response == second.response


def check_has_prompt(group: Group) -> None:
    if not any(turn.has_content for rollout in group.rollouts for turn in rollout.prompt):
        raise InputError("field 'prompt' is missing or empty")


def _check_is_a_pair(group: Group) -> None:
    """Raises `InputError` unless the rollouts share one prompt, and each has a response."""
    check_has_prompt(group)
    if not all(rollout.response for rollout in group.rollouts):
        raise InputError("a response has no turn of the assistant's")
    if len({rollout.prompt for rollout in group.rollouts}) > 1:
        raise InputError("the responses begin with different prompts")


def read_pairs(path: Path) -> list[Group]:
    """Returns each pair in the file as a group of two rollouts with one prompt, the preferred one first."""
    file = LabelledFile(path, [], _check_is_a_pair, NO_RUBRIC, LabelValues([]))
    preferences = Preferences.of(file)
    if preferences.ties or preferences.unlabelled:
        logger.warning(
            "%s: %d ties and %d pairs with no label are left out.", path, preferences.ties, preferences.unlabelled
        )
    return list(preferences)
