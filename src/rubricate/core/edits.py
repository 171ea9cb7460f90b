"""The six edits. Each takes some learned criteria out and puts some in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rubricate.core.rubric import Criterion

Operation = Literal["create", "reword", "delete", "reweight", "merge", "split"]
Strategy = Literal["defensive", "curriculum", "maintenance"]

# How many each removes and adds; 2 stands for several.
_SHAPES = {"create": (0, 1), "reword": (1, 1), "delete": (1, 0), "reweight": (1, 1), "merge": (2, 1), "split": (1, 2)}


@dataclass(frozen=True)
class Edit:
    """A change to the learned criteria, as those that it removes and those that it adds."""

    operation: Operation
    removed: tuple[Criterion, ...] = ()
    added: tuple[Criterion, ...] = ()

    def applied_to(self, learned: Sequence[Criterion]) -> tuple[Criterion, ...]:
        """Returns the learned criteria as they are after this edit."""
        remaining = [criterion for criterion in learned if criterion not in self.removed]
        return (*remaining, *self.added)

    def fault(self, anchors: Sequence[Criterion], learned: Sequence[Criterion], most: int) -> str | None:
        """Returns why the edit cannot be made, whatever a trial would show, or None if it can.

        `most` is the limit on the number of learned criteria.
        """
        if any(criterion in anchors and criterion not in learned for criterion in self.removed):
            return "it would change one of the user's criteria"
        if any(criterion not in learned for criterion in self.removed):
            return "it removes a criterion that the rubric no longer has"
        shape = (min(len(self.removed), 2), min(len(self.added), 2))
        if shape != _SHAPES[self.operation]:
            return f"'{self.operation}' cannot remove {len(self.removed)} criteria and add {len(self.added)}"
        anchor_texts = {_comparable_text(anchor) for anchor in anchors if anchor.check is None}
        if any(_comparable_text(criterion) in anchor_texts for criterion in self.added):
            return "it repeats one of the user's criteria, which would change its weight"
        after = self.applied_to(learned)
        if len({criterion.key for criterion in after}) < len(after):
            return "the rubric already has that criterion"
        if set(after) == set(learned):
            return "it changes nothing"
        if len(after) > max(most, len(learned)):
            return f"the rubric already has {len(learned)} learned criteria, and the limit is {most}"
        return None

    def shifts(self) -> dict[str, float]:
        """Returns, by key, how much stronger each criterion that the edit touches becomes.

        Strength is the size of a weight, whatever its sign. A criterion whose sign is flipped counts as removed.
        """
        shifts = {old.key: -abs(old.weight) for old in self.removed}
        for new in self.added:
            has_flipped_sign = any(old.key == new.key and old.weight * new.weight < 0 for old in self.removed)
            strength = 0 if has_flipped_sign else abs(new.weight)
            shifts[new.key] = shifts.get(new.key, 0) + strength
        return shifts

    def __str__(self) -> str:
        sides = [_with_weights(criteria) for criteria in (self.removed, self.added) if criteria]
        return f"{self.operation} {', into '.join(sides)}".strip()


def _comparable_text(criterion: Criterion) -> str:
    return criterion.text.casefold().rstrip(".")


def _with_weights(criteria: Sequence[Criterion]) -> str:
    """Returns the criteria as a phrase, such as `"Is polite" at 2 and "Is short" at 1`."""
    return " and ".join(f'"{criterion.text}" at {criterion.weight:g}' for criterion in criteria)
