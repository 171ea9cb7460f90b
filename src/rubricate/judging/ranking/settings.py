"""The settings of rank mode."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from rubricate.core import Mode, SettingsError, quoted, validated


class Ranking(BaseModel, frozen=True, defer_build=True):
    """The settings of rank mode. Their names are those of `Scorer`'s arguments."""

    strategy: Literal["listwise", "pairwise"]
    orders: int = Field(1, ge=1, le=16)
    seed: int = 0


def ranking_for(mode: Any, is_served: bool, strategy: Any = None, orders: Any = 1, seed: Any = 0) -> Ranking | None:
    """Returns the settings of rank mode, or None in another mode.

    `is_served` says that the judge is on a server, and `orders` is how many shuffles of a group to average. Raises
    `SettingsError` for a value that is wrong, or does not suit the mode or the judge.
    """
    if mode not in get_args(Mode):
        raise SettingsError(f"'mode' is {quoted(mode)}: expected one of {', '.join(get_args(Mode))}")
    default_strategy = "listwise" if is_served else "pairwise"
    ranking = validated(Ranking, {"strategy": strategy or default_strategy, "orders": orders, "seed": seed})
    if mode != "rank":
        if strategy or ranking.orders > 1:
            raise SettingsError(f"'strategy' and 'orders' are for rank mode, and 'mode' is '{mode}'")
        return None
    if ranking.strategy == "listwise" and not is_served:
        raise SettingsError("the listwise strategy needs a served judge, and there is no 'base_url'")
    if ranking.strategy == "pairwise" and ranking.orders > 2:
        raise SettingsError("'orders' is for the listwise strategy; pairwise always asks in both orders")
    return ranking
