"""How much a server can read, as far as the user, its refusals and its token counts tell."""

import math
import re

from rubricate.core import logger
from rubricate.models.protocol import TooLongError
from rubricate.models.served.answers.replies import Reply

LEAST_ROOM_TO_WRITE = 256
_LEAST_ROOM_TO_THINK = 2048

# English runs at over four bytes a token, and code or JSON at about three.
_BYTES_PER_TOKEN = 3
# Text is sent on trial up to this many bytes for each token of the limit. A refusal costs nothing, and a reply does.
_BYTES_TRIED_IF_REFUSED = 12
_BYTES_TRIED_IF_READ = 6
_TEMPLATE_TOKENS = 32
_SMALLEST_CONTEXT = 256
_NEAR = 8

_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|(prompt|input) is too long|maximum model length|too many (input )?tokens"
    r"|cannot be greater than max_model_len|max_(completion_)?tokens is too large"
    r"|max_new_tokens` must be <=|`inputs` must have less than|input token count|range of input length"
    r"|maximum prompt length",
    re.IGNORECASE,
)
_STATED_LIMIT = re.compile(
    r'(?:"n_ctx":|context (?:length|size|window)(?: is| of| is only)?|maximum model length of|limit of|tokens >'
    r"|max_model_len ?=(?:max_total_tokens=)?|supports at most|supports up to|tokens allowed"
    r"|tokens \+ `max_new_tokens` must be <=|`inputs` must have less than|length should be \[1,|prompt length is)"
    r"\s*\(?(\d[\d,]*\d)",
    re.IGNORECASE,
)


def is_about_length(complaint: str) -> bool:
    return bool(_TOO_LONG.search(complaint))


def estimate_tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / _BYTES_PER_TOKEN)


def estimate_prompt_tokens(text: str) -> int:
    return estimate_tokens(text) + _TEMPLATE_TOKENS


