"""Each line of docs/reference/judges.md for a hosted API, against a server with the quirks that its maker documents."""

import re
import shlex
from pathlib import Path

import pytest
from pytest import approx

from tests.scripted import Failure, by_keyword, completion

LINES = re.findall(
    r"^\| (\w[\w ]+) \| `(\w+)` \| `(--judge .*)` \|$",
    (Path(__file__).parents[2] / "docs/reference/judges.md").read_text(),
    re.M,
)
STANDARD = {"model", "messages", "max_tokens", "max_completion_tokens", "temperature", "top_p", "response_format"}


def with_no_logprobs(request):
    return by_keyword(request) if request.in_writing else completion("Yes")


def openai(request):
    if unknown := request.keys() - STANDARD - {"logprobs", "top_logprobs", "prompt_cache_key"}:
        return Failure(400, f"Unknown parameter: '{min(unknown)}'.", details={"param": min(unknown)})
    return by_keyword(request)


def anthropic(request):
    """It ignores the fields that it lacks, but takes only one of these two."""
    if {"temperature", "top_p"} <= request.keys():
        return Failure(400, "`temperature` and `top_p` cannot both be specified for this model. Please use only one.")
    return with_no_logprobs(request)


def gemini(request):
    if unknown := request.keys() - STANDARD - {"reasoning_effort"}:
        return Failure(400, f'Invalid JSON payload received. Unknown name "{min(unknown)}": Cannot find field.')
    return with_no_logprobs(request)


def openrouter(request):
    if request.get("provider", {}).get("require_parameters"):
        return Failure(404, "No endpoints found that can handle the requested parameters.")
    return with_no_logprobs(request) | {"provider": "Some"}


SERVERS = {"OpenAI": openai, "Anthropic": anthropic, "Gemini": gemini, "OpenRouter": openrouter}
SERVERS["A LiteLLM proxy"] = by_keyword


def test_every_api_has_its_line():
    assert [name for name, *_ in LINES] == list(SERVERS)


@pytest.mark.parametrize(("name", "variable", "flags"), LINES)
def test_a_line_scores_and_sends_its_key(score_command, server, save, monkeypatch, name, variable, flags):
    server.script = SERVERS[name]
    on_loopback = re.sub(r"https?://[^/]+", server.url.removesuffix("/v1"), flags)
    monkeypatch.setenv(variable, "a-secret-key")
    # This is how OpenAI's key is meant for another address.
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    rows = save("in.jsonl", [{"prompt": "Pets?", "responses": ["cats", "dogs"]}])
    result = score_command(rows, "--rubric", "It mentions cats.", "--no-guard", *shlex.split(on_loopback))
    assert [line["reward"] for line in result.lines] == approx([0.95, 0.05], abs=0.051)
    assert {request.authorization for request in server.requests} == {"Bearer a-secret-key"}
