"""The neutral reward that an unscored rollout gets, where a trainer needs a number for each."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from rubricate.core import ProcessLock, Score, UnscoredError
from rubricate.core.score import NONE_APPLIES
from rubricate.inputs.nesting import leaves

# A short outage fails every sample that is under way.
MOST_FAILED_SAMPLES = 256

_REWARDS_KEPT_PER_PROMPT = 16
_REWARDS_KEPT = 256
_PROMPTS_KEPT = 4096


def with_the_mean(scores: Sequence[Score]) -> list[float | None]:
    """Returns a group's rewards, with its mean for each unscored rollout, which then has no advantage.

    If all are unscored, each has None.
    """
    known = [score.reward for score in scores if score.reward is not None]
    mean = fmean(known) if known else None
    return [mean if score.reward is None else score.reward for score in scores]


class StandIns:
    """Remembers recent rewards, so that it can give an unscored rollout a neutral one.

    With no scored sibling, a rollout gets the mean of its prompt's latest rewards, or else of all the latest.
    That is the best guess at its group's mean.
    """

    def __init__(self) -> None:
        self._lock = ProcessLock()
        self._recent_by_prompt: OrderedDict[int, deque[float]] = OrderedDict()
        self._recent: deque[float] = deque(maxlen=_REWARDS_KEPT)

    def rewards(self, prompt: Any, scores: Sequence[Score]) -> list[float]:
        """Returns a reward for each score of one group, or for that of a rollout that was scored alone."""
        self.note(prompt, scores)
        return [self._stand_in(prompt, scores) if reward is None else reward for reward in with_the_mean(scores)]

    def note(self, prompt: Any, scores: Sequence[Score]) -> None:
        """Remembers the rewards among these scores, both for their prompt and overall."""
        rewards = [score.reward for score in scores if score.reward is not None]
        key = _key_of(prompt)
        with self._lock:
            self._recent += rewards
            if rewards:
                self._recent_by_prompt.setdefault(key, deque(maxlen=_REWARDS_KEPT_PER_PROMPT)).extend(rewards)
                self._recent_by_prompt.move_to_end(key)
            if len(self._recent_by_prompt) > _PROMPTS_KEPT:
                self._recent_by_prompt.popitem(last=False)

    def _stand_in(self, prompt: Any, scores: Sequence[Score]) -> float:
        """Returns the reward for a rollout whose whole group is unscored, or raises `UnscoredError`."""
        # Its siblings fare the same, wherever they are scored, so a constant gives none an advantage.
        if scores[0].error == NONE_APPLIES:
            return 0.0
        with self._lock:
            if self._recent:
                return fmean(self._recent_by_prompt.get(_key_of(prompt), self._recent))
        # In a whole group any number will do, as long as all get the same.
        if len(scores) > 1:
            return 0.0
        raise UnscoredError(f"a rollout is unscored, and no reward can stand in for it yet: {scores[0].error}")


def _key_of(prompt: Any) -> int:
    """Returns a hash of the text in a prompt, whatever lists, mappings or arrays hold it."""
    parts = leaves(prompt.tolist() if hasattr(prompt, "tolist") else prompt)
    return hash(tuple(part for part in parts if isinstance(part, str)))
