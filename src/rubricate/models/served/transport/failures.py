"""What a server's error says."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from rubricate.core import ContentError, SettingsError

_COMPLAINT_KEYS = ("message", "error", "detail", "msg", "loc", "code", "type", "param", "n_ctx", "metadata", "raw")
_UNKNOWN_MODEL = ("model_not_found", "invalid model", "unknown model", "does not exist", "model not found")
_BAD_KEY = re.compile(r"api[ _]key (?:not valid|expired)|api_key_invalid|valid api key")
_NO_CREDIT = re.compile(r"insufficient_quota|credit[ _]balance|budget_exceeded|budget has been exceeded|exceededbudget")
_BUSY = re.compile(r"overload|busy|queue|too many|capacity")
_FILTERED = re.compile(
    r"content[ _-]?(filter|policy|management policy|moderation|exists risk)|requires moderation|flagged|usage polic"
    r"|prohibited[ _]content|data[ _]?inspection[ _]?failed|inappropriate content|violated .{0,40}policy",
    re.IGNORECASE,
)
# A filter's words under another status, as in "503: the content filter is unavailable", are no verdict on the text.
_FILTER_STATUSES = (200, 400, 403, 422, 500, 502)


class FilteredError(ContentError):
    """A content filter stopped the request or its reply. Nothing about the server is learned from that."""


class RefusalError(ContentError):
    """The server objects to a field of the request, or to its text. `body` is its complaint, as JSON or text."""

    def __init__(self, message: str, body: str, param: str | None) -> None:
        super().__init__(message)
        self.body = body
        self.param = param


class ForbiddenError(SettingsError):
    """HTTP 403 from a server that has not answered yet. It is about the key, unless a harmless text gets through."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


def names_a_filter(words: str) -> bool:
    return bool(_FILTERED.search(words))


class Complaint(NamedTuple):
    """A server's error, with tests of what it is about.

    `words` are all of the error's own, `said` is the part for people, and `delay` is the wait that it asks for.
    """

    status: int
    words: str
    said: str
    param: str | None
    delay: float

    @classmethod
    def of(cls, status: int, headers: Mapping[str, str], body: Any) -> "Complaint":
        """Returns the complaint in a reply, whose `body` is decoded JSON or text."""
        # Gemini puts the error in a list.
        error = body[0] if isinstance(body, list) and body else body
        if isinstance(error, dict):
            error = error.get("error") or error
        details = error if isinstance(error, dict) else {}
        words = _own_words(error)
        if not isinstance(words, str):
            words = json.dumps(words, ensure_ascii=False)
        # A proxy may send an error with HTTP 200.
        if status == 200:
            code = details.get("code")
            if isinstance(code, int) and 400 <= code < 600:
                status = code
        message = None if "metadata" in details else details.get("message")
        stated_delay = re.search(r"'retryDelay': '(\d+(?:\.\d+)?)s'", str(details.get("details")))
        delay = float(stated_delay[1]) if stated_delay else retry_after(headers)
        return cls(status, words, said=str(message or words), param=details.get("param"), delay=delay)

    @property
    def is_from_a_filter(self) -> bool:
        return self.status == 451 or (self.status in _FILTER_STATUSES and names_a_filter(self.words))

    @property
    def is_about_the_key(self) -> bool:
        return self.status == 401 or (self.status == 400 and bool(_BAD_KEY.search(self.said.lower())))

    @property
    def is_about_credit(self) -> bool:
        return self.status == 402 or (400 <= self.status < 500 and bool(_NO_CREDIT.search(self.words.lower())))

    @property
    def is_about_the_model(self) -> bool:
        words = self.words.lower()
        is_unknown = "model" in words and any(phrase in words for phrase in _UNKNOWN_MODEL)
        return self.status in (404, 405) or (self.status == 400 and is_unknown)

    @property
    def is_about_logprobs(self) -> bool:
        """Whether the server will not give logprobs. OpenRouter's 404 says that no provider takes all the fields."""
        is_unrouted = self.status == 404 and "requested parameters" in self.words
        return is_unrouted or (self.status == 403 and "logprobs" in self.words)

    @property
    def is_about_shared_context(self) -> bool:
        """Whether prompts that each fit did not fit together, as when llama.cpp's slots share one context."""
        return self.status == 500 and "context size has been exceeded" in self.words.lower()

    @property
    def is_about_load(self) -> bool:
        return self.status in (429, 529) or (self.status == 503 and bool(_BUSY.search(self.words.lower())))


def _own_words(value: object) -> object:
    """Returns an error's own words, less any echo of the request, which a response could use to pose as the server."""
    if isinstance(value, dict):
        return {key: _own_words(item) for key, item in value.items() if key in _COMPLAINT_KEYS}
    if isinstance(value, list):
        return [_own_words(item) for item in value]
    return value


def retry_after(headers: Mapping[str, str]) -> float:
    """Returns the seconds that the headers ask to wait, given as a number or as a date, or else 0."""
    stated = headers.get("retry-after", "0")
    try:
        seconds = float(headers["retry-after-ms"]) / 1000 if "retry-after-ms" in headers else float(stated)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(stated).timestamp() - time.time()
        except ValueError:
            seconds = 0
    return 0 if math.isnan(seconds) else seconds
