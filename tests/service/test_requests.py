import json
import socket

import pytest
from pytest import approx

from tests.running_service import rewards_in

JSON = {"Content-Type": "application/json"}


def test_a_group_gets_the_librarys_scores(plain_service, served):
    row = {"responses": ["cats", "dogs", ""], "rubric": [{"check": "regex", "pattern": "^c", "weight": 2}]}
    expected = [score.to_dict() for score in served(guard=True).score("q", **row)]
    assert plain_service.score(**row, preference="an extra column").json() == {"scores": expected}


def test_a_failed_judgment_is_null_in_a_200_and_is_counted(plain_service):
    before = plain_service.metric("rubricate_unscored_rollouts_total")
    assert rewards_in(plain_service.score(responses=["cats", "refused"])) == [approx(0.9), None]
    assert plain_service.metric("rubricate_unscored_rollouts_total") == before + 1


def test_a_batch_keeps_its_order_and_one_bad_row_stops_all_of_it(plain_service):
    rows = [{"prompt": "batch", "response": text} for text in ("dogs", "cats")]
    answer = plain_service.http.post("/v1/batch", json={"groups": rows}).json()
    assert [group["scores"][0]["reward"] for group in answer["groups"]] == approx([0.1, 0.9])
    refused = plain_service.http.post("/v1/batch", json={"groups": [{"prompt": "q", "response": "unseen"}, {}]})
    assert refused.status_code == 422 and refused.json()["detail"].startswith("group 2: field 'response'")
    twins = [{"prompt": "q", "response": f"unseen {n}", "request_id": "twin"} for n in range(2)]
    assert plain_service.http.post("/v1/batch", json={"groups": twins}).status_code == 409
    assert not any("unseen" in request.text for request in plain_service.judge.requests)


@pytest.mark.parametrize(
    "fields",
    [
        {"responses": "one"},
        {"responses": []},
        {"step": -1},
        {"step": 1e30},
        {"split": "\ud800"},
        {"outcome": [1, 2]},
        {"group_size": 0},
        {"record": "false"},
        {"record": 0},
        {"request_id": ""},
        {"request_id": "\ud800"},
        {"rubric": [{"check": "regex", "pattern": "("}]},
        {"rubric": [{"check": "regex", "pattern": "a" * 10_001}]},
        {"rubric": [{"check": "os.system"}]},
        {"rubric": "examples/support/rubric.yaml"},
        {"rubric": [{"check": "regex", "pattern": "(?i)" + "[\x01-\uffff]" * 1990 + "x" * n} for n in range(9)]},
        {"rubrics": ["It mentions dogs."]},
        {"judge": "another"},
        {"base_url": "http://127.0.0.1:9/v1"},
        {"run": "elsewhere"},
    ],
    ids=lambda fields: ascii(fields)[:50],
)
def test_a_bad_field_is_named_in_a_422(plain_service, fields):
    body = json.dumps({"prompt": "q", "responses": ["cats"], **fields})
    reply = plain_service.http.post("/v1/score", content=body, headers=JSON)
    assert (reply.status_code, reply.json()["field"]) == (422, *fields)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff\xfe{", b"[" * 100_000], ids=lambda body: str(body[:4]))
def test_a_body_that_is_no_row_gets_422(plain_service, body):
    assert plain_service.http.post("/v1/score", content=body, headers=JSON).status_code == 422


@pytest.mark.parametrize("name", ["RUBRICS", "Judge", "GROUP_SIZE", "Record"])
def test_capitals_hide_no_bad_field(plain_service, name):
    assert plain_service.score(response="cats", group="g", **{name: 2}).json()["field"] == name.lower()


def test_a_form_from_a_web_page_is_not_read(plain_service):
    reply = plain_service.http.post("/v1/resume", content='{"step": 0}', headers={"Content-Type": "text/plain"})
    assert reply.status_code == 422 and "application/json" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example"}, 400),
        ({"Host": "localhost.other.example"}, 400),
        ({"Host": "other.example", "Origin": "http://other.example"}, 400),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_with_no_token_a_foreign_host_or_origin_is_refused(plain_service, headers, status):
    changed = plain_service.http.post("/v1/rubric", json={"rubric": ["It is rude."]}, headers=headers)
    read = plain_service.http.get("/v1/rubric", headers=headers)
    assert (changed.status_code, read.status_code) == (status, status)


@pytest.mark.parametrize("host", ["localhost:8400", "127.0.0.1", "[::1]:9000"])
def test_with_no_token_every_name_of_loopback_is_let_in(plain_service, host):
    assert plain_service.http.get("/v1/rubric", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_an_oversized_body_gets_413_with_or_without_a_stated_length(plain_service):
    body = json.dumps({"prompt": "q", "response": "x" * 2**20}).encode()
    for content in (body, iter([body])):
        assert plain_service.http.post("/v1/score", content=content, headers=JSON).status_code == 413


def test_a_regex_that_never_ends_fails_its_rollout_and_holds_up_nothing_else(plain_service, meanwhile):
    rubric = [{"check": "regex", "pattern": "(a+)+$"}]
    reply = plain_service.score(responses=["a" * 60 + "!", "cats a"], rubric=rubric)
    assert rewards_in(reply) == approx([0.05, 0.95])
    assert "regex" in reply.json()["scores"][0]["notes"][0]

    # Only one request is under way, since two need not overlap on a busy machine.
    slow = meanwhile(plain_service.score, responses=["a" * n + "!" for n in range(60, 99)], rubric=rubric)
    plain_service.wait_for("rubricate_pending_rollouts", 39)
    assert rewards_in(plain_service.score(response="cats")) == approx([0.9]) and not slow.done()
    assert rewards_in(slow.result()) == approx([0.05] * 39)


def test_the_document_lists_every_route(plain_service):
    routes = {"/v1/score", "/v1/batch", "/v1/openrlhf", "/v1/resume", "/v1/rubric", "/health", "/metrics"}
    routes |= {"/v1/status", "/v1/approve", "/v1/veto", "/report", "/verify", "/seed_session", "/aggregate_metrics"}
    assert set(plain_service.http.get("/openapi.json").json()["paths"]) == routes
    assert plain_service.http.get("/v1/rubric").json()["criteria"] == [{"criterion": "It mentions cats.", "weight": 1}]


def test_with_a_token_only_health_is_open(service):
    http = service(token="secret").http
    assert http.get("/health").status_code == 200
    for headers in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "Bearer"}):
        replies = [http.get(route, headers=headers) for route in ("/v1/rubric", "/metrics", "/openapi.json")]
        assert {reply.status_code for reply in [*replies, http.post("/v1/score", headers=headers)]} == {401}
    assert http.get("/v1/rubric", headers={"Authorization": "Bearer secret"}).status_code == 200
    from_a_worker = {"Authorization": "Bearer secret", "Host": "rewards:8400"}
    assert http.get("/v1/rubric", headers=from_a_worker).status_code == 200
    assert http.get("/v1/rubric", auth=("rubricate", "secret")).status_code == 200


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--host 0.0.0.0", "RUBRICATE_SERVICE_TOKEN"),
        ("--evolve", "needs --run"),
        ("--analyst other", "need --evolve"),
        ("--group-timeout nan", "above 0"),
        ("--port {taken}", "cannot listen"),
    ],
)
def test_bad_settings_stop_it_at_the_start(command, flags, said):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command("serve", *flags.format(taken=taken.getsockname()[1]).split())
    assert result.status == 2 and said in result.err
