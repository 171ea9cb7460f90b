"""The rollouts that a reader goes looking for, and that an even sample of a large run would miss."""

from heapq import nlargest, nsmallest
from itertools import chain

from rubricate.diagnosis.logged_run import LoggedRun
from rubricate.diagnosis.recording import Recording, StoredRun
from rubricate.store.groups import StoredGroup
from rubricate.store.reward_ranges import RewardRange, reward_ranges

_GROUPS_AT_EACH_END = 10


def ranges_in(run: Recording) -> list[RewardRange]:
    """Returns the ranges of reward in the run's groups. Of a run from logs, only the notable groups are read."""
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
    return [place for place, score in enumerate(stored.scores) if score.reward is None]


def extreme_places(stored: StoredGroup) -> list[int]:
    """Returns the indices of the group's worst and best rollouts."""
    scored = [(score.reward, place) for place, score in enumerate(stored.scores) if score.reward is not None]
    _, worst = min(scored)
    _, best = max(scored)
    return [worst, best]


def _range_of(stored: StoredGroup) -> RewardRange:
    rewards = [score.reward for score in stored.scores if score.reward is not None]
    lowest, highest = min(rewards, default=None), max(rewards, default=None)
    unscored = len(stored.scores) - len(rewards)
    return RewardRange(stored.id, stored.group.step or 0, lowest, highest, unscored)
