"""Finds a server's batch route, and makes one try at a batch on it."""

import time
from collections.abc import Sequence

from rubricate.core import JudgmentError, logger
from rubricate.core.images import has_marks
from rubricate.models.protocol import Answer, MultipleChoice
from rubricate.models.retry import Tries, with_backoff
from rubricate.models.served.answers.logprobs import answer_among
from rubricate.models.served.chat import Chat
from rubricate.models.served.context import estimate_prompt_tokens, estimate_tokens
from rubricate.models.served.routes import ROUTES, find_route
from rubricate.models.served.routes.protocol import Route
from rubricate.models.served.transport.failures import FilteredError, RefusalError

# A response's material, and some questions about it.
Part = tuple[str, Sequence[MultipleChoice]]

# A server that does not name itself is tried only when this many verdicts are waiting.
_WORTH_A_TRY = 32
_FAILURES_ALLOWED = 16
_FAILURES_IN_A_TIME_OUT = 8
_MOST_LOOKS_LOST = 8
_SECONDS_BEFORE_LOOKING_AGAIN = 60


class Batches:
    """Holds the server's batch `route`, if one has been found, and drops it for a while if it keeps failing."""

    def __init__(self, chat: Chat) -> None:
        self.route: Route | None = None
        self._chat = chat
        # It is empty until the server has been asked, and None if it did not say.
        self._owner: str | None = ""
        self._next_look_time = 0.0
        self._failures = 0

    @property
    def is_due(self) -> bool:
        """Whether it is time to look for a route."""
        return self.route is None and time.monotonic() >= self._next_look_time

    async def look(self, waiting: int) -> None:
        """Asks the server whether it has a route. That is done again only if it did not say, or the route stops.

        A route is an endpoint that takes many prompts in one request. `waiting` is how many verdicts could go on it: a
        server of no known kind is tried only if they are many.
        """
        connection = self._chat.connection
        lost_before = connection.looks_lost
        if self._owner == "":
            self._owner = await connection.owner()
        if self._owner not in ROUTES and waiting < _WORTH_A_TRY:
            return
        had_route = self._failures > 0
        self.route = await find_route(self._chat, self._owner)
        may_have_route = had_route or lost_before < connection.looks_lost <= _MOST_LOOKS_LOST
        pause = _SECONDS_BEFORE_LOOKING_AGAIN if may_have_route else float("inf")
        self._next_look_time = time.monotonic() + pause
        if self.route:
            self._failures = 0
            connection.load.sends_batches = True
            logger.info("Verdicts are asked for in batches, on the route of %s.", self.route.name)

    def suits(self, material: str, questions: Sequence[MultipleChoice]) -> bool:
        """Returns whether the questions may go in a batch: they hold no image, and surely fit the context and budget.

        One prompt that is too long would fail its whole batch. The routes take only text. `material` is the start of
        the prompt that the questions share, with the text to be judged.
        """
        if has_marks(material):
            return False
        limit = self._chat.context.limit
        spending = self._chat.spending
        if limit is None and not spending.is_limited:
            return True
        longest = estimate_prompt_tokens(material) + max(estimate_tokens(question.ask) for question in questions)
        most_prompts = max(len(questions), self._chat.connection.load.size)
        return (limit is None or longest < limit) and spending.has_plenty_for(longest * most_prompts)

    async def answers(self, route: Route, parts: Sequence[Part], lane: int) -> list[Answer | None] | None:
        """Returns an answer to each question, or None for one that has to be asked alone. None if the batch failed.

        Each of `parts` is a judged text and the questions about it. `route` is the server's endpoint for batches, and
        `lane` is the server's slot to send this one to, where it has slots.
        """
        chat = self._chat
        questions: list[MultipleChoice] = []
        prompts: list[str] = []
        estimate = 0
        for material, part_questions in parts:
            questions += part_questions
            prompts += [material + question.ask for question in part_questions]
            estimate += estimate_prompt_tokens(material + part_questions[0].ask) * len(part_questions)
        labels = {question.labels for question in questions}
        began = time.monotonic()
        try:
            async with chat.spending.allowance(estimate, len(prompts)):
                tops, tokens = await with_backoff(lambda: route.tops(prompts, labels, lane), Tries(0).spend)
                chat.spending.charge(estimate, tokens if isinstance(tokens, int) else None, len(prompts))
            answers = [answer_among(top, question.labels) for top, question in zip(tops, questions, strict=True)]
        except FilteredError:
            return None
        except (JudgmentError, LookupError, TypeError, ValueError, AttributeError) as error:
            was_too_long = isinstance(error, RefusalError) and chat.context.learn_from_refusal(str(error), error.body)
            if not was_too_long:
                was_slow = time.monotonic() - began >= chat.connection.timeout
                self._note_failure(route, _FAILURES_IN_A_TIME_OUT if was_slow else 1)
            return None
        if not any(tops):
            self._note_failure(route)
        elif self.route is route:
            self._failures = 0
        return answers

    def _note_failure(self, route: Route, weight: int = 1) -> None:
        """Counts a failed batch, and after too many in a row drops the route until the next look.

        The route is the server's endpoint for batches. `weight` is how many failures this one counts as.
        """
        self._failures += weight
        if self._failures >= _FAILURES_ALLOWED and self.route is route:
            logger.warning("The server's batch route keeps failing, so verdicts are asked for one by one.")
            self.route = None
            self._next_look_time = time.monotonic() + _SECONDS_BEFORE_LOOKING_AGAIN
            self._chat.connection.load.sends_batches = False
