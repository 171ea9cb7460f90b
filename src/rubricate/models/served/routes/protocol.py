"""What a batch route has to offer."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, Self

from pydantic_core import from_json

from rubricate.core import no_fork
from rubricate.models.protocol import Labels
from rubricate.models.served.chat import Chat

# It stands for a question while a server applies its chat template.
PLACEHOLDER = "rubricate-placeholder"
TRIAL = "Is water wet? Answer Yes or No."
# It cannot match inside a string, where a quote would have a backslash.
_TOKEN_BYTES = re.compile(rb',"bytes":\[[\d,]*\]')


class Tops(NamedTuple):
    """The `top_logprobs` of each prompt's first token, or None where there are none; and the tokens read, if known."""

    tops: list[Any]
    tokens: int | None


class Route(Protocol):
    """One kind of server's way of giving the first token's logprobs for many prompts in one request."""

    name: str

    @classmethod
    async def opened(cls, chat: Chat) -> Self:
        """Asks the server for what the route needs. A `LookupError` or the like means that it has no such route."""

    def lane(self, material: str) -> int:
        """Returns a number that the prompts of one batch have to share."""
        return 0

    async def tops(self, prompts: list[str], labels: set[Labels], lane: int) -> Tops:
        """Makes one try at the prompts, whose answers are among `labels`."""


def decoded(body: bytes) -> Any:
    """Returns the JSON in `body`, without each token's list of bytes.

    Making and collecting those lists would take a third of our time.
    """
    lean = _TOKEN_BYTES.sub(b"", body)
    with _collector_paused():
        return from_json(lean)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses the garbage collector for the length of the block.

    Python 3.11 would look for cycles several times among a batch's thousands of dicts, though JSON has none. Each look
    brings the next pass over the whole heap nearer, and those passes took a third of our time.
    """
    with no_fork:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def tops_in(choices: list[Any], count: int) -> list[Any]:
    """Returns the `top_logprobs` of each choice's one token, by the choice's index.

    A choice has None if it is thinking, or is not one token that ended normally.
    """
    # With one index amiss, any of the others may belong to another prompt.
    if sorted(choice["index"] for choice in choices) != list(range(count)):
        raise ValueError("the choices are not one for each prompt")
    tops: list[Any] = [None] * count
    for choice in choices:
        tokens = (choice.get("logprobs") or {}).get("content")
        message = choice.get("message") or {}
        is_thinking = message.get("reasoning") or message.get("reasoning_content")
        is_sound = len(tokens or ()) == 1 and choice.get("finish_reason") in ("length", "stop", None)
        tops[choice["index"]] = tokens[0].get("top_logprobs") if tokens and is_sound and not is_thinking else None
    return tops
