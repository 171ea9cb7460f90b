"""The routes, the token that guards them, and the status that each error gets."""

import asyncio
import base64
import hmac
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import HTMLResponse, JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rubricate.core import InputError, RubricateError, Score, located
from rubricate.evolution import control
from rubricate.evolution.status import status
from rubricate.inputs.rubrics.criteria import as_entry
from rubricate.integrations import nemo_gym
from rubricate.report.page import report_of
from rubricate.scoring.remote import TOKEN_VARIABLE
from rubricate.service import bodies, openrlhf
from rubricate.service.gathering import StoppingError
from rubricate.service.lone_rewards import LoneRewards
from rubricate.service.metrics import Metrics
from rubricate.service.service import OverloadError, ReusedIdError, Service
from rubricate.service.submissions import Body
from rubricate.store.versions import GLOBAL, Version

# FastAPI's status for a body that it cannot decode.
_UNDECODABLE = 400
_RETRY_SOON = {"Retry-After": "1"}
_FAULTS: dict[int | str, dict[str, Any]] = {
    401: {"model": bodies.Fault, "description": "The token is missing or wrong."},
    403: {"model": bodies.Fault, "description": "A web page sent it to a service that has no token."},
    409: {"model": bodies.Fault, "description": "The request id was used for another row."},
    413: {"description": "The body is over the limit."},
    422: {"model": bodies.Fault, "description": "The body is malformed."},
    429: {"model": bodies.Fault, "description": "Too many rollouts are pending."},
    503: {"model": bodies.Fault, "description": "The judge or the run cannot be used, or the service is stopping."},
}
_REFUSAL = {"error": "Unauthorized", "detail": f"send 'Authorization: Bearer' and the service's {TOKEN_VARIABLE}"}
_FOREIGN = {"error": "Forbidden", "detail": f"a web page may not use a service that has no {TOKEN_VARIABLE}"}
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


class SameOriginMiddleware:
    """Refuses what a browser sends for another site's page. CORSMiddleware would only hide the answer from it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Passes the request on, or answers 403 if its `Origin` header names another site."""
        headers = Headers(scope=scope)
        is_foreign = "origin" in headers and headers["origin"] != f"http://{headers.get('host')}"
        app = JSONResponse(_FOREIGN, 403) if is_foreign else self._app
        await app(scope, receive, send)


