"""The rollouts that a reader goes looking for, and that an even sample of a large run would miss."""

from heapq import nlargest, nsmallest
from itertools import chain

from rubricate.diagnosis.logged_run import LoggedRun
from rubricate.diagnosis.recording import Recording, StoredRun
from rubricate.store.groups import StoredGroup
from rubricate.store.reward_ranges import RewardRange, reward_ranges

_GROUPS_AT_EACH_END = 10


def ranges_in(run: Recording) -> list[RewardRange]:
    if isinstance(run, StoredRun):
        return reward_ranges(run.store.db)
    assert isinstance(run, LoggedRun)
    return [_range_of(run.read(group_id)) for group_id in run.notable]


def extreme_groups(ranges: list[RewardRange]) -> list[int]:
    """Returns the ids of the groups with the lowest and the highest rewards, from the two ends inwards."""
    lows = [(group.lowest, group.group_id) for group in ranges if group.lowest is not None]
    highs = [(group.highest, group.group_id) for group in ranges if group.highest is not None]
    pairs = zip(nsmallest(_GROUPS_AT_EACH_END, lows), nlargest(_GROUPS_AT_EACH_END, highs), strict=True)
    return list(dict.fromkeys(group_id for _, group_id in chain.from_iterable(pairs)))


def unscored_places(stored: StoredGroup) -> list[int]:
    return [at for at, score in enumerate(stored.scores) if score.reward is None]


def extreme_places(stored: StoredGroup) -> list[int]:
    scored = [(score.reward, at) for at, score in enumerate(stored.scores) if score.reward is not None]
    return [min(scored)[1], max(scored)[1]]


def _range_of(stored: StoredGroup) -> RewardRange:
    rewards = [score.reward for score in stored.scores if score.reward is not None]
    lowest, highest = min(rewards, default=None), max(rewards, default=None)
    return RewardRange(stored.id, stored.group.step or 0, lowest, highest, len(stored.scores) - len(rewards))
