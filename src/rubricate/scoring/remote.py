"""A scorer that asks a `rubricate serve`, and waits out one that is busy or restarting.

See docs/reference/service.md.
"""

import asyncio
import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from rubricate.core import (
    InputError,
    JudgmentError,
    Score,
    SettingsError,
    StoreError,
    TakeoverError,
    Verdict,
    field_error,
    located,
    no_fork,
    quoted,
)
from rubricate.evolution.status import metrics_in
from rubricate.inputs.conversations.image_parts import image_in, is_pil_image
from rubricate.inputs.nesting import encodable_data
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rows.parsing import parse_row
from rubricate.inputs.rubrics.criteria import as_entry
from rubricate.inputs.rubrics.loading import load_rubric, looks_like_a_path
from rubricate.inputs.text import MIB
from rubricate.models import background
from rubricate.models.background import Handle, gather_or_cancel, result_of
from rubricate.models.retry import TransientError, UnreachableError, with_backoff
from rubricate.models.settings import is_http_url
from rubricate.scoring.scorer import BaseScorer

SERVICE_FIELDS = ("request_id", "group_size", "record")

_GROUPS_IN_A_REQUEST = 64
TOKEN_VARIABLE = "RUBRICATE_SERVICE_TOKEN"

_LONGEST_PAUSE = 2.0
_SECONDS_HELD = 1.0
# What Starlette answers.
_FOREIGN_HOST = b"Invalid host header"
_ERRORS = {error_type.__name__: error_type for error_type in (InputError, SettingsError, StoreError, TakeoverError)}


class ScoredSample(NamedTuple):
    """The scores of a part of a group. It `is_gathered` with the rest, unless the service gave no answer."""

    scores: list[Score]
    is_gathered: bool
    group_mean: float | None


class _EncodedGroup(NamedTuple):
    """A group as the JSON that is sent to the service. `size` is its number of rollouts."""

    encoded: bytes
    size: int