class TokenMiddleware:
    """Checks the token of every request, and counts the request."""

    def __init__(self, app: ASGIApp, token: str, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics
        # OpenRLHF sends no header of ours, but it does send a URL's user and password.
        basic_credentials = base64.b64encode(f"rubricate:{token}".encode())
        self._accepted_secrets = [token.encode(), basic_credentials] if token else []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Passes the request on, or answers 401 if it lacks a token that it needs. Both are counted and timed."""
        began = time.monotonic()

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.monotonic() - began)
            await send(message)

        challenge = 'Basic realm="rubricate"' if scope["path"] == "/report" else "Bearer"
        if self._is_authorized(scope):
            await self._app(scope, receive, count_and_send)
        else:
            refusal = JSONResponse(_REFUSAL, 401, {"WWW-Authenticate": challenge})
            await refusal(scope, receive, count_and_send)

    def _is_authorized(self, scope: Scope) -> bool:
        """Returns whether the request has the token, or needs none."""
        if not self._accepted_secrets or scope["path"] == "/health":
            return True
        headers = Headers(scope=scope)
        authorization = headers.get("authorization", "").encode("latin-1")
        scheme, _, secret = authorization.partition(b" ")
        # A browser that has signed in for the report adds the password to other sites' requests too.
        if scheme.lower() == b"basic" and "origin" in headers:
            return False
        return any(hmac.compare_digest(secret.strip(), accepted) for accepted in self._accepted_secrets)


class _Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        # In ASCII, because a message may quote half of a surrogate pair.
        return json.dumps(content, default=Score.to_dict).encode()


def service_app(service: Service, max_body: int, token: str, own_names: Sequence[str]) -> TokenMiddleware:
    """Returns the ASGI app with all the routes. `own_names` are the names of the address on which it listens."""
    # The pages that show the document would load their scripts from another host.
    app = FastAPI(
        title="rubricate", version=version("rubricate"), docs_url=None, redoc_url=None, max_body_size=max_body
    )
    if not token:
        # It then listens on loopback alone, but a page in the user's browser can reach that, under a name of its own.
        app.add_middleware(SameOriginMiddleware)
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[*_LOOPBACK_NAMES, *own_names], www_redirect=False)
    for kind in (RubricateError, RequestValidationError, OverloadError, StoppingError, _UNDECODABLE):
        app.add_exception_handler(kind, _error_response)
    lone_rewards = LoneRewards(service)
    report_lock = asyncio.Lock()

    async def answers(rows: Iterable[Mapping[str, Any]], place: str = "") -> list[Body]:
        """Checks all the rows, and then returns the answer to each.

        `place` is the word for a row in an error's message, such as "group", which its number follows.
        """
        submissions = []
        for number, row in enumerate(rows, 1):
            with located(f"{place} {number}" if place else ""):
                submissions.append(await service.submission(row))
        return await service.answers(submissions)

    @app.post("/v1/score", response_model=bodies.Scores, responses=_FAULTS)
    async def score(row: bodies.Row) -> Response:
        """Score one group, or one sample of a group."""
        [answer] = await answers([dict(row)])
        return _Json(answer)

    @app.post("/v1/batch", response_model=bodies.BatchScores, responses=_FAULTS)
    async def batch(rows: bodies.Batch) -> Response:
        """Score many rows. If one is malformed, none is scored."""
        groups = await answers(map(dict, rows.groups), "group")
        flagged = [_with_score_flags(group) for group in groups]
        return _Json({"groups": flagged, "tokens_used": service.pipeline.usage.tokens})

    @app.post("/v1/openrlhf", response_model=bodies.Rewards, responses=_FAULTS)
    async def openrlhf_rewards(queries: bodies.Queries) -> Response:
        """Rewards in OpenRLHF's shape. An unscored query gets an estimate."""
        rows = await asyncio.to_thread(list, openrlhf.rows_in(queries))
        scores = [answer["scores"][0] for answer in await answers(rows, "query")]
        rewards = await asyncio.to_thread(lone_rewards.rewards_for, queries.prompts, scores)
        return _Json(openrlhf.reply_with(rewards))

    @app.post("/verify", responses=_FAULTS)
    async def verify(request: dict[str, Any]) -> Response:
        """NeMo Gym's request, with its reward added. An unscored rollout gets an estimate."""
        row = nemo_gym.row_in(request)
        [answer] = await answers([row])
        [rewards] = await asyncio.to_thread(lone_rewards.rewards_for, [row["prompt"]], answer["scores"])
        return _Json(nemo_gym.answer_to(request, rewards))

    @app.post("/seed_session")
    @app.post("/aggregate_metrics")
    async def nothing_to_add() -> dict[str, str]:
        """NeMo Gym calls these on every resources server."""
        return {}

    @app.get("/report", response_class=HTMLResponse, responses=_FAULTS)
    async def report() -> Response:
        """The run's report as it is now. A browser signs in as `rubricate`, with the token as its password."""
        # Each takes seconds of the processor that scoring needs.
        async with report_lock:
            page = await asyncio.to_thread(report_of, service.store.db.folder)
        return HTMLResponse(page.encode(errors="replace"), headers={"Cache-Control": "no-store"})

    @app.post("/v1/resume", responses=_FAULTS)
    async def resume(resumption: bodies.Resumption) -> dict[str, bool]:
        """Set aside this step and the later ones, and go on under this step's rubric."""
        await service.resume_at(resumption.step)
        return {"has_run": service.run is not None}

    @app.get("/v1/rubric", response_model=bodies.CurrentRubric)
    def rubric() -> Response:
        """The newest version of the rubric, and the step from which it applies."""
        settings = service.pipeline.settings
        if service.run:
            newest, user_rubric = service.run.newest_version()
        else:
            newest = Version(GLOBAL, 1, 0, "user", ())
            user_rubric = settings.rubric
        criteria = user_rubric.criteria + newest.learned_for(user_rubric.criteria)
        entries = [as_entry(criterion) for criterion in criteria]
        return _Json({"version": newest.number, "step": newest.step, "criteria": entries, "mode": settings.mode})

    @app.post("/v1/rubric", response_model=bodies.CurrentRubric, responses=_FAULTS)
    async def set_rubric(new: bodies.NewRubric) -> Response:
        """Give the run a new rubric, from the next step."""
        await service.set_rubric(new.rubric)
        return await asyncio.to_thread(rubric)

    @app.get("/v1/status", response_model=bodies.Status, responses=_FAULTS)
    def run_status() -> Response:
        """The findings that hold, and the proposals that wait."""
        return _Json(status(service.store))

    @app.post("/v1/approve", response_model=bodies.Status, responses=_FAULTS)
    def approve(decision: bodies.Decision) -> Response:
        """Adopt a proposal, from the next step."""
        control.approve(service.store, decision.proposal)
        return run_status()

    @app.post("/v1/veto", response_model=bodies.Status, responses=_FAULTS)
    def veto(decision: bodies.Decision) -> Response:
        """Reject a proposal, and later ones like it."""
        control.veto(service.store, decision.proposal)
        return run_status()

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Needs no token."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return TokenMiddleware(app, token, service.metrics)


def _with_score_flags(reply: Body) -> Body:
    """Returns a group's answer with `empty`, `settled` and `unwritten` added, where they apply.

    `empty` lists the places of the responses that say nothing, and `settled` of those for which a required check made
    the judge needless. `unwritten` says that the writer gave the group no rubric. `RemoteScorer` needs to know these,
    and would otherwise have to read them from the remarks in each score's `notes`.
    """
    scores = reply["scores"]
    flags: Body = {
        "empty": [index for index, score in enumerate(scores) if score.is_empty],
        "settled": [index for index, score in enumerate(scores) if score.is_settled],
        "unwritten": scores[0].is_unwritten,
    }
    return reply | {name: flag for name, flag in flags.items() if flag}


async def _error_response(_: Request, error: Exception) -> Response:
    """Returns the status and the JSON body that the client gets for an error."""
    if isinstance(error, OverloadError):
        return _Json({"error": "Overloaded", "detail": "too many rollouts are pending; try again"}, 429, _RETRY_SOON)
    if isinstance(error, StoppingError):
        return _Json({"error": "Stopping", "detail": "its group was given up; send the sample again"}, 503, _RETRY_SOON)
    if isinstance(error, RequestValidationError):
        error = _input_error(error.errors()[0])
    elif not isinstance(error, RubricateError):
        error = InputError("the body is not JSON in UTF-8, or is too deeply nested")
    if not isinstance(error, InputError):
        return _Json({"error": type(error).__name__, "detail": str(error)}, 503)
    fault = {"error": "InputError", "detail": str(error), "field": error.field}
    return _Json(fault, 409 if isinstance(error, ReusedIdError) else 422)


def _input_error(fault: Mapping[str, Any]) -> InputError:
    """Words one of pydantic's validation errors as an `InputError` that names the item and the field."""
    path = fault["loc"][1:]
    if fault["type"] == "json_invalid":
        return InputError(f"the body is not valid JSON, at character {path[0]}")
    names = [part for part in path if isinstance(part, str)]
    if not names:
        return InputError("the body must be a JSON object, sent with 'Content-Type: application/json'")
    field = names[-1]
    item = "".join(f"item {part + 1}: " for part in path if isinstance(part, int))
    reason = fault["msg"][0].lower() + fault["msg"][1:]
    return InputError(f"{item}field '{field}': {reason}", field=field)
