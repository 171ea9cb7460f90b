"""One try at a request, within the server's load, and what each kind of failure means."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from rubricate.core import JudgmentError, SettingsError, logger
from rubricate.models.http import HttpClient
from rubricate.models.retry import CrowdedError, TransientError
from rubricate.models.served.context import is_about_length
from rubricate.models.served.transport import responses_api
from rubricate.models.served.transport.failures import Complaint, FilteredError, ForbiddenError, RefusalError
from rubricate.models.served.transport.keys import credentials_for
from rubricate.models.served.transport.load import Load, Slots
from rubricate.models.settings import ModelSettings

LONGEST_RETRY_AFTER = 600
SILENCE_WORTH_SAYING = 45.0
_WAIT_WORTH_SAYING = 10
_SECONDS_FOR_A_LOOK = 30
_CHAT = "/chat/completions"
_ABOUT_THE_REQUEST = (400, 403, 413, 422)


class Connection:
    """Posts requests to one server at the pace that it takes, and turns its failures into errors of the right kind.

    A route that begins with "/../" is beside the base URL's /v1, and any other is under it.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self._key, account_headers, self._key_complaint = credentials_for(settings, os.environ)
        if not (self._key.isascii() and self._key.isprintable()):
            raise SettingsError("the API key holds a character that cannot be sent; copy it again")
        self._settings = settings
        base, _, self._query = str(settings.base_url).partition("?")
        self._takes_responses = base.rstrip("/").endswith(responses_api.ROUTE)
        self._base = base.rstrip("/").removesuffix(_CHAT).removesuffix(responses_api.ROUTE)
        self._headers = account_headers | {"Authorization": f"Bearer {self._key or 'none'}"}
        if "api-version=" in self._query:
            self._headers["api-key"] = self._key  # Azure's
        self._client = HttpClient(self._base, self._headers)
        self.load = Load(settings.concurrency, settings.timeout)
        self._slots = Slots(self.load)
        self._paused_until = 0.0
        self._sent_count = 0
        self._silence_timer: asyncio.TimerHandle | None = None
        self.has_answered = False
        # Looks that may have failed for a passing reason.
        self.looks_lost = 0
        self.timeout = settings.timeout

    async def post(
        self,
        body: dict[str, Any],
        route: str = _CHAT,
        verdicts: int = 1,
        decode: Callable[[bytes], Any] = json.loads,
    ) -> Any:
        """Makes one try, once there is room for it and any `Retry-After` has passed, and returns the decoded answer.

        `route` is the endpoint's path. `verdicts` is how many the request asks for, which is what it adds to the load.
        """
        await self._slots.take(verdicts)
        try:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            if route == _CHAT:
                return await self._post_chat(body, verdicts)
            return await self._post_once(to_json(body), self._url(route), verdicts, decode)
        finally:
            self._slots.give_back(verdicts)

    async def _post_chat(self, body: dict[str, Any], verdicts: int) -> Any:
        """Posts a chat completion, by way of the Responses API if the server needs that.

        Some models are served only on the Responses API, and their first refusal says so. `verdicts` is how many the
        request asks for, which is what it adds to the server's load.
        """
        if not self._takes_responses:
            try:
                return await self._post_once(to_json(body), self._url(_CHAT), verdicts, json.loads)
            except (JudgmentError, SettingsError) as refusal:
                points_to_responses = responses_api.is_pointed_to(str(refusal)) and not self.has_answered
                # Another request may have made the switch while this one was under way.
                if not (self._takes_responses or points_to_responses):
                    raise
                self._takes_responses = True
        request = to_json(responses_api.request_for(body))
        url = self._url(responses_api.ROUTE)
        return await self._post_once(request, url, verdicts, lambda content: responses_api.as_chat(json.loads(content)))

    async def look(self, route: str, body: dict[str, Any] | None = None) -> Any:
        """Returns what a route that the server may not have answers, or None. Nothing is learned from a failure.

        `route` is an endpoint's path. It is posted `body` or, with none, sent a GET.
        """
        # The batch routes are those of chat completions.
        if self._takes_responses and body is not None:
            return None
        # A server may drop the connection of a request that it does not know, so this has one of its own.
        client = HttpClient(self._base, self._headers)
        try:
            async with asyncio.timeout(min(_SECONDS_FOR_A_LOOK, self._settings.timeout)):
                reply = await client.send(self._url(route), None if body is None else to_json(body))
            if reply.status in (408, 429, 500, 502, 503, 504):
                self.looks_lost += 1
            return json.loads(reply.body) if reply.status == 200 else None
        except (TimeoutError, TransientError, ValueError) as error:
            if not isinstance(error, ValueError):
                self.looks_lost += 1
            return None
        finally:
            await client.close()

    async def owner(self) -> str | None:
        """Returns who the server says its models are owned by, which for most is its own name."""
        with suppress(LookupError, TypeError):
            models = await self.look("/models")
            return str(models["data"][0]["owned_by"])
        return None

    async def close(self) -> None:
        self._stop_silence_timer()
        await self._client.close()

    def _url(self, route: str) -> str:
        """Returns the URL of an endpoint's path. One that begins with "/../" is beside the base URL's /v1."""
        if route.startswith("/../"):
            url = self._base.removesuffix("/v1") + route.removeprefix("/..")
        else:
            url = self._base + route
        return f"{url}?{self._query}" if self._query else url

    async def _post_once(self, body: bytes, url: str, verdicts: int, decode: Callable[[bytes], Any]) -> Any:
        """Sends one request for so many `verdicts`, and returns the decoded answer or raises its failure.

        How it went is told to the load, which decides how many verdicts the server is given at once.
        """
        load = self.load
        began = time.monotonic()
        self._sent_count += 1
        request_number = self._sent_count
        sent_in = load.round
        had_company = self._slots.count > 1
        if not self._silence_timer:
            self._silence_timer = asyncio.get_running_loop().call_later(SILENCE_WORTH_SAYING, self._warn_of_silence)
        try:
            async with asyncio.timeout(self._settings.timeout):
                status, headers, content = await self._client.send(url, body)
        except TimeoutError:
            load.cut(sent_in, self._slots.verdicts)
            message = f"the server gave no answer in {self._settings.timeout:g} s"
            raise CrowdedError(message, load.answers if had_company else 0) from None
        except TransientError as error:
            self._stop_silence_timer()
            raise TransientError(f"the connection to the server failed: {self._without_key(str(error))}") from None
        self._stop_silence_timer()
        try:
            answer = decode(content)
        except (ValueError, RecursionError):
            if status == 200:
                raise TransientError("the server's answer is not JSON") from None
            answer = content.decode(errors="replace")
        holds_an_error = isinstance(answer, dict) and answer.get("error") and not answer.get("choices")
        if status != 200 or holds_an_error:
            had_company = had_company or request_number != self._sent_count
            raise self._error_for(Complaint.of(status, headers, answer), sent_in, had_company)
        self.has_answered = True
        load.note_answer(sent_in, verdicts, time.monotonic() - began)
        return answer

    def _stop_silence_timer(self) -> None:
        if self._silence_timer:
            self._silence_timer.cancel()
        self._silence_timer = None

    def _warn_of_silence(self) -> None:
        if self._slots.count:
            message = "The server has not answered for %g s. A request is tried again after %g s."
            logger.warning(message, SILENCE_WORTH_SAYING, self._settings.timeout)
        else:
            self._silence_timer = None

    def _error_for(self, complaint: Complaint, sent_in: int, had_company: bool) -> Exception:
        """Returns the exception to raise for a server's error. Its class tells the caller what to do next.

        The request was sent in the load's round `sent_in`. It `had_company` if others were under way beside it. The
        load is how many verdicts the server is given at once, and a round is a stretch of requests at one load.
        """
        status = complaint.status
        words = self._without_key(complaint.words)
        load = self.load
        summary = " ".join(self._without_key(complaint.said).split())[:300]
        message = f"HTTP {status}: {summary}"
        # First, because a filter may quote the text, whose words would then pass for the server's.
        if complaint.is_from_a_filter:
            return FilteredError(f"a content filter refuses the text. {message}")
        if complaint.is_about_logprobs:
            return RefusalError(message, words, "logprobs")
        if complaint.is_about_credit:
            return SettingsError(f"the account is out of credit, or over its budget. {message}")
        # Together says so with a 403.
        if status == 403 and is_about_length(words):
            return RefusalError(message, words, complaint.param)
        # A key that has worked is not the cause of a 403: some providers moderate with it.
        if complaint.is_about_the_key or (status == 403 and not self.has_answered):
            refused = f"the server {self._key_complaint}. {message}"
            return ForbiddenError(refused, message) if status == 403 else SettingsError(refused)
        if complaint.is_about_the_model and not self.has_answered:
            return SettingsError(
                f"the server does not know the model {self._settings.name!r}, or the base URL is wrong "
                f"(most end in /v1). {message}"
            )
        if complaint.is_about_shared_context and had_company:
            load.cut(sent_in, self._slots.verdicts, is_certain=True)
            return CrowdedError(message, load.answers + load.round)
        is_passing = status in (200, 408, 409, 429) or status >= 500 or complaint.is_about_the_model
        if not is_passing and status not in _ABOUT_THE_REQUEST:
            return JudgmentError(message)
        if not is_passing or complaint.is_about_shared_context or (status == 200 and is_about_length(words)):
            return RefusalError(message, words, complaint.param)
        return self._back_off(complaint, message, sent_in, had_company)

    def _back_off(self, complaint: Complaint, message: str, sent_in: int, had_company: bool) -> JudgmentError:
        """Pauses or lowers the load after a failure that should pass, and returns the error to raise for it.

        The load is how many verdicts the server is given at once, and `sent_in` numbers the round of that load in which
        the request was sent. It `had_company` if others were under way beside it. `message` is the error's text.
        """
        if complaint.delay > LONGEST_RETRY_AFTER:
            return JudgmentError(f"the server asks for a wait of over {LONGEST_RETRY_AFTER} s. {message}")
        if time.monotonic() + complaint.delay > max(self._paused_until, time.monotonic()) + _WAIT_WORTH_SAYING:
            logger.warning("The server asks for a wait of %.0f s. %s", complaint.delay, message)
        self._paused_until = max(self._paused_until, time.monotonic() + complaint.delay)
        if not complaint.is_about_load:
            self.load.note_failure(sent_in)
            return TransientError(message)
        self.load.cut(sent_in, self._slots.verdicts)
        # A limit for each minute lets nothing through until the minute is over, which the free tries outlast.
        is_rationed = complaint.status == 429 and self.has_answered and not complaint.delay
        if is_rationed:
            return CrowdedError(message, progress=self._sent_count)
        return CrowdedError(message, progress=self.load.answers if had_company else 0)

    def _without_key(self, text: str) -> str:
        """Returns the text with the API key blanked out. A very short key is left, since ordinary words may hold it."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