class RemoteScorer(BaseScorer[_EncodedGroup]):
    """Has `Scorer`'s methods, answered by the service at `url`. It may be shared by threads, and can be pickled."""

    _own_fields = SERVICE_FIELDS
    _sends_other_columns = False

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        patience: float = 60,
        timeout: float = 3600,
        max_failed_batches: int | None = 5,
    ) -> None:
        """Checks the settings, and sends nothing yet. `token` is the service's secret.

        `patience` is the seconds for which a service that is away is tried again, and `timeout` the seconds that a
        request may take in all. `JudgeDownError` is raised after `max_failed_batches` calls in a row score no rollout.
        """
        super().__init__(max_failed_batches)
        if not (isinstance(url, str) and is_http_url(url)):
            raise SettingsError(f"'url' is {quoted(url)}: expected a URL such as http://localhost:8400")
        for name, seconds in (("patience", patience), ("timeout", timeout)):
            if not (isinstance(seconds, int | float) and seconds >= 0):
                raise SettingsError(f"'{name}' is {quoted(seconds)}: expected a number of seconds")
        self._url = url.rstrip("/").removesuffix("/score").removesuffix("/v1")
        token = service_token(token)
        waits: Any = {"patience": patience, "timeout": timeout}
        self._copy = partial(RemoteScorer, self._url, token=token, max_failed_batches=max_failed_batches, **waits)
        self._client = Handle(partial(ServiceClient, self._url, token, patience, timeout))
        self._tokens_used = 0
        self._reading = ReadOptions(defers_checks=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._copy, ()

    @property
    def tokens_used(self) -> int:
        """The tokens that the service had used for all its clients, when it last answered this one."""
        return self._tokens_used

    def status(self) -> dict[str, Any]:
        return dict(self._call("/v1/status", None))

    def approve(self, proposal: int) -> None:
        self._call("/v1/approve", {"proposal": proposal})

    def veto(self, proposal: int) -> None:
        self._call("/v1/veto", {"proposal": proposal})

    def set_rubric(self, rubric: Any) -> None:
        is_file = isinstance(rubric, os.PathLike) or (isinstance(rubric, str) and looks_like_a_path(rubric))
        entries = rubric
        if is_file:
            entries = [as_entry(criterion) for criterion in load_rubric(rubric, self._reading).criteria]
        self._call("/v1/rubric", {"rubric": entries})

    def close(self) -> None:
        """Closes the connections. The service and its run go on."""
        self._client.close()

    def metrics(self) -> dict[str, float]:
        try:
            state = self.status()
        except InputError:
            # The service has no run.
            return {}
        # Where nothing has been examined, no findings would pass for health.
        return metrics_in(state) if state.get("behaviours") else {}

    def start_sample(self, prompt: Any, responses: Sequence[Any], **fields: Any) -> Future[ScoredSample]:
        """Begins to score a part of a group, which the service puts together by its `group` and `group_size`."""
        row = self._group(prompt, responses, fields)

        async def sample() -> ScoredSample:
            [answer] = await self._ask([row])
            [scores] = self._unless_down([_scores_in(answer)])
            return ScoredSample(scores, "group_mean" in answer, answer.get("group_mean"))

        return background.submit(sample())

    def _checked(self, fields: dict[str, Any]) -> _EncodedGroup:
        """Returns the row, encoded for sending. Raises `InputError` if it is not a valid group."""
        size = len(parse_row(fields, self._reading).group.rollouts)
        # With an id, a request whose answer was lost can be sent again.
        row = {"request_id": uuid.uuid4().hex} | {name: value for name, value in fields.items() if value is not None}
        row |= {name: encodable_data(row[name]) for name in ("prompt", "responses") if name in row}
        return _EncodedGroup(json.dumps(row, default=_as_json_value).encode(), size)

    def _score(self, groups: list[_EncodedGroup]) -> list[list[Score]]:
        return list(map(_scores_in, result_of(background.submit(self._ask(groups)))))

    async def _ascore(self, groups: list[_EncodedGroup]) -> list[list[Score]]:
        return list(map(_scores_in, await asyncio.wrap_future(background.submit(self._ask(groups)))))

    def _rewind(self, step: int, checkpoints: Path | None = None) -> bool:
        return bool(self._call("/v1/resume", {"step": step})["has_run"])

    def _call(self, route: str, body: dict[str, Any] | None) -> Any:
        """Sends one request, waits, and returns the answer. Raises `SettingsError` if the service stays away."""
        encoded = None if body is None else json.dumps(body, default=_as_json_value).encode()
        try:
            return result_of(background.submit(self._client.get().post(route, encoded)))
        except JudgmentError as failure:
            raise SettingsError(str(failure)) from None

    async def _ask(self, rows: list[_EncodedGroup]) -> list[dict[str, Any]]:
        """Returns the service's answer for each group. Many groups are sent as several requests at once."""
        requests = list(_split_into_requests(rows))
        earlier_counts = accumulate(map(len, requests), initial=0)
        answers_by_request = await gather_or_cancel(map(self._post_batch, requests, earlier_counts))
        return [answer for answers in answers_by_request for answer in answers]

    async def _post_batch(self, rows: list[_EncodedGroup], earlier: int) -> list[dict[str, Any]]:
        """Returns the answer for each group of one request. If the service stays away, every rollout is unscored.

        `earlier` is the number of groups in the requests before this one, so that an error can say where it is.
        """
        body = b'{"groups": [%b]}' % b", ".join(row.encoded for row in rows)
        try:
            with located(f"after the first {earlier} groups" if earlier else ""):
                answer = await self._client.get().post("/v1/batch", body)
        except JudgmentError as failure:
            unscored = Score(reward=None, advantage=None, error=str(failure), verdicts=())
            return [{"scores": [unscored.to_dict()] * row.size} for row in rows]
        self._tokens_used = answer["tokens_used"]
        return list(answer["groups"])


def _split_into_requests(rows: list[_EncodedGroup]) -> Iterator[list[_EncodedGroup]]:
    """Yields the groups in batches under the lowest limit that a service can have, unless one group is over it."""
    batch: list[_EncodedGroup] = []
    batch_bytes = 0
    for row in rows:
        is_full = len(batch) == _GROUPS_IN_A_REQUEST or batch_bytes + len(row.encoded) > MIB // 2
        if batch and is_full:
            yield batch
            batch = []
            batch_bytes = 0
        batch.append(row)
        batch_bytes += len(row.encoded)
    if batch:
        yield batch


def _as_json_value(value: Any) -> Any:
    """Returns what is sent in place of a value that `json` cannot write, such as an image or an array."""
    if callable(value):
        raise field_error("rubric", ": a check that is a Python function cannot be sent to a service")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray) or is_pil_image(value):
        image = image_in(value)
        # The service refuses a broken image, but only where it would have to show it to the judge.
        return f"data:,{image.fault}" if image.fault else image.url
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _scores_in(answer: dict[str, Any]) -> list[Score]:
    """Returns the scores in the service's answer for one group."""
    return [
        Score(
            verdicts=tuple(map(_verdict_in, line["verdicts"])),
            reward=line["reward"],
            advantage=line["advantage"],
            error=line["error"],
            explanation=line.get("explanation"),
            notes=tuple(line.get("notes", ())),
            is_empty=index in answer.get("empty", ()),
            is_unwritten="unwritten" in answer,
            is_settled=index in answer.get("settled", ()),
        )
        for index, line in enumerate(answer["scores"])
    ]


