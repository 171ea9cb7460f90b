"""Each group's lowest and highest reward, by which the rare rollouts of a large run are found without reading it."""

from typing import NamedTuple

from rubricate.store.database import Database


class RewardRange(NamedTuple):
    """The span of one group's rewards. `lowest` and `highest` are None if the whole group is unscored."""

    group_id: int
    step: int
    lowest: float | None
    highest: float | None
    unscored: int


def reward_ranges(db: Database) -> list[RewardRange]:
    """Returns each group's lowest and highest reward, and how many of its rollouts are unscored."""
    rows = db.rows(
        "SELECT group_id, step, min(reward), max(reward), count(*) - count(reward) "
        "FROM groups JOIN rollouts ON group_id = groups.id WHERE live GROUP BY group_id"
    )
    return [RewardRange(*row) for row in rows]
