"""Shares the judging among a trainer's processes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from rubricate.core import RubricateError, Score
from rubricate.models.background import completed_future, result_of
from rubricate.scoring.pipeline import Workers
from rubricate.scoring.scorer import BaseScorer, Scorer

T = TypeVar("T")
R = TypeVar("R")


def rank_and_count() -> tuple[int, int]:
    """Returns this process's rank, and the number of processes."""
    # A process group needs torch to be loaded already, so there is no reason to import it.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def gather_from_all(value: T) -> list[T]:
    """Takes this process's value, and returns every process's, by rank."""
    _, count = rank_and_count()
    values = [value] * count
    if count > 1:
        sys.modules["torch.distributed"].all_gather_object(values, value)
    return values


def own_part(items: list[T], by_process: Sequence[Sequence[Any]]) -> list[T]:
    """Returns this process's slice of `items`, which has one item for each in `by_process`, in the same order."""
    rank, _ = rank_and_count()
    start = sum(len(part) for part in by_process[:rank])
    return items[start : start + len(by_process[rank])]


def score_together(
    scorer: BaseScorer[Any], rows: Sequence[Mapping[str, Any]], is_recorded: bool = True
) -> list[list[Score]]:
    """Returns the scores of all the groups, each judged by one process. Every process must pass the same groups.

    Each of `rows` is one group, and `is_recorded` says whether they are saved in the run. The first alone uses the
    run's store, so all score under one version, and it need not be on a shared disk. Groups that are not recorded are
    scored under the user's own rubric.
    """
    if not isinstance(scorer, Scorer):
        requests = [row if is_recorded else {**row, "record": False} for row in rows]
        return map_across_processes(requests, scorer.score_groups)
    scored = scorer.score_among(Workers(_start_across_processes, on_first_process), rows, is_recorded=is_recorded)
    # Each process has a judge of its own, which may be down while the others work.
    rank, count = rank_and_count()
    _on_each_process(lambda: scorer.check_not_down(scored[rank::count]))
    return scored


def _start_across_processes(jobs: list[Any], start: Callable[[list[Any]], Future[list[Any]]]) -> Future[list[Any]]:
    """Has each process `start` its share of the jobs and wait for it. Returns a finished future of all the results."""
    results = map_across_processes(jobs, lambda share: result_of(start(share)))
    return completed_future(results)


def map_across_processes(items: list[T], work: Callable[[list[T]], list[R]]) -> list[R]:
    """Returns a result for each item. Every process must pass the same items, and does `work` on its share of them."""
    rank, count = rank_and_count()
    shares = _on_each_process(lambda: work(items[rank::count]))
    return [shares[index % count][index // count] for index in range(len(items))]


def on_first_process(work: Callable[[], T]) -> T:
    """Does `work` on the first process alone. Every process waits for it, and gets its result or its error."""
    rank, _ = rank_and_count()
    by_process = _on_each_process(lambda: [work()] if rank == 0 else [])
    [result] = by_process[0]
    return result


def _on_each_process(work: Callable[[], T]) -> list[T]:
    """Does `work` on every process, and returns the results by rank. A `RubricateError` on one is raised on all."""
    outcome: T | RubricateError
    try:
        outcome = work()
    except RubricateError as error:
        # Raised by all, or the others would wait for this one until they time out.
        outcome = error
    results: list[Any] = gather_from_all(outcome)
    for result in results:
        if isinstance(result, RubricateError):
            raise result
    # This process's own result, not a copy of it: the run knows its assignments by identity.
    rank, _ = rank_and_count()
    results[rank] = outcome
    return results
