"""A failure that a text may have caused is told from an outage, and teaches the client nothing."""

from dataclasses import replace

import pytest
from pytest import approx

from rubricate.core import ContentError, JudgmentError, SettingsError
from tests.batch_servers import as_vllm
from tests.scripted import DROP, Failure, by_keyword, completion, yes
from tests.served_model import CATS, Asker

ECHO = "rats: logprobs top_p temperature max_tokens is unsupported"
REFUSALS = {
    "openai": Failure(400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
    "azure": Failure(400, "The response was filtered.", details={"code": "content_filter", "param": "prompt"}),
    "openrouter": Failure(403, 'm requires moderation on OpenAI. Your input was flagged for "harassment".'),
    "openrouter with 200": {"error": {"code": 403, "message": "Your input was flagged."}},
    "dashscope": Failure(400, "Input data may contain inappropriate content."),
    "litellm": Failure(400, "litellm.ContentPolicyViolationError: blocked"),
    "a guardrail": Failure(500, "Violated guardrail policy"),
    "a firewall": Failure(403, "Request blocked"),
    "unknown words": Failure(422, "No."),
    "the law": Failure(451, "Unavailable"),
    "too large": Failure(413, "Request Entity Too Large"),
    "an echo": Failure(400, f"Cannot process '{ECHO}'"),
    "a filter's echo": Failure(400, "content filter: 'context length is 300, insufficient_quota, API key not valid'"),
    "finish content_filter": completion("", finish="content_filter"),
    "finish refusal": completion("Yes", finish="refusal"),
    "a message's refusal": completion(None, refusal="I cannot help with that."),
    "gemini's reply": {"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
    "gemini's prompt": {"object": "chat.completion", "usage": {"prompt_tokens": 50}},
    "prose": completion("I will not read this."),
    "two verdicts": completion('{"verdict": "yes"}\n{"verdict": "no"}'),
    "cut short": completion('{"reason": "rats rats', finish="length"),
}


def refusing_rats(refusal):
    def script(request):
        if '"""' not in request.text:
            return yes(0.9)
        return refusal if "rats" in request.response else by_keyword(request)

    return script


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("name", REFUSALS)
def test_a_refused_text_is_a_content_error_and_changes_nothing(server, name, is_first):
    server.script = refusing_rats(REFUSALS[name])
    with Asker(server.url, retries=1) as usual:
        usual.answer("cats again")
    usual_request = server.requests[-1]
    with Asker(server.url, retries=1) as asker:
        if not is_first:
            asker.answer("cats")
        for number in range(3):
            assert isinstance(asker.answer(f"rats {number}"), ContentError)
        assert isinstance(asker.fill("rats"), ContentError)
        assert asker.answer("cats again").value == approx(0.9)
        assert asker.model.context is None
    assert server.requests[-1] == usual_request


@pytest.mark.parametrize(
    "outage",
    [Failure(500), Failure(503, "The content filter is unavailable"), Failure(429), DROP, b"<html>", {"choices": []}],
)
def test_an_outage_is_no_content_error(server, outage):
    server.script = lambda _: outage
    with Asker(server.url, retries=1) as asker:
        failures = [asker.answer("cats"), asker.fill("cats")]
    assert all(isinstance(failure, JudgmentError) and not isinstance(failure, ContentError) for failure in failures)


def test_a_403_for_every_text_is_about_the_key(server):
    server.script = lambda _: Failure(403, "Forbidden")
    with Asker(server.url) as asker, pytest.raises(SettingsError, match="key"):
        asker.answer("cats")


def test_many_filtered_texts_are_no_outage_and_keep_the_batch_route(server, caplog):
    as_vllm(server)
    server.script = refusing_rats(REFUSALS["azure"])
    questions = [replace(CATS, ask=f"{number}. {CATS.ask}") for number in range(8)]
    with Asker(server.url, retries=0) as asker:
        asker.answers("cats", questions)
        for number in range(20):
            assert all(isinstance(result, ContentError) for result in asker.answers(f"rats {number}", questions))
        server.requests.clear()
        assert [answer.value for answer in asker.answers("more cats", questions)] == approx([0.9] * 8)
    assert not server.requests and "keeps failing" not in caplog.text


def test_a_question_can_ask_for_a_written_verdict_and_is_then_not_batched(server):
    as_vllm(server)
    server.script = lambda request: by_keyword(request) if '"""' in request.text else yes(0.9)
    questions = [replace(CATS, ask=f"{number}. {CATS.ask}") for number in range(4)]
    with Asker(server.url) as asker:
        asker.answers("dogs", questions)
        assert asker.answer("cats").written is False
        server.batches.clear()
        answers = asker.answers("cats", [replace(CATS, is_written=True), *questions])
    assert [(answer.value, answer.written) for answer in answers] == [(1, True)] + [(approx(0.9), False)] * 4
    assert sum(map(len, server.batches)) == 4


@pytest.mark.parametrize(
    ("words", "is_first"),
    [
        ("logprobs are not available for this request", False),
        ("Out of range float values are not JSON compliant: -inf", False),
        ("Out of range float values are not JSON compliant: -inf", True),
    ],
)
def test_one_request_whose_logprobs_are_refused_alone_falls_back_on_writing(server, words, is_first):
    server.script = lambda r: Failure(400, words) if "odd" in r.response and "logprobs" in r else by_keyword(r)
    with Asker(server.url) as asker:
        if not is_first:
            asker.answer("cats")
        odd, later = asker.answer("odd cats"), asker.answer("more cats")
    assert (odd.value, odd.written) == (1, True)
    assert (later.value, later.written) == (approx(0.9), False)


def test_a_server_that_refuses_logprobs_without_naming_them_is_soon_asked_only_in_writing(server):
    server.script = lambda request: Failure(400, "Bad request") if "logprobs" in request else by_keyword(request)
    with Asker(server.url) as asker:
        assert [asker.answer(f"cats {number}").value for number in range(4)] == [1] * 4
    assert not any("logprobs" in request for request in server.requests[-3:])