def _verdict_in(line: dict[str, Any]) -> Verdict:
    return Verdict(
        criterion=line["criterion"],
        weight=line["weight"],
        p=line["p"],
        turns=tuple(line["turns"]) if "turns" in line else None,
        by_student=line.get("by_student", False),
        student_p=line.get("student_p"),
    )


class _BusyError(TransientError):
    """The service is there, and has too much to do."""


def service_token(given: str | None = None) -> str:
    """Returns the given token, or else the environment's, or "" if there is none."""
    token = (given or os.environ.get(TOKEN_VARIABLE, "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise SettingsError(f"the token holds a character that cannot be sent; set {TOKEN_VARIABLE} again")
    return token


class ServiceClient:
    """Sends requests to the service, and retries while it is busy or has been away for under `patience` seconds."""

    def __init__(self, url: str, token: str, patience: float, timeout: float) -> None:
        with no_fork:
            from rubricate.models.http import HttpClient

        self._url = url
        self._patience = patience
        self._timeout = timeout
        self._has_answered = False
        self._client = HttpClient(url, {"Authorization": f"Bearer {token}"} if token else {})

    async def post(self, route: str, body: bytes | None) -> Any:
        """Returns the decoded answer; with no body it is a GET. Raises `JudgmentError` if the service stays away."""
        began = time.monotonic()
        away_since: float | None = None

        async def attempt() -> Any:
            nonlocal began
            began = time.monotonic()
            return await self._post_once(route, body)

        def on_failure(error: JudgmentError) -> None:
            nonlocal away_since
            now = time.monotonic()
            # A try that was held for a while found the service there, as when a proxy's time-out ends it.
            was_held = now - began > _SECONDS_HELD and not isinstance(error, UnreachableError)
            if isinstance(error, _BusyError):
                away_since = None
            elif was_held or not away_since:
                away_since = now
            if away_since and now - away_since >= self._patience:
                error_type = JudgmentError if self._has_answered else SettingsError
                raise error_type(f"the service at {self._url} has not answered for {self._patience:g} s: {error}")

        try:
            async with asyncio.timeout(self._timeout):
                return await with_backoff(attempt, on_failure, _LONGEST_PAUSE)
        except TimeoutError:
            raise JudgmentError(f"the service gave no scores in {self._timeout:g} s") from None

    async def close(self) -> None:
        await self._client.close()

    async def _post_once(self, route: str, body: bytes | None) -> Any:
        """Sends the request once, and returns the decoded answer. Raises `TransientError` if it is worth retrying."""
        status, headers, content = await self._client.send(self._url + route, body)
        try:
            answer = json.loads(content) if "json" in headers.get("Content-Type", "") else None
        except ValueError:
            raise TransientError(f"HTTP {status}, with a body that is not JSON") from None
        if status == 200 and isinstance(answer, dict):
            self._has_answered = True
            return answer
        if status == 401:
            raise SettingsError(f"the service at {self._url} refuses the token; set {TOKEN_VARIABLE} as it is there")
        if status == 400 and content == _FOREIGN_HOST:
            advice = f"call it as localhost, or set {TOKEN_VARIABLE} there and here"
            raise SettingsError(f"the service at {self._url} has no token, so it refuses that name; {advice}")
        if status == 413:
            raise InputError("a group is larger than the service's --max-body")
        if isinstance(answer, dict):
            error_type = _ERRORS.get(str(answer.get("error")))
            if error_type:
                raise error_type(f"the service says: {answer['detail']}")
        if status == 429:
            retry_after = headers.get("Retry-After", "")
            raise _BusyError("HTTP 429", int(retry_after) if retry_after.isdecimal() else 0)
        if status < 500:
            raise SettingsError(f"{self._url} answers HTTP {status}; is it the address of `rubricate serve`?")
        raise TransientError(f"HTTP {status}")
