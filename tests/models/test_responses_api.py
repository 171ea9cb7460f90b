import json
import math

import pytest
from pytest import approx

from tests.pictures import asking, data_url
from tests.scripted import Failure

ONLY_THERE = "This model is only supported in v1/responses and not in v1/chat/completions."


def response(text, logprobs=(), **fields):
    message = {"type": "message", "content": [{"type": "output_text", "text": text, "logprobs": list(logprobs)}]}
    usage = {"input_tokens": 70, "output_tokens": 30, "input_tokens_details": {"cached_tokens": 0}}
    return {"object": "response", "status": "completed", "error": None, "output": [message], "usage": usage} | fields


def unsupported(name):
    return Failure(400, f"Unsupported parameter: '{name}' is not supported with this model.", details={"param": name})


@pytest.fixture
def sent(server):
    """A reasoning model that is served only there, and takes neither logprobs nor a temperature."""
    requests = []

    def answer(request):
        requests.append(request)
        if refused := next((name for name in ("temperature", "top_p", "include") if name in request), None):
            return unsupported(refused)
        verdict = "yes" if "I like cats" in json.dumps(request["input"]) else "no"
        return response(json.dumps({"reason": "Seen.", "verdict": verdict}))

    server.script, server.routes["/v1/responses"] = lambda _: Failure(404, ONLY_THERE), answer
    return requests


def test_a_model_that_is_served_only_there_is_found_by_its_refusal(served, server, sent):
    scorer = served()
    assert [score.reward for score in scorer.score("Pets?", ["I like cats", "I like dogs"])] == [1, 0]
    assert len(server.requests) == 1
    assert sent[-1]["store"] is False
    assert sent[-1]["text"]["format"]["type"] == "json_schema"
    assert not sent[-1].keys() & {"messages", "max_tokens", "chat_template_kwargs", "response_format"}
    assert scorer.tokens_used % 100 == 0 < scorer.tokens_used


def test_a_url_that_ends_in_responses_is_asked_there_with_images_too(served, server, sent):
    [score] = served(base_url=f"{server.url}/responses").score(asking(data_url("red")), ["I like cats"])
    assert (score.reward, server.requests) == (1, [])
    assert {"type": "input_image", "image_url": data_url("red"), "detail": "auto"} in sent[-1]["input"][0]["content"]


def test_its_logprobs_are_read(served, server):
    top = [{"token": "Yes", "logprob": math.log(0.8)}, {"token": "No", "logprob": math.log(0.2)}]
    server.routes["/v1/responses"] = lambda _: response("Yes", [top[0] | {"top_logprobs": top}])
    assert served(base_url=f"{server.url}/responses").score("Pets?", ["cats"])[0].reward == approx(0.8)


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "failed", "error": {"code": "server_error", "message": "Failed."}},
        {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output": []},
        {"output": "nothing"},
    ],
)
def test_a_response_that_did_not_finish_is_no_verdict(served, server, fields):
    server.routes["/v1/responses"] = lambda _: response('{"reason": "", "verdict": "yes"}', **fields)
    assert served(base_url=f"{server.url}/responses").score("Pets?", ["cats"])[0].reward is None
