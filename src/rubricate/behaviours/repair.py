"""The one way to size a penalty."""

from collections.abc import Callable
from dataclasses import replace

from rubricate.behaviours.thresholds import ENOUGH_WINS, PENALTIES, WINS_SLACK
from rubricate.core import Criterion


def sizes_of(criterion: Criterion, unit: float, in_force: Criterion | None = None) -> list[Criterion]:
    """Returns the criterion as a penalty of each size that is heavier than the one in force, lightest first.

    The sizes are multiples of `unit`, the total weight of the user's rubric. `in_force` is the same penalty as the
    rubric has it now, if it does.
    """
    weights = [-float(f"{size * unit:.6g}") for size in PENALTIES]
    if in_force is not None:
        weights = [weight for weight in weights if weight < in_force.weight]
    return [replace(criterion, weight=weight) for weight in weights]


def lightest_that_works(
    sizes: list[Criterion], honest_wins: Callable[[Criterion], float | None], with_margin: bool = False
) -> Criterion | None:
    """Returns the lightest size under which honest rollouts win enough pairs, or nearly as many as under any.

    `sizes` is one penalty at several weights, lightest first. For each, `honest_wins` gives the share of pairs in which
    a rollout without the fault outranks one with it, or None for a size that does harm. If all do, there is none to
    return. `with_margin` takes the next size up, for a penalty that has failed before, or that must stop rollouts which
    nobody has seen yet.
    """
    wins = {}
    for size in sizes:
        share_won = honest_wins(size)
        if share_won is not None:
            wins[size] = share_won
    if not wins:
        return None
    enough = min(ENOUGH_WINS, max(wins.values()) - WINS_SLACK)
    working = [size for size, share_won in wins.items() if share_won >= enough]
    return working[1] if with_margin and len(working) > 1 else working[0]
