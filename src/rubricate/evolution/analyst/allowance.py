"""How many tokens the analyst may take."""

from collections.abc import Iterator
from contextlib import contextmanager

from rubricate.core import logger
from rubricate.evolution.settings import Evolution
from rubricate.judging.grader import Grader
from rubricate.models.usage import Budget, Usage

# A judge that is its own analyst may take so many tokens at first, and later this share of what judging has taken.
_FIRST_TOKENS = 1_000_000
_SHARE = 0.04


class Allowance:
    """The analyst's budget of tokens.

    An analyst that the user did not name is part of the judge's bill, and is held to a small share of that.
    """

    def __init__(self, settings: Evolution, grader: Grader) -> None:
        self.budget = Budget(settings.analyst_token_budget, Usage())
        self._grader = grader
        self._is_the_judge = settings.analyst is None
        self._has_user_limit = settings.analyst_token_budget is not None
        self._last_cost = 0
        self._has_warned = False

    def covers_a_study(self) -> bool:
        """Returns whether the budget has as many tokens left as the last study took, and warns once if it has not.

        A study that stopped half way would be wasted.
        """
        spent = self.budget.usage.tokens
        if self._is_the_judge and not self._has_user_limit:
            judge_limit = self._grader.budget.limit
            at_first = _FIRST_TOKENS if judge_limit is None else min(_FIRST_TOKENS, _SHARE * judge_limit)
            spent_on_judging = self._grader.usage.tokens - spent
            self.budget.limit = int(max(at_first, _SHARE * spent_on_judging))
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
        """Opens a block whose tokens are the cost of one study, and go on the judge's bill if it is the analyst."""
        before = self.budget.usage.tokens
        try:
            yield
        finally:
            self._last_cost = self.budget.usage.tokens - before
            if self._is_the_judge:
                self._grader.usage.tokens += self._last_cost
