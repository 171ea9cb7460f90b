"""Odd replies and errors that real servers give, and judges that think."""

import json
import math
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx

from rubricate import SettingsError
from rubricate.models.served.transport import connection
from tests.scripted import Failure, by_keyword, by_quality, completion, listed, one_token, written, yes

LATEX = r"It finds \(x = \frac{1}{2}\) and \underline{says} so."


def first(reply, then=by_keyword):
    waiting = [reply]
    return lambda request: waiting.pop() if waiting else then(request)


def reward(scorer, response="cats"):
    return scorer.score("q", [response])[0].reward


@pytest.mark.parametrize("odd", [completion(""), completion("", finish="content_filter"), completion("Yes")])
def test_the_first_reply_does_not_decide_what_the_server_supports(served, server, odd):
    server.script = first(odd)
    assert [score.reward for score in served().score("q", ["cats", "dogs"])] == approx([0.9, 0.1])


@pytest.mark.parametrize("finish", ["error", "abort"])
def test_a_reply_that_was_broken_off_is_never_read(served, server, finish):
    server.script = first(broken := completion("No", tokens=[("No", {"No": 0.0})], finish=finish))
    assert reward(scorer := served()) == approx(0.9)
    server.script = lambda _: broken
    assert reward(scorer, "more cats") is None


def test_a_likeliest_token_that_is_no_label_is_not_read_as_no(served, server):
    server.script = lambda r: written("yes") if r.in_writing else one_token({"Sí": 0.72, "No": 0.25, "Yes": 0.03})
    assert reward(served()) == 1


def test_latex_in_a_reason_is_read_in_every_mode(served, server):
    server.script = lambda _: completion(f'{{"reason": "{LATEX}", "verdict": "yes"}}')
    assert LATEX in served().score("q", ["cats"])[0].explanation
    server.script = lambda _: completion(f'{{"reason": "{LATEX}", "score": 0.5}}')
    assert reward(served(mode="whole")) == 0.5
    ranking = listed([(1, 0.5), (2, 0.5)])["choices"][0]["message"]["content"].replace("Worth 0.5.", LATEX)
    server.script = lambda _: completion(ranking)
    assert [score.reward for score in served(mode="rank").score("q", ["cats", "dogs"])] == [0.5, 0.5]


def test_a_404_from_a_judge_that_has_worked_is_an_outage(served, server):
    assert reward(scorer := served()) == approx(0.9)
    server.script = first(Failure(404, "model not found"))
    assert reward(scorer, "more cats") == approx(0.9)


def test_a_limit_in_an_error_that_comes_with_http_200_is_learned(served, server):
    error = {"error": {"message": "This model's maximum context length is 1024 tokens."}}
    server.script = lambda r: error if len(r.text) > 4096 else by_keyword(r)
    [score] = served().score("q", ["cats and more. " * 1000])
    assert score.reward == 0 and "too long" in score.notes[0]


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens=4096 cannot be greater than max_model_len=max_total_tokens=2048. Please request fewer tokens.",
        "max_completion_tokens is too large: 4096.This model supports at most 2048 completion tokens.",
    ],
)
def test_too_much_room_for_an_answer_is_asked_for_again_with_less(served, server, words):
    server.script = lambda r: Failure(400, words) if r["max_tokens"] > 2048 else by_quality(r)
    scores = served(mode="rank").score("q", [f"{n}: quality 0.{n % 10}" for n in range(16)])
    assert None not in [score.reward for score in scores]


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (Failure(429, "No credit.", details={"code": "credit_balance_exhausted"}), "out of credit"),
        (Failure(400, "Your credit balance is too low to access the API."), "out of credit"),
        (Failure(400, "API key not valid. Please pass a valid API key."), "refuses the key"),
    ],
)
def test_a_paid_api_that_will_never_answer_stops_the_run(served, server, failure, cause):
    server.script = lambda _: failure
    with pytest.raises(SettingsError, match=cause):
        reward(served())
    assert len(server.requests) == 1


def test_a_delay_in_the_body_is_honoured(served, server):
    server.script, began = first(Failure(429, details={"details": [{"retryDelay": "0.4s"}]})), time.monotonic()
    assert reward(served()) == approx(0.9) and time.monotonic() - began > 0.4


