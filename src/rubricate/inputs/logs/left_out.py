"""What a log's reader returns in place of a rollout that failed before it could be scored."""

from typing import Any, NamedTuple


class LeftOut(NamedTuple):
    """A `LeftOut` says why a rollout failed. `step` and `split` are as the log gives them, where it does."""

    reason: str
    step: Any = None
    split: Any = None
