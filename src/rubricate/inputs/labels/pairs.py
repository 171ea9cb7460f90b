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
    """Each of `groups` has its pairs in `orders`, as the places of the preferred response and of the other."""

    groups: Sequence[Group]
    orders: Sequence[Sequence[tuple[int, int]]]
    ties: int = 0
    unlabelled: int = 0

    @classmethod
    def of(cls, file: LabelledFile) -> Self:
        groups, orders, ties, unlabelled, seen = [], [], 0, 0, 0
        for group in (placed.group for placed in file):
            rollouts, order = group.rollouts, list[tuple[int, int]]()
            if (seen := seen + len(rollouts) * (len(rollouts) - 1) // 2) > MAX_PAIRS:
                raise InputError(f"{file.name}: its groups make more than {MAX_PAIRS:,} pairs, which is the limit")
            for (a, first), (b, second) in combinations(enumerate(rollouts), 2):
                if first.outcome is None or second.outcome is None:
                    unlabelled += 1
                elif is_tie(first, second, first.outcome - second.outcome):
                    ties += 1
                else:
                    order.append((a, b) if first.outcome > second.outcome else (b, a))
            if order:
                # The label is what is to be predicted, so checks are not given it.
                groups.append(replace(group, rollouts=tuple(replace(each, outcome=None) for each in rollouts)))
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
            yield from (Group((group.rollouts[better], group.rollouts[worse])) for better, worse in order)

    def part(self, places: Sequence[int]) -> Self:
        return type(self)([self.groups[at] for at in places], [self.orders[at] for at in places])


def is_tie(first: Rollout, second: Rollout, lead: float) -> bool:
    """`lead` is the first one's by the labels. Two equal responses are a tie, whatever their labels say."""
    return abs(lead) < _SAME_LABEL or first.response == second.response


def check_has_prompt(group: Group) -> None:
    if not any(turn.has_content for rollout in group.rollouts for turn in rollout.prompt):
        raise InputError("field 'prompt' is missing or empty")


def _check_is_a_pair(group: Group) -> None:
    check_has_prompt(group)
    if not all(each.response for each in group.rollouts):
        raise InputError("a response has no turn of the assistant's")
    if len({each.prompt for each in group.rollouts}) > 1:
        raise InputError("the responses begin with different prompts")


def read_pairs(path: Path) -> list[Group]:
    """Returns each pair in the file as a group of two rollouts with one prompt, the preferred one first."""
    read = Preferences.of(LabelledFile(path, [], _check_is_a_pair, NO_RUBRIC, LabelValues([])))
    if read.ties or read.unlabelled:
        logger.warning("%s: %d ties and %d pairs with no label are left out.", path, read.ties, read.unlabelled)
    return list(read)