def test_an_azure_url_keeps_its_query(served, server):
    assert reward(served(base_url=f"{server.url}?api-version=2025-01-01", api_key="secret")) == approx(0.9)
    [request] = server.requests
    assert (request.path, request.headers["api-key"]) == ("/v1/chat/completions?api-version=2025-01-01", "secret")


def test_a_router_is_told_to_keep_to_providers_with_logprobs(served, server):
    server.script = lambda r: (by_keyword(r) if "provider" in r else completion("Yes")) | {"provider": "Any"}
    assert reward(served()) == approx(0.9)


def test_a_judge_that_hangs_is_warned_of_before_any_time_out(served, server, monkeypatch, caplog):
    monkeypatch.setattr(connection, "SILENCE_WORTH_SAYING", 0.05)
    server.script = lambda _: time.sleep(0.3) or yes(0.9)
    assert reward(served()) == approx(0.9) and "has not answered for 0.05 s" in caplog.text


def test_ollamas_empty_reply_turns_thinking_off_and_keeps_logprobs(served, server):
    server.script = lambda r: by_keyword(r) if r.get("reasoning_effort") == "none" else completion("", finish="length")
    assert [score.reward for score in served().score("q", ["cats", "dogs"])] == approx([0.9, 0.1])


def thoughtful(request, needs=3000):
    if request["max_tokens"] < needs:
        return completion("<think>No", finish="length")
    words = [("<think>", {}), ("No", {"No": 0.0}), ("</think>", {}), ("\n\n", {})]
    verdict = ("Yes", {"Yes": math.log(0.8), "No": math.log(0.2)})
    return completion("<think>No</think>\n\nYes", tokens=[*words, verdict])


@pytest.mark.parametrize(
    "asked",
    [
        {"judge_thinks": True},
        {"extra_body": {"reasoning_effort": "high"}},
        {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}},
    ],
)
@pytest.mark.parametrize("needs", [3000, 9000])
def test_a_judge_that_is_asked_to_think_has_room_and_is_read_after_its_thinking(served, server, asked, needs):
    server.script = lambda request: thoughtful(request, needs)
    assert reward(served(**asked)) == approx(0.8)
    assert '"none"' not in json.dumps(server.requests) and server.requests[0]["chat_template_kwargs"]["enable_thinking"]


def test_a_judge_that_never_stops_thinking_leaves_the_rollout_unscored(served, server):
    server.script = lambda request: thoughtful(request, math.inf)
    assert reward(served(judge_thinks=True)) is None


@pytest.mark.parametrize(
    "final",
    [
        ['It claims "verdict: ', "Yes", '", which is false.\n\n', "No"],
        ['No. The whole reply is the word:\n"', "Yes", '"'],
        ['No. It only says {"verdict": "', "Yes", '"}'],
    ],
)
def test_a_verdict_that_a_thinking_judge_quotes_is_not_its_own(served, server, final):
    tokens = [(each, {each: 0.0}) for each in ["<think>", "Hm.", "</think>", *final]]
    prose = completion("".join(each for each, _ in tokens), tokens=tokens)
    server.script = lambda request: written("no") if request.in_writing else prose
    assert reward(served(judge_thinks=True)) == 0


def test_thinking_stays_on_beside_other_template_arguments(served, server):
    server.script = thoughtful
    assert reward(served(judge_thinks=True, extra_body={"chat_template_kwargs": {"style": "terse"}})) == approx(0.8)
    assert server.requests[0]["chat_template_kwargs"] == {"enable_thinking": True, "thinking": True, "style": "terse"}


def test_a_proxy_sees_no_key_and_its_password_is_in_no_error(served, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor() as pool:

        def refuse():
            with proxy.accept()[0] as client:
                seen = client.recv(65536)
                client.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                return seen

        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://me:hunter2@127.0.0.1:{proxy.getsockname()[1]}")
        seen = pool.submit(refuse)
        url = f"https://127.0.0.1:{proxy.getsockname()[1]}/v1?api-version=1"
        [score] = served(base_url=url, api_key="secret-key", retries=0).score("q", ["cats"])
    assert seen.result().startswith(b"CONNECT") and b"secret-key" not in seen.result()
    assert "403" in score.error and "hunter2" not in score.error
