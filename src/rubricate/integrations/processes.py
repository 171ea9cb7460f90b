"""Shares the judging among a trainer's processes."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from rubricate.errors import RubricateError
from rubricate.score import Score
from rubricate.scorer import Scorer

T = TypeVar("T")


def own_place() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    # A process group needs torch to be loaded already, so there is no reason to import it.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def gathered(own: T) -> list[T]:
    """Every process's value, by rank."""
    values = [own] * own_place()[1]
    if len(values) > 1:
        sys.modules["torch.distributed"].all_gather_object(values, own)
    return values


def score_together(scorer: Scorer, groups: Sequence[Mapping[str, Any]]) -> list[list[Score]]:
    """Every process passes the same groups and gets all their scores. Each group is judged by one of them."""
    rank, count = own_place()
    own: list[list[Score]] | RubricateError
    try:
        own = scorer.score_groups(groups[rank::count])
    except RubricateError as error:
        # Raised by all, or the others would wait for this one until they time out.
        own = error
    shares = []
    for share in gathered(own):
        if isinstance(share, RubricateError):
            raise share
        shares.append(share)
    return [shares[at % count][at // count] for at in range(len(groups))]
