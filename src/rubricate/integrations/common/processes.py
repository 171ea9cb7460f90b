"""Shares the judging among a trainer's processes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from rubricate.core import RubricateError, Score
from rubricate.models.background import finished, result_of
from rubricate.scoring.pipeline import Workers
from rubricate.scoring.scorer import BaseScorer, Scorer

T = TypeVar("T")
R = TypeVar("R")


def own_place() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    # A process group needs torch to be loaded already, so there is no reason to import it.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def gathered(own: T) -> list[T]:
    """Returns every process's value, by rank."""
    values = [own] * own_place()[1]
    if len(values) > 1:
        sys.modules["torch.distributed"].all_gather_object(values, own)
    return values


def score_together(
    scorer: BaseScorer[Any], rows: Sequence[Mapping[str, Any]], is_recorded: bool = True
) -> list[list[Score]]:
    """Every process passes the same groups and gets all their scores. Each group is judged by one of them.

    The first alone uses the run's store, so all score under one version, and it need not be on a shared disk.
    Groups that are not recorded are scored under the user's own rubric.
    """
    if not isinstance(scorer, Scorer):
        return shared_out([row if is_recorded else {**row, "record": False} for row in rows], scorer.score_groups)
    ranks = Workers(lambda jobs, start: finished(shared_out(jobs, lambda own: result_of(start(own)))), on_first_process)
    scored = scorer.score_among(ranks, rows, is_recorded)
    # Each process has a judge of its own, which may be down while the others work.
    rank, count = own_place()
    _on_each_process(lambda: scorer.check_not_down(scored[rank::count]))
    return scored


def shared_out(items: list[T], work: Callable[[list[T]], list[R]]) -> list[R]:
    """Every process passes the same items, works on its share of them, and gets a result for each."""
    rank, count = own_place()
    shares = _on_each_process(lambda: work(items[rank::count]))
    return [shares[at % count][at // count] for at in range(len(items))]


def on_first_process(work: Callable[[], T]) -> T:
    """Every process waits for it, and gets its result or its error."""
    is_first = own_place()[0] == 0
    [result], *_ = _on_each_process(lambda: [work()] if is_first else [])
    return result


def _on_each_process(work: Callable[[], T]) -> list[T]:
    own: T | RubricateError
    try:
        own = work()
    except RubricateError as error:
        # Raised by all, or the others would wait for this one until they time out.
        own = error
    results: list[Any] = gathered(own)
    if failures := [result for result in results if isinstance(result, RubricateError)]:
        raise failures[0]
    # This process's own result, not a copy of it: the run knows its assignments by identity.
    results[own_place()[0]] = own
    return results
