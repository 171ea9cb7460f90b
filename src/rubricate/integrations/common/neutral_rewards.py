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

_REWARDS_OF_A_PROMPT, _REWARDS_OF_ALL, _PROMPTS = 16, 256, 4096


def with_the_mean(scores: Sequence[Score]) -> list[float | None]:
    """With its group's mean, an unscored rollout has no advantage. If all are unscored, each has None."""
    known = [score.reward for score in scores if score.reward is not None]
    mean = fmean(known) if known else None
    return [mean if score.reward is None else score.reward for score in scores]


class StandIns:
    """With no scored sibling, a rollout gets the mean of its prompt's latest rewards, or else of all the latest.

    That is the best guess at its group's mean.
    """

    def __init__(self) -> None:
        self._lock = ProcessLock()
        self._of_prompt: OrderedDict[int, deque[float]] = OrderedDict()
        self._of_all: deque[float] = deque(maxlen=_REWARDS_OF_ALL)

    def rewards(self, prompt: Any, scores: Sequence[Score]) -> list[float]:
        """Takes the scores of one group, or of a rollout that was scored alone."""
        self.note(prompt, scores)
        return [self._guess(prompt, scores) if reward is None else reward for reward in with_the_mean(scores)]

    def note(self, prompt: Any, scores: Sequence[Score]) -> None:
        rewards, key = [score.reward for score in scores if score.reward is not None], _key_of(prompt)
        with self._lock:
            self._of_all += rewards
            if rewards:
                self._of_prompt.setdefault(key, deque(maxlen=_REWARDS_OF_A_PROMPT)).extend(rewards)
                self._of_prompt.move_to_end(key)
            if len(self._of_prompt) > _PROMPTS:
                self._of_prompt.popitem(last=False)

    def _guess(self, prompt: Any, scores: Sequence[Score]) -> float:
        # Its siblings fare the same, wherever they are scored, so a constant gives none an advantage.
        if scores[0].error == NONE_APPLIES:
            return 0.0
        with self._lock:
            if self._of_all:
                return fmean(self._of_prompt.get(_key_of(prompt), self._of_all))
        # In a whole group any number will do, as long as all get the same.
        if len(scores) > 1:
            return 0.0
        raise UnscoredError(f"a rollout is unscored, and no reward can stand in for it yet: {scores[0].error}")


def _key_of(prompt: Any) -> int:
    parts = leaves(prompt.tolist() if hasattr(prompt, "tolist") else prompt)
    return hash(tuple(part for part in parts if isinstance(part, str)))
