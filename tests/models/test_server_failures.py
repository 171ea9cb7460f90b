import socket
import threading
import time
from email.utils import formatdate

import pytest
from pytest import approx

from rubricate import SettingsError
from rubricate.core import JudgmentError
from rubricate.models import retry
from rubricate.models.served.transport.failures import retry_after
from tests.scripted import DROP, Failure, by_keyword, yes
from tests.served_model import Asker


def in_turn(*replies):
    waiting = list(replies)
    return lambda _: waiting.pop(0)


def test_one_failed_criterion_leaves_the_rollout_unscored_rather_than_overpaid(served, server):
    rubric = ["It mentions cats.", "It mentions dogs.", {"criterion": "It mentions fleas.", "weight": -2}]
    server.script = lambda r: Failure(503) if "fleas" in r.ask and "fleas" in r.response else by_keyword(r)
    failed, good, poor = served(rubric).score("q", ["cats dogs fleas", "cats dogs", "fish"])
    assert (failed.reward, failed.advantage) == (None, None)
    assert "503" in failed.error
    assert [verdict.p for verdict in failed.verdicts] == [approx(0.9), approx(0.9), None]
    assert [good.advantage, poor.advantage] == approx([0.5**0.5, -(0.5**0.5)])


@pytest.mark.parametrize("fault", [Failure(503), Failure(500), Failure(429), DROP])
@pytest.mark.parametrize("retries", [0, 2])
def test_retries_are_bounded_and_a_failure_is_not_remembered(served, server, fault, retries):
    server.script = lambda _: fault
    scorer = served(retries=retries)
    assert scorer.score("q", ["cats"])[0].reward is None
    assert len(server.requests) == retries + 1
    server.script = in_turn(*[fault] * retries, yes(0.9))
    assert scorer.score("q", ["cats"])[0].reward == approx(0.9)


def test_the_latest_retry_after_is_honoured(served, server):
    times = []
    replies = in_turn(*(Failure(429, headers={"Retry-After": delay}) for delay in (0.1, 0.5)), yes(0.9))
    server.script = lambda request: times.append(time.monotonic()) or replies(request)
    assert served().score("q", ["cats"])[0].reward == approx(0.9)
    assert times[1] - times[0] >= 0.1
    assert times[2] - times[1] >= 0.5


def test_retry_after_may_be_a_date_or_nonsense():
    assert retry_after({"retry-after": formatdate(time.time() + 100, usegmt=True)}) == approx(100, abs=10)
    assert retry_after({"retry-after": "soon"}) == retry_after({"retry-after": "nan"}) == 0


def test_a_wait_of_hours_is_not_sat_out(served, server):
    server.script = lambda _: Failure(429, headers={"Retry-After": 86400})
    assert "wait of over" in served().score("q", ["cats"])[0].error


def test_a_hang_ends_in_unscored(served, server):
    release = threading.Event()
    server.script = lambda _: release.wait(30) and DROP
    [score] = served(timeout=0.2, retries=1).score("q", ["cats"])
    release.set()
    assert "no answer in 0.2 s (after 2 tries)" in score.error


def test_a_server_that_is_not_there_ends_in_unscored(served):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        scorer = served(base_url=f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1")
        assert "connection to the server failed" in scorer.score("q", ["cats"])[0].error


def test_a_server_that_stays_down_is_not_asked_about_everything(served, server):
    server.script = lambda _: Failure(503)
    scores = served(retries=0).score("q", [f"cats {n}" for n in range(400)])
    assert all("503" in score.error for score in scores)
    assert len(server.requests) < 350


def test_a_passing_outage_is_waited_out(served, server, monkeypatch):
    monkeypatch.setattr(retry, "PAUSES", (0.5,))
    server.script = lambda r: Failure(503) if len(server.requests) <= 128 else by_keyword(r)
    scores = served(retries=0, concurrency=1).score("q", [f"cats {n}" for n in range(200)])
    assert sum(score.error is None for score in scores) == 72


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (Failure(401, "Incorrect API key provided: secret-key-1"), "RUBRICATE_API_KEY"),
        (Failure(404, "The model `scripted` does not exist."), "does not know the model 'scripted'"),
        (Failure(400, "Invalid model name passed in"), "does not know the model"),
        (Failure(429, details={"code": "insufficient_quota"}), "out of credit"),
    ],
)
def test_a_wrong_key_or_model_stops_at_once(served, server, monkeypatch, failure, cause):
    monkeypatch.setenv("RUBRICATE_API_KEY", "secret-key-1")
    server.script = lambda _: failure
    with pytest.raises(SettingsError, match=cause) as raised:
        served().score("q", [f"cats {n}" for n in range(20)])
    assert len(server.requests) == 1
    assert "secret-key-1" not in str(raised.value)


@pytest.mark.parametrize(
    ("responses", "refusal"),
    [
        (["rats", "cats"], Failure(400, "content filter")),
        (["cats", "rats"], Failure(403, "flagged by moderation")),
        (["cats", "rats"], Failure(400, "bad input", details={"input": "rats: context length is 300, logprobs"})),
    ],
)
def test_a_refusal_of_one_rollout_changes_nothing_for_the_others(served, server, responses, refusal):
    server.script = lambda r: refusal if "rats" in r.response else by_keyword(r)
    scorer = served()
    scores = dict(zip(responses, scorer.score("q", responses), strict=True))
    assert (scores["cats"].reward, scores["rats"].reward) == (approx(0.9), 0)
    [later] = scorer.score("q", ["cats and more " * 200])
    assert (later.reward, later.notes) == (approx(0.9), ())
    assert "chat_template_kwargs" in server.requests[-1]


def test_a_server_that_refuses_everything_is_asked_at_most_twice_per_verdict(server):
    server.script = lambda _: Failure(400, "bad request")
    with Asker(server.url) as asker:
        assert all(isinstance(asker.answer(f"cats {n}"), JudgmentError) for n in range(64))
    assert len(server.requests) <= 128


def test_a_remembered_verdict_is_no_proof_that_the_server_still_answers(served, server):
    scorer = served(guard=False)
    scorer.score("q", ["cats"])
    server.script = lambda _: Failure(400, "This deployment is being moved.")
    assert [score.reward for score in scorer.score("q", ["cats", "more cats"])] == [approx(0.9), None]


def test_the_key_comes_from_our_variable_before_openais(served, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    for name in ("OPENAI_API_KEY", "RUBRICATE_API_KEY"):
        monkeypatch.setenv(name, name.lower())
        served().score("q", ["cats"])
        assert server.requests[-1].authorization == f"Bearer {name.lower()}"


def test_concurrency_is_bounded_and_connections_are_reused(served, server):
    under_way, peaks = [], []

    def slow(request):
        under_way.append(request)
        peaks.append(len(under_way))
        time.sleep(0.02)
        under_way.pop()
        return yes(0.5)

    server.script = slow
    served(concurrency=4).score("q", [f"cats {n}" for n in range(40)])
    assert 1 < max(peaks) <= 4
    assert len({request.port for request in server.requests}) <= 4