class Context:
    """What is known of a server's context: its `limit` in tokens, and whether it refuses what is longer.

    The estimate of a prompt errs towards too long. So where it is over the limit, the server's refusal or count
    decides.
    """

    def __init__(self, limit: int | None, thinks: bool = False) -> None:
        self.limit = limit
        self._thinks = thinks
        self._is_enforced = False
        self._read_in_full = 0

    def room_for(self, prompt: str, wanted: int, needed: int = 0) -> int:
        """Returns how many tokens may be written after `prompt`, up to `wanted`.

        `needed` is the expected length of a long JSON answer, or 0. Where the prompt seems too long, the least useful
        room is returned, for the server to decide. Where it is far too long, this raises `TooLongError`.
        """
        if self.limit is None:
            return wanted
        room = min(wanted, self.limit - estimate_prompt_tokens(prompt))
        if room >= self.least_room(wanted):
            return room
        room = self._tightest_room(wanted, needed)
        bytes_per_token = _BYTES_TRIED_IF_REFUSED if self._is_enforced else _BYTES_TRIED_IF_READ
        if len(prompt.encode()) > (self.limit - room) * bytes_per_token:
            raise TooLongError(self.limit)
        return room

    def room_after_refusal(self, prompt: str, refused: int, needed: int) -> int:
        """Returns less room to write, as it may be only that which does not fit.

        Room is the cap on a reply's tokens, and `refused` is the cap of the request that was too long. `needed` is the
        expected length of a long JSON answer, or 0. Raises `TooLongError` if the cap can go no lower.
        """
        for room in (self.room_for(prompt, refused, needed), self._tightest_room(refused, needed)):
            if room < refused:
                return room
        raise TooLongError(self.limit)

    def is_on_trial(self, prompt: str, room: int) -> bool:
        """Returns whether only the server's count can show that the prompt is within a limit which it may not keep."""
        return self.limit is not None and not self._is_enforced and estimate_prompt_tokens(prompt) + room > self.limit

    def check_count(self, prompt: str, room: int, tokens_read: int | None) -> None:
        """Raises `TooLongError` unless a believable count is within the limit.

        `tokens_read` is the server's count of the prompt's tokens. The `room` for the reply, in tokens, has to fit too.
        """
        count = tokens_read or 0
        is_believable = count * _BYTES_TRIED_IF_REFUSED >= len(prompt.encode())
        if not is_believable or count + room + _NEAR > (self.limit or math.inf):
            raise TooLongError(self.limit)

    def _tightest_room(self, wanted: int, needed: int) -> int:
        """Returns the least room to write that also holds the `needed` tokens of a form, up to `wanted`."""
        return min(wanted, max(self.least_room(wanted), needed))

    def least_room(self, wanted: int) -> int:
        """Returns the fewest of the `wanted` tokens that a prompt has to leave free for the reply."""
        if self._thinks:
            return min(wanted, _LEAST_ROOM_TO_THINK, (self.limit or 10**9) // 2)
        return min(wanted, LEAST_ROOM_TO_WRITE, (self.limit or 10**9) // 4)

    def learn_from_refusal(self, status_line: str, body: str) -> bool:
        """Returns whether the refusal was about length, and takes over any limit that it states."""
        if not (is_about_length(body) or status_line.startswith("HTTP 413")):
            return False
        if stated := _STATED_LIMIT.search(body):
            limit = int(stated[1].replace(",", ""))
            if limit >= _SMALLEST_CONTEXT:
                self._lower_to(limit, "refuses", is_enforced=True)
        return True

    def ran_out(self, prompt: str, reply: Reply, needed: int) -> bool:
        """Returns whether a reply that was cut short ran into the end of the context before it had `needed` tokens."""
        if (reply.completion_tokens or 0) >= needed:
            return False
        # llama.cpp refuses nothing that it can read, and stops writing when the context is full.
        total = (reply.prompt_tokens or 0) + (reply.completion_tokens or 0)
        is_round = (total + _NEAR) % _SMALLEST_CONTEXT <= _NEAR
        if total > _SMALLEST_CONTEXT and is_round:
            self._lower_to(total, "cannot finish", is_enforced=True)
            return True
        return self.limit is not None and self.limit - estimate_prompt_tokens(prompt) < needed

    def may_have_cut(self, prompt: str, tokens_read: int) -> bool:
        """Returns whether the server's count of tokens suggests that it read only part of the prompt.

        Ollama cuts a prompt without an error. It shows as a count that is too low, or suspiciously round.
        """
        if tokens_read < _SMALLEST_CONTEXT - _NEAR or tokens_read <= self._read_in_full:
            return False
        nearest_power_of_two = 2 ** round(math.log2(tokens_read))
        is_round = any(abs(tokens_read - size) <= _NEAR for size in (nearest_power_of_two, self.limit or 0))
        return is_round or tokens_read < 0.6 * estimate_tokens(prompt)

    def learn_from_longer(self, tokens_read: int, tokens_read_of_longer: int) -> None:
        """Compares the server's counts for a prompt and a longer one, and raises `TooLongError` if it cut them.

        A server that reads just as much of a longer prompt has cut both.
        """
        if abs(tokens_read_of_longer - tokens_read) > _NEAR:
            self._read_in_full = max(self._read_in_full, tokens_read)
            return
        self._lower_to(tokens_read, "silently cuts", is_enforced=False)
        raise TooLongError(self.limit)

    def _lower_to(self, limit: int, verb: str, is_enforced: bool) -> None:
        """Takes over a limit unless a lower one is known. In the warning, `verb` is what the server does beyond it.

        The limit is on the context, in tokens. It `is_enforced` if the server refuses or stops there, and does not
        silently cut the prompt.
        """
        if self.limit is not None and limit > self.limit:
            return
        if limit != self.limit:
            logger.warning("The server %s prompts over %s tokens.", verb, f"{limit:,}")
        self.limit = limit
        self._is_enforced = is_enforced
