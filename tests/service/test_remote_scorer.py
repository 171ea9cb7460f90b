import asyncio
import json
import pickle
import time

import numpy as np
import pytest
from pytest import approx

from rubricate import InputError, JudgeDownError, RemoteScorer, Score, Scorer, SettingsError
from rubricate.integrations.art import ruler
from rubricate.models import http
from tests.running_service import stored
from tests.scripted import Failure


def test_it_has_every_public_member_of_scorer():
    for_integrations = {"score_among", "check_not_down", "start_sample"}
    assert {name for name in {*dir(Scorer)} ^ {*dir(RemoteScorer)} if name[0] != "_"} == for_integrations


def test_its_scores_are_those_of_a_local_scorer(plain_service, served):
    fields = {"outcome": np.array([1.0, np.nan]), "step": np.int64(3), "rubric": ("It mentions dogs.",)}
    groups = [{"prompt": f"q{n}", "responses": ["cats", "café " * n], **fields} for n in range(70)]
    expected = served(guard=True).score_groups(groups)
    with RemoteScorer(f"{plain_service.url}/v1/") as remote:
        assert remote.score_groups(groups) == expected and remote.score_groups([]) == []
        assert asyncio.run(remote.ascore("q0", ["cats", ""], **fields)) == expected[0]
        assert pickle.loads(pickle.dumps(remote)).score("q0", ["cats", ""], **fields) == expected[0]
        assert remote.tokens_used == plain_service.metric("rubricate_tokens_total") > 0


def test_art_takes_it_as_the_judge(plain_service):
    conversations = [[{"role": "user", "content": "q"}, {"role": "assistant", "content": t}] for t in ("cats", "dogs")]
    results = asyncio.run(ruler(conversations, RemoteScorer(plain_service.url)))
    assert [each.score for each in results] == approx([0.9, 0.1])


def test_it_raises_what_a_local_scorer_would(plain_service):
    remote = RemoteScorer(plain_service.url, max_failed_batches=2)
    with pytest.raises(InputError, match="Python function"):
        remote.score("q", ["cats"], rubric=[str.isascii])
    with pytest.raises(InputError, match="cannot name a file"):
        remote.score("q", ["cats"], rubric="rubric.yaml")
    with pytest.raises(InputError, match="max-body"):
        remote.score("q", ["x" * 2**21])
    with pytest.raises(SettingsError, match="'run'"):
        remote.resume_at(0)
    with pytest.raises(SettingsError, match="HTTP 404"):
        RemoteScorer(f"{plain_service.url}/elsewhere").score("q", ["cats"])
    assert remote.score("q", ["refused"])[0].reward is None
    with pytest.raises(JudgeDownError):
        remote.score("q", ["refused"])


def test_it_says_what_to_do_if_the_service_refuses_its_name(plain_service, monkeypatch):
    monkeypatch.setattr(http, "HttpClient", lambda url, _, real=http.HttpClient: real(url, {"Host": "rewards:8400"}))
    with pytest.raises(SettingsError, match="call it as localhost, or set RUBRICATE_SERVICE_TOKEN"):
        RemoteScorer(plain_service.url).score("q", ["cats"])


def test_a_refused_token_or_key_stops_the_client(service, server, monkeypatch):
    url = service(token="secret").url
    with pytest.raises(SettingsError, match="refuses the token"):
        RemoteScorer(url).score("q", ["cats"])
    monkeypatch.setenv("RUBRICATE_SERVICE_TOKEN", "secret")
    server.script = lambda _: Failure(401)
    with pytest.raises(SettingsError, match="refuses the key"):
        RemoteScorer(url).score("q", ["cats"])


def test_it_waits_out_overload_and_a_restart(service, release, meanwhile, tmp_path):
    with service("--run", tmp_path, "--max-pending", 1) as running:
        remote = RemoteScorer(running.url)
        calls = [meanwhile(remote.score, "q", [text]) for text in ("cats", "dogs")]
        running.wait_for("rubricate_pending_rollouts", 1)
    release.set()
    service("--run", tmp_path, "--max-pending", 1, port=running.port)
    assert [call.result()[0].reward for call in calls] == approx([0.9, 0.1])
    assert stored(tmp_path, "count(*)") == [(2,)]


def test_a_service_that_has_gone_leaves_rollouts_unscored_and_one_that_never_answered_is_an_error(service):
    with service() as running:
        remote = RemoteScorer(running.url, patience=0.1)
        remote.score("q", ["cats"])
    assert [(each.reward, "has not answered" in each.error) for each in remote.score("q", ["a", "b"])] == [
        (None, True)
    ] * 2
    with pytest.raises(SettingsError, match="has not answered"):
        RemoteScorer(running.url, patience=0.1).score("q", ["cats"])


def test_tries_that_were_held_do_not_use_up_its_patience(server):
    """As behind a proxy that ends long requests."""
    score = Score(0.5, 0.0, None, ())
    replies = [Failure(504), Failure(504), {"groups": [{"scores": [score.to_dict()]}], "tokens_used": 0}]
    server.script = lambda _: time.sleep(1.1) or replies.pop(0)
    assert RemoteScorer(server.url, patience=1).score("q", ["cats"]) == [score]


def test_an_answer_that_a_proxy_cut_short_is_asked_for_again(monkeypatch):
    score = Score(0.5, 0.0, None, ())
    whole = json.dumps({"groups": [{"scores": [score.to_dict()]}], "tokens_used": 0}).encode()
    replies = [(502, b""), (200, whole[:20]), (200, whole)]

    async def send(*_):
        status, content = replies.pop(0)
        return status, {"Content-Type": "application/json"}, content

    monkeypatch.setattr(http.HttpClient, "send", send)
    assert RemoteScorer("http://localhost:1").score("q", ["cats"]) == [score]


def test_an_empty_response_does_not_hide_a_dead_judge(service, server):
    server.script = lambda request: Failure(400)
    with RemoteScorer(service().url, max_failed_batches=1) as remote, pytest.raises(JudgeDownError):
        remote.score("Q", ["", "cats"])
