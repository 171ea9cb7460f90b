"""How many tokens the analyst may take."""

from collections.abc import Iterator
from contextlib import contextmanager

from rubricate.core import logger
from rubricate.evolution.settings import Evolution
from rubricate.judging.grader import Grader
from rubricate.models.usage import Budget, Usage

# A judge that is its own analyst may take so many tokens at first, and later this share of what judging has taken.
_FIRST_TOKENS, _SHARE = 1_000_000, 0.04


class Allowance:
    """An analyst that the user did not name is part of the judge's bill, and is held to a small share of that."""

    def __init__(self, settings: Evolution, grader: Grader) -> None:
        self.budget = Budget(settings.analyst_token_budget, Usage())
        self._grader = grader
        self._is_the_judge = settings.analyst is None
        self._is_given = settings.analyst_token_budget is not None
        self._last_cost = 0
        self._has_warned = False

    def covers_a_study(self) -> bool:
        """A study that stopped half way would be wasted, so one waits until there is as much as the last one took."""
        spent = self.budget.usage.tokens
        if self._is_the_judge and not self._is_given:
            in_all = self._grader.budget.limit
            first = _FIRST_TOKENS if in_all is None else min(_FIRST_TOKENS, _SHARE * in_all)
            self.budget.limit = int(max(first, _SHARE * (self._grader.usage.tokens - spent)))
            self.budget.is_spent = False
        if self.budget.allows(self._last_cost):
            return True
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The analyst has taken %s tokens, and now skips studies. See analyst_token_budget.", f"{spent:,}"
            )
        return False

    @contextmanager
    def counting(self) -> Iterator[None]:
        before = self.budget.usage.tokens
        try:
            yield
        finally:
            self._last_cost = self.budget.usage.tokens - before
            if self._is_the_judge:
                self._grader.usage.tokens += self._last_cost
