"""Has a hosted API bill the start that a group's requests share at the price of a cached prompt.

OpenAI and Gemini cache by themselves, and Anthropic where a request marks the end of the start. On each, an entry
serves only the requests that come after the first has been answered, and writing one may cost more than not caching.
"""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from rubricate.models.served.transport.dialect import Dialect

# No API caches fewer than 1,024 tokens.
_FEWEST_CHARACTERS = 4096
_STARTS_REMEMBERED = 4096


class PromptCache:
    """Lets one request of those that share a long start go first, so that the others find the start cached."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        # Both are by the hash of a start.
        self._expected: Counter[int] = Counter()
        self._first_requests: OrderedDict[int, asyncio.Event] = OrderedDict()

    @contextmanager
    def expecting(self, material: str) -> Iterator[None]:
        """Counts a prompt's `material` as waiting for verdicts, so that `turn` can tell if others share its start."""
        key = hash(_shared_start(material))
        self._expected[key] += 1
        try:
            yield
        finally:
            self._expected[key] -= 1
            if not self._expected[key]:
                del self._expected[key]

    @asynccontextmanager
    async def turn(self, material: str) -> AsyncIterator[int]:
        """Waits for the first request with the same start. Yields how many characters to have cached, or 0.

        `material` is the part of the prompt that holds the judged text. Its start is all that comes before the
        response. If this request is the first, the others wait until the block ends.
        """
        start = _shared_start(material) if self._dialect.caches_prompts else ""
        key = hash(start)
        if start and key in self._first_requests:
            await self._first_requests[key].wait()
            yield len(start)
        elif start and self._expected[key] > 1:
            is_answered = asyncio.Event()
            self._first_requests[key] = is_answered
            if len(self._first_requests) > _STARTS_REMEMBERED:
                self._first_requests.popitem(last=False)
            try:
                yield len(start)
            finally:
                is_answered.set()
        else:
            yield 0


def _shared_start(material: str) -> str:
    """Returns the start of the material that its whole group shares, or "" if that is too short to be cached.

    The response is the last quotation, and all before it is the group's. The material is the part of the judge's prompt
    that comes before the question.
    """
    if len(material) < _FEWEST_CHARACTERS:
        return ""
    start = material.rsplit('"""', 2)[0]
    return start if len(start) >= _FEWEST_CHARACTERS else ""
