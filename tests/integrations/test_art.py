"""`ruler`, which needs none of ART's classes. tests/integration has the rest, against the real package."""

import asyncio

import pytest

from rubricate import SettingsError
from rubricate.integrations.art import UnscoredError, ruler, scorer_arguments
from tests.scripted import by_quality, listed, shown_replies

CONVERSATIONS = [
    [{"role": "user", "content": "Do it."}, {"role": "assistant", "content": f"quality 0.{n}"}] for n in (2, 9)
]
URL = "http://127.0.0.1:1/v1"


def test_ruler_takes_arts_arguments_and_gives_its_results(server):
    server.script = by_quality
    params = {"api_base": server.url, "api_key": "own-key-123", "temperature": 0.3, "drop_params": True}
    rubric = "Avoid:\n- rudeness (weight 3)\nSee notes.md"
    scores = asyncio.run(ruler(CONVERSATIONS, "openai/org/judge", params, rubric, [{"name": "search_tool"}]))
    assert [(s.trajectory_id, s.score, s.explanation) for s in scores] == [
        ("1", 0.2, "Worth 0.2."),
        ("2", 0.9, "Worth 0.9."),
    ]
    [request] = [request for request in server.requests if "genuine" not in request.ask]
    assert (request["model"], request["temperature"], request.authorization) == ("org/judge", 0.3, "Bearer own-key-123")
    assert rubric in request.text and "search_tool" in request.text
    assert "api_key" not in request and "drop_params" not in request


def test_ruler_raises_rather_than_pass_on_a_score_out_of_range(server):
    server.script = lambda request: listed([("1", 7), ("2", 1)])
    with pytest.raises(UnscoredError, match="the score 7"):
        asyncio.run(ruler(CONVERSATIONS, "openai/x", {"api_base": server.url, "num_retries": 0}))
    # Any other request shows one reply or none, to find whose fault it was.
    assert sum(len(shown_replies(request)) == 2 for request in server.requests) == 1


def test_no_conversations_get_no_scores():
    assert asyncio.run(ruler([], "openai/x", {"api_base": URL})) == []


@pytest.mark.parametrize(
    ("model", "params", "expected"),
    [
        ("openai/o3", {}, ("o3", "https://api.openai.com/v1")),
        ("gpt-4o", {}, ("gpt-4o", "https://api.openai.com/v1")),
        ("hosted_vllm/Qwen/Qwen3-32B", {"api_base": URL}, ("Qwen/Qwen3-32B", URL)),
        ("my-judge", {"base_url": URL}, ("my-judge", URL)),
    ],
)
def test_model_names(model, params, expected, monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.delenv(name, raising=False)
    arguments = scorer_arguments(model, params)
    assert (arguments["judge"], arguments["base_url"]) == expected


@pytest.mark.parametrize("model", ["anthropic/claude", "ollama/qwen3:32b", "claude-opus", "hosted_vllm/x"])
def test_another_provider_is_told_how_to_be_reached(model):
    with pytest.raises(SettingsError, match=r"openai/MODEL.*api_base"):
        scorer_arguments(model, {})
