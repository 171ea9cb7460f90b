"""A real LiteLLM proxy, in front of a local server."""

import json

import pytest
from pytest import approx

from rubricate import Scorer
from tests.integration.conftest import TOOLS, free_port
from tests.judging.test_images import as_text, colours_in, seeing
from tests.pictures import asking, data_url
from tests.scripted import by_keyword

pytestmark = pytest.mark.integration

KEY = "sk-of-the-proxy"


def as_openai_answers(request):
    reply = seeing(request) if colours_in(request) else by_keyword(as_text(request))
    for token in reply["choices"][0].get("logprobs", {}).get("content", ()):
        token["logprob"] = token["top_logprobs"][0]["logprob"]
    reply["choices"][0]["index"], reply["usage"]["total_tokens"] = 0, 101
    return reply | {"id": "0", "object": "chat.completion", "created": 0, "model": "local"}


def test_probabilities_and_images_pass_through_and_a_wrong_key_earns_nothing(started, server, tmp_path):
    if not (litellm := TOOLS / "litellm/bin/litellm").exists():
        pytest.skip("LiteLLM is not installed; run `make test-integrations`")
    server.script = as_openai_answers
    behind = {"model": "hosted_vllm/local", "api_base": server.url, "api_key": "of-the-server"}
    (config := tmp_path / "config.yaml").write_text(
        json.dumps({"model_list": [{"model_name": "judge", "litellm_params": behind}]})
    )
    command = [litellm, "--config", config, "--host", "127.0.0.1", "--port", (port := free_port())]
    url = started(command, port, "/health/liveliness", LITELLM_MASTER_KEY=KEY, LITELLM_LOCAL_MODEL_COST_MAP="True")

    def rewards(prompt, responses, **options):
        with Scorer(
            "It mentions cats.", "judge", **{"base_url": url, "api_key": KEY, "guard": False} | options
        ) as scorer:
            return [score.reward for score in scorer.score(prompt, responses)]

    assert rewards("Pets?", ["cats", "dogs"]) == approx([0.9, 0.1])
    assert rewards(asking(data_url("red")), ["red", "blue"]) == approx([0.9, 0.1])
    assert {request.authorization for request in server.requests} == {"Bearer of-the-server"}
    # With no database of keys, the proxy answers a wrong one as it would a bad request.
    assert rewards("Pets?", ["cats", "dogs"], api_key="sk-of-another") == [None, None]
